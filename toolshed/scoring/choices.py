"""Which option an answer commits to. An answer that offers two is unreadable, never a guess.

The rules run from the most explicit way of answering to the least, and the first that applies decides.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .answers import without_markup
from .options import OptionFinder, Reference

_SPECIAL_TOKEN = re.compile(r"</?s>|<end_of_\w{1,12}>")
_BARE_LETTER = re.compile(r"[(\['‘ ]*([A-Za-z])[)\]'’.:! ]*")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])(?<!^[A-Za-z]\.)(?<!^\d\.) (?![a-z])", re.M)
_CUE = re.compile(
    r"\b(?:answer|(?:correct|best|right|final|my|the) (?:option|choice))"
    r"(?: to (?:the|this|your) question)?"
    r"(?: (?:is|would be|should be|must be)\b ?:?| ?[:=]) ?"
    r"|^(?:option|choice) ?: ?",
    re.I,
)
_CONCLUSION = re.compile(
    r"\b(?:therefore|thus|hence|overall|in (?:conclusion|summary)"
    r"|i(?: would|'d)? (?:choose|select|pick|say))\b"
    r"|(?:^|, )so\b|^(?:based on|given|considering) (?:th(?:is|ese|at)|the above)\b",
    re.I,
)
_ASSERTS = re.compile(r"\b(?:correct|best|better|most|more|closest|correspond\w*|match(?:es)?|same)\b", re.I)
_REASON = re.compile(r"\b(?:because|since|as (?:it|they|both)|due to)\b", re.I)
_REJECTED_BEFORE = re.compile(
    r"\b(?:than|unlike|instead of|compared (?:to|with))(?: \w+){0,3} ['(]?$"
    r"|(?:\b(?:not|neither|nor|except|rules? out|eliminate)|n['’]t)"
    r"(?: (?:be|say|to|on|in|at|of|that|the|an?|\w+ing|option|choice|point|mark|box|picture|image)){0,4}"
    r" ['(]?$",
    re.I,
)
_REJECTED_AFTER = re.compile(
    r"[)']?(?:,[^,]{1,60},)? (?:(?:is|are|does|do|would|can|could|seems|looks|appears)(?: also| clearly)?"
    r"(?: ?not|n['’]t| incorrect| wrong| unlikely| less| too)\b)"
)
_JOINS = re.compile(
    r"['),. ]*(?:(?:or|and|/|&|and/or)(?: maybe| possibly| perhaps)?)?"
    r"(?: (?:the|option|point))?[ ('‘]*",
    re.I,
)
_FILLER = re.compile(r"(?:\b(?:the|an?|option|choice|point|it is|it's)\b|[\W_])*", re.I)
_UNSURE = re.compile(
    r"\b(?:cannot|can['’]t|unable to|(?:not |im)possible to) (?:\w+ )?(?:tell|determine|say|decide|answer)\b"
    r"|\bnone of\b|\b(?:whether|either)\b|\?$",
    re.I,
)
_SECOND_GUESS = re.compile(r"(?:or|maybe|perhaps|wait|actually|no, wait)\b", re.I)
_COMPARATIVES = [
    {"closer", "nearer"}, {"farther", "further"}, {"darker"}, {"lighter", "brighter"}, {"larger", "bigger"},
    {"smaller"}, {"higher", "taller"}, {"lower"}, {"longer"}, {"shorter"},
]  # fmt: skip
_MAX_SENTENCES = 300  # of a longer answer, only the last are read
_MAX_REFERENCES = 50  # in one sentence


class _Sentence(NamedTuple):
    text: str
    references: list[Reference]
    offered: set[str]  # the options that it names without rejecting them

    @property
    def choice(self) -> str | None:
        return next(iter(self.offered)) if len(self.offered) == 1 else None

    @property
    def is_only_options(self) -> bool:
        """Such as "(B) right", with no other words."""
        ends = [0, *(one.end for one in self.references)]
        starts = [*(one.start for one in self.references), len(self.text)]
        return bool(self.offered) and all(
            _FILLER.fullmatch(self.text[a:b]) for a, b in zip(ends, starts, strict=True)
        )

    @property
    def label(self) -> str | None:
        """The letter with which it starts, as an entry of a list does."""
        found = re.match(
            r"(?:- )?(?:[(\[]([A-Za-z])[)\]]|([A-Z]|[a-h](?=[.)] ))(?:[.):,] | ?[-–—] | \())", self.text
        )
        return (found[1] or found[2]).upper() if found else None


def read_choice(answer: str, options: Mapping[str, str]) -> str | None:
    """The letter of the one option that an answer commits to, by that letter or by the option's text."""
    text = without_markup(_SPECIAL_TOKEN.sub("", answer))
    if bare := _BARE_LETTER.fullmatch(text):
        return bare[1].upper()
    reader = _Reader(options)
    parts = [part for part, _ in itertools.groupby(_SENTENCE_END.split(text)) if part]  # without repeats
    sentences = [reader.sentence(part) for part in parts[-_MAX_SENTENCES:]]
    for rule in (
        reader.announced,
        _standing_alone,
        reader.concluded,
        reader.opening,
        _only_one,
        reader.asserted,
    ):
        if offered := rule(sentences):
            return offered.pop() if len(offered) == 1 else None
    return None


class _Reader:
    """Each rule returns the options on offer: one is a choice, several a hedge, and none passes the turn."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._options, self._finder = options, OptionFinder(options)

    def sentence(self, text: str) -> _Sentence:
        references = self._finder.find(text)
        if len(references) > _MAX_REFERENCES:
            return _Sentence(text, [], {one.letter for one in references})
        offered: set[str] = set()
        previous: Reference | None = None
        rejected = False
        for one in references:
            joined = previous and _JOINS.fullmatch(text[previous.end : one.start])  # "not A or B"
            rejected = bool(
                (joined and rejected) or _REJECTED_BEFORE.search(text[max(0, one.start - 60) : one.start])
            )
            if _REJECTED_AFTER.match(text, one.end) or self._says_otherwise(one, text):
                offered -= {one.letter, previous.letter} if previous and joined else set()
            elif not rejected:
                offered.add(one.letter)
            previous = one
        return _Sentence(text, references, set() if _is_unsure(text, references) else offered)

    def announced(self, sentences: Sequence[_Sentence]) -> set[str]:
        """The last "The answer is B"."""
        for place, sentence in reversed(list(enumerate(sentences))):
            if not (cues := list(_CUE.finditer(sentence.text))):
                continue
            later = list(sentences[place + 1 :])
            rest = sentence.text[cues[-1].end() :] or (later.pop(0).text if later else "")
            if bare := _BARE_LETTER.fullmatch(rest):
                offered = {bare[1].upper()}
            else:
                offered = self._first_named(
                    self.sentence(f"is {rest}" if re.match(r"A [a-z]+ly\b", rest) else rest)
                )
            if offered:
                return offered | _second_guess(later)
        return set()

    def concluded(self, sentences: Sequence[_Sentence]) -> set[str]:
        """The last "Therefore, B is closer", or an option on the line after it."""
        for place, sentence in reversed(list(enumerate(sentences))):
            cue = _CONCLUSION.search(sentence.text)
            if cue and (offered := self._main_clause(sentence.text[cue.start() :])):
                return offered | _second_guess(sentences[place + 1 :])
        return set()

    def opening(self, sentences: Sequence[_Sentence]) -> set[str]:
        """A first sentence that answers, after which the other options may be discussed."""
        if not sentences or not (first := sentences[0]).references:
            return set()
        labels = {sentence.label for sentence in sentences} - {None}
        if first.label and len(labels) == 1:
            listed = set(re.findall(r"(?<!\w)([A-H])(?:\)|[.:] \S)", _REASON.split(first.text)[0]))
            return self._first_named(first) | listed | _second_guess(sentences[1:])
        if not first.label and (offered := self._assertion(first)):
            rivals = [self._assertion(one) for one in sentences[1:] if self._quotes_option(one)]
            return offered.union(*(one for one in rivals if len(one) == 1), _second_guess(sentences[1:]))
        return set()

    def asserted(self, sentences: Sequence[_Sentence]) -> set[str]:
        """Sentences such as "B matches best", where they all agree."""
        return set().union(*(found for one in sentences if len(found := self._assertion(one)) == 1))

    def _assertion(self, sentence: _Sentence) -> set[str]:
        says_so = _ASSERTS.search(sentence.text) or self._quotes_option(sentence)
        return self._main_clause(sentence.text) if sentence.offered and says_so else set()

    def _quotes_option(self, sentence: _Sentence) -> bool:
        """By a text that is more than a label such as "Point B", which any description would use too."""
        return any(
            not re.search(r"\b[A-Z]$|\b(?:image|picture)$", sentence.text[one.start : one.end])
            if one.by_text
            else bool(_comparatives(self._options.get(one.letter, "")) & _comparatives(sentence.text))
            for one in sentence.references
        )

    def _says_otherwise(self, reference: Reference, text: str) -> bool:
        """Such as "A is farther", where option A reads "A is closer"."""
        wanted = not reference.by_text and _comparatives(self._options.get(reference.letter, ""))
        said = wanted and _comparatives(re.split(r"[,;]|\b[A-Z]\b", text[reference.end :], maxsplit=1)[0])
        return bool(wanted and said and not wanted & said)

    def _main_clause(self, text: str) -> set[str]:
        """The options on offer before the reasons begin, or else in the whole text."""
        if not (whole := self.sentence(text)).offered:
            return set()
        offered = self.sentence(_REASON.split(text, maxsplit=1)[0]).offered or whole.offered
        in_brackets = {one.letter for one in whole.references if text[one.start] == "("} & offered
        # An option named by both letter and text outweighs one whose text is only mentioned.
        named_twice = in_brackets <= {one.letter for one in whole.references if one.by_text}
        only_texts = all(one.by_text for one in whole.references if one.letter not in in_brackets)
        return in_brackets if in_brackets and named_twice and only_texts and " or " not in text else offered

    def _first_named(self, sentence: _Sentence) -> set[str]:
        """The option with which the text starts, and any that are joined to it, as in "A or B"."""
        if not sentence.offered or not sentence.references:
            return sentence.offered
        first, *others = sentence.references
        if first.start > 20 or first.letter not in sentence.offered:
            return self._main_clause(sentence.text)
        offered, end = {first.letter}, first.end
        for other in others:
            gap = sentence.text[end : other.start]
            starts_a_clause = "," in gap and re.match(r" (?!or\b|and\b)[a-z]", sentence.text[other.end :])
            if re.search(r"\bor\b", gap) or (_JOINS.fullmatch(gap) and not starts_a_clause):
                offered, end = offered | {other.letter}, other.end
            else:
                break
        return offered & sentence.offered


def _standing_alone(sentences: Sequence[_Sentence]) -> set[str]:
    """An option on a line of its own. Several in a row only repeat the list of options."""
    alone = [sentence.is_only_options for sentence in sentences]
    offered: set[str] = set()
    for place, sentence in enumerate(sentences):
        neighbours = [near for near in (place - 1, place + 1) if 0 <= near < len(sentences) and alone[near]]
        if alone[place] and all(sentences[near].offered == sentence.offered for near in neighbours):
            if place == len(sentences) - 1 or (place and sentences[place - 1].text.endswith(":")):
                last = sentence.offered | _second_guess(sentences[place + 1 :])
                if not any(alone[place + 1 :]) and not any(one.label for one in sentences[place + 1 :]):
                    return last
            offered |= sentence.offered | _second_guess(sentences[place + 1 :])
    labels = {sentence.label for sentence in sentences} - {None}
    return offered if len(offered) == 1 and labels <= offered else set()


def _only_one(sentences: Sequence[_Sentence]) -> set[str]:
    named = {one.letter for sentence in sentences for one in sentence.references}
    offered = set().union(*(sentence.offered for sentence in sentences))
    unsure = any(_is_unsure(sentence.text, sentence.references) for sentence in sentences[-1:])
    return offered if len(offered) == 1 and (len(named) == 1 or len(sentences) == 1) and not unsure else set()


def _is_unsure(text: str, references: Sequence[Reference]) -> bool:
    """Words of doubt count for nothing inside an option's own text, as in "None of the above"."""
    return any(
        not any(one.start <= doubt.start() and doubt.end() <= one.end for one in references)
        for doubt in _UNSURE.finditer(text)
    )


def _second_guess(later: Sequence[_Sentence]) -> set[str]:
    """The options in a following "Or maybe B"."""
    return {
        one.letter for sentence in later if _SECOND_GUESS.match(sentence.text) for one in sentence.references
    }


def _comparatives(text: str) -> set[int]:
    words = set(re.findall(r"\b[a-z]{3,6}er\b", text.lower()))
    return {meaning for meaning, synonyms in enumerate(_COMPARATIVES) if words & synonyms}
