"""Hooks: commands that watch, block or change firings."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import shlex
import signal
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import JsonValue

from ..errors import describe
from ..graph.display import to_plain
from ..graph.model import HookDef
from ..graph.plan import PlanNode

_ACTIONS = ("continue", "block", "modify")
_SHOWN_CHARACTERS = 300
_PAYLOAD_DEPTH = 3


def hooks_for(node: PlanNode, shared: Sequence[HookDef]) -> list[HookDef]:
    """Return the workspace's and the graph's hooks that match the node, and then its own."""
    return [*(hook for hook in shared if _matches(hook, node)), *node.hooks]


def _matches(hook: HookDef, node: PlanNode) -> bool:
    if hook.match_node_id:
        return hook.match_node_id == node.id
    wanted = hook.match_node_type
    by_nodeset = wanted.endswith("__*") and node.type.startswith(wanted[:-1])
    return wanted in ("*", node.type) or by_nodeset


async def run_hooks(
    hooks: Sequence[HookDef],
    report: Callable[[PlanNode | None, str, str], None],
    event: str,
    node_type: str | None,
    **details: Any,
) -> tuple[bool, dict[str, JsonValue] | None]:
    """Run the hooks for `event`. Return whether one blocked, and all changes."""
    modified: dict[str, JsonValue] | None = None
    for hook in (hook for hook in hooks if hook.event == event):
        payload = {"event": event, "node_type": node_type}
        payload |= {key: _summarise(value, 0) for key, value in details.items()}
        answer, fault = await _ask(hook, json.dumps(payload).encode())
        if fault:
            report(None, f"Hook `{hook.command:.150}` {fault}", "HOOK_FAILED")
        if answer.get("action") == "block":
            return True, modified
        if answer.get("action") == "modify" and isinstance(
            data := answer.get("modified_data"), dict
        ):
            modified = {**(modified or {}), **data}
    return False, modified


async def _ask(hook: HookDef, payload: bytes) -> tuple[dict[str, JsonValue], str]:
    """Return the hook's answer, and what went wrong, if anything did."""
    try:
        process = await asyncio.create_subprocess_exec(
            *shlex.split(hook.command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            process_group=0,
        )
    except (OSError, ValueError, TypeError) as error:
        return {}, f"did not start: {describe(error)}"
    try:
        talk = process.communicate(payload)
        output, errors = await asyncio.wait_for(talk, hook.timeout_ms / 1000)
    except (TimeoutError, asyncio.CancelledError) as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if not isinstance(error, TimeoutError):
            raise
        return {}, f"was ended after {hook.timeout_ms:g} ms."
    answer = {}
    with contextlib.suppress(ValueError, RecursionError):
        answer = parsed if isinstance(parsed := json.loads(output), dict) else {}
    if status := process.returncode:
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        return answer, f"{ending}. Its last output: {_last_words(errors or output) or 'none'}"
    # A hook that only watches may print anything.
    if b'"action"' in output and not _is_answer(answer):
        return answer, f"gave an answer that cannot be used: {_last_words(output)}"
    return answer, ""


def _is_answer(answer: dict[str, JsonValue]) -> bool:
    if answer.get("action") == "modify":
        return isinstance(answer.get("modified_data"), dict)
    # One that echoes its payload names an `action` port, deeper down.
    return answer.get("action") in _ACTIONS or (bool(answer) and "action" not in answer)


def _last_words(output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines()
    return lines[-1][-_SHOWN_CHARACTERS:] if lines else ""


def _summarise(value: Any, depth: int) -> Any:
    if depth >= _PAYLOAD_DEPTH:
        return str(value)[:200]
    if isinstance(value, dict):
        return {str(key): _summarise(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_summarise(item, depth + 1) for item in value]
    if getattr(value, "ndim", 0) and hasattr(value, "dtype"):
        return {"__type": "ndarray", "shape": list(value.shape), "dtype": str(value.dtype)}
    return to_plain(value)
