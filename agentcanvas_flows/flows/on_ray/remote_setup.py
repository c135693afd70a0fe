"""What a node is told of a run, and the checks that it would play the same episodes."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...episodes.envs import find_env
from ...errors import InputError
from ...evaluation.job import Job, Subject
from ...evaluation.provenance import environment
from ...evaluation.request import EvalRequest
from ...graph.storage import parse_graph
from ...llm.cache import MODE_VARIABLE, cache_mode
from ...llm.profiles import PROFILE_VARIABLE
from ...nodes.episode import described
from ...runs.hashes import content_hash
from ...version import __version__
from ...workspace import OpenGraph, Workspace
from .packing import PackedFolder, pack_workspace, unpack

_PACKAGE = Path(__file__).parents[2]
# The parts of the package that decide what an episode gives.
_PLAYING_PARTS = ("engine", "episodes", "evaluation", "graph", "hosting", "lanes", "llm", "nodes")


def installed_release() -> str:
    """Two installs from git can have one version, so the sources count too."""
    files = sorted(file for part in _PLAYING_PARTS for file in (_PACKAGE / part).rglob("*.py"))
    sources = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return f"{__version__} (sources {hashlib.sha256(sources).hexdigest()[:8]})"


@dataclass
class RemoteSetup:
    """It holds no variable of the driver's but the profile's name, so no key."""

    release: str
    # As JSON, so that a node with another release gets as far as saying so.
    request: str
    graph_name: str
    graph: dict[str, Any]
    bundled: bool
    # The name and files of each workspace; the first wins.
    workspaces: list[tuple[str, PackedFolder]]
    fingerprints: dict[str, str]
    packages: dict[str, str]
    conventions: dict[str, Any]
    active_profile: str
    split: str
    env_budget: int | None
    rules: int
    env_revision: int
    # By index, for an env that lists its episodes.
    content_hashes: dict[int, str]

    @classmethod
    def of(cls, job: Job) -> RemoteSetup:
        request, opened, roots = job.request, job.subject.opened, job.subject.workspace.roots
        unsent = [Path(folder) for folder in (request.out, request.data) if folder]
        return cls(
            release=installed_release(),
            request=request.model_dump_json(),
            graph_name=opened.name,
            graph=opened.graph.to_dict(),
            bundled=opened.bundled,
            workspaces=[(root.name, pack_workspace(root, unsent)) for root in roots],
            fingerprints=job.subject.fingerprints,
            packages=job.spec.environment.packages,
            conventions=job.subject.env.declared.conventions,
            active_profile=job.subject.environment[PROFILE_VARIABLE],
            split=job.spec.split,
            env_budget=job.spec.env_budget,
            rules=job.spec.rules,
            env_revision=job.spec.env_revision,
            content_hashes={
                e.episode_index: e.content_hash for e in job.spec.episodes if e.content_hash
            },
        )

    async def open(self, folder: Path) -> Subject:
        """Compile and check the graph on a node, in a process that serves this run alone."""
        if installed_release() != self.release:
            raise InputError(
                f"It has agentcanvas-flows {installed_release()}, and this machine has "
                f"{self.release}. Install the same on every node."
            )
        request = EvalRequest.model_validate_json(self.request)
        if request.data and not Path(request.data).is_dir():
            raise InputError(f"It has no data folder {request.data}. Copy or mount it there.")
        variables = {"AGENTCANVAS_DATA": request.data or ""}
        os.environ.update(variables, AGENTCANVAS_LLM_PROFILE=self.active_profile)
        workspace = self._unpack(folder)
        catalog = workspace.catalog.for_bundled_graph() if self.bundled else workspace.catalog
        graph = parse_graph(self.graph, self.graph_name)
        opened = OpenGraph(self.graph_name, graph, catalog, bundled=self.bundled)
        plan = workspace.compile(opened)
        variables[MODE_VARIABLE] = request.model_cache or cache_mode()
        env = await find_env(opened, plan, self.env_revision)
        subject = Subject(request, workspace, opened, plan, env, variables)
        subject.env_budget, subject.rules = self.env_budget, self.rules
        self._check_sources(subject)
        if faults := subject.model_faults():
            raise InputError(f"Its {faults[0]} Keys are not sent: set them before `ray start`.")
        await self._check_episodes(subject)
        if (found := subject.env.declared.conventions) != self.conventions:
            raise InputError(
                f"Its env has the conventions {found}, not {self.conventions}, so it would score "
                "by other rules. Give every machine the same data and the same simulator."
            )
        return subject

    def other_packages(self, folder: Path) -> list[str]:
        """Return the libraries that this node has in another version than the run records."""
        found = environment(folder).packages.items()
        return [f"{name} {number}" for name, number in found if self.packages.get(name) != number]

    def _unpack(self, folder: Path) -> Workspace:
        roots = []
        for number, (name, packed) in enumerate(self.workspaces):
            roots.append(folder / str(number) / name)
            unpack(packed, roots[-1])
        return Workspace(*reversed(roots))

    def _check_sources(self, subject: Subject) -> None:
        found = subject.fingerprints
        if differing := sorted({name for name, _ in found.items() ^ self.fingerprints.items()}):
            raise InputError(
                f"Its sources differ from this machine's: {', '.join(differing)}. Install the same "
                "agentcanvas-flows on every node."
            )

    async def _check_episodes(self, subject: Subject) -> None:
        if not self.content_hashes:
            return
        listing = await subject.env.listing({"split": self.split}) or []
        for index, expected in self.content_hashes.items():
            if index >= len(listing) or content_hash(described(listing[index])) != expected:
                raise InputError(
                    f"Its episode {index} of split '{self.split}' differs from this machine's. "
                    "Give every node the same data."
                )
        await subject.env.check_episodes(self.split, list(self.content_hashes))
