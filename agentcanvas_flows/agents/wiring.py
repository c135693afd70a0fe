"""A function agent's graph: what the agent takes, and the env's loop around it."""

from __future__ import annotations

import inspect
import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from ..errors import InputError, suggest
from ..graph.model import EdgeDef, Graph, NodeDef
from ..graph.plan import WHEN_CALLED, WHEN_READ
from ..nodes.builtin.agent_calls import (
    acting_of,
    check_reset_and_close,
    context_name,
    is_function,
    is_torch_module,
    loader_of,
    method_name,
    owner_of,
    parameters_of_method,
    reset_of,
)
from ..nodes.builtin.python_code import AGENT_FORMAT, Code, member_of
from ..nodes.builtin.python_nodes import ACTION, ANSWER, STOP, PythonAgent
from ..nodes.catalog import Catalog
from ..nodes.declarations import FireSpec, PortDef
from ..nodes.settings import NodeSettings
from ..nodes.signatures import CONTEXT, Setting, parameters_of, settings_of
from ..nodes.verbs import ENDINGS, TRIGGER
from .capture import capture, code_in_file, is_server_name, split_agent_name
from .env_ports import EnvChoice, EnvPorts, Observation
from .references import References, is_users

AGENT_ID = "agent"


def agent_graph(
    source: Any,
    env: EnvChoice | None,
    catalog: Catalog,
    workspaces: Sequence[Path],
    in_process: bool = False,
) -> Graph:
    """Compile an agent, its FILE.py:NAME or its servers. With `in_process`, nothing is pickled."""
    servers = None
    if isinstance(source, str) and is_server_name(source):
        protocol, _, servers = source.partition(":")
        code = Code(name=protocol.lower().replace("_", "-"), served=True)
        agent = code.load()
    elif isinstance(source, str):
        file, name = split_agent_name(source, workspaces)
        agent, code = member_of(file, name), code_in_file(file, name, workspaces)
    else:
        agent, code = source, capture(source, workspaces, in_process)
    if env is None:
        envs = sorted(n for n, e in catalog.nodesets.items() if e.is_env)
        choices = ", ".join(name for name in envs if name != "env_gym")
        raise InputError(
            f"A function agent needs --env: gym:ID for Gymnasium, or one of {choices}."
        )
    interface = _read_interface(agent, code.name)
    try:
        ports = EnvPorts(catalog, env.nodeset)
        ports.check_inputs()
    except InputError as error:
        hint = "" if env.nodeset in catalog.nodesets else f" For Gymnasium, write gym:{env.name}."
        raise InputError(f"{error}{hint}") from None
    observed = _observed(ports, interface)
    config = _with_ports(code, interface, ports, observed).to_config()
    if servers is not None:
        config |= agent.settings_for(servers, list(ports.given), list(observed))
    graph = env_loop(ports, observed, env.reset_config(), config)
    eager = {observed[key].node.name for key in (*ports.given, *interface.asked)}
    lazy = {each.node.name for each in observed.values()} - eager - {ports.reset.name}
    for node in (node for node in graph.nodes if node.id in lazy):
        node.config[WHEN_READ] = True
    for used in interface.used:
        graph.nodes.append(_used_node(used, graph, catalog))
    graph.name = f"{Path(code.file).stem}.{code.name}" if code.file else code.name
    if servers is not None:
        graph.name += re.sub(r"(wss?://|[^\w.])+", "-", f"-{servers}")[:60].rstrip("-")
    has_doc = inspect.isfunction(agent) or inspect.isclass(agent)
    graph.description = (agent.__doc__ or "").strip().partition("\n")[0] if has_doc else ""
    return graph


def _used_node(used: FireSpec, graph: Graph, catalog: Catalog) -> NodeDef:
    """Return the node that one `@uses` asks for."""
    place, owner = f"@uses({used.label!r})", catalog.owners.get(used.node_type)
    if any(node.id == used.label for node in graph.nodes):
        raise InputError(f"{place}: the agent's graph has a node of this name. Choose another.")
    if owner is not None and owner.is_env:
        raise InputError(f"{place}: {used.node_type} is an env's node. Read its outputs from obs.")
    node_class = catalog.node_class(used.node_type)
    if node_class is not None and issubclass(node_class, NodeSettings):
        known = [field.name for field in node_class.ui_config.config_fields]
        for key in (key for key in used.config if key not in known):
            raise InputError(f"{place}: no such setting '{key}'.{suggest(key, known)}")
    try:
        config = json.loads(json.dumps(used.config, default=os.fspath))
    except (TypeError, ValueError):
        raise InputError(f"{place}: its settings must be JSON data or paths.") from None
    return NodeDef(id=used.label, type=used.node_type, config=config | {WHEN_CALLED: True})


def _observed(ports: EnvPorts, interface: Interface) -> dict[str, Observation]:
    """Return what the agent can read: everything but the ground truth that it did not ask for."""
    every = ports.given | ports.on_request
    for key in (key for key in interface.asked if key not in every):
        raise InputError(f"@observes: the env has no '{key}'.{suggest(key, every)}")
    return ports.given | {
        key: each
        for key, each in ports.on_request.items()
        if key in interface.asked or not each.is_ground_truth
    }


def _with_ports(
    code: Code, interface: Interface, ports: EnvPorts, observed: dict[str, Observation]
) -> Code:
    # The observers fire first, since the loop's wire to the trigger comes after theirs. Waiting
    # for one output of the main one also keeps the agent from acting when that has failed.
    awaited = next((key for key, each in ports.given.items() if each.node is ports.observe), None)
    inputs = [PortDef(key, o.wire_type, optional=key != awaited) for key, o in observed.items()]
    outputs = [PortDef(ACTION, ports.step.ports.inputs[ports.action_port] or "ANY")]
    if ports.evaluate.needs:
        outputs += [PortDef(ANSWER, "ANY"), PortDef(STOP, "BOOL")]
    withheld = [key for key in ports.on_request if key not in observed]
    stated = {
        "format": AGENT_FORMAT,
        "inputs": [PortDef(TRIGGER, "ANY"), *inputs],
        "outputs": outputs,
        "settings": interface.settings,
        "on_request": withheld,
        "ground_truth": withheld,
    }
    return code.model_copy(update=stated)


def env_loop(
    ports: EnvPorts,
    observed: dict[str, Observation],
    reset_config: Mapping[str, JsonValue],
    agent_config: Mapping[str, JsonValue],
) -> Graph:
    """Return an env's loop around an agent node that is given `observed`.

    A stored run resumes only if its graph is the same, so the ids and their order must not change.
    """
    reset, step, evaluate = ports.reset, ports.step, ports.evaluate
    kept = {key: each for key, each in observed.items() if each.node is reset}
    if not kept:
        raise InputError(
            f"A function agent cannot play in this env: {reset.node_type} needs an output that is "
            "not ground truth, to start the agent's loop."
        )
    closing = next(port for port in ("reward", *step.ports.outputs) if port in step.ports.outputs)
    carried = [closing, *([ANSWER] if evaluate.needs else [])]
    observers = {o.node.name: o.node for o in observed.values() if o.node is not reset}
    seeds = [
        {"name": key, "wire_type": each.wire_type, "persist": True}
        for key, each in kept.items()
        if key not in carried
    ]
    slots = [{"name": name, "wire_type": "ANY"} for name in carried]
    graph = Graph(nodes=[], edges=[])

    def add(node_id: str, node_type: str, /, **config: Any) -> None:
        graph.nodes.append(NodeDef(id=node_id, type=node_type, config=config))

    def wire(source: str, output: str, target: str, port: str) -> None:
        ends = {"source": source, "sourceHandle": output, "target": target, "targetHandle": port}
        graph.edges.append(EdgeDef.model_validate({"id": f"e{len(graph.edges) + 1}", **ends}))

    add("reset", reset.node_type, **reset_config)
    add("loop_in", "iterIn", pairedWith="loop_out", initPorts=seeds)
    for name, observer in observers.items():
        add(name, observer.node_type)
        wire("loop_in", "step", name, TRIGGER)
    add(AGENT_ID, PythonAgent.node_type, **agent_config)
    add("step", step.node_type)
    add("loop_out", "iterOut", pairedWith="loop_in", ports=slots)
    add("evaluate", evaluate.node_type)
    add("metrics", "graphOut", portName="metrics")

    wire("loop_in", "step", AGENT_ID, TRIGGER)
    for key, each in observed.items():
        if key in kept:
            # A carried value is seeded in its own slot.
            slot = f"iterout_{key}" if key in carried else f"init_{key}"
            wire("reset", each.port, "loop_in", slot)
            wire("loop_in", slot, AGENT_ID, key)
        else:
            wire(each.node.name, each.port, AGENT_ID, key)
    wire(AGENT_ID, ACTION, "step", ports.action_port)
    wire("step", closing, "loop_out", closing)
    for ending in (port for port in ENDINGS if port in step.ports.outputs):
        wire("step", ending, "loop_out", "stop")
    if evaluate.needs:
        wire(AGENT_ID, ANSWER, "loop_out", ANSWER)
        wire(AGENT_ID, STOP, "loop_out", "stop")
        wire("loop_out", f"final_{ANSWER}", "evaluate", evaluate.needs[0])
    if not evaluate.needs or TRIGGER in evaluate.ports.required:
        wire("loop_out", "final_stop", "evaluate", TRIGGER)
    wire("evaluate", "metrics", "metrics", "value")
    return graph


class Interface(NamedTuple):
    settings: list[Setting]
    # By @observes.
    asked: list[str]
    # By @uses. Each has its name as its label.
    used: list[FireSpec]


def _read_interface(agent: Any, name: str) -> Interface:
    """Return what an agent takes. Raise InputError if it cannot be called as one."""
    call, parameters, others = _calls(agent, name)
    if not parameters or parameters[0].kind is parameters[0].KEYWORD_ONLY:
        raise InputError(f"{name} must take the observations: write {name}(obs) or (obs, ctx).")
    known = (parameters[0].name, context_name(parameters), CONTEXT)
    for parameter in [*parameters, *(p for other in others for p in parameters_of(other))]:
        if parameter.default is parameter.empty and parameter.name not in known:
            raise InputError(
                f"The argument '{parameter.name}' of {name} has no default. Give it one, and it "
                f"becomes a setting for --set agent.{parameter.name}."
            )
    settings: dict[str, Setting] = {}
    for setting in (each for function in (*others, call) for each in settings_of(function)):
        if settings.setdefault(setting.name, setting).default != setting.default:
            raise InputError(f"{name} has two defaults for '{setting.name}'. Make them the same.")
    settings.pop(parameters[0].name, None)
    check_reset_and_close(agent, name, parameters, settings)
    asked = getattr(owner_of(agent), "observes", ())
    asked = [asked] if isinstance(asked, str) else [*asked, *getattr(call, "observes", ())]
    references = References(agent)
    if _has_idle_load(agent) and "load" not in references.names:
        raise InputError(
            f"{name}.load would never be called, since it needs an instance. Put @classmethod "
            "above it, and it is called once in each worker."
        )
    holders = {id(each): each for each in (owner_of(agent), call)}.values()
    used = [spec for holder in holders for spec in getattr(holder, "used_nodes", ())]
    return Interface(list(settings.values()), list(dict.fromkeys(asked)), used)


def _has_idle_load(agent: Any) -> bool:
    """Return whether it has a plain method `load` of the user's, which needs no arguments."""
    load = inspect.getattr_static(agent, "load", None) if inspect.isclass(agent) else None
    if not inspect.isfunction(load) or not is_users(load):
        return False
    return all(parameter.default is not parameter.empty for parameter in parameters_of(load)[1:])


def _calls(agent: Any, name: str) -> tuple[Any, list[inspect.Parameter], list[Any]]:
    """Return what declares a step's arguments, those arguments, and what is called before."""
    if isinstance(agent, partial) and inspect.isclass(agent.func):
        raise InputError(
            f"The agent is a partial of the class {name}. Give the class itself, and its "
            'arguments as overrides={"agent.KEY": VALUE}.'
        )
    is_call = is_function(agent) or inspect.ismethod(agent) or isinstance(agent, partial)
    if not is_call and not _has_method(agent, method_name(agent)):
        raise InputError(f"{name} needs a method act(self, obs), which gives the action.")
    if inspect.isclass(agent):
        method, before = method_name(agent), list(filter(None, [loader_of(agent), agent]))
        return getattr(agent, method), parameters_of_method(agent, method), before
    if not (is_function(agent) or is_torch_module(agent) or reset_of(agent)):
        raise InputError(
            f"The agent {name} is an object, which would keep its memory from one episode to the "
            "next. Give its class, or give it a method reset() that clears its memory."
        )
    _, declared = acting_of(agent)
    return declared, parameters_of(declared), []


def _has_method(agent: Any, method: str) -> bool:
    """Return whether a class or an object has the method. torch's own `forward` only raises."""
    if not inspect.isclass(agent) and method in getattr(agent, "__dict__", ()):
        return True
    bases = (agent if inspect.isclass(agent) else type(agent)).__mro__
    return any(method in vars(b) and b.__module__ != "torch.nn.modules.module" for b in bases)
