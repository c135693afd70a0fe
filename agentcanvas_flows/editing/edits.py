"""The edits that the canvas sends. Each names its targets by id, and is one step to undo."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..errors import InputError
from ..files import parse_json
from ..graph.flatten import port_name
from ..graph.storage import parse_graph
from ..nodes.catalog import Catalog
from . import grouping, ordering, palette, raw, selections, wiring
from .cards import Card, cards_of
from .draft import Draft
from .level import Level, read_level
from .placing import arrange, container_position, floor_of, stated_position
from .raw import End, Inside, Json, Position
from .view import check_fits


@dataclass
class Target:
    """The level that an edit changes. `level`, `cards` and `shown` are as they were before it."""

    whole: Json
    inside: Inside
    level: Level
    cards: dict[str, Card]
    shown: dict[str, Position]
    catalog: Catalog
    root: Path
    # The nodes that the edit made, for the canvas to select.
    made: list[str] = field(default_factory=list)

    @property
    def data(self) -> Json:
        return raw.level_in(self.whole, self.inside)

    def reread(self) -> Level:
        return read_level(parse_graph(self.whole, "the graph"), self.catalog, self.inside)

    def keep_positions(self) -> None:
        """Store the shown positions, or the next opening would lay all nodes out afresh."""
        for node_id, position in self.shown.items():
            node = raw.node_in(self.data, node_id)
            if stated_position(node.get("position")) != position:
                raw.place(node, position)


class Add(BaseModel):
    kind: Literal["add"] = "add"
    item: palette.Item
    at: Position = Position()
    # The output that is to feed the new node, or the input that it is to feed.
    source: End | None = None
    target: End | None = None

    def apply(self, to: Target) -> None:
        to.keep_positions()
        to.made = palette.add(to.data, self.item, self.at, to.catalog, to.root)
        other = self.source or self.target
        if self.item.kind == "node" and self.item.name in raw.BOUNDARIES:
            self._name_boundary(to, other)
        if other and to.made:
            new = (to.made[0], None)
            wiring.connect(to.data, to.reread(), self.source or new, self.target or new)

    def _name_boundary(self, to: Target, other: End | None) -> None:
        """Give a new graphIn or graphOut a free name: that of the port it is wired to, if any."""
        node, kind = raw.node_in(to.data, to.made[0]), self.item.name
        wanted = wiring.name_for(other) if other else port_name(kind, node["config"])
        name = raw.unused(wanted, wiring.port_names(to.data, kind, but=node["id"]))
        raw.config_of(node)["portName"] = name
        if other:
            node["id"] = to.made[0] = raw.unused(name, raw.taken_node_ids(to.data))


class Connect(BaseModel):
    kind: Literal["connect"] = "connect"
    source: wiring.LooseEnd
    target: wiring.LooseEnd

    def apply(self, to: Target) -> None:
        wiring.connect(to.data, to.level, self.source, self.target)


class Move(BaseModel):
    kind: Literal["move"] = "move"
    nodes: dict[str, Position] = {}
    containers: dict[str, Position] = {}

    def apply(self, to: Target) -> None:
        for node_id, position in self.nodes.items():
            raw.place(raw.node_in(to.data, node_id), position)
        for container_id, position in self.containers.items():
            raw.place(raw.container_in(to.data, container_id), position)


class Arrange(BaseModel):
    kind: Literal["arrange"] = "arrange"

    def apply(self, to: Target) -> None:
        nodes = arrange(to.level, to.cards)
        floor, containers = floor_of(nodes, to.cards), to.level.graph.containers
        below = {c.id: container_position(n, floor) for n, c in enumerate(containers)}
        Move(nodes=nodes, containers=below).apply(to)


class Remove(BaseModel):
    kind: Literal["remove"] = "remove"
    nodes: list[str] = []
    # By their keys.
    wires: list[str] = []
    containers: list[str] = []
    # Each as its node and its container.
    grants: list[tuple[str, str]] = []

    def apply(self, to: Target) -> None:
        data = to.data
        keys = [raw.wire_key(edge["id"], *raw.ends_of(edge)) for edge in data.get("edges", ())]
        if not set(self.wires) <= set(keys):
            raise InputError("That wire is no longer there.")
        if self.wires:
            keyed = zip(keys, data["edges"], strict=True)
            data["edges"] = [edge for key, edge in keyed if key not in self.wires]
        for container_id in raw.ids_in(data, "containers").intersection(self.containers):
            data["containers"].remove(raw.container_in(data, container_id))
        for grant in list(data.get("access_grants", ())):
            pair = grant["node_id"], grant["container_id"]
            if pair in self.grants or pair[1] in self.containers:
                data["access_grants"].remove(grant)
        selections.remove_nodes(data, selections.with_partners(data, self.nodes))


class SetSetting(BaseModel):
    kind: Literal["setting"] = "setting"
    node: str
    key: str
    # None takes the key out, so that the node's default holds.
    value: Any = None

    def apply(self, to: Target) -> None:
        block, node = to.level.block(self.node), raw.node_in(to.data, self.node)
        value = wiring.with_usual_ports(block, self.value) if self.key == "ports" else self.value
        config = block.node.config | {self.key: value}
        wiring.follow_config(to.whole, to.inside, block, config, drop=True)
        if value is not None:
            raw.config_of(node)[self.key] = value
        elif self.key in block.node.config:
            del node["config"][self.key]


class SetConfig(BaseModel):
    """As text, since a browser cannot tell 1 from 1.0, nor hold a large whole number."""

    kind: Literal["config"] = "config"
    node: str
    text: str

    def apply(self, to: Target) -> None:
        config = _object(self.text, f"The config of '{self.node}'")
        block = to.level.block(self.node)
        if raw.exact(config) != raw.exact(block.node.config):
            wiring.follow_config(to.whole, to.inside, block, config, drop=False)
            raw.node_in(to.data, self.node)["config"] = config


class SetLabel(BaseModel):
    kind: Literal["label"] = "label"
    node: str
    label: str

    def apply(self, to: Target) -> None:
        node = raw.node_in(to.data, self.node)
        if self.label != (node.get("label") or ""):
            node["label"] = self.label


class Rename(BaseModel):
    kind: Literal["rename"] = "rename"
    node: str
    new_id: str

    def apply(self, to: Target) -> None:
        if not self.new_id.strip() or "." in self.new_id:
            raise InputError("A node's id must not be empty, and has no dot.")
        to.keep_positions()
        selections.rename_node(to.whole, to.inside, self.node, self.new_id.strip())
        to.made = [self.new_id.strip()]


class SetGraph(BaseModel):
    kind: Literal["graph"] = "graph"
    key: Literal["name", "description", "step_budget", "eval_graph", "split"]
    value: str | int | float | bool | None = None

    def apply(self, to: Target) -> None:
        owner = to.data.setdefault("eval_defaults", {}) if self.key == "split" else to.data
        if self.value is None:
            owner.pop(self.key, None)
        else:
            owner[self.key] = self.value


class SetContainer(BaseModel):
    kind: Literal["container"] = "container"
    container: str
    key: Literal["id", "label"]
    value: str

    def apply(self, to: Target) -> None:
        container = raw.container_in(to.data, self.container)
        if self.key == "id":
            if not self.value or self.value in raw.ids_in(to.data, "containers"):
                raise InputError("A container needs an id that no other container has.")
            for grant in to.data.get("access_grants", ()):
                if grant["container_id"] == self.container:
                    grant["container_id"] = self.value
        container[self.key] = self.value


class SetState(BaseModel):
    """Adds a state to a container, changes one of its keys, or renames or removes it."""

    kind: Literal["state"] = "state"
    container: str
    state: str = Field(min_length=1)
    key: Literal["add", "remove", "name", "type", "value_type", "lifetime", "reset_on", "config"]
    value: str = ""

    def apply(self, to: Target) -> None:
        container = raw.container_in(to.data, self.container)
        states = container.setdefault("states", {})
        if self.key == "add":
            states[raw.unused(self.state, states)] = {"type": "lastWrite", "lifetime": "episode"}
        elif self.state not in states:
            raise InputError(f"'{self.container}' has no state '{self.state}'.")
        elif self.key == "remove":
            del states[self.state]
        elif self.key == "name":
            if not self.value or self.value in states:
                raise InputError("A state needs a name that no other state of its container has.")
            container["states"] = {
                self.value if n == self.state else n: s for n, s in states.items()
            }
        elif self.key == "config":
            states[self.state]["config"] = _object(self.value, f"The config of '{self.state}'")
        elif self.key == "reset_on":
            states[self.state]["reset_on"] = self.value.replace(",", " ").split()
        else:
            states[self.state][self.key] = self.value


class Grant(BaseModel):
    kind: Literal["grant"] = "grant"
    node: str
    container: str

    def apply(self, to: Target) -> None:
        if to.level.block(self.node).node.is_composite:
            raise InputError(
                "A composite never fires. Open it, and give it a container of its own."
            )
        grants = to.data.setdefault("access_grants", [])
        if any((g["node_id"], g["container_id"]) == (self.node, self.container) for g in grants):
            raise InputError(f"'{self.node}' is granted '{self.container}' already.")
        grant_id = raw.unused(f"g_{self.node}", raw.ids_in(to.data, "access_grants"))
        grants.append({"id": grant_id, "node_id": self.node, "container_id": self.container})


class Paste(BaseModel):
    kind: Literal["paste"] = "paste"
    text: str
    at: Position

    def apply(self, to: Target) -> None:
        to.keep_positions()
        to.made = selections.paste(to.whole, to.inside, self.text, self.at)


class Group(BaseModel):
    kind: Literal["group"] = "group"
    nodes: list[str]

    def apply(self, to: Target) -> None:
        to.keep_positions()
        to.made = [grouping.group(to.whole, to.inside, to.level, self.nodes, to.shown)]


class Ungroup(BaseModel):
    kind: Literal["ungroup"] = "ungroup"
    # Those of them that are composites are opened up.
    nodes: list[str]

    def apply(self, to: Target) -> None:
        composites = [n for n in dict.fromkeys(self.nodes) if to.level.block(n).node.is_composite]
        if not composites:
            raise InputError("Select the composite to ungroup.")
        to.keep_positions()
        for node_id in composites:
            to.made += grouping.ungroup(to.whole, to.inside, node_id, to.shown[node_id])


class History(BaseModel):
    kind: Literal["undo", "redo", "revert"]


_OfNodes = Add | Move | Arrange | Remove | Paste | Group | Ungroup | Rename | Connect
_OfSettings = SetSetting | SetConfig | SetLabel | SetGraph | SetContainer | SetState | Grant
Edit = Annotated[_OfNodes | _OfSettings | History, Field(discriminator="kind")]


def apply_edit(
    draft: Draft, edit: Edit, catalog: Catalog, root: Path, inside: Inside = ()
) -> list[str]:
    """Apply an edit to one level of the draft, and return the nodes that it made."""
    if isinstance(edit, History):
        {"undo": draft.undo, "redo": draft.redo, "revert": draft.revert}[edit.kind]()
        return []
    raw.level_in(draft.data, inside)
    level = read_level(draft.graph, catalog, inside)
    cards = cards_of(level)
    shown = draft.positions.of_nodes(level, cards, inside)
    with draft.editing() as whole:
        target = Target(whole, inside, level, cards, shown, catalog, root)
        edit.apply(target)
        wiring.keep_seen_ports(target.data, level)
        ordering.settle(ordering.owner_of(whole, inside))
        check_fits(target.data)
    return target.made


def _object(text: str, origin: str) -> Json:
    found = parse_json(text.encode(errors="backslashreplace").strip() or b"{}", origin)
    if not isinstance(found, dict):
        raise InputError(f'{origin} must be a JSON object, such as {{"key": 1}}.')
    return found
