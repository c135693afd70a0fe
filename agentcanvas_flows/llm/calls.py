"""Calls to a language model. A call that fails raises, and fails the firing even if caught."""

from __future__ import annotations

import asyncio
import time
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Sequence

from ..errors import ModelCallError, describe
from ..keys import remember
from .cache import ModelCache
from .call_record import DOUBT, CallRecord, MadeCall, current_call_record
from .chat import (
    DENIED,
    CallError,
    ChatReply,
    ChatRequest,
    Message,
    answers_of,
    split_reasoning,
    user_turn,
)
from .profiles import LLMConfig
from .spending import current_spending
from .tools import MAX_TOOL_ROUNDS, converse

# What a cached reply does not cost again.
_COSTS = ("prompt_tokens", "completion_tokens", "cost_usd", "unpriced_calls", "retries")
# Marks a reply of a server that refused the temperature, and so sampled.
_NO_TEMPERATURE = "dropped_temperature"


async def complete(config: LLMConfig | None, request: ChatRequest) -> ChatReply:
    """Return `request.n` texts from the profile's model."""
    return await _call(config, lambda: request)


async def _call(config: LLMConfig | None, build: Callable[[], ChatRequest]) -> ChatReply:
    """Build a request and send it. A failure of either is recorded, so a node cannot hide it."""
    call_record, made, began = current_call_record(), MadeCall(), time.perf_counter()
    try:
        return await _send(config, build(), call_record, made)
    except asyncio.CancelledError:
        # A node's own timeout arrives as a cancellation, and the node may then make up an answer.
        made.error = _failure(config, "it was cancelled before the model replied")
        call_record.fail(made.error)
        raise
    except Exception as error:  # noqa: BLE001 - every provider's failures end here
        worded = call_record.forward is not None and isinstance(error, ModelCallError)
        made.error = message = str(error) if worded else _failure(config, describe(error))
        made.usage = made.usage or (error.usage if isinstance(error, CallError) else {})
    finally:
        made.duration_ms = round((time.perf_counter() - began) * 1e3, 3)
        call_record.keep_call(made)
    call_record.fail(message)
    # Raised out here so that it holds no link to a client's exception, which may quote the key.
    raise ModelCallError(message)


async def _send(
    config: LLMConfig | None, request: ChatRequest, call_record: CallRecord, made: MadeCall
) -> ChatReply:
    _note_request(made, config, request)
    if config is None:
        raise ModelCallError(call_record.absent_model or "there is no usable LLM profile")
    if call_record.forward is not None:
        return await call_record.forward(config, request)
    from .providers import revision_of

    call_record.calls += 1
    revision = revision_of(config)
    seeded = replace(request, seed=call_record.episode_seed * 2**31 + call_record.calls)
    if _is_sampled(config, request, is_local=revision is not None):
        request = seeded
    model: list[Any] = [config.provider, config.api_type, config.base_url, config.model, revision]
    model += [config.params, config.omitted] if config.params or config.omitted else []
    cache = ModelCache(model, revision is not None, call_record.cache_mode)
    if (reply := _recall(cache, request, seeded)) is not None:
        call_record.log("usage", {"cache_hits": 1, **reply.usage, **_model_names(config, reply)})
        _note_reply(made, reply, cached=True)
        return answers_of(reply, request, call_record)
    # Servers take seeds of 32 bits. With one seed for all calls, asking again would not sample.
    served_seed = (call_record.episode_seed + call_record.calls - 1) % 2**31
    reply = await _ask(
        config, request if revision else replace(request, seed=served_seed), call_record
    )
    _note_reply(made, reply, cached=False)
    answers = answers_of(reply, request, call_record)
    if not reply.doubts:
        counters = {name: n for name, n in reply.usage.items() if name not in _COSTS}
        key = (seeded if _NO_TEMPERATURE in reply.usage else request).cache_key()
        kept = {"texts": reply.texts, "model": reply.model, "usage": counters}
        calls = {"tool_calls": reply.tool_calls, "carried": reply.carried}
        cache.put(key, {**kept, **calls} if reply.tool_calls else kept)
    return answers


def _note_request(made: MadeCall, config: LLMConfig | None, request: ChatRequest) -> None:
    made.messages = list(request.messages)
    given = {name: value for name, value in vars(request).items() if value is not None}
    made.settings = {name: given[name] for name in given if name not in ("messages", "seed")}
    if isinstance(config, LLMConfig):
        made.model = config.model
        # A config that a node made itself may hold a key that no profile or variable has.
        remember(config.api_key or "")


def _note_reply(made: MadeCall, reply: ChatReply, cached: bool) -> None:
    """Note the reply before it is checked, so that the log has even one that is unusable."""
    parts = [split_reasoning(text) for text in reply.texts if isinstance(text, str)]
    made.replies = [answer for answer, _ in parts]
    made.reasoning = "\n\n".join(reasoning for _, reasoning in parts if reasoning)
    made.model, made.usage, made.cached = reply.model or made.model, dict(reply.usage), cached
    made.tool_calls = reply.tool_calls


def _is_sampled(config: LLMConfig, request: ChatRequest, is_local: bool) -> bool:
    """Return whether the reply depends on a seed, as far as is known before the call."""
    # A server samples unless it is told not to; a local model only if it is told to.
    if is_local:
        return bool(config.params.get("temperature", request.temperature))
    from .clients import value_sent

    temperature = value_sent(config, "temperature", request.temperature)
    return temperature is None or bool(temperature)


def _recall(cache: ModelCache, request: ChatRequest, seeded: ChatRequest) -> ChatReply | None:
    """Return the cached reply, if any. One that was sampled unasked is kept under its seed."""
    if request != seeded:
        # In a replay, only the second miss is a failure.
        with suppress(ModelCallError):
            kept = cache.get(request.cache_key())
            # Releases up to 0.2 kept such a reply without its seed.
            if kept is not None and _NO_TEMPERATURE not in kept["usage"]:
                return ChatReply(**kept)
    kept = cache.get(seeded.cache_key())
    return None if kept is None else ChatReply(**kept)


async def _ask(config: LLMConfig, request: ChatRequest, call_record: CallRecord) -> ChatReply:
    """Ask the provider, and book the cost at once, since an unusable reply is paid for too."""
    from .providers import provider_for

    spending, name = current_spending(), (config.provider, config.base_url, config.model)
    if name in call_record.denials:
        raise ModelCallError(call_record.denials[name])
    try:
        spending.check()
        reply = await provider_for(config)(config, request)
    except CallError as error:
        if DENIED in error.usage:
            call_record.denials[name] = str(error)
        if error.usage:
            spending.add(error.usage)
            call_record.log("usage", error.usage)
        raise
    if reply.cut:
        reply.usage["cut_replies"] = len(reply.cut)
    spending.add(reply.usage)
    call_record.log("usage", {"model_calls": 1, **reply.usage, **_model_names(config, reply)})
    return reply


def _failure(config: LLMConfig | None, cause: str) -> str:
    if not isinstance(config, LLMConfig):
        return cause
    message = f"the call to {config.provider}/{config.model} failed: {cause}"
    return message.replace(config.api_key, "***") if config.api_key else message


def system_turn(system_prompt: str) -> list[Message]:
    return [{"role": "system", "content": system_prompt}] if system_prompt else []


def _turns(messages: str | Sequence[Message]) -> list[Message]:
    if isinstance(messages, str):
        return [user_turn(messages, ())]
    turns: list[Any] = [messages] if isinstance(messages, dict) else list(messages)
    for turn in (turn for turn in turns if not (isinstance(turn, dict) and "role" in turn)):
        form = '{"role": ..., "content": ...}'
        raise ModelCallError(f"{turn!r:.60} is no message. Give a text, or a list of {form}.")
    return turns


def stop_list(stop: str | Sequence[str] | None) -> list[str] | None:
    return ([stop] if isinstance(stop, str) else list(stop)) if stop else None


async def _answer(
    config: LLMConfig | None,
    build: Callable[[], ChatRequest],
    tools: Sequence[Any],
    schema: Any,
    max_tool_rounds: int,
) -> Any:
    if tools or schema is not None:
        answer = await converse(partial(complete, config), build, tools, schema, max_tool_rounds)
    else:
        answer = (await _call(config, build)).texts[0]
    if schema is None and not answer.strip():
        # Whatever the caller does without an answer is not the model's choice.
        current_call_record().log(DOUBT, "The model gave an empty reply.")
    return answer


async def llm_complete(
    config: LLMConfig | None,
    messages: str | Sequence[Message],
    system_prompt: str = "",
    max_tokens: int | None = None,
    temperature: float | None = None,
    stop: str | Sequence[str] | None = None,
    *,
    tools: Sequence[Any] = (),
    schema: Any = None,
    max_tool_rounds: int = MAX_TOOL_ROUNDS,
) -> Any:
    """Return the model's answer to a prompt, or to OpenAI-style `messages`.

    The model may first call `tools`: typed functions, or nodes by their types. The answer is text,
    or the value that fits `schema`, which is a pydantic model or a JSON Schema.
    """

    def build() -> ChatRequest:
        turns = [*system_turn(system_prompt), *_turns(messages)]
        return ChatRequest(turns, max_tokens, temperature, stop_list(stop))

    return await _answer(config, build, tools, schema, max_tool_rounds)


async def vlm_complete(
    config: LLMConfig | None,
    prompt: str,
    images: Sequence[str],
    *,
    image_labels: Sequence[str] | None = None,
    system_prompt: str = "",
    max_tokens: int | None = None,
    temperature: float | None = None,
    detail: str = "low",
    prior_messages: Sequence[Message] | None = None,
    stop: str | Sequence[str] | None = None,
    mime: str = "image/png",
    tools: Sequence[Any] = (),
    schema: Any = None,
    max_tool_rounds: int = MAX_TOOL_ROUNDS,
) -> Any:
    """Return the model's reply to a prompt and base64 images, as `llm_complete` does."""

    def build() -> ChatRequest:
        turn = user_turn(
            prompt, [images] if isinstance(images, str) else images, image_labels, detail, mime
        )
        turns = [*system_turn(system_prompt), *_turns(prior_messages or ()), turn]
        return ChatRequest(turns, max_tokens, temperature, stop_list(stop))

    return await _answer(config, build, tools, schema, max_tool_rounds)


def _model_names(config: LLMConfig, reply: ChatReply) -> dict[str, str]:
    """Return the model that answered and the one asked for, which may be an alias that moves."""
    # Two servers may give one name to different models. An address can hold a key, so it is hashed.
    server = f" on server {zlib.crc32(config.base_url.encode()):08x}" if config.base_url else ""
    asked = {"asked_for": f"{config.provider}/{config.model}{server}"} if reply.model else {}
    return {"model": reply.model or config.model, **asked}
