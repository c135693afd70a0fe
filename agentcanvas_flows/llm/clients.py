"""The any-llm client that speaks to a profile's server, and the parameters that it sends."""

from __future__ import annotations

import asyncio
import inspect
import re
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import JsonValue

from ..errors import ModelCallError, suggest
from ..network import bypass_proxy_for_loopback
from .chat import ChatRequest, with_reasoning
from .pacing import BodyError
from .profiles import LLMConfig, Profile, keeping_random_state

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
# What a first call imports, by provider. These start no thread, so they can precede a fork.
_LIBRARIES = {
    "openai": ["openai.resources.chat.chat", "any_llm.providers.openai"],
    "anthropic": ["anthropic.resources.messages", "any_llm.providers.anthropic"],
    "gemini": ["any_llm.providers.gemini"],
}
_TRANSPORT = ["httpcore", "httpcore2", "truststore", "anyio._backends._asyncio"]
# A client's connections belong to the event loop that opened them.
_clients: WeakKeyDictionary[Any, _LoopsClients] = WeakKeyDictionary()
# What the provider's own library last gave this task, before any-llm converted it.
_native: ContextVar[Any] = ContextVar("native_reply")
# Without one of these a reply is still an answer to the same question.
_DISPENSABLE = ("temperature", "stop", "seed", "top_p", "top_k", "n")
_OTHER_NAMES = {"stop": r"stop(?:_sequences|Sequences)?", "n": r"(?<=['\"`])n(?=['\"`])"}
_BAD_VALUE = re.compile(r"between|range|maximum|minimum|(less|greater) than|at most|too long", re.I)
_ANTHROPIC_MAX_TOKENS = 4096
# Stands for a request's schema among the parameters. It is in the prompt too, so it can be dropped.
SCHEMA = "answer_schema"
_OF_SCHEMA = re.compile(r"schema|(response|output)[_ ](format|config)|json mode|grammar", re.I)


def dialect_of(config: LLMConfig) -> str:
    """Return the any-llm provider for a profile; "custom" for any server in OpenAI's style."""
    stated = _ALIASES.get(config.api_type, config.api_type)
    if config.provider in OWN_SERVERS:
        return stated if stated in ("anthropic", "gemini") else "custom"
    return _ALIASES.get(config.provider, config.provider)


def libraries_for(profiles: Iterable[Profile]) -> list[str]:
    """Return the modules for calls through these profiles, and through libraries imported here."""
    served = [profile for profile in profiles if profile["provider"].lower() not in _IN_PROCESS]
    named = {str(p.get("api_type") or p["provider"]).lower() for p in served}
    dialects = {_ALIASES.get(name, name) for name in named}
    # Most other providers speak as OpenAI does.
    dialects = {dialect if dialect in _LIBRARIES else "openai" for dialect in dialects}
    found = [module for dialect in sorted(dialects) for module in _LIBRARIES[dialect]]
    found += ["genai_prices.data", f"{__package__}.providers"] if served else []
    # An agent's file may use a provider's own library.
    found += [_LIBRARIES[name][0] for name in ("openai", "anthropic") if name in sys.modules]
    return list(dict.fromkeys([*found, *_TRANSPORT])) if found else []


class _LoopsClients:
    """One event loop's clients, closed with it. An agent's `asyncio.run` makes a loop a step."""

    def __init__(self) -> None:
        self.by_server: dict[tuple[str, ...], Any] = {}
        self.closing = self._close_at_shutdown()

    async def _close_at_shutdown(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            while self.by_server:
                native: Any = getattr(self.by_server.popitem()[1], "client", None)
                # Each provider's library has its own way, or none.
                with suppress(Exception):
                    await (native.aio.aclose() if hasattr(native, "aio") else native.close())


def client_for(config: LLMConfig) -> Any:
    loop = asyncio.get_running_loop()
    if loop not in _clients:
        for ended in [each for each in list(_clients) if each.is_closed()]:
            _clients.pop(ended, None)
        _clients[loop] = held = _LoopsClients()
        # Begun here, the loop knows of it and ends it as it shuts down.
        with suppress(StopIteration):
            held.closing.asend(None).send(None)
    clients = _clients[loop].by_server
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
        client._convert_completion_response_async = lambda raw: convert(
            _without_blocks(_checked(raw))
        )
    elif dialect in _GOOGLE:
        models = client.client.aio.models
        models.generate_content = _noting(models.generate_content)
    elif dialect.endswith("anthropic"):
        client.client.messages.create = _noting(client.client.messages.create)
    return client


def _noting(send: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def noted(*arguments: Any, **options: Any) -> Any:
        _native.set(reply := _checked(await send(*arguments, **options)))
        if not getattr(reply, "candidates", True):
            _fill_candidates(reply)
        return reply

    return noted


def _checked(reply: Any) -> Any:
    """Return the reply, unless its body is an error. A router has sent its 200 by then."""
    if body := getattr(reply, "error", None):
        raise BodyError(body)
    return reply


def _fill_candidates(reply: Any) -> None:
    """Give a Gemini reply an empty candidate. any-llm would raise, and lose what it cost."""
    from google.genai.types import Candidate, FinishReason

    if not getattr(reply.prompt_feedback, "block_reason", None):
        reply.candidates = [Candidate(finish_reason=FinishReason.STOP)]


async def completion(client: Any, model: str, messages: Any, options: dict[str, Any]) -> Any:
    """Return any-llm's completion, with what it drops of Gemini's and Anthropic's replies.

    It reports each finish reason that OpenAI has no word for as "stop", and no service tier.
    """
    _native.set(None)
    try:
        answer = await client.acompletion(model, messages, **options)
    except Exception as error:
        if isinstance(origin := getattr(error, "original_exception", None), BodyError):
            raise origin from None
        raise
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
    """Turn the lists of blocks that some servers send into text, which is all any-llm takes."""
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


def parameters(client: Any, config: LLMConfig, request: ChatRequest) -> dict[str, JsonValue]:
    """Return the node's settings, under those of the profile."""
    dialect = dialect_of(config)
    wanted: dict[str, Any] = {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "stop": request.stop,
        "response_format": request.response_format,
        "n": request.n if dialect in ("openai", "custom") and request.n > 1 else None,
        "seed": request.seed if speaks_openai(client) or dialect in _GOOGLE else None,
        SCHEMA: None if "response_format" in config.omitted else request.schema,
    } | config.params
    if request.tools:
        wanted["tools"] = [*request.tools, *config.params.get("tools", ())]
    if dialect == "anthropic":
        wanted["max_tokens"] = wanted["max_tokens"] or _ANTHROPIC_MAX_TOKENS
        if wanted["temperature"] is not None:
            wanted["temperature"] = min(1.0, max(0.0, wanted["temperature"]))
    return {k: v for k, v in wanted.items() if v is not None and k not in config.omitted}


def value_sent(config: LLMConfig, name: str, default: Any = None) -> Any:
    """Return what a server gets as this parameter when a node asks for `default`, or None."""
    params = {k: v for k, v in ({name: default} | config.params).items() if k not in config.omitted}
    return (params.get("extra_body") or {}).get(name, params.get(name))


def arguments(client: Any, config: LLMConfig, sent: Mapping[str, JsonValue]) -> dict[str, Any]:
    """Return the parameters as any-llm takes them."""
    given: dict[str, Any] = dict(sent)
    if schema := given.pop(SCHEMA, None):
        named = {"name": "answer", "schema": schema}
        given.setdefault("response_format", {"type": "json_schema", "json_schema": named})
    if speaks_openai(client):
        known = set(inspect.signature(client.acompletion).parameters)
        if dialect_of(config) == "custom":
            # any-llm would rename it to max_completion_tokens, which Ollama ignores.
            known.remove("max_tokens")
        body = given.pop("extra_body", {}) | {k: given.pop(k) for k in given.keys() - known}
        given |= {"extra_body": body} if body else {}
    if client.TIMEOUT_SUPPORT == "native":
        # Without one, Anthropic's library refuses a large max_tokens. Ours must run out first.
        given["timeout"] = config.options.get("timeout_s", 120) + 5
    return given


def refused_parameter(error: BaseException, sent: Mapping[str, JsonValue]) -> str | None:
    """Return the parameter that the server, or its library, says this model does not take."""
    unsupported = type(error).__name__ == "UnsupportedParameterError"
    is_refusal = unsupported or getattr(error, "status_code", None) in (400, 422)
    text = str(error)
    # Anthropic's library rewrites a schema, and raises for what it cannot.
    unfit = isinstance(getattr(error, "original_exception", None), ValueError | AssertionError)
    if SCHEMA in sent and (unfit or (is_refusal and _OF_SCHEMA.search(text))):
        return SCHEMA
    if not is_refusal:
        return None
    if "max_tokens" in sent and "max_tokens" in text and "max_completion_tokens" in text:
        return None if _BAD_VALUE.search(text) else "max_tokens"
    for name in (name for name in _DISPENSABLE if name in sent and not _BAD_VALUE.search(text)):
        named = re.search(rf"\b{_OTHER_NAMES.get(name, name)}\b", text)
        if named or getattr(error, "param", None) == name:
            return name
    return None


def without(sent: Mapping[str, JsonValue], refused: set[str]) -> dict[str, JsonValue]:
    kept = {name: value for name, value in sent.items() if name not in refused}
    if "max_tokens" in refused & sent.keys():
        kept["max_completion_tokens"] = sent["max_tokens"]
    return kept
