"""The checks that need no card: settings, data, keys, environments, weights and disk space."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from toolshed._util.host.needs import Needs
from toolshed._util.host.proxies import is_loopback
from toolshed.errors import ConfigError, ToolshedError
from toolshed.runtime.config import ToolConfig, parse_tool_configs

from ..config.settings import Settings
from ..running.driver import build_pipeline, run_checks
from . import storage, tools
from .findings import Finding, attempt, failure, list_problems


def require_ready(settings: Settings, submitting: bool = False) -> None:
    """Raise one error that lists every problem of a run.

    Args:
        submitting: Also do the cheap part of the preflight, since the job may wait for hours.
    """
    errors: dict[str, ToolshedError] = {}
    for subject, check in _checks(settings) if submitting else run_checks(settings).items():
        try:
            check()
        except ToolshedError as error:
            errors[subject] = error
    findings = [failure(subject, error) for subject, error in errors.items()]
    if submitting and settings["cluster"].get("precheck"):
        for finding in _resources(settings, set(errors), thorough=False):
            findings.append(finding)
            if finding.verdict == "note":
                print(f"warning: {finding.subject}: {finding.seen}", file=sys.stderr)
    problems = list_problems(findings)
    if len(problems) == 1 and errors:
        raise next(iter(errors.values()))
    if problems:
        raise ConfigError("\n".join([f"The run cannot start, for {len(problems)} reason(s):", *problems]))


def without_cards(settings: Settings) -> Iterator[Finding]:
    """The same checks, each with its finding, and in their thorough form."""
    failed = set()
    for subject, check in _checks(settings):
        yield (finding := attempt(subject, check))
        failed |= {subject} if finding.failed else set()
    yield from _resources(settings, failed, thorough=True)


def needs_of(settings: Settings) -> Needs:
    """A pipeline that does not say is taken to use its `policy` and its data's judge."""
    with contextlib.suppress(ToolshedError):  # the pipeline's own check reports that
        if stated := getattr(build_pipeline(settings), "needs", None):
            needs: Needs = stated()
            return needs
    nodes = {"policy": settings["policy"], "data.judge": (settings["data"] or {}).get("judge")}
    return Needs({key: node for key, node in nodes.items() if node and node.get("name") != "none"})


def own_tools(settings: Settings) -> dict[str, ToolConfig]:
    """The tools that the run would start, without those whose settings are refused."""
    configs: dict[str, ToolConfig] = {}
    if not (settings["cluster"].get("server") or settings["cluster"].get("router_name")):
        for name, tool in settings["tools"].items():
            with contextlib.suppress(ToolshedError):
                configs |= parse_tool_configs({name: tool})
    return configs


def _checks(settings: Settings) -> Iterator[tuple[str, Callable[[], object]]]:
    """A pipeline's one `check` ends at its first problem, so its policy and data are then tried alone."""
    checks, passed = run_checks(settings), []
    for subject, check in checks.items():
        if subject != "pipeline":
            yield subject, check
    if whole := checks.get("pipeline"):
        yield "pipeline", lambda: passed.append(whole())
    if whole and not passed:
        for subject, node in needs_of(settings).policies.items():
            yield subject, functools.partial(_check_policy, node)
        if "benchmarks" in (settings["data"] or {}) and "_target_" not in settings["data"]:  # a table
            from toolshed.datasets import Dataset

            yield "data", lambda: Dataset(**settings["data"]).check()


def _check_policy(node: Mapping[str, Any]) -> None:
    from toolshed.agent import provider_from_config

    if provider := provider_from_config(node):
        provider.check()


def _resources(settings: Settings, failed: set[str], thorough: bool) -> Iterator[Finding]:
    """Unless `thorough`, what this host cannot reach is only a note: the job's nodes may reach it."""
    needs, offline = needs_of(settings), bool(settings["cluster"].get("offline"))
    weights = storage.Weights(offline, must_reach=thorough)
    for name, config in own_tools(settings).items():
        if f"tools.{name}" not in failed:
            yield from tools.readiness(name, config, weights, thorough)
    for subject, node in needs.policies.items():
        if subject not in failed:
            yield from _policy(subject, node, weights, thorough)
    for subject, model in needs.models.items():
        if subject not in failed:
            yield weights.find(subject, model)
    if "out" not in failed:
        trained = max((weights.sizes.get(model, 0) for model in needs.models.values()), default=0)
        yield storage.disk(Path(settings["out"]), trained, len(needs.trainers), thorough)
    yield from weights.room_for_downloads()


def _policy(
    subject: str, node: Mapping[str, Any], weights: storage.Weights, thorough: bool
) -> Iterator[Finding]:
    from toolshed.agent import ProviderFault, provider_from_config
    from toolshed.agent.providers.api import ApiProvider
    from toolshed.agent.providers.chat_completions import CompatibleProvider

    impatient = {"max_retries": 1, "timeout": 120} if {"max_retries", "timeout"} <= node.keys() else {}
    try:
        if (provider := provider_from_config({**node, **impatient})) is None:
            return
        with contextlib.closing(provider):
            provider.check()
            url = str(provider.client().base_url) if isinstance(provider, CompatibleProvider) else ""
            if is_loopback(url) and not thorough:
                return  # that server is on the job's node, and not on this host
            if isinstance(provider, ApiProvider):
                provider.verify()
                yield Finding("ok", subject, f"{provider.model} took a turn with this key")
            elif thorough:
                provider.verify()
            if "/" in (provider.checkpoint or ""):  # a bare name is a server's, or one yet to be trained
                yield weights.find(subject, str(provider.checkpoint))
    except ProviderFault as error:
        yield failure(subject, error)._replace(verdict="FAIL" if thorough else "note")
    except Exception as error:
        yield failure(subject, error)
