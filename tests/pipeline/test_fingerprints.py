import importlib
import os
import shutil
import sys
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

from toolshed._util import fingerprints
from toolshed._util.fingerprints import argument_fingerprints, code_fingerprints, weights_fingerprint


@pytest.fixture(autouse=True)
def sampled(monkeypatch):
    """Small files stand for large ones, of which most is not read."""
    monkeypatch.setattr(fingerprints, "WHOLE_FILE_BYTES", 1000)
    monkeypatch.setattr(fingerprints, "_BLOCKS_PER_FILE", 2)


def save(folder, bias=0.0):
    folder.mkdir(exist_ok=True)
    tensors = {"a": np.ones(10**5), "b.bias": np.full(4, bias), "c": np.ones(10**6)}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    return weights_fingerprint(folder)


def test_training_one_small_tensor_changes_a_checkpoint_and_housekeeping_does_not(tmp_path):
    first = save(tmp_path / "a")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    os.utime(copy / "model.safetensors", (0, 0))
    save(copy / "checkpoint-500", bias=3)
    for name in ("README.md", "optimizer.pt", "eval_results.json", "train.log"):
        (copy / name).write_text("x")
    assert weights_fingerprint(copy) == first != save(tmp_path / "a", bias=1)
    (copy / "chat_template.jinja").write_text("x")
    assert weights_fingerprint(copy) != first


def test_one_changed_byte_of_a_torch_file_is_found(tmp_path):
    def saved(data):
        with zipfile.ZipFile(tmp_path / "model.pt", "w") as file:
            # Like torch.save, a ZipInfo gives a fixed date. A plain name would put the time into the file.
            file.writestr(zipfile.ZipInfo("data/0"), bytes(10**5) + data + bytes(10**6))
            for number in range(1, 200):
                file.writestr(zipfile.ZipInfo(f"data/{number}"), bytes(100))
        return weights_fingerprint(tmp_path / "model.pt")

    assert saved(b"a") == saved(b"a") != saved(b"b")


@pytest.mark.parametrize(
    "start", [b"", b"\xff" * 8, b"\x02" + bytes(7) + b"[]", b"\x07" + bytes(7) + b'{"a":1}']
)
def test_a_damaged_file_still_has_a_fingerprint(tmp_path, start):
    (tmp_path / "model.safetensors").write_bytes(start + bytes(5000))
    assert weights_fingerprint(tmp_path)


def test_only_arguments_that_name_files_or_checkpoints_count(tmp_path):
    (tmp_path / "table.csv").write_text("a")
    table = str(tmp_path / "table.csv")
    given = {
        "tables": [table],
        "output": str(tmp_path),
        "token": table,
        "text": "a\0" * 5000,
        "pipe": "/dev/zero",
    }
    assert list(argument_fingerprints(given)) == ["tables.0"]


def test_a_users_own_imports_are_followed_without_running_them(tmp_path, monkeypatch):
    files = {
        "lab/tool.py": "import os, numpy, toolshed\nfrom . import near\ndef f():\n import lab.deep.late",
        "lab/near.py": "from lab_words import WORD\nfrom lab import tool",
        "lab/deep/late.py": "from ..broken import x\nimport not_installed\nraise SystemExit",
        "lab/broken.py": "def (",
        "lab/unused.py": "",
        "lab_words.py": "WORD = 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    found = code_fingerprints(function := importlib.import_module("lab.tool").f)
    assert list(found) == ["lab.broken", "lab.deep.late", "lab.near", "lab.tool", "lab_words"]
    assert "lab.deep" not in sys.modules
    (tmp_path / "lab_words.py").write_bytes(b"WORD = 1\r\n")
    assert code_fingerprints(function) == found
