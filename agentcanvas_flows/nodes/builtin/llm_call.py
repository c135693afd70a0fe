"""The llmCall node: a prompt from a template, and a call to a profile's model."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import JsonValue

from ...errors import InputError, ModelCallError, suggest
from ...graph.display import image_to_base64
from ...llm.call_record import current_call_record
from ...llm.calls import complete, stop_list, system_turn
from ...llm.chat import ChatRequest, user_turn
from ...llm.profiles import (
    NO_PROFILE_REPLY,
    LLMConfig,
    Profile,
    config_of,
    current_profiles,
    missing_key,
)
from ...llm.schemas import schema_of
from ...llm.tools import MAX_TOOL_ROUNDS, converse
from ..base import BaseCanvasNode
from ..context import Context
from ..declarations import ConfigField, FireSpec, NodeUIConfig, PortDef, configured_ports
from ..settings import NodeSettings

_DIRECT = "__direct__"
_TEXT_PORTS = ("scene", "history", "plan", "instruction", "context", "system_prompt", "prompt")
_WORD = re.compile(r"\{(\w+)\}")
_NOT_TEXT = ("prompt", "system_prompt", "rgb", "image_labels", "pose")
_POSE_WORDS = ("pos", "position", "heading")
_TOOL_KEYS = {"type": str, "config": dict, "name": str}
# The node's own outputs, and names that mean something to the engine.
_NO_FIELD_PORTS = ("response", "responses", "parsed", "default", "error", "metrics")


class LlmCall(NodeSettings, BaseCanvasNode):
    node_type = "llmCall"
    description = "Asks a language model, with images if it is given any."
    category = "llm"
    input_ports = [
        *(PortDef(name, "TEXT", optional=True) for name in _TEXT_PORTS),
        PortDef("pose", "POSE", optional=True),
        PortDef("rgb", "LIST[IMAGE]", optional=True),
        PortDef("image_labels", "LIST[TEXT]", optional=True),
    ]
    output_ports = [PortDef("response", "TEXT"), PortDef("responses", "LIST[TEXT]")]
    ui_config = NodeUIConfig(
        config_fields=[
            ConfigField("profile", "text", "Profile", "", placeholder="the active one"),
            ConfigField("template", "textarea", "Template", ""),
            ConfigField("system_prompt", "textarea", "System prompt", ""),
            ConfigField("temperature", "number", "Temperature", min=0),
            ConfigField("max_tokens", "number", "Most tokens", min=1, step=1),
            ConfigField("n", "number", "Samples", 1, min=1, max=128),
            ConfigField("stop", "text", "Stop at"),
            ConfigField("mode", "text", "single_turn or conversation", "single_turn"),
            ConfigField("response_format", "text", "Response format"),
            ConfigField("schema", "textarea", "JSON Schema of the answer"),
            ConfigField("tools", "textarea", "Tools, by node type"),
            ConfigField("max_tool_rounds", "number", "Most tool rounds", MAX_TOOL_ROUNDS, min=1),
            ConfigField("image_detail", "text", "Image detail", "low"),
            ConfigField("image_mime", "text", "Image type", "image/png"),
            ConfigField("write_to_state", "text", "State that gets the reply", ""),
            ConfigField("provider", "text", "Provider, for __direct__", ""),
            ConfigField("model", "text", "Model, for __direct__", ""),
            ConfigField("ports", "port_list", "Inputs"),
        ]
    )

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        outputs = list(cls.output_ports)
        # `check_config` reports a faulty schema.
        with suppress(InputError):
            if (schema := _schema(config.get("schema"))) is not None:
                outputs += [PortDef(name, "ANY") for name in ("parsed", *_fields_of(schema))]
        return configured_ports(config, "TEXT") or cls.input_ports, outputs

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = super().check_config(config)
        try:
            _response_format(config.get("response_format"))
            _tools(config.get("tools"))
            if (schema := _schema(config.get("schema"))) is not None:
                schema_of(schema)
                if config.get("response_format"):
                    faults.append("it has both a schema and a response_format. Remove one.")
        except InputError as error:
            faults.append(str(error))
        return faults

    @classmethod
    def _tools_of(cls, config: dict[str, Any]) -> list[FireSpec]:
        """Return the tools of a sound config, which validation looks up in the catalogue."""
        return _tools(config.get("tools"))

    @classmethod
    def profile_of(cls, config: dict[str, Any]) -> Profile | None:
        name = str(config.get("profile") or "")
        if name != _DIRECT:
            return current_profiles().find(name)
        provider, model = (str(config.get(key) or "") for key in ("provider", "model"))
        return Profile(provider=provider, model=model) if provider and model else None

    @classmethod
    def why_no_model(cls, config: dict[str, Any]) -> str | None:
        """Return what stops a node with this config from calling a model, or None."""
        if config.get("profile") != _DIRECT:
            return current_profiles().why_unusable(str(config.get("profile") or ""))
        profile = cls.profile_of(config)
        return missing_key(profile) if profile else "__direct__ needs a provider and a model."

    @classmethod
    def prepare(cls, configs: list[dict[str, Any]]) -> dict[str, Any]:
        """Load the models of nodes with these configs, and return what the run records."""
        from ...llm import providers

        usable = filter(None, (config_of(cls.profile_of(config)) for config in configs))
        local = {name: providers.runs_on(c) for c in usable if (name := providers.prepare(c))}
        return {"models": sorted(local), "devices": local} if local else {}

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        mode = self.setting("mode") or "single_turn"
        if mode not in ("single_turn", "conversation"):
            raise InputError(f"config 'mode' is {mode!r}; use single_turn or conversation.")
        ports = [port.name for port in self._resolve_ports(self.config)[0]]
        template = str(self.setting("template"))
        prompt = str(
            inputs.get("prompt") or _fill_template(template, inputs, ports, ctx, self.node_id)
        )
        self._self_log("prompt", prompt)

        profile, schema = self.profile_of(self.config), _schema(self.setting("schema"))
        config = config_of(profile)
        if config is None:
            reason = str(self.why_no_model(self.config))
            is_named = profile is None and self.setting("profile")
            # No placeholder fits a schema.
            if current_call_record().models_required or is_named or schema is not None:
                raise ModelCallError(reason)
            self._self_log("fallback", f"It gave a placeholder: {reason}")
            return {"response": NO_PROFILE_REPLY, "responses": [NO_PROFILE_REPLY]}

        talking = mode == "conversation"
        earlier = _conversation(ctx) if talking else []
        answers = await self._answers(
            config, self._request(prompt, earlier, inputs, talking), schema
        )
        responses = [
            answer if schema is None else json.dumps(answer, ensure_ascii=False)
            for answer in answers
            if answer or schema is not None
        ]
        if talking:
            state = _graph_state(ctx, "a conversation")
            state.write("messages", {"role": "user", "content": prompt})
            if responses:
                state.write("messages", {"role": "assistant", "content": responses[0]})
        if not responses:
            self._self_log("usage", {"empty_replies": 1})
            self._self_log("fallback", "It got an empty reply.")
        elif self.setting("write_to_state"):
            _graph_state(ctx, "write_to_state").write(self.setting("write_to_state"), responses[0])
        outputs = {"response": responses[0] if responses else "", "responses": responses}
        if schema is None:
            return outputs
        given = answers[0] if isinstance(answers[0], dict) else {}
        return {**outputs, "parsed": answers[0], **{f: given.get(f) for f in _fields_of(schema)}}

    async def _answers(self, config: LLMConfig, request: ChatRequest, schema: Any) -> list[Any]:
        """Return the samples. With tools or a schema, each is a conversation of its own."""
        tools, rounds = _tools(self.setting("tools")), self.setting("max_tool_rounds")
        if not tools and schema is None:
            return (await complete(config, request)).texts
        ask, build = partial(complete, config), partial(replace, request, n=1)
        return [await converse(ask, build, tools, schema, rounds) for _ in range(request.n)]

    def _request(
        self, prompt: str, earlier: list[Any], inputs: dict[str, Any], talking: bool
    ) -> ChatRequest:
        mime = self.setting("image_mime") or "image/png"
        images, labels = self._images(inputs, "JPEG" if mime == "image/jpeg" else "PNG")
        turn = user_turn(prompt, images, labels, self.setting("image_detail") or "low", mime)
        system_prompt = str(inputs.get("system_prompt") or self.setting("system_prompt"))
        return ChatRequest(
            messages=[*system_turn(system_prompt), *earlier, turn],
            max_tokens=self.setting("max_tokens"),
            temperature=self.setting("temperature"),
            stop=stop_list(self.setting("stop")),
            n=1 if talking else self.setting("n"),
            response_format=_response_format(self.setting("response_format")),
        )

    def _images(self, inputs: dict[str, Any], image_format: str) -> tuple[list[str], list[Any]]:
        """Return base64 images, each still beside its own label when others are dropped."""
        given, names = _as_list(inputs.get("rgb")), _as_list(inputs.get("image_labels"))
        images, labels = [], []
        for position, image in enumerate(given):
            if getattr(image, "ndim", 0) == 3 and image.shape[2] == 3:
                images.append(image_to_base64(image, image_format))
            elif isinstance(image, str) and len(image) > 100:
                images.append(image)
            else:
                if image is not None:
                    self._self_log("fallback", "It dropped an item that is no image.")
                continue
            labels.append(names[position] if position < len(names) else None)
        return images, labels


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _graph_state(ctx: Context, purpose: str) -> Any:
    if ctx.graph_state is None:
        raise InputError(
            f"{purpose} needs the graph's shared state. Declare a container 'graph_state', and "
            "give this node an access grant to it."
        )
    return ctx.graph_state


def _conversation(ctx: Context) -> list[Any]:
    try:
        messages = _graph_state(ctx, "a conversation").read("messages")
    except KeyError:
        messages = None
    if not isinstance(messages, list):
        raise InputError("a conversation needs an accumulator named 'messages' in 'graph_state'.")
    return messages


def _response_format(stated: Any) -> dict[str, JsonValue] | None:
    if not stated or isinstance(stated, dict):
        return stated or None
    if isinstance(stated, str) and stated.strip().isidentifier():
        return {"type": stated.strip()}
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(parsed := json.loads(stated), dict):
            return parsed
    raise InputError("config 'response_format' must be a JSON object or a type like json_object.")


def _from_text(stated: Any) -> Any:
    """Return the data that a text of JSON stands for, as editors save it, or what was given."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(stated)
    return stated.strip() if isinstance(stated, str) else stated


def _schema(stated: Any) -> dict[str, Any] | None:
    if (schema := _from_text(stated)) in (None, "") or isinstance(schema, dict):
        return schema or None
    raise InputError("config 'schema' must be a JSON Schema, which is a JSON object.")


def _fields_of(schema: dict[str, Any]) -> list[str]:
    """Return the answer's fields that get an output of their own."""
    fields = schema.get("properties")
    names = fields if isinstance(fields, dict) else ()
    return [name for name in names if name.isidentifier() and name not in _NO_FIELD_PORTS]


def _tools(stated: Any) -> list[FireSpec]:
    listed = _from_text(stated) or []
    if isinstance(listed, str) and not listed.startswith(("[", "{")):
        listed = listed.replace(",", " ").split()
    specs = []
    for tool in listed if isinstance(listed, list) else [None]:
        entry: Any = {"type": tool} if isinstance(tool, str) else tool
        kinds = {key: type(v) for key, v in entry.items()} if isinstance(entry, dict) else {}
        if "type" not in kinds or not kinds.items() <= _TOOL_KEYS.items():
            raise InputError(
                "config 'tools' must be a list of node types. For one with settings, write "
                '{"type": ..., "config": {...}}, with a "name" if you like.'
            )
        specs.append(FireSpec(entry["type"], {}, entry.get("config", {}), entry.get("name", "")))
    return specs


def _fill_template(
    template: str, inputs: dict[str, Any], ports: Collection[str], ctx: Context, node_id: str
) -> str:
    """Fill a template in one pass, so that braces in the values stay text."""

    def filled(match: re.Match[str]) -> str:
        word = match.group(1)
        if word not in _NOT_TEXT and inputs.get(word) is not None:
            return str(inputs[word])
        if word == "step":
            return str(ctx.step)
        if word in _POSE_WORDS and inputs.get("pose"):
            return _pose_text(word, inputs["pose"])
        known = word in ports or word in inputs or word in _POSE_WORDS
        try:
            value = None if ctx.graph_state is None else ctx.graph_state.read(word)
            known = known or ctx.graph_state is not None
        except KeyError:
            value = None
        if value is not None:
            return "\n".join(map(str, value)) if isinstance(value, list) else str(value)
        # A wire may end at a port that the node does not declare.
        if known or word in ctx._executor.wired_inputs(node_id):
            return f"(no {word})"
        hint = suggest(word, [*ports, "step", *_POSE_WORDS])
        raise InputError(
            f"the template's {{{word}}} is not an input of this node, a state in graph_state, or "
            f"a word for the step or the pose.{hint}"
        )

    return _WORD.sub(filled, template)


def _pose_text(word: str, pose: dict[str, list[float]]) -> str:
    if word != "heading":
        return ", ".join(f"{axis:.2f}" for axis in pose["position"])
    x, y, z, w = pose["orientation"]
    yaw_rad = math.atan2(2 * (w * y + x * z), 1 - 2 * (y * y + z * z))
    return f"{math.degrees(yaw_rad) % 360:.1f}"
