"""A run's identity: the model, and the tools' code and files, as far as settings do not tell them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from toolshed._util.fingerprints import argument_fingerprints, code_fingerprints
from toolshed._util.operational import operational_names
from toolshed.run_settings import provider_class
from toolshed.tool_manifest import get_tool_class

if TYPE_CHECKING:
    from toolshed.agent import Provider


def configured_provider(policy: Any) -> Provider | None:
    """A new provider from the `policy` node. None if that is no provider's: a pipeline may have its own."""
    if not isinstance(policy, Mapping) or ("_target_" not in policy and policy.get("name") in (None, "none")):
        return None
    from toolshed.agent import Provider, provider_from_config

    kind = provider_class(policy)
    is_provider = isinstance(kind, type) and issubclass(kind, Provider) and not inspect.isabstract(kind)
    return provider_from_config(policy) if is_provider else None


def model_identity(provider: Provider, policy: Mapping[str, Any]) -> dict[str, str | None]:
    found = provider.identity()
    if not type(provider).__module__.startswith("toolshed."):  # its weights may be under any key
        skipped = {"model", "name", "_target_", *operational_names(type(provider))}
        files = argument_fingerprints({key: value for key, value in policy.items() if key not in skipped})
        found = found | {f"files.{key}": fingerprint for key, fingerprint in files.items()}
    return {f"model.{key}": value for key, value in found.items()}


def tools_identity(versions: Mapping[str, Mapping[str, Any]]) -> dict[str, str | None]:
    """From `toolkit.versions()`. The workers took these fingerprints when they loaded the tools."""
    found: dict[str, str | None] = {}
    for name, tool in versions.items():
        own = dict(tool.get("fingerprints") or {})
        if str(tool.get("import_path")).startswith("__main__"):
            with contextlib.suppress(ImportError, AttributeError):
                modules = code_fingerprints(get_tool_class(name, import_path=tool["import_path"]))
                own |= {f"code.{module}": fingerprint for module, fingerprint in modules.items()}
        if not any(key.startswith("code.") for key in own):
            own["code"] = None  # it has no source file, as in a notebook
        found |= {f"tools.{name}.{key}": fingerprint for key, fingerprint in own.items()}
    return found
