"""Finds the Matterport3D scenes that episodes name."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from agentcanvas_flows.nodes import InputError, data_dir

from ..._envs.stage import FoundScenes, are_copies
from ..._simulator import BodySize
from ..._simulator.navmesh import Navmesh, find_navmesh, find_saved_navmesh, read_navmesh
from ..._simulator.navmesh_supply import navmesh_for
from ..._vln.files import BULK_FOLDER

MAX_FOLDER_DEPTH = 5


def find_scenes(scans: Iterable[str]) -> FoundScenes:
    """Each scan's GLB file."""
    return _find(set(scans), data_dir())


def find_navmeshes(scans: set[str], data: Path | None, body: BodySize) -> dict[str, Navmesh]:
    """Return each scan's mesh for the body. Only a scan with no such mesh saved needs its scene."""
    root = _root(data)
    own = _choose({s: paths for s, paths in _copies(root, scans, ".navmesh").items() if paths})
    saved = {scan: find_saved_navmesh(path, body) for scan, path in own.paths.items()}
    scenes = _find({scan for scan in scans if not saved.get(scan)}, data)
    if own.missing:
        raise InputError(own.missing)
    if scenes.missing:
        raise InputError(
            f"Scoring needs navigation meshes for a body {body}. Where none is saved, it is built "
            f"from the scene.\n{scenes.missing}"
        )
    built = {scan: navmesh_for(path, body) for scan, path in scenes.paths.items()}
    return {**built, **{scan: read_navmesh(path) for scan, path in saved.items() if path}}


def _root(data: Path | None) -> Path | None:
    named = os.environ.get("AGENTCANVAS_SCENES")
    return Path(named).expanduser() if named else data


def _find(scans: set[str], data: Path | None) -> FoundScenes:
    root = _root(data)
    copies = _copies(root, scans, ".glb")
    missing = sorted(scan for scan, paths in copies.items() if not paths)
    faults = []
    if missing:
        faults.append(
            f"{len(missing)} of {len(copies)} scenes are missing below {root}: "
            f"{', '.join(missing)}. Each is a file like mp3d/{missing[0]}/{missing[0]}.glb. "
            "Request Matterport3D at https://niessner.github.io/Matterport/ and unpack its "
            "'habitat' download below the --data folder, or name its folder in AGENTCANVAS_SCENES."
        )
    found, rivals = _choose({scan: paths for scan, paths in copies.items() if paths})
    return FoundScenes(found, "\n".join(filter(None, [*faults, rivals])))


def _choose(copies: dict[str, list[Path]]) -> FoundScenes:
    """Take one of each scan's copies, unless they differ."""
    found, faults = {}, []
    for scan in sorted(copies):
        navmeshes = {path: find_navmesh(path) for path in copies[scan]}
        rivals = _differing(copies[scan]) or _differing(list(filter(None, navmeshes.values())))
        if rivals:
            faults.append(
                f"{rivals[0]} and {rivals[1]} differ, and either could be meant. "
                "Remove one, or name a folder in AGENTCANVAS_SCENES that holds only one."
            )
        else:
            found[scan] = next((path for path in navmeshes if navmeshes[path]), copies[scan][0])
    return FoundScenes(found, "\n".join(faults))


def _copies(root: Path | None, scans: set[str], suffix: str) -> dict[str, list[Path]]:
    wanted = {f"{scan}{suffix}".lower(): scan for scan in scans}
    copies: dict[str, list[Path]] = {scan: [] for scan in wanted.values()}
    for name, below, files in os.walk(root, followlinks=True) if root and scans else ():
        too_deep = len(Path(name).parts) - len(Path(root or "").parts) >= MAX_FOLDER_DEPTH
        below[:] = [] if too_deep else sorted(n for n in below if not BULK_FOLDER.fullmatch(n))
        for file in files:
            if file.lower() in wanted:
                copies[wanted[file.lower()]].append(Path(name, file))
    return copies


def _differing(paths: list[Path]) -> tuple[Path, Path] | None:
    return next(((paths[0], other) for other in paths[1:] if not are_copies(paths[0], other)), None)
