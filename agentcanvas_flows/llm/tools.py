"""Functions and nodes as a model's tools, and the rounds up to its answer. Runs on Python 3.8."""

from __future__ import annotations

import inspect
import json
import re
import traceback
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Awaitable, Callable, Collection, NoReturn, Sequence, cast

from ..errors import (
    ActionRejectedError,
    AgentCanvasError,
    InputError,
    ModelCallError,
    StopExecution,
    describe,
    suggest,
)
from ..graph.display import image_to_base64
from .call_record import current_call_record
from .chat import ChatReply, ChatRequest, Message, ToolCall, text_of, user_turn
from .schemas import MisfitError, Schema, is_json, library, schema_of

MAX_TOOL_ROUNDS, SCHEMA_RETRIES = 10, 2
# How the turn begins that follows an unfit answer.
ASKED_AGAIN = "That does not fit the schema"
# What OpenAI, Anthropic and Gemini all take.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAX_NUMBERS = 10_000


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: Schema
    # Takes what `arguments` has read. Its result may be awaitable.
    run: Callable[[Any], Any]

    def offer(self) -> dict[str, Any]:
        parameters = self.arguments.json_schema
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


def function_tool(
    function: Callable[..., Any],
    name: str = "",
    hidden: Collection[str] = (),
    call: Callable[[dict[str, Any]], Any] | None = None,
) -> Tool:
    """Return a tool whose arguments are the function's, less those hidden or bound by `partial`.

    If there is a `call`, it gets them in the function's place.
    """
    pydantic, inner, bound = library("pydantic"), function, set(hidden)
    while isinstance(inner, partial):
        bound.update(inner.keywords)
        inner = inner.func
    name = name or getattr(inner, "__name__", type(inner).__name__)
    code = inspect.unwrap(inner if inspect.isroutine(inner) else type(inner).__call__)
    fields, own_default = {}, set()
    for key, parameter in inspect.signature(function).parameters.items():
        if key in bound or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind = Any if parameter.annotation is parameter.empty else parameter.annotation
        try:
            kind = eval(kind, dict(code.__globals__)) if isinstance(kind, str) else kind
        except Exception as error:  # noqa: BLE001 - an annotation is any expression
            raise InputError(f"the type of '{key}' in the tool '{name}': {error}") from None
        field = parameter.default
        if field is parameter.empty:
            field = pydantic.Field()
        elif not isinstance(field, pydantic.fields.FieldInfo):
            # The function fills it in, so a default is neither copied nor shown to the model.
            field = pydantic.Field(default_factory=type(None))
            own_default.add(key)
        # An argument may have a name that a pydantic model keeps for itself.
        fields[f"of_{key}"] = (kind, field)
    settings = pydantic.ConfigDict(
        extra="forbid", alias_generator=lambda key: key[3:], arbitrary_types_allowed=True
    )
    try:
        arguments = schema_of(pydantic.create_model(name, __config__=settings, **fields))
    except InputError as error:
        fix = "Bind it with functools.partial"
        raise InputError(f"no model can write an argument of '{name}'. {fix}: {error}") from None

    def run(given: Any) -> Any:
        left_out = own_default - {key[3:] for key in given.model_fields_set}
        values = {key[3:]: value for key, value in given if key[3:] not in left_out}
        return call(values) if call else function(**values)

    return Tool(name, inspect.getdoc(inner) or "", arguments, run)


async def _tools_of(stated: Any) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in stated if isinstance(stated, (list, tuple)) else [stated]:
        if isinstance(each, str) or hasattr(each, "node_type"):
            if (node_tool := current_call_record().node_tool) is None:
                raise InputError("a node can be a tool only in a run, and not from a host.")
            tool = await node_tool(each)
        elif callable(each):
            tool = function_tool(each)
        else:
            raise InputError(f"{each!r:.60} is no tool. Give a typed function or a node's type.")
        if not _NAME.fullmatch(tool.name):
            raise InputError(f"'{tool.name}' cannot name a tool. Use up to 64 of A-Z, a-z, 0-9, _.")
        if tools.setdefault(tool.name, tool) is not tool:
            raise InputError(f"two tools are called '{tool.name}'. Rename one.")
    return tools


async def converse(
    ask: Callable[[ChatRequest], Awaitable[ChatReply]],
    build: Callable[[], ChatRequest],
    tools: Sequence[Any],
    schema: Any,
    max_tool_rounds: int,
) -> Any:
    """Ask, and run the tools called, until the model answers. Return the text, or its value."""
    try:
        request, offered = build(), await _tools_of(tools or ())
        form = None if schema is None else schema_of(schema)
        if type(max_tool_rounds) is not int or max_tool_rounds < 1:
            raise InputError(f"max_tool_rounds is {max_tool_rounds!r:.20}; use 1 or more.")
    except Exception as error:  # noqa: BLE001 - recorded, so that a node cannot hide it
        _fail(f"the model was not asked: {describe(error)}")
    request = replace(request, tools=[tool.offer() for tool in offered.values()] or None)
    if form is not None:
        request = _asking_for(form, request)
    rounds = misfits = 0
    while True:
        reply = await ask(request)
        text = reply.texts[0]
        if reply.tool_calls and offered:
            if (rounds := rounds + 1) > max_tool_rounds:
                _fail(
                    f"the model still called tools after {max_tool_rounds} rounds. "
                    "Raise max_tool_rounds, or tell it when to answer."
                )
            turns = await _tool_round(reply, offered)
        elif form is None:
            return text
        else:
            try:
                return form.read(text)
            except MisfitError as misfit:
                fault = str(misfit)
            _count("unfit_replies")
            if (misfits := misfits + 1) > SCHEMA_RETRIES:
                _fail(
                    f"none of the model's {misfits} answers fitted the schema. The last was "
                    f"{text!r:.200} ({fault}).{' Raise max_tokens.' * bool(reply.cut)}"
                )
            again = f"{ASKED_AGAIN} ({fault}). Answer again, with the JSON alone."
            # Anthropic refuses a turn without text.
            turns = [{"role": "assistant", "content": text.strip() or "(no answer)"}]
            turns.append(user_turn(again, ()))
        request = replace(request, messages=[*request.messages, *turns])


def _asking_for(form: Schema, request: ChatRequest) -> ChatRequest:
    """Put the schema in the system prompt, since many servers never show it to the model."""
    wish = f"Give your final answer as JSON alone, in this schema: {json.dumps(form.json_schema)}"
    turns = list(request.messages)
    if turns and turns[0]["role"] == "system":
        wish = f"{text_of(turns.pop(0))}\n\n{wish}"
    # A server that enforces a schema may leave the model no way to call a tool.
    enforced = not request.tools and form.json_schema.get("type") == "object"
    return replace(
        request,
        messages=[{"role": "system", "content": wish}, *turns],
        schema=form.json_schema if enforced else None,
    )


async def _tool_round(reply: ChatReply, tools: dict[str, Tool]) -> list[Message]:
    """Return the model's turn, the result of each of its calls, and any images in them."""
    images: list[str] = []
    calls: list[ToolCall] = []
    results: list[Message] = []
    for call in reply.tool_calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        content = await _result_of(name, arguments, tools, images)
        results.append(
            {"role": "tool", "tool_call_id": call["id"], "name": name, "content": content}
        )
        # Servers refuse a conversation that holds broken arguments. The result quotes them.
        is_whole = is_json(arguments) and arguments.lstrip().startswith("{")
        calls.append(call if is_whole else {**call, "function": {"name": name, "arguments": "{}"}})
    if images:
        # OpenAI takes no image in a tool's result.
        labels = [f"Image {number + 1}:" for number in range(len(images))]
        results.append(user_turn("The tools gave these images.", images, labels))
    turn = {"role": "assistant", "content": reply.texts[0], "tool_calls": calls, **reply.carried}
    return [cast(Message, turn), *results]


async def _result_of(name: str, arguments: str, tools: dict[str, Tool], images: list[str]) -> str:
    """Return what the model is told. Its own mistakes are told to it; a tool's fail the call."""
    _count("tool_calls")
    try:
        if name not in tools:
            _count("bad_tool_calls")
            return f"Error: there is no tool '{name}'.{suggest(name, tools)}"
        try:
            given = tools[name].arguments.read(arguments.strip() or "{}")
        except MisfitError as misfit:
            _count("bad_tool_calls")
            return f"Error: the arguments {arguments:.300} do not fit ({misfit})."
        result = tools[name].run(given)
        result = await result if inspect.isawaitable(result) else result
        return result if isinstance(result, str) else _as_json(result, images)
    except StopExecution:
        raise
    except Exception as error:
        message = f"the tool '{name}' failed: {describe(error)}{_place_of(error)}"
        # An action that the env rejects is the agent's own mistake, and ends the episode as such.
        if not any(isinstance(each, ActionRejectedError) for each in (error, error.__cause__)):
            current_call_record().fail(message)
        raise AgentCanvasError(message) from error


def _as_json(result: Any, images: list[str]) -> str:
    from pydantic_core import to_json

    return to_json(result, fallback=partial(_as_data, images)).decode()


def _as_data(images: list[str], value: Any) -> Any:
    """Return an array or a tensor as lists. An image goes to `images`, and leaves its number."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be shown to a model. Return JSON data")
    shape = tuple(getattr(value, "shape", ()))
    if shape[2:] == (3,) and str(value.dtype) == "uint8":
        images.append(image_to_base64(value))
        return f"image {len(images)}, which follows"
    if shape and len(value.reshape(-1)) > _MAX_NUMBERS:
        raise TypeError(f"an array of shape {shape} is too large to show to a model")
    return value.tolist()


def _place_of(error: Exception) -> str:
    """Return the last line that raised in the tool's own file."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    if not frames or isinstance(error, AgentCanvasError):
        return ""
    last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f" ({Path(last.filename).name}, line {last.lineno})"


def _count(name: str) -> None:
    current_call_record().log("usage", {name: 1})


def _fail(message: str) -> NoReturn:
    current_call_record().fail(message)
    raise ModelCallError(message) from None
