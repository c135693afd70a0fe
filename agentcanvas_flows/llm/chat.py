"""A request to a chat model, and its reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ChatRequest:
    """OpenAI-style messages and sampling settings; None is not sent."""

    messages: list[dict[str, Any]]
    max_tokens: int | None = None
    temperature: float | None = None
    stop: list[str] | None = None
    n: int = 1
    response_format: dict[str, Any] | None = None
    # Of a sampled reply: it stands for the run's seed, the episode and the call's place in it.
    seed: int | None = None


@dataclass
class ChatReply:
    texts: list[str]
    # The model that the server says it ran.
    model: str = ""
    # Numbers such as prompt_tokens, completion_tokens and cost_usd.
    usage: dict[str, float] = field(default_factory=dict)
