"""Models behind a server, through any-llm: OpenAI's style, Anthropic, Gemini and more."""

from __future__ import annotations

import asyncio
import random
import re
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import ModelCallError, suggest
from .chat import ChatReply, ChatRequest
from .pacing import paced
from .profiles import LLMConfig

_OWN_SERVERS = {
    "ollama": "http://127.0.0.1:11434",
    "vllm": "http://127.0.0.1:8000/v1",
    "custom": "",
}
_IN_PROCESS = ("echo", "transformers")
_ALIASES = {"google": "gemini"}
_FIXED_TEMPERATURE = re.compile(r"gpt-5|o[134]")
# A client's connections belong to the event loop that opened them.
_clients: WeakKeyDictionary[Any, dict[tuple[str, ...], Any]] = WeakKeyDictionary()


def check(config: LLMConfig) -> None:
    """Raise what would stop every call, without making one."""
    _new_client(config)


async def call(config: LLMConfig, request: ChatRequest) -> ChatReply:
    reply = await _call_once(config, request)
    # Many servers ignore `n`.
    while 0 < len(reply.texts) < request.n:
        more = await _call_once(config, replace(request, n=1))
        if not more.texts:
            break
        reply.texts += more.texts
        reply.usage = {
            k: reply.usage.get(k, 0) + more.usage.get(k, 0) for k in reply.usage | more.usage
        }
    return reply


def _dialect(config: LLMConfig) -> str:
    """The any-llm provider that speaks to it; "custom" for any server in OpenAI's style."""
    stated = _ALIASES.get(config.api_type, config.api_type)
    if config.provider in _OWN_SERVERS:
        return stated if stated in ("anthropic", "gemini") else "custom"
    return _ALIASES.get(config.provider, config.provider)


def _new_client(config: LLMConfig) -> Any:
    # Importing may draw numbers, which only a lane's first episode would then lack.
    before = random.getstate()
    from any_llm import AnyLLM

    dialect, address = _dialect(config), config.base_url or _OWN_SERVERS.get(config.provider)
    known = AnyLLM.get_supported_providers()
    # A key is always given, so that none meant for another server is taken from the environment.
    settings = {"api_key": config.api_key or "none", "unified_exceptions": True, "max_retries": 0}
    try:
        if dialect in known:
            return AnyLLM.create(dialect, api_base=address or None, **settings)
        if not address:
            hint = (
                ""
                if dialect == "custom"
                else suggest(dialect, [*known, *_OWN_SERVERS, *_IN_PROCESS])
            )
            raise ModelCallError(f"the provider '{config.provider}' needs a base_url.{hint}")
        if config.provider == "ollama":
            address = address.rstrip("/").removesuffix("/v1") + "/v1"
        return AnyLLM.create_openai_compatible(config.provider, address, **settings)
    finally:
        random.setstate(before)


async def _call_once(config: LLMConfig, request: ChatRequest) -> ChatReply:
    clients = _clients.setdefault(asyncio.get_running_loop(), {})
    key = (config.provider, config.api_type, config.base_url, config.api_key)
    if key not in clients:
        clients[key] = _new_client(config)
    options = _options(config, request)
    answer, retries = await paced(
        config, lambda: clients[key].acompletion(config.model, request.messages, **options)
    )
    if any(choice.finish_reason == "content_filter" for choice in answer.choices):
        raise ModelCallError("the provider's content filter withheld the reply")
    cut = sum(choice.finish_reason == "length" for choice in answer.choices)
    usage: dict[str, float] = {k: v for k, v in (("retries", retries), ("cut_replies", cut)) if v}
    if answer.usage is not None:
        usage["prompt_tokens"] = answer.usage.prompt_tokens or 0
        usage["completion_tokens"] = answer.usage.completion_tokens or 0
        usage |= _cost(config, usage["prompt_tokens"], usage["completion_tokens"])
    return ChatReply([c.message.content or "" for c in answer.choices], answer.model or "", usage)


def _options(config: LLMConfig, request: ChatRequest) -> dict[str, Any]:
    dialect, temperature = _dialect(config), request.temperature
    options: dict[str, Any] = {"stop": request.stop, "response_format": request.response_format}
    if dialect in ("openai", "custom") and request.n > 1:
        options["n"] = request.n
    if dialect == "custom":
        # any-llm would rename it to max_completion_tokens, which Ollama ignores.
        options["extra_body"] = request.max_tokens and {"max_tokens": request.max_tokens}
    else:
        options["max_tokens"] = request.max_tokens or (4096 if dialect == "anthropic" else None)
    if temperature is not None and dialect == "anthropic":
        temperature = min(1.0, max(0.0, temperature))
    elif temperature is not None and dialect == "openai" and _FIXED_TEMPERATURE.match(config.model):
        temperature = 1.0
    return {k: v for k, v in (options | {"temperature": temperature}).items() if v is not None}


def _cost(config: LLMConfig, prompt_tokens: float, completion_tokens: float) -> dict[str, float]:
    prices = [config.options.get(f"{side}_usd_per_million") for side in ("input", "output")]
    if prices[0] is None or prices[1] is None:
        # Or a total over some of the calls would pass for the run's cost.
        return {"unpriced_calls": 1}
    return {"cost_usd": (prompt_tokens * prices[0] + completion_tokens * prices[1]) / 1e6}
