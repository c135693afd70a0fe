"""The public surface, one promise a line. Run this module to add new ones to surface.txt."""

import dataclasses
import inspect
from pathlib import Path

import pydantic
import typer

import agentcanvas_flows as acf
from agentcanvas_flows import nodes
from agentcanvas_flows.analysis import stored_episode
from agentcanvas_flows.api.app import create_app
from agentcanvas_flows.api.navigate import router as events
from agentcanvas_flows.api.settings import Settings
from agentcanvas_flows.builder.graph import NodeHandle
from agentcanvas_flows.builder.handles import Loop, Port
from agentcanvas_flows.cli import app
from agentcanvas_flows.cli.analysing import ExportFormat
from agentcanvas_flows.nodes.catalog import Catalog
from agentcanvas_flows.paths import BUNDLED
from agentcanvas_flows.runs.options import RunOptions, options_of

PINNED = Path(__file__).with_name("surface.txt")
METHODS = {
    "Graph": (
        *("add", "connect", "to_dict", "to_code", "use_workspace", "loop"),
        *("graph_in", "graph_out", "container", "grant", "hook", "replace", "remove"),
    ),
    "Run": ("log", "episode", "to_dataframe"),
    "Summary": ("to_dict", "to_dataframe"),
    "RunResult": ("to_dict",),
    "Comparison": ("to_dict",),
    "Experiment": ("to_dict", "to_dataframe"),
    "Sweep": ("to_dict", "to_dataframe"),
    "nodes.Env": ("get_judge",),
    "nodes.Episode": ("labelled",),
    "nodes.ModelCache": ("__init__", "get", "put"),
    "nodes.NodeSettings": ("setting",),
}
# What a subclass may set.
ATTRIBUTES = {
    "nodes.Env": (
        *("splits", "default_split", "step_budget", "rates", "metrics", "rules_revision"),
        *("nondeterministic", "takes_graphs_answer"),
    ),
}
# What the builder's methods give.
HANDLES = {
    NodeHandle: ("out", "in_", "update"),
    Loop: ("seed", "feed", "step", "carry", "stop", "final", "close"),
    Port: ("__rshift__",),
}


def parameters(name, function):
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        positional = p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        default = "" if p.default is p.empty else f"={p.default!r}"
        if p.name != "self":
            yield f"python {name}({p.name}{default}){f' at {place}' * positional}"


def fields(name, kind, within=()):
    """Of a result, and of the records in it."""
    if inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel):
        for field, info in kind.model_fields.items():
            yield f"field {name}.{field}"
            if info.annotation not in within:
                yield from fields(f"{name}.{field}", info.annotation, (*within, kind))
    for inner in getattr(kind, "__args__", ()):
        is_own_run = inner is acf.Summary and name.endswith("Sweep.variants.summary")
        if is_own_run or inner not in (*within, acf.Summary, acf.Comparison):
            yield from fields(name, inner, within)


def python():
    for prefix, module in (("", acf), ("nodes.", nodes)):
        for short in module.__all__:
            name, value = prefix + short, getattr(module, short)
            yield f"python {name}"
            if inspect.isfunction(value) or dataclasses.is_dataclass(value):
                yield from parameters(name, value)
            for method in METHODS.get(name, ()):
                yield f"python {name}.{method}"
                yield from parameters(f"{name}.{method}", getattr(value, method))
            present = (each for each in ATTRIBUTES.get(name, ()) if hasattr(value, each))
            yield from (f"python {name}.{each}" for each in present)
            yield from fields(name, value)
    yield from (f"python run({option}=...)" for option in options_of(RunOptions))
    yield from (f"field StoredEpisode.{name}" for name in stored_episode.FIELDS)
    for kind, methods in HANDLES.items():
        for method in methods:
            yield f"python {kind.__name__}.{method}"
            yield from parameters(f"{kind.__name__}.{method}", getattr(kind, method))


def commands(command, name):
    yield f"command {name}"
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from (f"command {name} argument {place + 1}" for place in range(len(arguments)))
    for option in (p for p in command.params if p not in arguments):
        yield from (f"command {name} {flag}" for flag in option.opts)
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{name} {inner}")


def routes():
    for path, methods in create_app(Settings(workspace="", out="")).openapi()["paths"].items():
        for method, operation in methods.items():
            yield (route := f"route {method.upper()} {path}")
            queries = (p["name"] for p in operation.get("parameters", ()) if p["in"] == "query")
            yield from (f"{route}?{query}" for query in queries)
    yield from (
        f"route WEBSOCKET {route.path}" for route in events.routes if not hasattr(route, "methods")
    )


def deployments():
    from agentcanvas_flows.flows.deployed import evaluate

    for name, schema in evaluate.parameters.properties.items():
        yield f"deployment {name}={schema['default']!r}"


def bundle():
    yield from (f"graph {path.stem}" for path in (BUNDLED / "graphs").glob("*.json"))
    for entry in Catalog.discover().bundled.values():
        for node_type, tool in entry.tools.items():
            yield f"node {node_type}"
            for side, ports in (("in", tool.input_ports), ("out", tool.output_ports)):
                yield from (f"node {node_type} {side} {port.name}" for port in ports)


def current():
    flags = commands(typer.main.get_command(app), "agentcanvas")
    formats = (f"command agentcanvas export --format {each}" for each in ExportFormat)
    return {*python(), *flags, *formats, *routes(), *deployments(), *bundle()}


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | current())))
