"""Finds the Matterport3D scenes that episodes name."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterable
from pathlib import Path

from agentcanvas_flows.nodes import data_dir

from ..._envs.stage import FoundScenes
from ..._simulator.navmesh import find_navmesh
from ..._vln.files import BULK_FOLDER

MAX_FOLDER_DEPTH = 5


def find_scenes(scans: Iterable[str]) -> FoundScenes:
    """Each scan's GLB file."""
    return _find(scans, ".glb", data_dir())


def find_navmeshes(scans: Iterable[str], data: Path | None) -> FoundScenes:
    """Each scan's own navigation mesh, with or without a scene beside it."""
    return _find(scans, ".navmesh", data)


def _find(scans: Iterable[str], suffix: str, data: Path | None) -> FoundScenes:
    named = os.environ.get("AGENTCANVAS_SCENES")
    root = Path(named).expanduser() if named else data
    copies = _copies(root, set(scans), suffix)
    missing = sorted(scan for scan, paths in copies.items() if not paths)
    found, faults = {}, []
    if missing:
        kind = "scenes" if suffix == ".glb" else "navigation meshes"
        faults.append(
            f"{len(missing)} of {len(copies)} {kind} are missing below {root}: "
            f"{', '.join(missing)}. Each is a file like mp3d/{missing[0]}/{missing[0]}{suffix}. "
            "Request Matterport3D at https://niessner.github.io/Matterport/ and unpack its "
            "'habitat' download below the --data folder, or name its folder in AGENTCANVAS_SCENES."
        )
    for scan in sorted(copies.keys() - set(missing)):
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
    for name, below, files in os.walk(root, followlinks=True) if root else ():
        too_deep = len(Path(name).parts) - len(Path(root or "").parts) >= MAX_FOLDER_DEPTH
        below[:] = [] if too_deep else sorted(n for n in below if not BULK_FOLDER.fullmatch(n))
        for file in files:
            if file.lower() in wanted:
                copies[wanted[file.lower()]].append(Path(name, file))
    return copies


def _differing(paths: list[Path]) -> tuple[Path, Path] | None:
    return next(((paths[0], other) for other in paths[1:] if not _same(paths[0], other)), None)


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False
