"""The run folder: what a pipeline leaves behind, and what tracing, scoring and viewers read.

`RunFolder(path)` reads one, `Record` is the shape of a sample in it, and `toolshed.records.report` writes
its page. Pipelines do not use `RunWriter` themselves: `toolshed.pipelines.runner` does it for them.
"""

from toolshed._util.operational import Operational
from toolshed._util.redaction import REDACTED, is_secret, redact, redact_text
from toolshed.records.blobs import Blobs
from toolshed.records.folder import RunFolder
from toolshed.records.shapes import FORMAT_VERSION, Call, ImageRef, Message, Record, Status, Turn, Usage
from toolshed.records.shards import merge_shards, shard_path
from toolshed.records.writer import RunWriter

__all__ = [
    "FORMAT_VERSION",
    "REDACTED",
    "Blobs",
    "Call",
    "ImageRef",
    "Message",
    "Operational",
    "Record",
    "RunFolder",
    "RunWriter",
    "Status",
    "Turn",
    "Usage",
    "is_secret",
    "merge_shards",
    "redact",
    "redact_text",
    "shard_path",
]
