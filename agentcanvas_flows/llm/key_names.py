"""The environment variables that hold each provider's key. Runs on Python 3.8."""

from __future__ import annotations

import random
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Iterator

_GEMINI = ("GEMINI_API_KEY", "GOOGLE_API_KEY")


@dataclass(frozen=True)
class KeyNames:
    variables: tuple[str, ...]
    # False if the provider's library has other ways in, such as a cloud's own credentials.
    required: bool = True


def usual_names(provider: str) -> KeyNames:
    """Those that are read whatever is installed, and without a slow import."""
    if provider in ("gemini", "google"):
        return KeyNames(_GEMINI)
    return KeyNames((f"{provider.upper().replace('-', '_')}_API_KEY",))


@lru_cache(maxsize=None)
def library_names(provider: str) -> KeyNames:
    usual = usual_names(provider)
    try:
        with keeping_random_state():
            from any_llm import AnyLLM

            if usual.variables == _GEMINI or provider not in AnyLLM.get_supported_providers():
                return usual
            kind = AnyLLM.get_provider_class(provider)
    except ImportError:
        return usual
    stated = str(kind.ENV_API_KEY_NAME).split("/")
    variables = tuple(name for name in stated if name.isidentifier() and name.isupper())
    always_checked = kind._verify_and_set_api_key is AnyLLM._verify_and_set_api_key
    return KeyNames(variables or usual.variables, always_checked and kind.SUPPORTS_COMPLETION)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Importing may draw numbers, which only a lane's first episode would then lack."""
    before = random.getstate()
    try:
        yield
    finally:
        random.setstate(before)
