"""Find the answer in a model's reply, and read a letter or a yes/no from it.

`read_letter` and `read_yes_no` are the `published` variant's readers, so a change to them changes recorded
scores. Every pattern here runs in linear time, and every reader returns None for what it cannot settle.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

MAX_REPLY_CHARS = 1_000_000  # of a longer reply, only the end is searched
MAX_ANSWER_CHARS = 20_000  # a longer answer is unreadable

_TAG = re.compile(r"<\s{0,3}(/?)\s{0,3}(answer|think|tool_call|tool_response)\s{0,3}>", re.I)
_ROLE = re.compile(r"^(?:\s|<\|\w{1,20}\|>)*(?:assistant\n)?")
_MARKUP = re.compile(r"\\(?:boxed|text|textbf|mathbf|mathrm)\b|<\|\w{1,20}\|>|\\[()\[\]]|[*_`${}\"“”]")
_BOX_START = re.compile(r"\\(?:boxed|fbox) ?\{|<\|begin_of_box\|>")
_BOX_END_TOKEN = "<|end_of_box|>"
_BETWEEN_BOXES = re.compile(r"[\s$,;/()\[\]\\~–-]{0,12}(?:or|and|to|y ?=)?[\s$(\[\\]{0,12}", re.I)
_SUFFIX = re.compile(r"(?:\$|\\\))?([^\n.;]{0,40})")
_MAX_BOXES = 100
#: Words that announce an answer, such as "the final answer is" and "Answer:".
ANSWER_CUE = re.compile(r"\banswer(?:\*\*)?(?: (?:is|would be|should be|must be)\b ?:?| ?[:=])", re.I)

_CUE = r"(?i:\b(?:answer|option|choice)(?: (?:is|would be|should be|must be) ?:?| ?[:=])(?: option)?) ?"
_END = r"(?![\w'’-])"
# A capital that is no English word here: neither the pronoun I nor the article A.
_NEVER_AFTER_ARTICLE = (
    "is|was|has|appears|seems|looks|lies|or|and|but|as|because|since|which|that|the|it|in|on|at|with|for|to"
)
_LETTER = rf"(?!I [a-z]|A (?!(?:{_NEVER_AFTER_ARTICLE})\b)[a-z])[A-Z]{_END}"
_BARE_LETTER = re.compile(r"[(\['‘ ]*([A-Za-z])[)\]'’.:! ]*")
_STATED_LETTER = re.compile(rf"{_CUE}[(\[']?({_LETTER}|[a-z](?=[)\].]|$))")
_LEADING_LETTER = re.compile(
    rf"[(\[]([A-Za-z])[)\]]|([A-Z]|[a-h](?=[.)] ))(?:[.):,]{_END}| ?[-–—] | \(| ?\n)"
)
_LISTED_LETTER = re.compile(r"\(([A-H])\)|(?<!\S)([A-H])[.):] \S")
_ANY_LETTER = re.compile(rf"(?<![\w'’/.-])(?=[A-H])({_LETTER})(?!/)")
_OR_LETTER = re.compile(
    r"[)\]'.]?,? ?(?i:or(?: maybe| possibly| perhaps)?|and|/|&|,)? ?[(\[]?(?<![A-Za-z])[A-H](?! [a-z])" + _END
)
_NEGATION = re.compile(r"(?i:\b(?:not|neither|except)|n['’]t)(?: be| say| option| point)? [(\[]?$")

# "no" counts only as a verdict, not as in "no idea" or "no gap".
_VERDICT = re.compile(
    r"\b(?:(yes)\b|no\b(?! (?!(?:it|the|they|there|this|that|because|since|as|or|and|yes)\b)\w))"
)
_STATED_VERDICT = re.compile(rf"{_CUE}[(\[']?(?=yes\b|no\b)")
_OR_VERDICT = re.compile(r"[.,]? ?(?:or|and|/)? ?(?:yes\b|no\b(?! \w))")
_BARE_VERDICTS = {"true": True, "false": False, "y": True, "n": False}


def scored_response(turns: Sequence[str], answered: bool) -> str:
    """Which of a model's turns is scored. `answered` says that the last one ended by itself."""
    tagged = [text for text in turns if "<answer>" in text.lower()]
    # Thinking aloud in a turn that was stopped is no answer, whatever letters it holds.
    return tagged[-1] if tagged else turns[-1] if turns and answered else ""


def final_answer(response: object) -> str:
    r"""The answer in a reply: that of `answer_text`, or the `\boxed{}` or box token with which that ends."""
    return unboxed(answer_text(response))


def answer_text(response: object) -> str:
    """The last `<answer>` of a reply or a whole transcript; without one, the last thing the model said.

    Reasoning, tool calls and tool results are never the answer. The closing tag may be missing.
    """
    text = "" if response is None else str(response)[-MAX_REPLY_CHARS:]
    tags = [(tag[2].lower(), bool(tag[1]), tag.start(), tag.end()) for tag in _TAG.finditer(text)]
    last_close = {name: start for name, closing, start, _ in tags if closing}
    answer, inside, said_from, cut_off = None, None, 0, False
    for index, (name, closing, start, end) in enumerate(tags):
        if inside is not None:
            if closing and name == inside:
                inside, said_from = None, end
        elif name == "answer":
            if not closing:
                answer = text[end : tags[index + 1][2] if index + 1 < len(tags) else None]
        elif closing:  # a chat template may have written the opening <think>
            said_from, cut_off = end, False
        elif last_close.get(name, -1) > start:
            inside, cut_off = name, False
        else:
            cut_off = True
    if answer is None:
        answer = "" if cut_off else _ROLE.sub("", _TAG.sub("", text[said_from:]), count=1)
    answer = answer.strip()
    return answer if len(answer) <= MAX_ANSWER_CHARS else ""


def unboxed(answer: str, keep_suffix: bool = False) -> str:
    r"""What the last box holds, or the whole answer if it has no box or announces another answer after it.

    Boxes that follow each other, as in `\boxed{A} or \boxed{B}`, are kept together: that is one hedge.
    `keep_suffix` keeps the few words after the box, where a number's unit may stand.
    """
    kept, end = "", 0
    for opening in list(_BOX_START.finditer(answer))[-_MAX_BOXES:]:
        if opening.start() >= end and (box := _box_at(answer, opening)):
            gap = answer[end : opening.start()]
            kept = (kept + gap if kept and _BETWEEN_BOXES.fullmatch(gap) else "") + box[0]
            end = box[1]
    if not kept.strip() or ANSWER_CUE.search(answer, end):
        return answer
    suffix = _SUFFIX.match(answer, end) if keep_suffix else None
    return kept.strip() + (suffix[1] if suffix else "")


def _box_at(text: str, opening: re.Match[str]) -> tuple[str, int] | None:
    """The box's content and where it ends. A closing token may be missing, but a closing brace may not."""
    start = opening.end()
    if not opening[0].endswith("{"):
        content = text[start:].partition(_BOX_END_TOKEN)[0]
        return content, start + len(content) + len(_BOX_END_TOKEN)
    depth = 1
    for brace in re.finditer("[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[start : start + brace.start()], start + brace.end()
    return None


def without_markup(answer: str) -> str:
    """Without Markdown or LaTeX, and with single spaces."""
    lines = (" ".join(line.split()) for line in _MARKUP.sub("", answer).splitlines())
    return "\n".join(line for line in lines if line)


def read_letter(answer: str) -> str | None:
    """The one option letter that an answer commits to."""
    lines = without_markup(answer)
    text = lines.replace("\n", " ")
    if bare := _BARE_LETTER.fullmatch(text):
        return bare[1].upper()
    if stated := list(_STATED_LETTER.finditer(text)):
        return None if _OR_LETTER.match(text, stated[-1].end()) else stated[-1][1].upper()
    if leading := _LEADING_LETTER.match(lines):
        letter = (leading[1] or leading[2]).upper()
        listed = {first or second for first, second in _LISTED_LETTER.findall(text)}
        hedged = _OR_LETTER.match(text, leading.end(1 if leading[1] else 2))
        explained = leading[0].endswith((",", "\n"))  # what follows may speak of the other options
        if not hedged and (explained or listed <= {letter}):
            return letter
        return None if listed - {letter} else _only_letter(text)
    return _only_letter(text)


def read_yes_no(answer: str) -> bool | None:
    """True for yes and False for no."""
    text = without_markup(answer).lower()
    if (word := text.strip(" .!()[]'")) in _BARE_VERDICTS:
        return _BARE_VERDICTS[word]
    stated = list(_STATED_VERDICT.finditer(text))
    if stated and (verdict := _VERDICT.match(text, stated[-1].end())):
        return None if _OR_VERDICT.match(text, verdict.end()) else bool(verdict[1])
    found = list(_VERDICT.finditer(text))
    if len({verdict[0] for verdict in found}) != 1 or _negated(text, found[0].start()):
        return None
    return bool(found[0][1])


def _only_letter(text: str) -> str | None:
    found = list(_ANY_LETTER.finditer(text))
    if len({letter[1] for letter in found}) != 1 or _negated(text, found[0].start()):
        return None
    return found[0][1]


def _negated(text: str, position: int) -> bool:
    return bool(_NEGATION.search(text[max(0, position - 24) : position]))
