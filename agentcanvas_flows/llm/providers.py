"""The provider interface, and which provider serves a profile."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import cache
from importlib.util import find_spec

from ..errors import InputError, MissingExtraError, describe, missing_package
from . import clients, local, served
from .chat import ChatReply, ChatRequest, text_of
from .profiles import LLMConfig

# Returns `request.n` texts, or raises.
Provider = Callable[[LLMConfig, ChatRequest], Awaitable[ChatReply]]


async def echo(config: LLMConfig, request: ChatRequest) -> ChatReply:
    """Reply with the text of the last message, for trying a graph without a model."""
    return ChatReply([text_of(request.messages[-1])] * request.n, "echo")


PROVIDERS: dict[str, Provider] = {"echo": echo, "transformers": local.call}


def provider_for(config: LLMConfig) -> Provider:
    require_extra(config)
    return PROVIDERS.get(config.provider, served.call)


def revision_of(config: LLMConfig) -> str | None:
    """Return what fixes a local model's answers. Of any other, that is not known in advance."""
    return local.load(config).identity if config.provider == "transformers" else None


def require_extra(config: LLMConfig) -> None:
    if config.provider == "transformers" and not _installed("transformers"):
        raise MissingExtraError("A local model", "vlm")
    if config.provider not in PROVIDERS and not all(map(_installed, ("any_llm", "genai_prices"))):
        raise MissingExtraError(f"The provider '{config.provider}'", "llm")


@cache
def _installed(module: str) -> bool:
    return find_spec(module) is not None


def has_price(config: LLMConfig) -> bool:
    """Return whether a call's cost is known. A model that runs in this process costs nothing."""
    require_extra(config)
    return config.provider in PROVIDERS or served.has_price(config)


def runs_on(config: LLMConfig) -> dict[str, str] | None:
    """Return a local model's kind of device and its precision, which both move its answers."""
    return local.load(config).runs_on if config.provider == "transformers" else None


def prepare(config: LLMConfig) -> str | None:
    """Load what a profile needs, or refuse it. Return a local model's name and revision."""
    require_extra(config)
    try:
        if config.provider == "transformers":
            return local.load(config).served_as
        if config.provider not in PROVIDERS:
            clients.new_client(config)
    except Exception as error:
        cause = missing_package(error) or describe(error)
        raise InputError(f"{config.provider}/{config.model} cannot load: {cause}") from error
    return None
