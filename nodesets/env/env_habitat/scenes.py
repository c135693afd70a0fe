"""Finds the Matterport3D scenes that episodes name."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterable
from pathlib import Path

from agentcanvas_flows.nodes import data_dir

from ..._envs.stage import FoundScenes
from ..._vln.files import BULK_FOLDER

MAX_FOLDER_DEPTH = 5


def find_scenes(scans: Iterable[str]) -> FoundScenes:
    named = os.environ.get("AGENTCANVAS_SCENES")
    root = Path(named).expanduser() if named else data_dir()
    copies = _copies(root, set(scans))
    missing = sorted(scan for scan, paths in copies.items() if not paths)
    found, faults = {}, []
    if missing:
        faults.append(
            f"{len(missing)} of {len(copies)} scenes are missing below {root}: "
            f"{', '.join(missing)}. Each is a file like mp3d/{missing[0]}/{missing[0]}.glb. "
            "Request Matterport3D at https://niessner.github.io/Matterport/ and unpack its "
            "'habitat' download below the --data folder, or name its folder in AGENTCANVAS_SCENES."
        )
    for scan in sorted(copies.keys() - set(missing)):
        first, *others = copies[scan]
        other = next((path for path in others if not _same(first, path)), None)
        if other is None:
            found[scan] = first
        else:
            faults.append(
                f"{first} and {other} differ, and either could be meant. "
                "Remove one, or name a folder in AGENTCANVAS_SCENES that holds only one."
            )
    return FoundScenes(found, "\n".join(faults))


def _copies(root: Path | None, scans: set[str]) -> dict[str, list[Path]]:
    wanted = {f"{scan}.glb".lower(): scan for scan in scans}
    copies: dict[str, list[Path]] = {scan: [] for scan in wanted.values()}
    for name, below, files in os.walk(root, followlinks=True) if root else ():
        too_deep = len(Path(name).parts) - len(Path(root or "").parts) >= MAX_FOLDER_DEPTH
        below[:] = [] if too_deep else sorted(n for n in below if not BULK_FOLDER.fullmatch(n))
        for file in files:
            if file.lower() in wanted:
                copies[wanted[file.lower()]].append(Path(name, file))
    return copies


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False
