"""A new graph that holds an env's loop, with room for the agent."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..nodes.catalog import Catalog, NodesetEntry
from ..nodes.verbs import ENDINGS, ENV_VERBS, TRIGGER, verb_of
from .draft import Draft
from .edits import Add, Arrange, Connect, Edit, Move, apply_edit
from .level import Block, read_level
from .palette import Item
from .placing import stated_position
from .raw import Json

_ROOM_FOR_AGENT = 280


def envs_with_loops(catalog: Catalog) -> list[str]:
    envs = (entry for entry in catalog.nodesets.values() if entry.instance.env_panel is not None)
    return [e.name for e in sorted(envs, key=lambda e: (e.bundled, e.name)) if _node_types(e)]


def empty_graph(name: str) -> Json:
    return {"name": name, "description": "", "nodes": [], "edges": [], "eval_graph": True}


def ready_loop(name: str, env: str, catalog: Catalog, root: Path) -> Json:
    """All is wired but the step's action. An env with ports of its own may need more wires."""
    types = _node_types(catalog.nodeset_named(env))
    if not types:
        raise InputError(
            f"'{env}' needs a node for each of {', '.join(ENV_VERBS)} to make a loop of."
        )
    draft = Draft(empty_graph(name))

    def do(edit: Edit) -> list[str]:
        return apply_edit(draft, edit, catalog, root)

    def add(node_type: str) -> Block:
        (node_id,) = do(Add(item=Item(kind="node", name=node_type)))
        return read_level(draft.graph, catalog).blocks[node_id]

    def wire(source: str, output: str | None, target: str, port: str | None) -> None:
        with suppress(InputError):
            do(Connect(source=(source, output), target=(target, port)))

    reset = add(types[0])
    start, end = do(Add(item=Item(kind="loop")))
    observe, step, evaluate = map(add, types[1:])
    task = _first(reset, "instruction", "question")
    wire(reset.node.id, task, start, None)
    wire(start, f"init_{task}", observe.node.id, TRIGGER)
    for ending in [port for port in ENDINGS if port in step.outputs]:
        wire(step.node.id, ending, end, "stop")
    wire(step.node.id, _first(step, "info"), end, None)
    wire(end, "final_stop", evaluate.node.id, TRIGGER)
    for picture in [port for port, kind in observe.outputs.items() if kind == "IMAGE"][:1]:
        do(Add(item=Item(kind="node", name="imageViewer"), source=(observe.node.id, picture)))
    if metrics := _first(evaluate, "metrics"):
        do(Add(item=Item(kind="node", name="graphOut"), source=(evaluate.node.id, metrics)))
    awaited = [(observe.node.id, step.node.id), (end, evaluate.node.id)]
    _arrange_with_room(draft, awaited, catalog, root)
    return draft.data


def _arrange_with_room(
    draft: Draft, awaited: list[tuple[str, str]], catalog: Catalog, root: Path
) -> None:
    """As if the wires that the user is to draw were there. The agent goes in the first of them."""
    with draft.editing() as data:
        data["edges"] += [{"id": "", "source": a, "target": b} for a, b in awaited]
    apply_edit(draft, Arrange(), catalog, root)
    with draft.editing() as data:
        del data["edges"][-len(awaited) :]
    observe = awaited[0][0]
    at = {n.id: p for n in draft.graph.nodes if (p := stated_position(n.position))}
    later = {n: p.shifted(_ROOM_FOR_AGENT, 0) for n, p in at.items() if p.x > at[observe].x}
    apply_edit(draft, Move(nodes=later), catalog, root)


def _node_types(env: NodesetEntry) -> list[str]:
    """One for each verb, or none."""
    first = {verb_of(node_type): node_type for node_type in reversed(env.tools)}
    return [first[verb] for verb in ENV_VERBS] if first.keys() >= set(ENV_VERBS) else []


def _first(block: Block, *wanted: str) -> str | None:
    return next((port for port in (*wanted, *block.outputs) if port in block.outputs), None)
