"""An exception's traceback as the text that a record keeps."""

from __future__ import annotations

import traceback

from toolshed._util.redaction import redact_text

MAX_TRACEBACK_CHARS = 20_000


def traceback_text(error: BaseException) -> str:
    """Without secrets. A long one loses its middle, so that both the frames and the message remain."""
    text = redact_text("".join(traceback.format_exception(error))).encode(errors="replace").decode()
    if len(text) <= MAX_TRACEBACK_CHARS:
        return text
    half = MAX_TRACEBACK_CHARS // 2
    return f"{text[:half]}\n[... cut ...]\n{text[-half:]}"
