"""Telling a model's reasoning from its answer. Runs on Python 3.8."""

from __future__ import annotations

import json
import re

_NAMES = "(?:seed:)?think|thinking|thought|reasoning|reasoning_content|chain_of_thought"
# As most models write it, then Magistral, Kimi and gpt-oss.
_OPENING = rf"<(?:{_NAMES})>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>"
_CLOSING = (
    rf"</(?:{_NAMES})>|\[/THINK\]|◁/think▷"
    r"|(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_TAG = re.compile(f"(?P<opening>{_OPENING})|{_CLOSING}", re.IGNORECASE)


def split_reasoning(text: str) -> tuple[str, str]:
    """The answer and the reasoning. A text without reasoning is returned as it is."""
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
    """One text that `split_reasoning` takes apart again."""
    return f"<think>{_TAG.sub('', reasoning)}</think>{answer}" if reasoning.strip() else answer


def ends_inside_reasoning(prompt: str) -> bool:
    tags = list(_TAG.finditer(prompt))
    return bool(tags and tags[-1]["opening"] and not prompt[tags[-1].end() :].strip())


def _is_json(text: str) -> bool:
    """A tag in one of its strings is data."""
    try:
        return isinstance(json.loads(text), (dict, list))
    except (ValueError, RecursionError):
        return False
