"""The parameters of a request to a server, and which of them a server has refused."""

from __future__ import annotations

import inspect
import re
from typing import Any

from .chat import ChatRequest
from .clients import dialect_of, speaks_openai
from .profiles import LLMConfig

# Without one of these a reply is still an answer to the same question.
_DISPENSABLE = ("temperature", "stop", "seed", "top_p", "top_k", "n")
_OTHER_NAMES = {"stop": r"stop(?:_sequences|Sequences)?", "n": r"(?<=['\"`])n(?=['\"`])"}
_BAD_VALUE = re.compile(r"between|range|maximum|minimum|(less|greater) than|at most|too long", re.I)
_ANTHROPIC_MAX_TOKENS = 4096


def parameters(client: Any, config: LLMConfig, request: ChatRequest) -> dict[str, Any]:
    """The node's settings, under those of the profile."""
    dialect = dialect_of(config)
    wanted: dict[str, Any] = {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "stop": request.stop,
        "response_format": request.response_format,
        "n": request.n if dialect in ("openai", "custom") and request.n > 1 else None,
        "seed": request.seed
        if speaks_openai(client) or dialect in ("gemini", "vertexai")
        else None,
    } | config.params
    if dialect == "anthropic":
        wanted["max_tokens"] = wanted["max_tokens"] or _ANTHROPIC_MAX_TOKENS
        if wanted["temperature"] is not None:
            wanted["temperature"] = min(1.0, max(0.0, wanted["temperature"]))
    return {k: v for k, v in wanted.items() if v is not None and k not in config.omitted}


def value_sent(config: LLMConfig, name: str, default: Any = None) -> Any:
    """Return what a server gets as this parameter when a node asks for `default`, or None."""
    params = {k: v for k, v in ({name: default} | config.params).items() if k not in config.omitted}
    return (params.get("extra_body") or {}).get(name, params.get(name))


def arguments(client: Any, config: LLMConfig, sent: dict[str, Any]) -> dict[str, Any]:
    """The parameters, as any-llm takes them."""
    given = dict(sent)
    if speaks_openai(client):
        known = set(inspect.signature(client.acompletion).parameters)
        if dialect_of(config) == "custom":
            # any-llm would rename it to max_completion_tokens, which Ollama ignores.
            known.remove("max_tokens")
        body = given.pop("extra_body", {}) | {k: given.pop(k) for k in given.keys() - known}
        given |= {"extra_body": body} if body else {}
    if client.TIMEOUT_SUPPORT == "native":
        # Without one, Anthropic's library refuses a large max_tokens. Ours must run out first.
        given["timeout"] = config.options.get("timeout_s", 120) + 5
    return given


def refused_parameter(error: BaseException, sent: dict[str, Any]) -> str | None:
    """The parameter that the server, or its library, says this model does not take."""
    unsupported = type(error).__name__ == "UnsupportedParameterError"
    if not unsupported and getattr(error, "status_code", None) not in (400, 422):
        return None
    text = str(error)
    if "max_tokens" in sent and "max_tokens" in text and "max_completion_tokens" in text:
        return None if _BAD_VALUE.search(text) else "max_tokens"
    for name in (name for name in _DISPENSABLE if name in sent and not _BAD_VALUE.search(text)):
        named = re.search(rf"\b{_OTHER_NAMES.get(name, name)}\b", text)
        if named or getattr(error, "param", None) == name:
            return name
    return None


def without(sent: dict[str, Any], refused: set[str]) -> dict[str, Any]:
    kept = {name: value for name, value in sent.items() if name not in refused}
    if "max_tokens" in refused & sent.keys():
        kept["max_completion_tokens"] = sent["max_tokens"]
    return kept
