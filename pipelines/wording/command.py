"""`toolshed learn-wording`."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml

from toolshed._util.files import replacing
from toolshed.errors import ConfigError, InputError, require
from toolshed.sdk.wording import RELEASED, PromptWording, read_prompt_wording, wording_path

from ..runner.progress import printable
from .conversations import Reply, read_conversations
from .learn import Learned, learn
from .prompts import CHECKPOINT_FILES, checkpoint_prompt

RELEASED_SET, RELEASED_CHECKPOINT = "siyich/spacetools-sft", "siyich/spacetools-ckpt"
_SHOWN = 160  # characters of a reply that is not reproduced


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed learn-wording",
        description="Write a wording file from the conversations that a model was trained on.",
    )
    source = f"an SFT set, a run folder, or `{RELEASED}` for the paper's released set"
    parser.add_argument("source", metavar="SET", help=source)
    parser.add_argument("out", metavar="OUT.yaml", nargs="?", type=Path, help="the file to write")
    parser.add_argument("--checkpoint", help="a folder or hub id, for its schemas and its chat template")
    parser.add_argument("--check", metavar="SET", type=Path, help="other conversations to try the wording on")
    parser.add_argument("--force", action="store_true", help="replace OUT.yaml")
    options = parser.parse_args(argv)
    is_released = options.source == RELEASED
    out = wording_path(options.out or RELEASED).expanduser()
    if options.out is None and not is_released:
        raise ConfigError("Name the file to write: toolshed learn-wording SET wording.yaml")
    if out.suffix not in (".yaml", ".yml") or (out.exists() and not options.force):
        raise ConfigError(f"Give a new name that ends in .yaml, or --force to replace {out}.")
    if is_released or options.out == Path(RELEASED):
        learned = learn_released(out, None if is_released else Path(options.source), options.checkpoint)
    else:
        learned = _learn(Path(options.source), options.checkpoint)
        _write(learned, out)
    if options.check:
        others = [reply for each in read_conversations(options.check.expanduser()) for reply in each.replies]
        print(_report(learned, others, str(options.check)))
    return 0


def prompt_wording(name: str | None) -> PromptWording:
    """The prompt in a run's wording file. The released checkpoint's is learned on first use."""
    if name == RELEASED and not wording_path(name).exists():
        learn_released(wording_path(name))
    return read_prompt_wording(name) if name else PromptWording()


def learn_released(out: Path, copy: Path | None = None, checkpoint: str | None = None) -> Learned:
    """The wording of the paper's checkpoint. All its parts must be found, since nobody checks a first use."""
    if copy is None:
        print(f"Learning the checkpoint's wording from {RELEASED_SET}. This happens once.", file=sys.stderr)
    learned = _learn(
        copy or _download(RELEASED_SET, "dataset", ["data/*.json"]), checkpoint or RELEASED_CHECKPOINT
    )
    document = learned.document
    if not (document["tools"] and document["prompt"].get("tools_prompt")):
        raise InputError(
            "Neither the set nor the checkpoint has the schemas and the text about the tools that it was "
            f"trained with. Learn them from a dump of verl's: toolshed learn-wording DUMP.jsonl {RELEASED}"
        )
    document["episode"]["error"] = "Error: {text}"  # verl adds it, so the teacher's conversations may lack it
    _write(learned, out)
    return learned


def _learn(source: Path, checkpoint: str | None) -> Learned:
    own = None
    if checkpoint:
        folder = Path(checkpoint).expanduser()
        own = checkpoint_prompt(
            folder if folder.is_dir() else _download(checkpoint, "model", CHECKPOINT_FILES)
        )
    learned, replies = learn(read_conversations(source.expanduser()), own)
    print(_report(learned, replies, "the set"))
    for note in learned.notes:
        print(printable(f"Note: {note}"))
    return learned


def _download(repository: str, kind: str, patterns: Sequence[str]) -> Path:
    hub = require("huggingface_hub", "eval")
    try:
        return Path(hub.snapshot_download(repository, repo_type=kind, allow_patterns=list(patterns)))
    except Exception as error:  # the hub's client raises its own errors, and those of httpx
        raise InputError(
            f"Cannot fetch {repository} ({type(error).__name__}). Download it where the hub can be reached, "
            f"and name the folders: toolshed learn-wording SET {RELEASED} --checkpoint CHECKPOINT"
        ) from error


def _write(learned: Learned, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:
        file.write(yaml.safe_dump(learned.document, sort_keys=False, allow_unicode=True, width=110).encode())
    print(f"Wrote {out}.")


def _report(learned: Learned, replies: Sequence[Reply], name: str) -> str:
    if not replies:
        raise InputError(f"{name} has no tool call with its reply.")
    missed = [reply for reply in replies if not learned.reproduces(reply)]
    totals, misses = Counter(each.function for each in replies), Counter(each.function for each in missed)
    examples = {reply.function: reply.text for reply in reversed(missed)}
    same = len(replies) - len(missed)
    lines = [
        f"Reproduced exactly: {same:,} of {len(replies):,} replies of {name} ({same / len(replies):.1%})."
    ]
    for function, total in totals.most_common(50):
        example = f"  not: {examples[function][:_SHOWN]!r}" if function in examples else ""
        lines.append(printable(f"  {total - misses[function]:>7,} of {total:<7,} {function}{example}"))
    return "\n".join(lines)
