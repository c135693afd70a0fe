"""Calls to models behind a server, through any-llm, and what they cost."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

from .chat import DENIED, CallError, ChatReply, ChatRequest, ToolCall, text_of, with_reasoning
from .clients import (
    ABNORMAL,
    OWN_SERVERS,
    SCHEMA,
    arguments,
    client_for,
    completion,
    dialect_of,
    parameters,
    refused_parameter,
    value_sent,
    without,
)
from .pacing import AbortedError, paced
from .profiles import LLMConfig, keeping_random_state
from .spending import Caps, current_spending

# Finish reasons. Gemini's also arrive through routers and its own API in OpenAI's style.
_CUT = {"length", "max_tokens", "model_length", "continuation"}
_WITHHELD = {
    *("content_filter", "refusal", "sensitive", "safety", "recitation", "language", "blocklist"),
    *("prohibited_content", "spii", "escalation", "model_armor", "pup_limited_disabled"),
}
_ABORTED = {
    *("abort", "aborted", "error", "insufficient_system_resource", "network_error", "other"),
    *("malformed_function_call", "malformed_response", "unexpected_tool_call", "pause_turn"),
    *("too_many_tool_calls", "missing_thought_signature", "finish_reason_unspecified"),
}
# Far from the seeds of the episode's other calls.
_SEED_STRIDE = 1_000_003
_SMALLEST_CONTEXT = 256
_SIGNED = ("extra_content", "reasoning_details")
# Others refuse a field that they do not know.
_WANT_REASONING = ("anthropic", "custom", "deepseek", "moonshot")
# What this process has learned of each model: what it refuses, and that it has answered.
_refused: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
_answered: set[tuple[str, ...]] = set()
PRICE_FIX = 'Give its profile "input_usd_per_million" and "output_usd_per_million".'
# What providers call the tier of their list prices.
_USUAL = (None, "auto", "default", "standard", "standard_only", "on_demand", "unspecified")
# What a cache write costs above the input price, as a share of it: Anthropic's rates.
_WRITE_SURCHARGE, _HOUR_WRITE_SURCHARGE = 0.25, 1.0


async def call(config: LLMConfig, request: ChatRequest) -> ChatReply:
    if current_spending().caps.max_cost is not None and not has_price(config):
        raise CallError(f"--max-cost needs its price. {PRICE_FIX}", {DENIED: 1})
    exchange = _Exchange(config)
    try:
        await exchange.ask(request)
        # Many servers ignore `n`.
        while 0 < (count := len(exchange.reply.texts)) < request.n:
            seed = request.seed and (request.seed + count * _SEED_STRIDE) % 2**31
            await exchange.ask(replace(request, n=1, seed=seed))
            if len(exchange.reply.texts) == count:
                break
    except CallError as error:
        error.usage = {**exchange.usage, **error.usage}
        raise
    return replace(exchange.reply, usage={**exchange.usage})


def forget_models() -> None:
    """Forget what the models have refused and answered, as a new process would not know it."""
    _refused.clear()
    _answered.clear()


class _Exchange:
    """The requests of one call. Those that fail are paid for too."""

    def __init__(self, config: LLMConfig) -> None:
        self.reply = ChatReply([])
        self.usage: Counter[str] = Counter()
        self._config, self._client = config, client_for(config)
        self._model = (config.provider, config.base_url, config.model)

    async def ask(self, request: ChatRequest) -> None:
        config = self._config
        wanted, refused = parameters(self._client, config, request), set(_refused[self._model])

        async def send() -> Any:
            while True:
                sent = without(wanted, refused)
                try:
                    options = arguments(self._client, config, sent)
                    answer = await completion(self._client, config.model, request.messages, options)
                except Exception as error:
                    if (name := refused_parameter(error, sent)) is None:
                        raise
                    refused.add(name)
                else:
                    return self._paid_for(answer)

        answer = await paced(config, send, self.usage, self._model in _answered)
        _answered.add(self._model)
        _refused[self._model] |= refused
        for name in refused & wanted.keys() - {"max_tokens", "n", SCHEMA}:
            self.usage[f"dropped_{name}"] = 1
        self._take(answer, request)

    def _paid_for(self, answer: Any) -> Any:
        if (used := answer.usage) is not None:
            tokens = Tokens.of(used)
            cost = cost_usd(self._config, tokens, answer.service_tier)
            self.usage.update(prompt_tokens=tokens.prompt, completion_tokens=tokens.completion)
            # Or a total over some of the calls would pass for the run's cost.
            self.usage.update({"unpriced_calls": 1} if cost is None else {"cost_usd": cost})
        elif answer.choices:
            self.usage["unpriced_calls"] += 1
        if not answer.choices:
            raise AbortedError("the server's reply holds no candidates")
        for choice in answer.choices:
            words = _finish_words(choice)
            is_abnormal = words & _ABORTED or str(choice.finish_reason).startswith(ABNORMAL)
            if is_abnormal and not words & (_CUT | _WITHHELD):
                raise AbortedError(f"the server broke off its reply ({_finish_reason(choice)})")
        return answer

    def _take(self, answer: Any, request: ChatRequest) -> None:
        reply = self.reply
        if answer.usage is None and current_spending().caps != Caps():
            raise CallError(
                "the server counts no tokens, so --max-cost and --max-tokens cannot be enforced. "
                "Leave them out, or use a server that reports its usage.",
                {DENIED: 1},
            )
        if self.usage["unpriced_calls"] and current_spending().caps.max_cost is not None:
            tier = f"in the service tier '{answer.service_tier}'"
            raise CallError(f"--max-cost needs its price {tier}. {PRICE_FIX}", {DENIED: 1})
        if answer.usage is not None and self._may_be_ollama():
            reply.doubts += _check_context(request, answer.usage.prompt_tokens or 0)
        for choice in answer.choices:
            message = choice.message
            if message.refusal:
                raise CallError(f"the model refused: {message.refusal:.300}")
            if _finish_words(choice) & _WITHHELD:
                reason = _finish_reason(choice)
                raise CallError(
                    f"the model refused, or a content filter withheld the reply ({reason})"
                )
            if _finish_words(choice) & _CUT:
                reply.cut.append(len(reply.texts))
            reasoning = message.reasoning.content if message.reasoning else ""
            if message.tool_calls and not reply.texts:
                reply.tool_calls = _tool_calls(message, len(request.messages))
                reply.carried = self._carried(message, reasoning)
            reply.texts.append(with_reasoning(message.content or "", reasoning or ""))
        reply.model = answer.model or ""

    def _carried(self, message: Any, reasoning: str) -> dict[str, Any]:
        """Return the signatures and the reasoning that must go back with a turn's tool calls."""
        carried = {key: getattr(message, key, None) for key in _SIGNED}
        if dialect_of(self._config) in _WANT_REASONING:
            carried["reasoning_content"] = reasoning
        return {key: value for key, value in carried.items() if value}

    def _may_be_ollama(self) -> bool:
        return self._config.provider in ("ollama", "custom") or ":11434" in self._config.base_url


def _tool_calls(message: Any, turn: int) -> list[ToolCall]:
    """Return a message's calls as data. Each gets an id, which some servers leave empty."""
    calls = [call.model_dump(mode="json", exclude_none=True) for call in message.tool_calls]
    return [call | {"id": call.get("id") or f"call_{turn}_{n}"} for n, call in enumerate(calls)]


def _finish_reason(choice: Any) -> str:
    """Return why the reply ended. OpenRouter gives the provider's own word beside its own."""
    reasons = (choice.finish_reason, getattr(choice, "native_finish_reason", None))
    return ", ".join(str(reason).removeprefix(ABNORMAL) for reason in reasons if reason)


def _finish_words(choice: Any) -> set[str]:
    return set(re.findall(r"\w+", _finish_reason(choice).lower()))


def _check_context(request: ChatRequest, tokens_read: int) -> list[str]:
    """Return doubts, or raise, if the count of tokens shows that Ollama cut the prompt."""
    text = "\n".join(map(text_of, request.messages))
    fix = "Raise the server's context, as with OLLAMA_CONTEXT_LENGTH."
    # No tokenizer needs fewer tokens than a text has words.
    if _SMALLEST_CONTEXT <= tokens_read < (words := len(re.findall(r"\w+", text))):
        raise CallError(
            f"the server read only {tokens_read:,} tokens of a prompt of {words:,} words. {fix}"
        )
    is_full = any(0 <= 2**power - tokens_read <= 1 for power in range(11, 19))
    if is_full and len(text) > 4 * tokens_read:
        return [f"The server read {tokens_read:,} tokens, and may have dropped the rest. {fix}"]
    return []


@dataclass(frozen=True)
class Tokens:
    """The tokens of one request. Those read from or written to a cache are part of `prompt`."""

    prompt: int
    completion: int
    cache_read: int = 0
    cache_written: int = 0
    # The part of `cache_written` that is kept for an hour.
    cache_written_1h: int = 0

    @classmethod
    def of(cls, usage: Any) -> Tokens:
        """Read any-llm's usage."""
        prompt, details = usage.prompt_tokens or 0, usage.prompt_tokens_details
        # Some providers count reasoning in the total alone.
        completion = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
        written = min(getattr(details, "cache_write_tokens", 0) or 0, prompt)
        read = min(getattr(details, "cached_tokens", 0) or 0, prompt - written)
        lifetimes = getattr(details, "cache_creation_token_details", None)
        for_an_hour = min(getattr(lifetimes, "ephemeral_1h_input_tokens", 0) or 0, written)
        return cls(prompt, completion, read, written, for_an_hour)


def has_price(config: LLMConfig) -> bool:
    return cost_usd(config, Tokens(1, 1)) is not None


def cost_usd(config: LLMConfig, tokens: Tokens, served_tier: str | None = None) -> float | None:
    """Return the cost by the profile's prices, else by genai-prices' for the tier; or None."""
    profile = config.options
    own = [profile.get("input_usd_per_million"), profile.get("output_usd_per_million")]
    if own[0] is not None and own[1] is not None:
        prompt = tokens.prompt + tokens.cache_written_1h * _HOUR_WRITE_SURCHARGE
        prompt += (tokens.cache_written - tokens.cache_written_1h) * _WRITE_SURCHARGE
        return float(prompt * own[0] + tokens.completion * own[1]) / 1e6
    # A model of the same name has another price on a user's own server.
    if config.provider in OWN_SERVERS or own != [None, None]:
        return None
    with keeping_random_state():
        from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.completion,
        cache_read_tokens=tokens.cache_read or None,
        cache_write_tokens=tokens.cache_written or None,
        cache_write_1h_tokens=tokens.cache_written_1h or None,
    )
    asked = {name: value_sent(config, name) for name in ("service_tier", "speed")}
    chosen = asked | ({"service_tier": served_tier} if served_tier else {})
    context = {name: value for name, value in chosen.items() if value not in _USUAL}
    try:
        price = calc_price(
            usage, config.model, provider_id=dialect_of(config), price_context=context
        )
    except LookupError:
        return None
    # For a tier that it lacks, the table would give the list price.
    listed = [item for each in price.model.price_variants or () for item in each.when.items()]
    return float(price.total_price) if all(item in listed for item in context.items()) else None
