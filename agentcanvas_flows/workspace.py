"""A user's workspace: finding graphs by name, and opening and compiling them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .agents import EnvChoice, agent_graph, is_agent_name, is_agent_object, is_server_name
from .audit import Audit
from .errors import GraphError, InputError, suggest
from .files import read_json
from .graph.checks import read_hooks
from .graph.flatten import flatten
from .graph.model import Graph, HookDef
from .graph.plan import CODE_TYPES, Plan, analyse, compile_graph, plan_of
from .graph.report import Report
from .graph.storage import graphs_in, read_graph
from .keys import may_hold_key, refuse_keys
from .llm.profiles import ProfileStore, use_profiles
from .nodes.catalog import Catalog
from .nodes.edits import NODE_TYPE, set_config, swap_nodesets
from .paths import BUNDLED, workspace_folder

# A graph, its name or its file; or a function agent, itself or as FILE.py:NAME; or a server.
Source = str | Path | Graph | Callable[..., Any]


@dataclass
class OpenGraph:
    """A graph with the catalogue that it is read against."""

    name: str
    graph: Graph
    catalog: Catalog
    path: Path | None = None
    bundled: bool = False
    # Whether the hooks in it may run.
    trusted: bool = True
    # What the workspace overrides, and doubtful edits: announced, and recorded with a run.
    notices: list[str] = field(default_factory=list)


class Workspace:
    """A folder of graphs/, graph_nodes/, nodesets/ and nodes/, over the bundled ones."""

    def __init__(self, root: Path, overlay: Path | None = None) -> None:
        self.roots = [path.expanduser().resolve() for path in (overlay, root) if path]

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.discover(self.roots)

    def graph_files(self) -> dict[str, Path]:
        """Return each graph that is not overridden, by its path below graphs/ less `.json`."""
        found: dict[str, Path] = {}
        for folder in self._graph_folders():
            hidden = {name.rpartition("/")[2] for name in found}
            found |= {n: path for n, path in graphs_in(folder).items() if path.stem not in hidden}
        return found

    def find_graph(self, name: str) -> Path:
        """Return the file that a path, a path below graphs/, or a bare stem stands for."""
        direct = Path(name).expanduser()
        if (direct.suffix.lower() == ".json" or "/" in name) and direct.is_file():
            return direct.resolve()
        return self.find_named_graph(name)

    def find_named(self, name: str) -> str:
        """Return a request's name for a graph or an agent, never one outside the workspace."""
        if not is_agent_name(name):
            return str(self.find_named_graph(name))
        file, _, member = name.rpartition(":")
        for root in self.roots:
            if (path := (root / file).resolve()).is_relative_to(root) and path.is_file():
                return f"{path}:{member}"
        raise InputError(f"There is no agent '{name}', as FILE.py:NAME, in {self.roots[-1]}.")

    def find_named_graph(self, name: str) -> Path:
        """Return the file of a graph that is in the workspace or bundled, and of no other."""
        wanted = name.removesuffix(".json")
        for folder in self._graph_folders():
            graphs = graphs_in(folder)
            matches = [n for n in graphs if n == wanted] or [
                n for n, path in graphs.items() if path.stem == wanted
            ]
            if len(matches) > 1:
                raise InputError(f"'{name}' could be {' or '.join(matches)}; give one of these.")
            if matches:
                return graphs[matches[0]]
        hint = suggest(Path(wanted).name, {path.stem for path in self.graph_files().values()})
        raise InputError(f"There is no graph '{name}', as a file or in {self.roots[-1]}.{hint}")

    def open(
        self,
        source: Source,
        overrides: Mapping[str, Any] | None = None,
        swaps: Mapping[str, str] | None = None,
        env: EnvChoice | None = None,
        in_process: bool = False,
    ) -> OpenGraph:
        """Load a graph, swap nodesets in it, and set `overrides`, keyed "NODE.KEY".

        A function agent gets its graph for `env`. With `in_process`, it may be any function.
        """
        if not isinstance(source, Graph) and (
            is_agent_object(source) or is_agent_name(str(source)) or is_server_name(str(source))
        ):
            agent = source if is_agent_object(source) else str(source)
            source = agent_graph(agent, env, self.catalog, self.roots, in_process)
        elif env is not None:
            raise InputError(
                "--env is for a function agent, FILE.py:NAME. A graph has its own env: change it "
                "with --swap or --set."
            )
        if isinstance(source, Graph):
            opened = OpenGraph(source.name or "graph", source.model_copy(deep=True), self.catalog)
        else:
            path = self.find_graph(str(source))
            graph, bundled = read_graph(path), path.is_relative_to(BUNDLED / "graphs")
            catalog = self.catalog.for_bundled_graph() if bundled else self.catalog
            opened = OpenGraph(path.stem, graph, catalog, path, bundled)
            if not bundled and path.stem in graphs_in(BUNDLED / "graphs"):
                opened.notices.append(f"{path} overrides the bundled graph '{path.stem}'.")
        graph, catalog = opened.graph, opened.catalog
        swap_nodesets(graph, swaps or {})
        # A new type resets a node's settings, so types are set first.
        edits = sorted((overrides or {}).items(), key=lambda edit: not edit[0].endswith(NODE_TYPE))
        for target, value in edits:
            opened.notices += set_config(graph, opened.name, catalog, target, value)
        opened.notices += catalog.overrides_of({node.type for _, node in graph.walk()})
        return opened

    def check(
        self,
        source: Source,
        swaps: Mapping[str, str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        env: EnvChoice | None = None,
    ) -> Report:
        """Return every fault of a graph, even of one that cannot be found or read."""
        try:
            opened = self.open(source, overrides, swaps, env)
        except InputError as error:
            report = Report(source.name if isinstance(source, Graph) else Path(str(source)).stem)
            for fault in error.faults if isinstance(error, GraphError) else [str(error)]:
                report.error(fault)
            return report
        found = analyse(opened.graph, opened.catalog, opened.name)
        report = found.report
        if report.ok and opened.catalog.used_by({node.type for node in found.flat.nodes}):
            _audit(Audit(plan_of(opened.graph, found), opened.catalog), report)

        def read_profiles() -> None:
            for warning in ProfileStore.read(self.roots).warnings:
                report.warn(warning)

        for read in (self.hooks, read_profiles, lambda: _refuse_keys_in(opened.graph)):
            try:
                read()
            except InputError as error:
                report.error(str(error))
        errors = "\n".join(report.errors)
        untold = (text for text in map(str, opened.catalog.failures) if text not in errors)
        for notice in (*opened.notices, *untold):
            report.warn(notice)
        return report

    def check_all(
        self,
        sources: Iterable[Source],
        swaps: Mapping[str, str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        env: EnvChoice | None = None,
    ) -> list[Report]:
        """Check each graph. Of those that an import failure spares, only the first warns of it."""
        reports = [self.check(source, swaps, overrides, env) for source in sources]
        told: set[str] = set()
        for report in reports:
            report.findings = [f for f in report.findings if f.message not in told]
            if report.warnings:
                told |= {*map(str, self.catalog.failures)}.intersection(report.warnings)
        return reports

    def compile(self, opened: OpenGraph) -> Plan:
        """Return the Plan, and make the workspace's LLM profiles those of the process."""
        profiles, hooks = ProfileStore.read(self.roots), self.hooks()
        _refuse_keys_in(opened.graph)
        plan = compile_graph(opened.graph, opened.catalog, opened.name, hooks, opened.trusted)
        use_profiles(profiles)
        return plan

    def has_code_of(self, graph: Graph) -> bool:
        """Return whether each hook and function of a graph stands, as it is, in a saved graph.

        Whoever sent it could run those by the saved graph's name, so it brings in nothing new.
        """
        unknown = _code_in(graph)
        for path in self.graph_files().values() if unknown else ():
            with suppress(InputError):
                unknown -= _code_in(read_graph(path))
            if not unknown:
                break
        return not unknown

    def hooks(self) -> tuple[HookDef, ...]:
        path = next((r / "hooks.json" for r in self.roots if (r / "hooks.json").exists()), None)
        if path is None:
            return ()
        report, stated = Report(), read_json(path)
        refuse_keys(stated, f"In {path},")
        hooks = read_hooks(stated, str(path), report)
        if not report.ok:
            raise InputError("\n".join(report.errors))
        return hooks

    def _graph_folders(self) -> list[Path]:
        own = [root / name for root in self.roots for name in ("graphs", "graph_nodes")]
        return [*own, BUNDLED / "graphs"]


def _code_in(graph: Graph) -> set[str]:
    """Return a text for each function and list of hooks, with the type of node that holds it."""
    found: list[object] = [("", graph.to_dict()["hooks"])] if graph.hooks else []
    for node in flatten(graph, Report()).nodes:
        if node.config.get("hooks"):
            found.append((node.type, "hooks", node.config["hooks"]))
        if node.type in CODE_TYPES:
            found.append((node.type, "python", node.config.get("python")))
    return {json.dumps(each, sort_keys=True) for each in found}


def _refuse_keys_in(graph: Graph) -> None:
    with suppress(ValueError):  # A config that is no JSON data is searched in full.
        if not may_hold_key(graph.model_dump_json(warnings=False).encode()):
            return
    refuse_keys({node_id: node.config for node_id, node in graph.walk()}, "The setting")
    refuse_keys(graph.to_dict(), "The graph's")


def _audit(audit: Audit, report: Report) -> None:
    report.privileged = audit.of_graph()
    for way in audit.possible_panel_reads():
        report.warn(
            f"Ground truth may reach {way.target}: {' -> '.join(way.path)}. The run will be "
            "privileged if the node reads more there than the episode's identity and instruction."
        )


def open_workspace(given: str | Path | None = None, overlay: str | Path | None = None) -> Workspace:
    """Return the workspace. The default one may be absent, but one that was named must exist."""
    root = workspace_folder(given)
    named = [root] if root != Path("workspace").resolve() else []
    for folder in (*named, *([Path(overlay).expanduser()] if overlay else [])):
        if not folder.is_dir():
            raise InputError(f"The workspace {folder} is not a folder.")
    return Workspace(root, Path(overlay) if overlay else None)
