"""All that Toolshed uses of Weave beyond its public interface. Only a sender process imports Weave."""

from __future__ import annotations

from typing import Any

from toolshed._util.host.versions import check_version
from toolshed.errors import require


def check_weave_version() -> None:
    check_version("weave", "0.54", "0.55")


def has_credentials() -> bool:
    """Without them, `weave.init` would prompt for a key."""
    return require("weave.wandb_interface.context", "tracing").get_wandb_auth_context() is not None


def skip_update_check() -> None:
    """`weave.init` asks PyPI for a newer version, and has no switch for that."""
    vars(require("weave.trace.init_message", "tracing"))["check_available"] = lambda *_: None


def project_url(client: Any) -> str:
    return str(require("weave.trace.urls", "tracing").project_weave_root_url(client.entity, client.project))


def with_call_id(call_id: str | None) -> dict[str, Any]:
    """The argument of `create_call` that sets the id, so that a record sent twice is still one call."""
    return {"_call_id_override": call_id}
