"""No sequence of edits drops a wire, a port or a state that it did not name."""

import copy
import itertools
import json
import random
import typing
from collections import Counter

from agentcanvas_flows.editing import raw, selections
from agentcanvas_flows.editing.cards import cards_of
from agentcanvas_flows.editing.edits import Edit
from agentcanvas_flows.editing.level import read_level
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.graph.plan import analyse
from tests.editing.desk import Desk
from tests.engine.graphs import const, container, counting, graph, into, loop, out

SEEDS, EDITS_EACH = 4, 60
# Few, so that they collide.
NAMES = ["x", "y", "prompt", "stop", "memory", "a", "group", "input"]
ITEMS = [("node", name) for name in ("llmCall", "imageViewer", "graphIn", "graphOut", "probe__add")]
ITEMS += [("loop", ""), ("container", "")]
HISTORY = {"undo", "redo", "revert"}


def start():
    part = {"x": into("x"), "a": "inc", "b": "inc", "y": out("y")}
    part = graph(part, "x > b, x > a, a > y", **container("memory", "a", x={"type": "counter"}))
    nodes = {"a": const(1), **loop("l", ports=("x", "y")), "inc": "inc", "part": part}
    nodes |= {"odd": "absent__verb", "y": out("y")}
    wires = f"a > l_in.init_x, a > l_in.iterout_y, {counting('l')} l_out.final_x > part.x,"
    whole = graph(nodes, f"{wires} part.y > odd.x, odd.y > y", **container("memory", "inc", y={}))
    return whole.add("ask", "llmCall").connect("a.value", "ask.prompt")


def levels(data, inside=(), around=()):
    """Each level, with the way to it and the tags of the composites on that way."""
    yield inside, data, around
    for node in data.get("nodes", ()):
        if node.get("subgraph"):
            yield from levels(node["subgraph"], (*inside, node["id"]), (*around, node.get("tag")))


def tag_everything(desk):
    """Mark each part, so that it is known under any name and at any depth."""
    data, numbers = copy.deepcopy(desk.draft.data), itertools.count()
    for _, level, _ in levels(data):
        for key in ("nodes", "edges", "containers", "access_grants"):
            for item in level.get(key, ()):
                item["tag"] = f"t{next(numbers)}"
                if key == "edges":
                    item["id"] = item["tag"]
                for state in item.get("states", {}).values():
                    state["tag"] = f"t{next(numbers)}"
    with desk.draft.editing() as edited:
        edited.update(data)


def inventory(desk):
    """All that could be lost, each with the tags and the ports whose removal would take it."""
    found, tags = [], {}
    for inside, data, around in levels(desk.draft.data):
        level = read_level(desk.graph, desk.catalog, inside)
        own = {node["id"]: node.get("tag") for node in data.get("nodes", ())}
        tags |= {(*inside, node_id): (tag, *around) for node_id, tag in own.items()}
        for node_id, block in level.blocks.items():
            tag, partner = own[node_id], own.get(str(block.node.config.get("pairedWith")))
            inner = block.node.subgraph.nodes if block.node.subgraph else ()
            found.append((("node", tag), {tag, *around}))
            for side, ports in (("in", block.inputs), ("out", block.outputs)):
                for port, wire_type in ports.items():
                    about = {tag, *around, (tag, port), (partner, port)}
                    about |= {getattr(n, "tag", None) for n in inner if n.type in raw.BOUNDARIES}
                    # On a known type, a port that only a wire names is that wire's fault.
                    if wire_type is not None or not block.declared:
                        found.append((("port", tag, side, port), about))
        for edge in data.get("edges", ()):
            ends = [(own.get(node_id), port) for node_id, port in raw.ends_of(edge)]
            about = {edge.get("tag"), *around, *ends, *(tag for tag, _ in ends)}
            found.append((("wire", edge.get("tag")), about))
        holders = {each["id"]: each.get("tag") for each in data.get("containers", ())}
        for each in data.get("containers", ()):
            for state in each.get("states", {}).values():
                about = {state.get("tag"), each.get("tag"), *around}
                found.append((("state", json.dumps(state)), about))
        for grant in data.get("access_grants", ()):
            about = {own.get(grant["node_id"]), holders.get(grant["container_id"]), *around}
            found.append((("grant", grant.get("tag")), about | {grant.get("tag")}))
    # A wire that is left on a port that has gone is lost too.
    spliced = desk.graph.model_copy(deep=True)
    for _, node in spliced.walk():
        node.is_group = True
    analysis = analyse(spliced, desk.catalog)
    flat, ports = analysis.flat, analysis.ports
    by_id = {node.id: tags[node.path] for node in flat.nodes}
    wires = {thing[1]: about for thing, about in found if thing[0] == "wire"}
    for edge_id, source, output, target, port, _ in flat.edges:
        gives = source not in ports or output in ports[source].outputs
        takes = target not in ports or port in ports[target].inputs
        pieces = (wires.get(piece.rpartition("__")[2], ()) for piece in edge_id.split("+"))
        if gives and takes:
            found.append((("flow", by_id[source][0], by_id[target][0]), set().union(*pieces)))
    return [(thing, about - {None}) for thing, about in found if None not in thing]


class Editor:
    """Draws an edit of one level. Each method returns its fields and what it may remove."""

    def __init__(self, desk, draw):
        self.desk, self.draw, self.name = desk, draw, draw.choice(NAMES)
        every = [each for each in levels(desk.draft.data) if each[1].get("nodes")]
        self.inside, self.data, self.around = draw.choice([every[0], *every])
        self.elsewhere = draw.choice(every)[1]
        self.level = read_level(desk.graph, desk.catalog, self.inside)
        self.cards, self.node = cards_of(self.level), self.pick("nodes")

    def pick(self, key, fits=lambda item: True):
        found = [item for item in self.data.get(key, ()) if fits(item)]
        if not found:
            raise InputError("There is none.")
        return self.draw.choice(found)

    def end(self, side):
        card = self.cards[self.pick("nodes")["id"]]
        return card.id, self.draw.choice([None, *(port.name for port in getattr(card, side))])

    def add(self):
        kind, name = self.draw.choice(ITEMS)
        source = self.end("outputs")
        return {"item": {"kind": kind, "name": name}, "source": source[1] and source}, set()

    def connect(self):
        asking = [(card.id, None) for card in self.cards.values() if card.grows]
        target = self.draw.choice([self.end("inputs"), *asking[-1:]])
        return {"source": self.end("outputs"), "target": target}, set()

    def remove(self):
        key = self.draw.choice(["nodes", "edges", "edges", "containers", "access_grants"])
        item = self.pick(key)
        if key == "edges":
            return {"wires": [raw.wire_key(item["id"], *raw.ends_of(item))]}, {item["tag"]}
        if key == "access_grants":
            pair = item["node_id"], item["container_id"]
            return {"grants": [pair]}, {item["tag"]}
        gone = selections.with_partners(self.data, [item["id"]]) if key == "nodes" else []
        return {key: [item["id"]]}, {item["tag"], *(raw.node_in(self.data, n)["tag"] for n in gone)}

    def setting(self):
        node = self.pick(
            "nodes", lambda n: self.cards[n["id"]].grows or n["type"] in raw.BOUNDARIES
        )
        if node["type"] in raw.BOUNDARIES:
            old = node["config"]["portName"]
            named = {("renamed", (tag, old)) for tag in self.around[-1:]}
            return {"node": node["id"], "key": "portName", "value": self.name}, named
        key = self.level.block(node["id"]).input_list
        entries, named = copy.deepcopy(node["config"].get(key) or []), set()
        action = self.draw.choice(["add", "remove", "rename", "rename"]) if entries else "add"
        if action == "add":
            entries.append({"name": self.name})
        else:
            entry = self.draw.choice(entries)
            owners = [
                node,
                *(n for n in self.data["nodes"] if n["id"] == node["config"].get("pairedWith")),
            ]
            handles = [p + entry["name"] for p in ("", "init_", "iterout_", "final_")]
            named = {(owner["tag"], handle) for owner in owners for handle in handles}
            if action == "remove":
                entries.remove(entry)
            else:
                entry["name"], named = self.name, {("renamed", port) for port in named}
        return {"node": node["id"], "key": key, "value": entries}, named

    def config(self):
        fields, named = self.setting()
        config = raw.node_in(self.data, fields["node"])["config"]
        if fields["key"] == "ports" and not config.get("ports"):
            # The text states the whole list.
            named = {raw.node_in(self.data, fields["node"])["tag"]}
        text = json.dumps(config | {fields["key"]: fields["value"]})
        return {"node": fields["node"], "text": text}, named

    def state(self):
        holder = self.pick("containers")
        state = self.draw.choice([*holder["states"], self.name])
        key = self.draw.choice(["add", "add", "remove", "name", "type"])
        named = {holder["states"].get(state, {}).get("tag")} if key in ("remove", "type") else set()
        value = "accumulator" if key == "type" else self.name
        return {"container": holder["id"], "state": state, "key": key, "value": value}, named

    def container(self):
        return {"container": self.pick("containers")["id"], "key": "id", "value": self.name}, set()

    def grant(self):
        return {"node": self.node["id"], "container": self.pick("containers")["id"]}, set()

    def paste(self):
        ids = [node["id"] for node in self.draw.choices(self.elsewhere["nodes"], k=3)]
        part = json.loads(selections.copied(self.elsewhere, ids, {}))
        for _, level, _ in levels(part):
            for item in (*level.get("nodes", ()), *level.get("edges", ())):
                del item["tag"]
        self.pasted = {(c["id"], name) for c in part["containers"] for name in c["states"]}
        return {"text": json.dumps(part), "at": {}}, set()

    def group(self):
        ids = [self.pick("nodes")["id"] for _ in range(self.draw.randint(1, 3))]
        return {"nodes": ids}, set()

    def ungroup(self):
        node = self.pick("nodes", lambda n: n.get("subgraph"))
        ports = [n["tag"] for n in node["subgraph"]["nodes"] if n["type"] in raw.BOUNDARIES]
        return {"nodes": [node["id"]]}, {("opened", node["tag"]), *(("opened", p) for p in ports)}

    def rename(self):
        return {"node": self.node["id"], "new_id": self.name}, set()

    def label(self):
        return {"node": self.node["id"], "label": self.name}, set()

    def move(self):
        return {"nodes": {self.node["id"]: {"x": self.draw.randrange(900)}}}, set()

    def graph(self):
        return {"key": "name", "value": self.name}, set()

    def arrange(self):
        return {}, set()


def may_go(thing, about, named):
    """Whether the edit named it. A renamed port keeps its wires, an opened composite its inside."""
    kind = thing[0]
    if kind in ("node", "port") and ("opened", thing[1]) in named:
        return True
    if kind == "wire" and any(("opened", e[0]) in named for e in about if isinstance(e, tuple)):
        return True
    return bool(about & named) or (kind == "port" and any(("renamed", a) in named for a in about))


def test_no_sequence_of_edits_drops_a_wire_a_port_or_a_state_that_it_did_not_name(bench):
    models = typing.get_args(typing.get_args(Edit)[0])
    kinds = {k for model in models for k in typing.get_args(model.model_fields["kind"].annotation)}
    often = [*sorted(kinds - HISTORY), *["connect", "setting", "group", "ungroup", "paste"] * 2]
    done, desk = Counter(), Desk(bench, start())
    # Guessing what the unknown type was meant to be would take half of the time.
    desk.catalog.explain_unknown = lambda node_type: ""
    first = desk.draft.save(desk.root, "start").read_bytes()
    for seed in range(SEEDS):
        draw = random.Random(seed)
        desk.do("revert")
        assert desk.draft.data == json.loads(first)
        for _ in range(EDITS_EACH):
            tag_everything(desk)
            kind, editor, data = draw.choice(often), Editor(desk, draw), desk.draft.data
            try:
                fields, named = getattr(editor, kind)()
                before = inventory(desk)
                desk.do(kind, editor.inside, **fields)
            except InputError:
                assert desk.draft.data is data
                continue
            done[kind] += 1
            kept = Counter(thing for thing, about in before if not may_go(thing, about, named))
            assert not kept - Counter(thing for thing, _ in inventory(desk)), (seed, kind, fields)
            if kind == "paste":
                held = raw.level_in(desk.draft.data, editor.inside).get("containers", ())
                assert editor.pasted <= {(c["id"], name) for c in held for name in c["states"]}
            if (after := desk.draft.data) is not data:
                desk.do("undo")
                assert desk.draft.data == data
                desk.do("redo")
                assert desk.draft.data == after
    assert done.keys() == kinds - HISTORY
