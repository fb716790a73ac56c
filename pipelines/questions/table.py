"""Writing questions to Parquet as they come, in verl's layout, with each image stored once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolshed._util.files import replacing
from toolshed.agent.messages import IMAGE_MARK, valid_text
from toolshed.datasets.sharegpt import image_file
from toolshed.errors import require
from toolshed.formats import marked_text
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.records import Blobs

from .asking import Asked
from .image import AnnotatedImage

#: A row group is written once its files, or its rows, reach these. They bound the memory.
_GROUP_BYTES, _GROUP_ROWS = 8 * 2**20, 1_000


class QuestionTable:
    """The rows of one file. `open_table` makes it."""

    def __init__(self, file: Any, blobs: Blobs) -> None:
        self._arrow = require("pyarrow", "eval")
        self._file, self._blobs = file, blobs
        self._writer: Any = None
        self._rows: list[dict[str, Any]] = []
        self._files: list[bytes] = []  # the rows' `bytes` are positions in this list
        self.questions = self.images = 0

    def add(self, image: AnnotatedImage, questions: Sequence[Asked]) -> None:
        ref, depth = image.picture, []
        self._files.append(image_file(self._blobs.open(ref), self._blobs.path(ref)))
        images = [{"bytes": len(self._files) - 1}]
        if (path := self._blobs.depth_path(ref)) is not None:
            self._files.append(path.read_bytes())
            depth = [{"bytes": len(self._files) - 1, "unit": "m", "camera": ref["camera"]}]
        for index, asked in enumerate(questions, self.questions):
            self._rows.append(_row(image, asked, index) | {"images": images, "depth": depth})
        self.questions, self.images = self.questions + len(questions), self.images + 1
        if len(self._rows) >= _GROUP_ROWS or sum(map(len, self._files)) >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        table = self._arrow.Table.from_pylist(self._rows, _schema(self._arrow))
        for name in ("images", "depth"):
            column = self._with_files(table[name].combine_chunks())
            table = table.set_column(table.column_names.index(name), name, column)
        # Parquet's dictionary page holds a file once, however many rows have it. Without Arrow's own
        # schema, readers see plain bytes.
        self._writer = self._writer or require("pyarrow.parquet", "eval").ParquetWriter(
            self._file,
            table.schema,
            compression="zstd",
            dictionary_pagesize_limit=2**30,
            write_statistics=False,
            store_schema=False,
        )
        self._writer.write_table(table)
        self._rows, self._files = [], []

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _with_files(self, lists: Any) -> Any:
        """A column of lists of structs, with each `bytes` turned from a position into that file."""
        arrow, structs = self._arrow, lists.values
        used, positions = np.unique(structs.field("bytes").to_numpy(), return_inverse=True)
        files = arrow.array([self._files[position] for position in used], arrow.binary())
        fields = {field.name: structs.field(field.name) for field in structs.type}
        fields["bytes"] = arrow.DictionaryArray.from_arrays(positions.astype(np.int32), files)
        joined = arrow.StructArray.from_arrays(list(fields.values()), list(fields))
        return arrow.ListArray.from_arrays(lists.offsets, joined)


@contextlib.contextmanager
def open_table(path: Path, blobs: Blobs) -> Iterator[QuestionTable]:
    """The file takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, contextlib.closing(QuestionTable(file, blobs)) as table:
        yield table
        table.flush()


def _row(image: AnnotatedImage, asked: Asked, index: int) -> dict[str, Any]:
    text, candidate = valid_text(marked_text([asked.text])), asked.candidate
    return {
        "id": valid_text(asked.id),
        "data_source": f"toolshed/questions-{asked.type}",
        "prompt": [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": f"{IMAGE_MARK}{text}"},
        ],
        "reward_model": {"style": "rule", "ground_truth": valid_text(asked.truth)},
        "extra_info": {
            "index": index,
            "question": text,
            "qa_type": asked.type,
            "task": candidate.task,
            "labels": "model-labelled",
            "file": valid_text(image.file),
            "objects": [one.index for one in candidate.objects],
            "evidence": valid_text(candidate.evidence),
            "basis": candidate.basis,
            "caveats": asked.caveats,
        },
    }


def _schema(arrow: Any) -> Any:
    text, number, whole = arrow.string(), arrow.float64(), arrow.int64()
    camera = arrow.struct(dict.fromkeys(("fx", "fy", "cx", "cy"), number) | {"width": whole, "height": whole})
    extra = {"index": whole} | dict.fromkeys(("question", "qa_type", "task", "labels", "file"), text)
    extra |= {"objects": arrow.list_(whole), "evidence": text, "basis": text, "caveats": arrow.list_(text)}
    return arrow.schema(
        {
            "id": text,
            "data_source": text,
            "prompt": arrow.list_(arrow.struct({"role": text, "content": text})),
            "images": arrow.list_(arrow.struct({"bytes": whole})),
            "depth": arrow.list_(arrow.struct({"bytes": whole, "unit": text, "camera": camera})),
            "reward_model": arrow.struct({"style": text, "ground_truth": text}),
            "extra_info": arrow.struct(extra),
        }
    )
