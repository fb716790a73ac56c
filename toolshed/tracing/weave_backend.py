"""Weave: one call tree per episode, and an evaluation if the records have scores."""

from __future__ import annotations

import datetime
import functools
import json
import logging
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.errors import require
from toolshed.records import Record
from toolshed.tracing import weave_internals
from toolshed.tracing.backend import (
    NO_KEY,
    PUBLIC_URL,
    Backend,
    Undelivered,
    answer_of,
    base_url,
    numbers,
    without_surrogates,
)
from toolshed.tracing.spans import Span, span_tree
from toolshed.values.trusted import hash_bytes

_IMAGE_SIDE = 1280
_MAX_LABEL = 128


class EpisodeError(Exception):
    """Marks a call as failed in Weave."""


class _Errors(logging.Handler):
    """The client reports what it had to drop only in its log."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.append(record.getMessage())


class WeaveBackend(Backend):
    _client: Any = None
    _last_seen: tuple[int, float] | None = None

    @property
    def health_url(self) -> str:
        base = os.environ.get("WANDB_PUBLIC_BASE_URL", "").rstrip("/") or base_url()
        default = "https://trace.wandb.ai" if base == PUBLIC_URL else f"{base}/traces"
        return os.environ.get("WF_TRACE_SERVER_URL", default).rstrip("/") + "/server_info"

    def open(self) -> None:
        self._weave = require("weave", "tracing")
        if not weave_internals.has_credentials():
            raise Undelivered(NO_KEY)
        weave_internals.skip_update_check()
        client = self._weave.init("/".join(filter(None, (self.settings.entity, self.settings.project))))
        if client.project == "DISABLED":
            raise Undelivered(
                "Weave is switched off by WEAVE_DISABLED, or does not suit the server's version"
            )
        self._errors = _Errors()
        logging.getLogger("weave").addHandler(self._errors)
        self.url = weave_internals.project_url(client)

        # The ids that a project has got are kept, so that neither a resumed run nor an upload repeats them.
        name = f"tracing/weave-{hash_bytes(self.url.encode())[:12]}.sent"
        self._sent_file = self.run.path / name
        sent_files = [*self.run.path.glob(name), *self.run.path.glob(f"shards/*/{name}")]
        self._sent = {key for path in sent_files for key in path.read_text().split()}
        self._attributes = {"run": self.name, "group": self.group, "tags": self.settings.tags}
        self._attributes["pipeline"] = self.info.get("pipeline")
        self._client = client

    def send(self, records: Sequence[Record]) -> None:
        keys = []
        for record in records:
            if self.in_sample(record) and (key := self._call_id(record)) not in self._sent:
                tree = span_tree(record, functools.partial(self.preview, side=_IMAGE_SIDE))
                self._log(tree, None, self._attributes | _place_in_training(record), key)
                keys.append(key)
                self.progressed_at = time.monotonic()
        if keys:
            self._confirm(keys)

    def close(self, summary: Mapping[str, Any] | None) -> None:
        if self.info.get("pipeline") == "rollouts":  # a policy that changes is no subject of an evaluation
            return
        key = "evaluation-" + hash_bytes(json.dumps([summary, self.settings.sample]).encode())
        if summary is None or key in self._sent or not any("scores" in r for r in self.run.records()):
            return
        policy, data = self.config.get("policy") or {}, self.config.get("data") or {}
        model = {"name": "policy", "policy": policy, "tools": sorted(self.info.get("tools") or ())}
        evaluation = self._weave.EvaluationLogger(
            name=self.name[:_MAX_LABEL],
            model=model,
            dataset=[{"data": json.dumps(data, sort_keys=True)}],  # so runs on the same data can be compared
            eval_attributes=self._attributes | {"complete": summary.get("complete")},
            trace_scores=False,
        )
        rows = (
            r
            for r in map(without_surrogates, self.run.records())
            if "scores" in r and self.settings.samples(r["id"])
        )
        for count, record in enumerate(rows, 1):
            episode = f"weave:///{self._client.entity}/{self._client.project}/call/{self._call_id(record)}"
            output = {"response": answer_of(record), "episode": episode}
            # Weave counts rows with equal inputs as trials of one question.
            asked = {key: value for key, value in record["input"].items() if key != "repeat"}
            evaluation.log_example(asked, output, numbers(record["scores"]))
            self.progressed_at = time.monotonic()
            if count % 500 == 0:
                self._confirm([])
        # The rows may be a sample, and the run may weigh them; its own figures are the result.
        evaluation.log_summary(dict(summary.get("headline", {})), auto_summarize=False)
        self._confirm([key])

    def is_making_progress(self) -> bool:
        if self._client is None:
            return super().is_making_progress()
        before, self._last_seen = self._last_seen, (self._client.num_outstanding_jobs, self.progressed_at)
        return before != self._last_seen and not self._errors.seen

    def _log(self, span: Span, parent: Any, attributes: dict[str, Any], call_id: str | None = None) -> None:
        call = self._client.create_call(
            span.kind,
            span.inputs,
            parent,
            attributes=dict(attributes),
            display_name=span.label[:_MAX_LABEL] or span.kind,
            use_stack=False,
            started_at=_moment(span.started_at),
            **weave_internals.with_call_id(call_id),
        )
        for child in span.children:
            self._log(child, call, attributes)
        error = EpisodeError(span.error) if span.error else None
        self._client.finish_call(call, span.output, error, ended_at=_moment(span.ended_at))

    def _confirm(self, keys: list[str]) -> None:
        self._client.flush()
        if errors := self._errors.seen[:]:
            self._errors.seen.clear()
            raise Undelivered(f"the server did not take everything ({errors[0].strip()[:200]})")
        with self._sent_file.open("a") as file:
            file.writelines(f"{key}\n" for key in keys)

    def _call_id(self, record: Record) -> str:
        """A version 7 UUID, as Weave's are, but the same each time that this record is sent here."""
        name = json.dumps([self.url, record["id"], record["started_at"], record["ended_at"]])
        rest = int(hash_bytes(name.encode()), 16)
        milliseconds = int(record["started_at"] * 1000) % 2**48
        return str(uuid.UUID(int=milliseconds << 80 | 7 << 76 | (rest >> 116) << 64 | 2 << 62 | rest % 2**62))


def _place_in_training(record: Record) -> dict[str, Any]:
    return {"step": record["step"], "rollout_group": record["group"]} if "step" in record else {}


def _moment(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)
