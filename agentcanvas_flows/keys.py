"""Recognising API keys and passwords, so that none is stored or logged. Runs on Python 3.8.

A key is known in three ways: it is the value of a variable such as OPENAI_API_KEY, it has the shape
of a provider's keys, or it stands under a name such as `api_key`.
"""

from __future__ import annotations

import json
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
# As in os.environ["NAME"] = "...", getenv("NAME", "..."), or an option's or a typed default.
_HANDED = re.compile(
    r"""(?<!\w)([A-Za-z][\w-]{0,60})(?:["'][\])]?\s*(?:[:=,]|or\b)(?:[^\n()]{0,80}default *=)?"""
    r"""|(?:: *[\w.\[\]| ]{1,30})?\s*=)[\s\[(]*["'](?:\w+ )?([^\s"']{16,})["']"""
)
# In a pickle, a few bytes lie between a name and its value.
_PICKLED = re.compile(r"(?s)([A-Za-z][\w-]{0,60})(?:\x94\x8c.|q.X.\0\0\0)(?=([!-~]{16,}))")
_ISSUERS = "api|access|auth|secret|private|subscription|bearer|openai|azure|anthropic|gemini|google"
_SECRET_NAME = re.compile(
    rf"(?i)(^|[_.-])(({_ISSUERS}|hf|hub|wandb|github)[_-]?(key|token)|secret|passw(or)?d|"
    r"authorization|auth_string|cookie)$"
)
# A random text under such a name, as a line of code or a printed dict has it, in JSON or not.
_UNDER_A_NAME = re.compile(
    rb"(?i)(?:(?:%b|hf|hub|wandb|github)[_-]?(?:key|token)|secret|password)[\\\"'\]]{0,4} *[:=] *"
    rb"(?:\\*[\"'])?((?=[\w-]{0,99}\d)(?=[\w-]{0,99}[a-z])(?=[\w-]{0,99}[a-z0-9]{16})[\w-]+)"
    % _ISSUERS.encode()
)
_NAME_MARKS = (b"_key", b"-key", b"ikey", b"_token", b"-token", b"secret", b"password")
# These also name what is no secret, as in `eos_token` and `image_key`.
_LOOSE_NAME = re.compile(r"(?i)(key|token|auth|credentials?)s?(_?\d+)?$")
_BARE_NAME = re.compile(r"(?i)(^|\.)(key|token|auth)$")
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}")
_VARIABLE_NAME = re.compile(r"\$?\{?[A-Z]+(_[A-Z0-9]+)+\}?")
# Every name that can make a key of the text under it holds one of these.
_NAME_PARTS = (b"key", b"token", b"auth", b"credential", b"secret", b"passw", b"cookie")
_MOST_CACHED_BYTES = 4096
# Keys that were met elsewhere than in a variable of a telling name.
_remembered: set[str] = set()


def remember(key: str) -> None:
    """Treat this text as a key from now on, in this process."""
    if _could_be_key(key):
        _remembered.add(key)


def remember_those_in(content: bytes, file_name: str) -> None:
    """Treat as a key what a file has under a key's name, which may be the file's own."""
    content = os.fsencode(file_name.partition(".")[0]) + b"=" + content
    for key in _UNDER_A_NAME.findall(content) if _may_name_a_key(content) else ():
        remember(key.decode())


def _may_name_a_key(data: bytes) -> bool:
    return any(map(data.lower().__contains__, _NAME_MARKS))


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
        listed = ((n, part.strip()) for n, text in values.items() for part in text.split(","))
        keys = {t for n, t in (*values.items(), *listed) if _is_named_key(n, t)}
        self._of_variables, self._remembered_count = keys, -1

    def __call__(self, data: bytes) -> bytes:
        if self._remembered_count != len(_remembered):
            self._remembered_count, keys = len(_remembered), self._of_variables | _remembered
            keys |= {json.dumps(key, ensure_ascii=False)[1:-1] for key in keys}
            self._keys = sorted(map(os.fsencode, keys), key=len, reverse=True)
        for key in self._keys:
            if data.find(key) >= 0:
                data = data.replace(key, b"*" * len(key))
        # No mark has a digit, and a log's lines often differ in nothing else.
        if len(data) <= _MOST_CACHED_BYTES and not _has_a_mark(data.translate(None, b"0123456789")):
            return data
        data = without_shaped_keys(data)
        return _UNDER_A_NAME.sub(_overwritten, data) if _may_name_a_key(data) else data


@lru_cache(maxsize=1024)
def _has_a_mark(data: bytes) -> bool:
    return any(mark in data for mark in _MARKS) or _may_name_a_key(data)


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


def holds_key(content: bytes, file_name: str = "") -> bool:
    """Return whether a file or a piece of source holds a key, or assigns what may be one."""
    is_binary = b"\0" in content
    # There, the byte before a text is its length, which may look like a letter.
    for prefix in map(str.encode, _PREFIXES) if is_binary else ():
        content = content.replace(prefix, b" " + prefix)
    if Masker()(content) != content:
        return True
    text = content.decode("latin-1")
    pairs = (_PICKLED if is_binary else _HANDED).findall(text)
    # A file such as azure_key.txt may hold nothing but the key.
    pairs += [(name, word) for name in file_name.split(".") for word in text[:500].split()]
    if any(_is_named_key(name, word) and _RANDOM.search(word) for name, word in pairs):
        return True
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


def may_hold_key(text: bytes) -> bool:
    """Return False if `keys_in` would find nothing in this JSON text. It is much the faster."""
    return any(map(text.lower().__contains__, _NAME_PARTS)) or Masker()(text) != text


def refuse_keys(data: Any, what: str) -> None:
    """Raise InputError if JSON data holds a key. `what` names its owner, as in "The setting"."""
    for place, _ in keys_in(data):
        raise InputError(
            f"{what} '{masked(place)}' holds an API key or a password, which would be stored "
            f"with the run. {HOW_TO_PASS}"
        )
