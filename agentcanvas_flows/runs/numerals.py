"""Numbers as text, at whatever scale a metric has."""

from __future__ import annotations

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:0x[0-9a-f]+|\d+(?:[.,]\d+)*(?:e[-+]?\d+)?)")
_ID = re.compile(
    r"""(?<![a-z0-9])(?:
      [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}  # a UUID
    | (?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}  # hexadecimal
    | (?=\d*[a-z])(?=[a-z]*\d)[a-z0-9]{16,}  # too long for a name with a digit
    | (?:req_|chatcmpl-)[\w-]{6,}
    | (?:request|trace|correlation)[ _-]?id['"]?(?:\s*[:=]\s*['"]?|\s+(?=[\w-]*\d))[\w-]+
    )(?![a-z0-9])""",
    re.VERBOSE | re.IGNORECASE,
)


def numerals(values: Sequence[float | None], sign: str = "") -> list[str]:
    """Format numbers alike: three decimals, unless that hides them or runs long."""
    largest = max(abs(value or 0.0) for value in values)
    style = ".3g" if 0 < largest < 0.005 or largest >= 1e12 else ".3f"
    return ["-" if value is None else f"{value:{sign}{style}}" for value in values]


def number(value: float | None) -> str:
    return numerals([value])[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def p_value(p: float | None) -> str:
    """Format a p value. One that underflowed is not 0."""
    return "-" if p is None else "< 1e-300" if p < 1e-300 else f"{p:.2g}"


def without_numbers(text: str) -> str:
    """Return the text with # for each number or generated id. The 2 of `llm_2` is neither."""
    return _NUMBER.sub("#", _ID.sub("#", text))
