"""The samples that a user names, as in `data.ids=[...]` and `toolshed replay RUN ID`."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterable

from toolshed.errors import ConfigError

_REPEAT = re.compile(r"@\d+$")
_COMPARED = 10_000  # ids, in looking for one that is close to a wrong one


def question_of(sample_id: str) -> str:
    """A sample's id without the `@2` that numbers the repeats of a question."""
    return _REPEAT.sub("", sample_id)


def spellings(sample_id: str) -> set[str]:
    """The names of a sample: its id or its question's, each with or without the part up to the first `/`."""
    names = {sample_id, question_of(sample_id)}
    return names | {name.partition("/")[2] or name for name in names}


def choose_ids(names: Iterable[str], ids: Iterable[str], where: str) -> list[str]:
    """The ids that these names stand for, in their own order. A whole id stands for no other.

    Raises:
        ConfigError: A name stands for none. The message starts with `where`.
    """
    wanted = dict.fromkeys(str(name).strip() for name in names)
    if not wanted:
        raise ConfigError(f"{where} is empty. Name at least one id, or leave it out.")
    first = list(itertools.islice(ids := iter(ids), _COMPARED))
    named = {one: used for one in itertools.chain(first, ids) if (used := spellings(one) & wanted.keys())}
    if missing := wanted.keys() - set().union(*named.values()):
        name = next(name for name in wanted if name in missing)
        close = difflib.get_close_matches(name, first, n=3, cutoff=0) or ["nothing"]
        others = f" (nor {len(missing) - 1} more of those given)" if len(missing) > 1 else ""
        raise ConfigError(
            f"{where}: no sample has the id {name[:200]!r}{others}. The closest: {', '.join(close)}."
        )
    return [one for one, used in named.items() if one in used or used - named.keys()]
