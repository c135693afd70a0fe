"""The any-llm client that speaks to a profile's server."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import ModelCallError, suggest
from ..network import bypass_proxy_for_loopback
from .key_names import keeping_random_state
from .profiles import LLMConfig
from .reasoning import with_reasoning

OWN_SERVERS = {"ollama": "http://127.0.0.1:11434", "vllm": "http://127.0.0.1:8000/v1", "custom": ""}
_IN_PROCESS = ("echo", "transformers")
_ALIASES = {"google": "gemini"}
_GOOGLE = ("gemini", "vertexai")
_WHOLE = ("stop", "end_turn", "stop_sequence", "tool_use")
# Begins the finish reason of a reply that ended in any other way, such as one added later.
ABNORMAL = "abnormal: "
# Retrying is `pacing`'s job, which counts it.
_NO_RETRIES = {"max_retries": 0}
_THOUGHTS = ("thinking", "reasoning", "reasoning_text")
_PARTS = {"text": "answer", "output_text": "answer", "refusal": "refusal"}
# A client's connections belong to the event loop that opened them.
_clients: WeakKeyDictionary[Any, dict[tuple[str, ...], Any]] = WeakKeyDictionary()
# What the provider's own library last gave this task, before any-llm converted it.
_native: ContextVar[Any] = ContextVar("native_reply")


def dialect_of(config: LLMConfig) -> str:
    """The any-llm provider that speaks to it; "custom" for any server in OpenAI's style."""
    stated = _ALIASES.get(config.api_type, config.api_type)
    if config.provider in OWN_SERVERS:
        return stated if stated in ("anthropic", "gemini") else "custom"
    return _ALIASES.get(config.provider, config.provider)


def client_for(config: LLMConfig) -> Any:
    clients = _clients.setdefault(asyncio.get_running_loop(), {})
    key = (config.provider, config.api_type, config.base_url, config.api_key)
    if key not in clients:
        clients[key] = new_client(config)
    return clients[key]


def speaks_openai(client: Any) -> bool:
    from any_llm.providers.openai.base import BaseOpenAIProvider

    return isinstance(client, BaseOpenAIProvider)


@keeping_random_state()
def new_client(config: LLMConfig) -> Any:
    from any_llm import AnyLLM

    dialect, address = dialect_of(config), config.base_url or OWN_SERVERS.get(config.provider)
    bypass_proxy_for_loopback(address or "")
    known = AnyLLM.get_supported_providers()
    # Given no key, the library would send a user's own server the one that is meant for another.
    stand_in = "none" if config.provider in OWN_SERVERS or dialect not in known else None
    settings = {"api_key": config.api_key or stand_in, "unified_exceptions": True}
    if dialect in known:
        retries = {} if _usable_class(dialect).MAX_RETRIES_SUPPORT == "unsupported" else _NO_RETRIES
        client = AnyLLM.create(dialect, api_base=address or None, **settings, **retries)
    elif address:
        if config.provider == "ollama":
            address = address.rstrip("/").removesuffix("/v1") + "/v1"
        client = AnyLLM.create_openai_compatible(
            config.provider, address, **settings, **_NO_RETRIES
        )
    else:
        hint = "" if dialect == "custom" else suggest(dialect, [*known, *OWN_SERVERS, *_IN_PROCESS])
        raise ModelCallError(f"the provider '{config.provider}' needs a base_url.{hint}")
    if speaks_openai(client):
        convert = client._convert_completion_response_async
        client._convert_completion_response_async = lambda raw: convert(_without_blocks(raw))
    elif dialect in _GOOGLE:
        models = client.client.aio.models
        models.generate_content = _noting(models.generate_content)
    elif dialect.endswith("anthropic"):
        client.client.messages.create = _noting(client.client.messages.create)
    return client


def _noting(send: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def noted(*arguments: Any, **options: Any) -> Any:
        _native.set(reply := await send(*arguments, **options))
        return reply

    return noted


async def completion(client: Any, model: str, messages: Any, options: dict[str, Any]) -> Any:
    """Return any-llm's completion, with what it drops of Gemini's and Anthropic's replies.

    It reports each finish reason that OpenAI has no word for as "stop", and no service tier.
    """
    _native.set(None)
    answer = await client.acompletion(model, messages, **options)
    if (native := _native.get()) is None:
        return answer
    if hasattr(native, "stop_reason"):
        used, reason = native.usage, native.stop_reason
    else:
        used, reason = native.usage_metadata, None
        for candidate in (native.candidates or ())[:1]:
            # Without one, "the model has not stopped generating".
            reason = candidate.finish_reason or "FINISH_REASON_UNSPECIFIED"
    if used is None:
        answer.usage = None
    answer.service_tier = _word(getattr(used, "service_tier", None))
    if (reason := _word(reason)) and reason not in _WHOLE:
        from any_llm.types.completion import ChatCompletionMessage, Choice

        # Of a candidate without text, any-llm makes no choice.
        empty = ChatCompletionMessage(role="assistant")
        answer.choices = answer.choices or [Choice(index=0, finish_reason="stop", message=empty)]
        if answer.choices[0].finish_reason in ("stop", "tool_calls"):
            answer.choices[0].finish_reason = ABNORMAL + reason
    return answer


def _word(value: Any) -> str | None:
    return str(getattr(value, "value", value)).lower() if value else None


def _usable_class(provider: str) -> Any:
    from any_llm import AnyLLM

    try:
        kind = AnyLLM.get_provider_class(provider)
    except ImportError:
        kind = None
    if kind is not None and not kind.SUPPORTS_COMPLETION:
        raise ModelCallError(f"the provider '{provider}' has no chat models.")
    if kind is None or kind.MISSING_PACKAGES_ERROR is not None:
        raise ModelCallError(f'its library is missing. Run: pip install "any-llm-sdk[{provider}]"')
    return kind


def _without_blocks(response: Any) -> Any:
    """any-llm takes only text as a message's content, and some servers send a list of blocks."""
    for choice in getattr(response, "choices", None) or ():
        if not isinstance(blocks := getattr(choice.message, "content", None), list):
            continue
        parts: dict[str, str] = {"answer": "", "reasoning": "", "refusal": ""}
        for block in blocks:
            kind = block.get("type", "text") if isinstance(block, dict) else "text"
            thought = kind in _THOUGHTS or (isinstance(block, dict) and block.get("thought"))
            if part := "reasoning" if thought else _PARTS.get(kind):
                parts[part] += _text_of(block)
        choice.message.content = with_reasoning(parts["answer"], parts["reasoning"])
        choice.message.refusal = choice.message.refusal or parts["refusal"] or None
    return response


def _text_of(block: Any) -> str:
    if isinstance(block, dict):
        keys = ("text", "thinking", "reasoning", "refusal", "content", "summary")
        return _text_of(next(filter(None, map(block.get, keys)), ""))
    return "".join(map(_text_of, block)) if isinstance(block, list) else str(block)
