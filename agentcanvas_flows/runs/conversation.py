"""An execution's model calls as a conversation: what is new in each call, and its reply."""

from __future__ import annotations

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Literal, NamedTuple

from ..llm.tools import ASKED_AGAIN
from .calls import RECENT, ModelCall

# Fewer repeated lines than this are easier to read than a note in their place.
_LEAST_FOLDED = 6
Kind = Literal["sent", "result", "reasoning", "reply", "tool", "error"]


class Turn(NamedTuple):
    kind: Kind
    title: str
    text: str
    # Paths in the execution's folder.
    pictures: Sequence[str] = ()


class Exchange(NamedTuple):
    call: ModelCall
    # In words: the model, tokens, time, and how many messages were left out as repeats.
    about: str
    turns: list[Turn]


def exchanges(
    calls: Sequence[ModelCall], start: int = 0, stop: int | None = None, whole: bool = False
) -> Iterator[Exchange]:
    """Yield `calls[start:stop]`. Unless `whole`, each leaves out what an earlier one had."""
    recent: dict[str, deque[ModelCall]] = defaultdict(lambda: deque(maxlen=RECENT))
    for position, call in enumerate(calls[:stop]):
        earlier = recent[call.node_id]
        if position >= start:
            yield _exchange(call, () if whole else earlier)
        earlier.append(call)


def _exchange(call: ModelCall, earlier: Sequence[ModelCall]) -> Exchange:
    sent = _turns_of(call.messages)
    known = max(map(_all_turns, reversed(earlier)), key=lambda t: _shared(t, sent), default=[])
    new = _new_turns(sent, known)
    offered = [_tool_name(tool) for tool in call.settings.get("tools") or ()]
    tokens = [call.usage.get(f"{side}_tokens") for side in ("prompt", "completion")]
    facts = [
        call.model,
        "from the cache" if call.cached else call.duration_ms and f"{call.duration_ms / 1e3:.2f} s",
        None not in tokens and "{} tokens in, {} out".format(*tokens),
        offered and f"tools: {', '.join(offered)}",
        len(new) < len(sent) and f"{len(sent) - len(new)} of {len(sent)} messages as before",
    ]
    thought = [Turn("reasoning", "reasoning", call.reasoning)] if call.reasoning else []
    failure = [Turn("error", "failed", call.error)] if call.error else []
    about = " · ".join(str(fact) for fact in facts if fact)
    return Exchange(call, about, [*new, *thought, *_reply_turns(call), *failure])


def _all_turns(call: ModelCall) -> list[Turn]:
    return [*_turns_of(call.messages), *_reply_turns(call)]


def _gist(turn: Turn) -> tuple[object, ...]:
    """Return what a reply and its repetition in the next request have in common."""
    return turn.title.replace("reply", "assistant"), turn.text.strip(), *turn.pictures


def _shared(known: list[Turn], sent: list[Turn]) -> tuple[bool, int, int]:
    """Rank an earlier call: whether `sent` continues it, then the turns and lines they share."""
    lines = {line for turn in known for line in turn.text.splitlines()}
    before, now = list(map(_gist, known)), list(map(_gist, sent))
    same_lines = sum(line in lines for turn in sent[-1:] for line in turn.text.splitlines())
    return now[: len(before)] == before, (Counter(before) & Counter(now)).total(), same_lines


def _new_turns(sent: list[Turn], known: list[Turn]) -> list[Turn]:
    """Return the turns that were not there before. The last is the question, so it stays."""
    left, new = Counter(map(_gist, known)), []
    for turn in sent[:-1]:
        left[gist := _gist(turn)] -= 1
        new += [turn] if left[gist] < 0 else []
    lines = {line for turn in known if turn.kind == "sent" for line in turn.text.splitlines()}
    return [
        turn._replace(text=_folded(turn.text, lines)) if turn.kind == "sent" else turn
        for turn in (*new, *sent[-1:])
    ]


def _folded(text: str, known: set[str]) -> str:
    """Return a text with a note in place of each long run of known lines, as of a history."""
    shown = []
    for is_known, group in groupby(text.split("\n"), known.__contains__):
        run = list(group)
        if is_known and len(run) >= _LEAST_FOLDED:
            run[1:-1] = [f"[… {len(run) - 2} lines as before]"]
        shown += run
    return "\n".join(shown)


def _turns_of(messages: Sequence[dict[str, Any]]) -> list[Turn]:
    turns, names = [], dict[str, str]()
    for message in messages:
        role, (text, pictures) = str(message.get("role")), _content(message.get("content"))
        wishes = [each for each in message.get("tool_calls") or () if isinstance(each, dict)]
        names |= {str(wish.get("id")): _tool_name(wish) for wish in wishes}
        if role == "tool":
            name = message.get("name") or names.get(str(message.get("tool_call_id")), "a tool")
            turns.append(Turn("result", f"result of {name}", text, pictures))
        elif text.strip() or pictures or not wishes:
            is_again = role == "user" and text.startswith(ASKED_AGAIN)
            turns.append(
                Turn("error", "asked again", text)
                if is_again
                else Turn("sent", role, text, pictures)
            )
        turns += map(_tool_turn, wishes)
    return turns


def _content(content: Any) -> tuple[str, list[str]]:
    """Return a message's text, with a mark where each picture stood, and the pictures' paths."""
    texts, pictures = [], []
    for part in content if isinstance(content, list) else [content or ""]:
        if not isinstance(part, dict):
            texts.append(str(part))
        elif part.get("type") == "picture" and part.get("path"):
            pictures.append(str(part["path"]))
            texts.append(f"[picture {len(pictures)}]")
        elif part.get("type") == "picture":
            texts.append("[a picture that was not saved]")
        else:
            texts.append(str(part["text"]) if "text" in part else json.dumps(part))
    return "\n".join(texts), pictures


def _reply_turns(call: ModelCall) -> list[Turn]:
    turns = [
        Turn("reply", "reply" if len(call.replies) == 1 else f"reply {number}", text or "[empty]")
        for number, text in enumerate(call.replies, 1)
        if text.strip() or not call.tool_calls
    ]
    return turns + [_tool_turn(wish) for wish in call.tool_calls]


def _function(tool: Any) -> dict[str, Any]:
    function = tool.get("function") if isinstance(tool, dict) else None
    return function if isinstance(function, dict) else {}


def _tool_name(tool: Any) -> str:
    return str(_function(tool).get("name", "?"))


def _tool_turn(wish: dict[str, Any]) -> Turn:
    arguments = str(_function(wish).get("arguments", ""))
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(json.loads(arguments), ensure_ascii=False)
    return Turn("tool", f"calls {_tool_name(wish)}", arguments)
