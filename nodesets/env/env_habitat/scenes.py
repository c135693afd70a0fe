"""Finds the Matterport3D scenes that episodes name."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from agentcanvas_flows.nodes import data_dir

from ..._envs.stage import FoundScenes

MAX_FOLDER_DEPTH = 5


def find_scenes(scans: Iterable[str]) -> FoundScenes:
    named = os.environ.get("AGENTCANVAS_SCENES")
    root = Path(named).expanduser() if named else data_dir()
    wanted = {f"{scan}.glb".lower(): scan for scan in scans}
    found: dict[str, Path] = {}
    for name, below, files in os.walk(root, followlinks=True) if root else ():
        too_deep = len(Path(name).parts) - len(Path(root or "").parts) >= MAX_FOLDER_DEPTH
        below[:] = [] if too_deep else sorted(n for n in below if not n.startswith("."))
        for file in files:
            if file.lower() in wanted:
                found.setdefault(wanted[file.lower()], Path(name, file))
        if len(found) == len(wanted):
            break
    missing = sorted(set(wanted.values()) - set(found))
    if not missing:
        return FoundScenes(found)
    return FoundScenes(
        found,
        f"{len(missing)} of {len(wanted)} scenes are missing below {root}: {', '.join(missing)}. "
        f"Each is a file like mp3d/{missing[0]}/{missing[0]}.glb. Request Matterport3D at "
        "https://niessner.github.io/Matterport/ and unpack its 'habitat' download below the "
        "--data folder, or name its folder in AGENTCANVAS_SCENES.",
    )
