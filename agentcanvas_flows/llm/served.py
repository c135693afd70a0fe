"""Models behind a server, through any-llm: OpenAI's style, Anthropic, Gemini and more."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from .answers import with_reasoning
from .chat import DENIED, CallError, ChatReply, ChatRequest, text_of
from .clients import (
    ABNORMAL,
    arguments,
    client_for,
    completion,
    parameters,
    refused_parameter,
    without,
)
from .pacing import AbortedError, paced
from .prices import PRICE_FIX, Tokens, cost_usd, has_price
from .profiles import LLMConfig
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
# What this process has learned of each model: what it refuses, and that it has answered.
_refused: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
_answered: set[tuple[str, ...]] = set()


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
        for name in refused & wanted.keys() - {"max_tokens", "n"}:
            self.usage[f"dropped_{name}"] = 1
        self._take(answer, request)

    def _paid_for(self, answer: Any) -> Any:
        if (used := answer.usage) is not None:
            tokens = Tokens.of(used)
            cost = cost_usd(self._config, tokens, answer.service_tier)
            self.usage.update(prompt_tokens=tokens.prompt, completion_tokens=tokens.completion)
            # Or a total over some of the calls would pass for the run's cost.
            self.usage.update({"unpriced_calls": 1} if cost is None else {"cost_usd": cost})
        else:
            self.usage["unpriced_calls"] += 1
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
            reply.texts.append(with_reasoning(message.content or "", reasoning or ""))
        reply.model = answer.model or ""

    def _may_be_ollama(self) -> bool:
        return self._config.provider in ("ollama", "custom") or ":11434" in self._config.base_url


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
