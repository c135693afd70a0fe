"""The graph of a function agent: reset, then observe, act and step in a loop, then evaluate."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..graph.model import Graph
from ..nodes.builtin.python_code import Code, member_of
from ..nodes.builtin.python_nodes import ACTION, ANSWER, STOP, PythonAgent
from ..nodes.catalog import Catalog
from ..nodes.declarations import PortDef
from ..nodes.verbs import ENDINGS, TRIGGER
from .capture import capture, code_in_file
from .env_ports import EnvNodeInfo, EnvPorts, Observation
from .interface import Interface, read_interface
from .naming import EnvChoice, split_agent_name

AGENT_ID = "agent"
_START, _END = "loop_in", "loop_out"


def agent_graph(
    source: Any,
    env: EnvChoice | None,
    catalog: Catalog,
    workspaces: Sequence[Path],
    in_process: bool = False,
) -> Graph:
    """`source` is FILE.py:NAME, or the agent itself. With `in_process`, it need not be pickled."""
    if isinstance(source, str):
        file, name = split_agent_name(source, workspaces)
        agent, code = member_of(file, name), code_in_file(file, name, workspaces)
    else:
        agent, code = source, capture(source, workspaces, in_process)
    if env is None:
        envs = sorted(n for n, e in catalog.nodesets.items() if e.instance.env_panel is not None)
        choices = ", ".join(name for name in envs if name != "env_gym")
        raise InputError(
            f"A function agent needs --env: gym:ID for Gymnasium, or one of {choices}."
        )
    interface = read_interface(agent, code.name)
    try:
        ports = EnvPorts(catalog, env.nodeset)
    except InputError as error:
        hint = "" if env.nodeset in catalog.nodesets else f" For Gymnasium, write gym:{env.name}."
        raise InputError(f"{error}{hint}") from None
    observed = _observed(ports, interface)
    graph = Graph(
        name=f"{Path(code.file).stem}.{code.name}" if code.file else code.name,
        description=(agent.__doc__ or "").strip().partition("\n")[0] if _has_doc(agent) else "",
    )
    _wire(graph, ports, observed, _with_ports(code, interface, ports, observed), env)
    return graph


def _has_doc(agent: Any) -> bool:
    return inspect.isfunction(agent) or inspect.isclass(agent)


def _observed(ports: EnvPorts, interface: Interface) -> dict[str, Observation]:
    """Naming an observation is enough to get it, unless it is ground truth."""
    every = ports.given | ports.on_request
    for key in (key for key in interface.asked if key not in every):
        raise InputError(f"@observes: the env has no '{key}'.{suggest(key, every)}")
    return ports.given | {
        key: each
        for key, each in ports.on_request.items()
        if key in interface.asked or (key in interface.named and not each.is_ground_truth)
    }


def _observers(ports: EnvPorts, observed: dict[str, Observation]) -> dict[str, EnvNodeInfo]:
    return {o.node.name: o.node for o in observed.values() if o.node is not ports.reset}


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
    others = {key: each for key, each in ports.on_request.items() if key not in observed}
    stated = {
        "inputs": [PortDef(TRIGGER, "ANY"), *inputs],
        "outputs": outputs,
        "settings": interface.settings,
        "on_request": list(others),
        "ground_truth": [key for key, each in others.items() if each.is_ground_truth],
    }
    return code.model_copy(update=stated)


def _wire(
    graph: Graph, ports: EnvPorts, observed: dict[str, Observation], code: Code, env: EnvChoice
) -> None:
    reset, step, evaluate = ports.reset, ports.step, ports.evaluate
    from_reset = {key: each for key, each in observed.items() if each.node is reset}
    if not from_reset:
        raise InputError(
            f"A function agent cannot play in this env: {reset.node_type} needs an output that is "
            "not ground truth, to start the agent's loop."
        )
    closing = next(port for port in ("reward", *step.ports.outputs) if port in step.ports.outputs)
    carried = [closing, *([ANSWER] if evaluate.needs else [])]
    observers = _observers(ports, observed)

    graph.add("reset", reset.node_type, **env.reset_config())
    kept = [(key, each.wire_type) for key, each in from_reset.items()]
    loop = graph.loop(_START, init=kept, carry=carried, end=_END)
    for name, observer in observers.items():
        graph.add(name, observer.node_type).connect(f"{_START}.step", f"{name}.{TRIGGER}")
    graph.add(AGENT_ID, PythonAgent.node_type, **code.to_config())
    graph.add("step", step.node_type)
    loop.close()
    graph.add("evaluate", evaluate.node_type).add("metrics", "graphOut", portName="metrics")

    graph.connect(f"{_START}.step", f"{AGENT_ID}.{TRIGGER}")
    for key, each in observed.items():
        if key in from_reset:
            graph.connect(f"reset.{each.port}", loop.seed(key))
        source = loop.feed(key) if key in from_reset else f"{each.node.name}.{each.port}"
        graph.connect(source, f"{AGENT_ID}.{key}")
    graph.connect(f"{AGENT_ID}.{ACTION}", f"step.{ports.action_port}")
    graph.connect(f"step.{closing}", loop.carry(closing))
    for ending in (port for port in ENDINGS if port in step.ports.outputs):
        graph.connect(f"step.{ending}", loop.stop())
    if evaluate.needs:
        graph.connect(f"{AGENT_ID}.{ANSWER}", loop.carry(ANSWER))
        graph.connect(f"{AGENT_ID}.{STOP}", loop.stop())
        graph.connect(loop.final(ANSWER), f"evaluate.{evaluate.needs[0]}")
    if not evaluate.needs or TRIGGER in evaluate.ports.required:
        graph.connect(loop.final(), f"evaluate.{TRIGGER}")
    graph.connect("evaluate.metrics", "metrics.value")
