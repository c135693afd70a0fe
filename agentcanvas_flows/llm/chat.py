"""A request to a chat model, and its reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..errors import ModelCallError

# Counters of calls that were never answered, and that end an evaluation.
DENIED, HELD_BACK = "denied_calls", "held_back_calls"


class Message(TypedDict):
    """One turn in OpenAI's style. Its content is a text, or a list of texts and images."""

    role: str
    content: Any


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


@dataclass
class ChatRequest:
    """OpenAI-style messages and sampling settings; None is not sent."""

    messages: list[Message]
    max_tokens: int | None = None
    temperature: float | None = None
    stop: list[str] | None = None
    n: int = 1
    response_format: dict[str, Any] | None = None
    # Of a sampled reply: it stands for the run's seed, the episode and the call's place in it.
    seed: int | None = None


@dataclass
class ChatReply:
    """A provider leaves reasoning in `texts`, in tags. `complete` gives only the answers."""

    texts: list[str]
    # The model that the server says it ran.
    model: str = ""
    # Numbers such as prompt_tokens, completion_tokens and cost_usd.
    usage: dict[str, float] = field(default_factory=dict)
    # The positions of the texts that `max_tokens` cut off.
    cut: list[int] = field(default_factory=list)
    # What puts the reply in doubt.
    doubts: list[str] = field(default_factory=list)


class CallError(ModelCallError):
    """A failed call, with what it cost and the counters that it adds to."""

    def __init__(self, message: str, usage: dict[str, float] | None = None) -> None:
        super().__init__(message)
        self.usage = usage or {}
