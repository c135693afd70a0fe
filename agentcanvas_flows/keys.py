"""Recognising API keys and passwords, so that none is stored or logged. Runs on Python 3.8.

A key is known in three ways: it is the value of a variable such as OPENAI_API_KEY, it has the shape
of a provider's keys, or it stands under a name such as `api_key`.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Any, Iterator

from .errors import InputError

MASK = "***"
HOW_TO_PASS = "Put it in an environment variable, and use an LLM profile or read os.environ."
_PREFIXES = ("sk-", "hf_", "gsk_", "AIza", "xai-", "nvapi-", "pplx-", "ghp_", "github_pat_")
# Each shape holds one of these, and looking for them is ten times as fast as the expression.
_MARKS = tuple(mark.encode() for mark in (*_PREFIXES, "AKIA", "eyJ", "earer ", "://", "PRIVATE K"))
# The last group that matches is the secret part. In JSON, a key may follow the letter of a \n.
_SHAPES = re.compile(
    rb"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:"
    rb"((?:sk-|AIza|xai-|nvapi-|pplx-|github_pat_)(?=[\w-]*[A-Za-z0-9]{12})(?=[\w-]*\d)[\w-]{20,})"
    rb"|((?:hf_|gsk_|ghp_)[\w-]{0,12}[A-Za-z0-9]{20,}|AKIA[A-Z0-9]{16}\b)"
    rb"|(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})"
    rb"|Bearer ((?=[\w.~+/=-]*\d)[\w.~+/=-]{12,}))"
    rb"|://[\w.%+-]*:([^\s\"'\\/@{}$<>*]+)@"
    rb"|-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\w+/=\s]|\\n)+)"
)
_IN_A_QUERY = re.compile(
    rb"(?i)[?&](?:[\w-]*(?:key|token|secret|password)|sig|code)=([\w.%~+-]{8,})"
)
_ASSIGNED = re.compile(r"""([A-Za-z][\w-]{0,60})["']?(?:: *str)? *[:=] *b?["']?([^\s"',;()]{8,})""")
_ISSUERS = "api|access|auth|secret|private|subscription|bearer|openai|azure|anthropic|gemini|google"
_SECRET_NAME = re.compile(
    rf"(?i)(^|[_.-])(({_ISSUERS}|hf|hub|wandb|github)[_-]?(key|token)|secret|passw(or)?d|"
    r"authorization|auth_string|cookie)$"
)
# These also name what is no secret, as in `eos_token` and `image_key`.
_LOOSE_NAME = re.compile(r"(?i)(key|token|auth|credentials?)s?(_?\d+)?$")
_BARE_NAME = re.compile(r"(?i)(^|\.)(key|token|auth)$")
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}")
_VARIABLE_NAME = re.compile(r"\$?\{?[A-Z]+(_[A-Z0-9]+)+\}?")
# Keys that were met elsewhere than in a variable of a telling name.
_remembered: set[str] = set()


def remember(key: str) -> None:
    """Treat this text as a key from now on, in this process."""
    if _could_be_key(key):
        _remembered.add(key)


def _could_be_key(text: str) -> bool:
    """Return False for a placeholder such as "EMPTY", a path, or the name of a variable."""
    is_long = len(text) >= 12 or (len(text) >= 8 and not text.isalpha() and text.isalnum())
    is_reference = text.startswith(("/", "~", "./")) or _VARIABLE_NAME.fullmatch(text)
    return is_long and not is_reference and len(text.split()) <= 2 and MASK not in text


@lru_cache(maxsize=4096)
def _name_kind(name: str) -> str:
    return "secret" if _SECRET_NAME.search(name) else "loose" if _LOOSE_NAME.search(name) else ""


def _is_named_key(name: str, text: str) -> bool:
    kind = _name_kind(name)
    return bool(kind) and _could_be_key(text) and (kind == "secret" or bool(_RANDOM.search(text)))


class Masker:
    """Overwrites keys with as many asterisks, so that offsets hold and JSON stays valid.

    It knows the variables as they were when it was made.
    """

    def __init__(self) -> None:
        values = {n: os.environ.get(n, "").strip() for n in os.environ if _name_kind(n)}
        keys = {text for name, text in values.items() if _is_named_key(name, text)} | _remembered
        self._keys = sorted(map(os.fsencode, keys), key=len, reverse=True)

    def __call__(self, data: bytes) -> bytes:
        for key in self._keys:
            if key in data:
                data = data.replace(key, b"*" * len(key))
        return without_shaped_keys(data)


def without_shaped_keys(data: bytes) -> bytes:
    """Mask what has a key's shape. The result is the same on every machine."""
    for mark in _MARKS:
        if mark in data:
            data = _SHAPES.sub(_overwritten, data)
            return _IN_A_QUERY.sub(_overwritten, data) if b"://" in data else data
    return data


def _overwritten(found: re.Match[bytes]) -> bytes:
    start, end = found.span(found.lastindex or 0)
    return (
        found[0][: start - found.start()] + b"*" * (end - start) + found[0][end - found.start() :]
    )


def masked(text: str) -> str:
    """Return the text with its keys overwritten."""
    return Masker()(text.encode("utf-8", "surrogatepass")).decode("utf-8", "surrogatepass")


def holds_key(content: bytes) -> bool:
    """Return whether a file or a piece of source holds a key, or assigns what may be one."""
    if Masker()(content) != content:
        return True
    text = content.decode("latin-1")
    for found in _ASSIGNED.finditer(text):
        is_literal = text[found.start(2) - 1] in "\"'" or bool(_RANDOM.search(found[2]))
        if is_literal and _is_named_key(found[1], found[2]):
            return True
    return False


def keys_in(data: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each string of JSON data that is a key or holds one."""
    return _keys_in(data, name, name, Masker())


def _keys_in(data: Any, name: str, place: str, mask: Masker) -> Iterator[tuple[str, str]]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _keys_in(value, str(key), f"{place}.{key}".lstrip("."), mask)
    elif isinstance(data, (list, tuple)):
        for value in data:
            yield from _keys_in(value, name, place, mask)
    elif isinstance(data, str):
        # Datasets have random ids under names such as `sample_token`. Headers do not.
        is_telling = _name_kind(name) == "secret" or _BARE_NAME.search(name) or "header" in place
        content = data.encode("utf-8", "surrogatepass")
        if (is_telling and _is_named_key(name, data)) or mask(content) != content:
            yield place, data


def refuse_keys(data: Any, what: str) -> None:
    """Raise InputError if JSON data holds a key. `what` names its owner, as in "The setting"."""
    for place, _ in keys_in(data):
        raise InputError(
            f"{what} '{masked(place)}' holds an API key or a password, which would be stored "
            f"with the run. {HOW_TO_PASS}"
        )
