"""A request to a chat model, its reply, and the answers in that reply. Runs on Python 3.8."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Sequence, TypedDict

from ..errors import ModelCallError
from .call_record import DOUBT, NOTICE, CallRecord

# Counters of calls that were never answered, and that end an evaluation.
DENIED, HELD_BACK = "denied_calls", "held_back_calls"
_DROPPED = "dropped_"
_NAMES = "(?:seed:)?think|thinking|thought|reasoning|reasoning_content|chain_of_thought"
# As most models write it, then Magistral, Kimi and gpt-oss.
_OPENING = rf"<(?:{_NAMES})>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>"
_CLOSING = (
    rf"</(?:{_NAMES})>|\[/THINK\]|◁/think▷"
    r"|(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_TAG = re.compile(f"(?P<opening>{_OPENING})|{_CLOSING}", re.IGNORECASE)


class FunctionCall(TypedDict):
    name: str
    # JSON as the model wrote it, which may be broken.
    arguments: str


class ToolCall(TypedDict):
    """A model's wish to run a tool, in OpenAI's style. Gemini adds a signature to it."""

    id: str
    type: str
    function: FunctionCall


class _Turn(TypedDict):
    role: str
    content: Any


class Message(_Turn, total=False):
    """One turn in OpenAI's style. Its content is a text, or a list of texts and images."""

    # In a turn of the role "assistant".
    tool_calls: list[ToolCall]
    # In a turn of the role "tool", whose content is the result: the call, and the tool's name.
    tool_call_id: str
    name: str


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def user_turn(
    prompt: str,
    images: Sequence[str],
    labels: Sequence[str | None] | None = None,
    detail: str = "low",
    mime: str = "image/png",
) -> Message:
    """Return a turn of the prompt, then each base64 image behind its label."""
    if not images:
        return {"role": "user", "content": prompt}
    parts: list[dict[str, str | dict[str, str]]] = [{"type": "text", "text": prompt}]
    for position, image in enumerate(images):
        if labels and position < len(labels) and labels[position]:
            parts.append({"type": "text", "text": str(labels[position])})
        url = image if image.startswith("data:") else f"data:{mime};base64,{image}"
        parts.append({"type": "image_url", "image_url": {"url": url, "detail": detail}})
    return {"role": "user", "content": parts}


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
    # The tools on offer, in OpenAI's style.
    tools: list[dict[str, Any]] | None = None
    # A JSON Schema for a server to enforce, if it can. The caller checks the answer all the same.
    schema: dict[str, Any] | None = None

    def cache_key(self) -> dict[str, Any]:
        """Return the fields. Those of a plain request are what release 0.2 cached it under."""
        return {name: v for name, v in asdict(self).items() if v or name not in ("tools", "schema")}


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
    # The tools that the first text calls. That text may then be empty.
    tool_calls: list[ToolCall] = field(default_factory=list)
    # Fields that the provider wants back in the turn with those calls, such as signed reasoning.
    carried: dict[str, Any] = field(default_factory=dict)


class CallError(ModelCallError):
    """A failed call, with what it cost and the counters that it adds to."""

    def __init__(self, message: str, usage: dict[str, float] | None = None) -> None:
        super().__init__(message)
        self.usage = usage or {}


def answers_of(reply: ChatReply, request: ChatRequest, call_record: CallRecord) -> ChatReply:
    """Return the reply without its reasoning, which is logged. Raise if an answer is lacking."""
    texts = sum(isinstance(text, str) for text in reply.texts)
    if not texts == len(reply.texts) == request.n:
        raise ModelCallError(f"it gave {texts} of the {request.n} replies asked for")
    answers = []
    for position, (answer, reasoning) in enumerate(map(split_reasoning, reply.texts)):
        if reasoning:
            call_record.log("reasoning", reasoning)
        if position in reply.cut and not answer.strip():
            raise ModelCallError(
                "it ran out of tokens before it gave an answer. Raise max_tokens, on the node or "
                'in the profile\'s "params"; a model that reasons may need thousands.'
            )
        if position in reply.cut and reply.tool_calls:
            raise ModelCallError("it ran out of tokens while it called a tool. Raise max_tokens.")
        if reply.tool_calls and not request.tools and not answer.strip():
            name = reply.tool_calls[0]["function"]["name"]
            raise ModelCallError(f"it called the tool '{name}', but the call was given no `tools`.")
        if reasoning and not answer and not reply.tool_calls:
            fix = 'If `stop` ended it, put "omit": ["stop"] in the profile.' * bool(request.stop)
            raise ModelCallError(f"its reply holds only reasoning, and no answer. {fix}".strip())
        # A server that was not sent them has gone on past them.
        for stop in filter(None, request.stop or ()):
            answer = answer.partition(stop)[0]
        answers.append(answer)
    _announce(reply, call_record)
    return replace(reply, texts=answers)


def _announce(reply: ChatReply, call_record: CallRecord) -> None:
    for doubt in reply.doubts:
        call_record.log(DOUBT, doubt)
    if reply.usage.get("cut_replies"):
        call_record.log(NOTICE, "A reply was cut off by max_tokens.")
    for name in (key[len(_DROPPED) :] for key in reply.usage if key.startswith(_DROPPED)):
        call_record.log(
            NOTICE if name in ("stop", "seed") else DOUBT,
            f"The model refuses '{name}', so it was not sent. To accept that, put "
            f'"omit": ["{name}"] in the profile.',
        )


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the answer and the reasoning. A text without reasoning is returned as it is."""
    answer, thoughts, position = "", [], 0
    while (tag := _TAG.search(text, position)) and not _is_json(answer + text[position:]):
        answer += text[position : tag.start()]
        position = tag.end()
        if not tag["opening"]:
            # The chat template opened the block, in the prompt.
            thoughts.append(answer)
            answer = ""
        elif end := next((t for t in _TAG.finditer(text, position) if not t["opening"]), None):
            thoughts.append(text[position : end.start()])
            position = end.end()
        elif answer.rpartition("\n")[2].strip():
            # In the middle of a line and never closed: the answer speaks of the tag.
            answer += tag[0]
        else:
            thoughts.append(text[position:])
            position = len(text)
    if not thoughts:
        return text, ""
    return (answer + text[position:]).strip(), "\n\n".join(filter(None, map(str.strip, thoughts)))


def with_reasoning(answer: str, reasoning: str) -> str:
    """Return one text that `split_reasoning` takes apart again."""
    return f"<think>{_TAG.sub('', reasoning)}</think>{answer}" if reasoning.strip() else answer


def ends_inside_reasoning(prompt: str) -> bool:
    tags = list(_TAG.finditer(prompt))
    return bool(tags and tags[-1]["opening"] and not prompt[tags[-1].end() :].strip())


def _is_json(text: str) -> bool:
    """Return whether the text is JSON, in whose strings a tag is data."""
    try:
        return isinstance(json.loads(text), (dict, list))
    except (ValueError, RecursionError):
        return False
