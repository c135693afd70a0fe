"""Models behind a server, through any-llm: OpenAI's style, Anthropic, Gemini and more."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from .chat import DENIED, CallError, ChatReply, ChatRequest
from .clients import client_for
from .pacing import AbortedError, paced
from .parameters import arguments, parameters, refused_parameter, without
from .prices import PRICE_FIX, cost_usd
from .profiles import LLMConfig
from .reasoning import with_reasoning
from .spending import Caps, current_spending

_ABORTED = ("abort", "aborted", "error", "insufficient_system_resource", "network_error")
_WITHHELD = ("content_filter", "refusal", "sensitive")
# Far from the seeds of the episode's other calls.
_SEED_STRIDE = 1_000_003
_SMALLEST_CONTEXT = 256
# What this process has learned of each model: what it refuses, and that it has answered.
_refused: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
_answered: set[tuple[str, ...]] = set()


async def call(config: LLMConfig, request: ChatRequest) -> ChatReply:
    if current_spending().caps.max_cost is not None and cost_usd(config, 1, 1) is None:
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
                    answer = await self._client.acompletion(
                        config.model, request.messages, **arguments(self._client, config, sent)
                    )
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
            prompt = used.prompt_tokens or 0
            # Some providers count reasoning in the total alone.
            completion = max(used.completion_tokens or 0, (used.total_tokens or 0) - prompt)
            cached = getattr(used.prompt_tokens_details, "cached_tokens", 0) or 0
            cost = cost_usd(self._config, prompt, completion, cached)
            self.usage.update(prompt_tokens=prompt, completion_tokens=completion)
            # Or a total over some of the calls would pass for the run's cost.
            self.usage.update({"unpriced_calls": 1} if cost is None else {"cost_usd": cost})
        else:
            self.usage["unpriced_calls"] += 1
        for choice in answer.choices:
            if str(choice.finish_reason).lower() in _ABORTED:
                raise AbortedError(f"the server broke off its reply ({choice.finish_reason})")
        return answer

    def _take(self, answer: Any, request: ChatRequest) -> None:
        reply = self.reply
        if answer.usage is None and current_spending().caps != Caps():
            raise CallError(
                "the server counts no tokens, so --max-cost and --max-tokens cannot be enforced. "
                "Leave them out, or use a server that reports its usage.",
                {DENIED: 1},
            )
        if answer.usage is not None and self._may_be_ollama():
            reply.doubts += _check_context(request, answer.usage.prompt_tokens or 0)
        for choice in answer.choices:
            message = choice.message
            if message.refusal:
                raise CallError(f"the model refused: {message.refusal:.300}")
            if choice.finish_reason in _WITHHELD:
                raise CallError("the model refused, or a content filter withheld the reply")
            if choice.finish_reason in ("length", "max_tokens", "model_length"):
                reply.cut.append(len(reply.texts))
            reasoning = message.reasoning.content if message.reasoning else ""
            reply.texts.append(with_reasoning(message.content or "", reasoning or ""))
        reply.model = answer.model or ""

    def _may_be_ollama(self) -> bool:
        return self._config.provider in ("ollama", "custom") or ":11434" in self._config.base_url


def _check_context(request: ChatRequest, tokens_read: int) -> list[str]:
    """Ollama drops what does not fit its context, and only its count of tokens tells."""
    text = "\n".join(map(_text_of, request.messages))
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


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)
