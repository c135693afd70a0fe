"""Finding which of some choices a text names."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

# Not Chinese or Japanese, which put no space around a word.
_LETTER = r"[^\W_\u2e80-\U0010ffff]"
_MARK = r"[*_`~]"
_DECORATION = re.compile(r"\W*(?:(?:```|~~~)\w*|</[\w:]+>)?[\W_]*")
# No noun follows a letter: "A is right" and "A or B" name it, and "A chair" does not.
_AFTER_A_LETTER = re.compile(
    r"(?:is|was|or|and|nor|but|because|since|as|if|not|then|so|for|with|which|that|here|seems?"
    r"|looks|appears|fits|matches|would|should|must|might|could|will|has|[A-Z])\b"
)
_NEXT_WORD = re.compile(rf"[ \t]+{_MARK}*[\"'“]?(?=\w)")
_CALLED_A_LETTER = re.compile(r"\b(?:option|choice|letter)[ \t]*$", re.IGNORECASE)
_INSIDE_A_SENTENCE = re.compile(rf"(?:[a-z,]|(?i:answer|option|choice){_MARK}*:){_MARK}*[ \t]+$")


@dataclass(frozen=True)
class Mention:
    choice: str
    start: int
    end: int


def mentions(text: str, choices: list[str]) -> list[Mention]:
    """Return the mentions, by choice and then by place. Of two that overlap, the longer counts."""
    found = [
        Mention(choice, *match.span())
        for choice in choices
        for match in _pattern(choice).finditer(text)
        if not _is_ordinary_word(match)
    ]
    taken, kept = bytearray(len(text)), set()
    # Of choices that differ only in case, the one that is spelt so.
    for one in sorted(found, key=lambda m: (m.start - m.end, text[m.start : m.end] != m.choice)):
        if not any(taken[one.start : one.end]):
            taken[one.start : one.end] = b"\1" * (one.end - one.start)
            kept.add(one)
    return [one for one in found if one in kept]


def last_line(text: str, choices: list[str]) -> str:
    """Return the last line that says something: not a closing fence, tag or rule."""
    lines = (line.strip() for line in reversed(text.splitlines()))
    return next((s for s in lines if not _is_decoration(s) or mentions(s, choices)), "")


def _is_decoration(line: str) -> bool:
    return len(line) < 200 and _DECORATION.fullmatch(line) is not None


@lru_cache(maxsize=1024)
def _pattern(choice: str) -> re.Pattern[str]:
    """Return a pattern for the choice as whole words, with any emphasis between them."""
    pieces = re.findall(r"\w+|\S", choice)
    pattern = re.escape(pieces[0])
    for before, piece in zip(pieces, pieces[1:], strict=False):
        both_words = re.match(r"\w\w", before[-1] + piece[0])
        pattern += rf"(?:[ \t]|{_MARK}){{{1 if both_words else 0},8}}{re.escape(piece)}"
    if re.match(_LETTER, choice):
        # Nor a part of turn_left, I'd, e.g. or 2.5.
        joiners = "_'’." if len(choice) == 1 else "_'’"  # noqa: RUF001
        pattern = rf"(?<!{_LETTER})(?<!{_LETTER}[{joiners}]){pattern}"
        pattern = rf"(?<!\d\.){pattern}" if choice[0].isdigit() else pattern
    if re.match(_LETTER, choice[-1]):
        pattern += rf"(?!_?{_LETTER})(?!['’]{_LETTER})"  # noqa: RUF001
        pattern += r"(?!\.\d)" if choice[-1].isdigit() else r"(?!\.\w\.)"
    return re.compile(pattern, re.IGNORECASE)


def _is_ordinary_word(match: re.Match[str]) -> bool:
    """Return whether it is the article "a" or the pronoun "I", and not that letter."""
    word, text = match[0], match.string
    following = _NEXT_WORD.match(text, match.end()) if word in ("a", "A", "I") else None
    before = text[max(0, match.start() - 40) : match.start()]
    if following is None or _CALLED_A_LETTER.search(before):
        return False
    if word == "I":
        return not text.startswith(("is ", "or ", "because "), following.end())
    if word == "A" and _INSIDE_A_SENTENCE.search(before):
        return False
    return not _AFTER_A_LETTER.match(text, following.end())
