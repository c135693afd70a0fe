"""Finds a dataset's splits, and the scenes that its episodes name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from agentcanvas_flows.nodes import InputError, data_dir, suggest

from ..._envs.stage import FoundScenes, are_copies
from ..._vln.files import BULK_FOLDER, missing, only, stem
from ..._vln.names import squashed
from .datasets import ALL_DATASETS, Dataset

MAX_FOLDER_DEPTH = 7
_CONTENT = "content"
# Two of OVON's splits have a top file that is not named after its folder.
_TOP_FILES = {"val_seen_synonyms": "val_unseen_easy", "val_unseen": "val_unseen_hard"}
# As in hm3d_v0.2, hm3d-0.2 and hm3d-val-habitat-v0.2. Habitat's first downloader called 0.1 "1.0".
_HM3D_VERSION = re.compile(r"hm3d.*[-_]v?(0\.[12]|1\.0)(?![\d.])", re.IGNORECASE)
_GET_SCENES = {
    "hm3d": "HM3D at https://aihabitat.org/datasets/hm3d/",
    "mp3d": "Matterport3D at https://niessner.github.io/Matterport/",
    "gibson": "Gibson at https://github.com/StanfordVL/GibsonEnv",
}


def find_splits(dataset: Dataset) -> dict[str, list[Path]]:
    """Return each split's top file, with any copies of it."""
    named: dict[str, list[Path]] = {}
    unnamed: dict[str, list[Path]] = {}
    root = data_dir()
    for folder, files in _walk(root):
        split, home = folder.name.lower(), squashed(str(folder.parent))
        tops = [
            folder / f for f in files if stem(Path(f)).lower() in (split, _TOP_FILES.get(split))
        ]
        if not tops:
            continue
        if home.endswith(dataset.homes):
            named.setdefault(split, []).extend(tops)
        elif not any(home.endswith(other.homes) for other in ALL_DATASETS):
            # The reader refuses such a split if its episodes show that it is another dataset's.
            is_given = root is not None and _absolute(root) in (folder, folder.parent)
            if is_given or squashed(folder.parent.name) == dataset.task:
                unnamed.setdefault(split, []).extend(tops)
    return dict(sorted({**unnamed, **named}.items()))


def find_split_files(dataset: Dataset, split: str) -> list[Path]:
    """Return a split's files in the order of their episodes: the top file, then the scenes'."""
    splits = find_splits(dataset)
    if split not in splits:
        wanted = f"{dataset.folder}/{split}/{_TOP_FILES.get(split, split)}.json.gz"
        absent = missing(wanted, data_dir(), dataset.source)
        raise InputError(absent + (suggest(split, splits) if splits else ""))
    copies = [[top, *_content_files(top.parent)] for top in splits[split]]
    for other in copies[1:]:
        if list(map(stem, other[1:])) != list(map(stem, copies[0][1:])):
            raise InputError(
                f"{copies[0][0].parent} and {other[0].parent} hold different scenes, and either "
                "could be meant. Remove one, or name a folder with --data that holds only one."
            )
    return [_one_of(files) for files in zip(*copies)]


def _content_files(split: Path) -> list[Path]:
    by_scene: dict[str, list[Path]] = {}
    for path in sorted(split.glob("*/*")):
        if path.parent.name.lower() == _CONTENT and stem(path):
            by_scene.setdefault(stem(path), []).append(path)
    return [_one_of(by_scene[scene]) for scene in sorted(by_scene)]


def _one_of(copies: Sequence[Path]) -> Path:
    return only([copies[0], *(other for other in copies[1:] if not are_copies(copies[0], other))])


def find_scenes(scene_ids: Iterable[str], hm3d_version: str) -> FoundScenes:
    """Return each scene's file. `hm3d_version` holds for the ids that state none themselves."""
    named = os.environ.get("AGENTCANVAS_SCENES")
    root = Path(named) if named else data_dir()
    names = {scene: PurePosixPath(scene).name.lower() for scene in sorted(set(scene_ids))}
    copies: dict[str, list[Path]] = {name: [] for name in names.values()}
    for folder, files in _walk(root):
        for file in files:
            if file.lower() in copies:
                copies[file.lower()].append(folder / file)
    found, faults = {}, []
    if absent := [scene for scene, name in names.items() if not copies[name]]:
        source = next((s for key, s in _GET_SCENES.items() if absent[0].startswith(key)), "them")
        faults.append(
            f"{len(absent)} of {len(names)} scenes are missing below {root}: {', '.join(absent)}. "
            f"Request {source}, and unpack the 'habitat' download below the --data folder, or "
            "name its folder in AGENTCANVAS_SCENES."
        )
    for scene in (scene for scene in names if scene not in absent):
        try:
            found[scene] = _choose(scene, copies[names[scene]], hm3d_version)
        except InputError as error:
            faults.append(str(error))
    return FoundScenes(found, "\n".join(faults))


def has_unknown_version(scene_id: str, path: Path) -> bool:
    """Return whether it is a scene of HM3D in a folder that does not say of which version."""
    return _is_hm3d(scene_id) and not _version_in([path.resolve(), path])


def _choose(scene_id: str, copies: list[Path], hm3d_version: str) -> Path:
    if _is_hm3d(scene_id):
        copies = _of_version(scene_id, copies, hm3d_version)
    parts = PurePosixPath(scene_id).parts
    copies = [path for path in copies if path.parts[-len(parts) :] == parts] or copies
    for other in copies[1:]:
        if not are_copies(copies[0], other):
            raise InputError(
                f"{copies[0]} and {other} differ, and either could be meant. "
                "Remove one, or name a folder in AGENTCANVAS_SCENES that holds only one."
            )
    return copies[0]


def _of_version(scene_id: str, copies: list[Path], usual: str) -> list[Path]:
    """Return the copies that can be the right version, since both have the same file names."""
    stated = _version_in([Path(scene_id)])
    wanted, versions = stated or usual, {}
    for path in copies:
        # Any name of the file can tell: hm3d/ is often a link to hm3d-0.2/, or the reverse.
        real = path.resolve()
        versions[path] = _version_in([real, *(p for p in copies if p.resolve() == real)])
    named = [p for p in copies if versions[p] == wanted and not has_unknown_version(scene_id, p)]
    if fitting := named or [path for path in copies if not versions[path] and not stated]:
        return fitting
    found = versions[copies[0]]
    kind = f"is of HM3D {found}" if found else "is in a folder that does not say its version"
    raise InputError(
        f"Scene {scene_id} must be of HM3D {wanted}, and {copies[0]} {kind}. The versions differ "
        f"under the same file names. Put HM3D {wanted} in a folder named hm3d_v{wanted}."
    )


def _is_hm3d(scene_id: str) -> bool:
    return any(part.lower().startswith("hm3d") for part in PurePosixPath(scene_id).parts[:-1])


def _version_in(paths: Sequence[Path]) -> str:
    folders = (folder.name for path in paths for folder in path.parents)
    match = next(filter(None, map(_HM3D_VERSION.search, folders)), None)
    return match[1].replace("1.0", "0.1") if match else ""


def _absolute(folder: Path) -> Path:
    return Path(os.path.normpath(folder.expanduser().absolute()))


def _walk(root: Path | None) -> Iterator[tuple[Path, list[str]]]:
    """Yield folders and their files. A linked folder comes under each name, since names tell."""
    if root is None:
        return
    top = _absolute(root)
    for name, below, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if folder.is_symlink() and folder.resolve() in (p.resolve() for p in folder.parents):
            below.clear()
            continue
        is_leaf = len(folder.parts) - len(top.parts) >= MAX_FOLDER_DEPTH
        below[:] = [] if is_leaf else sorted(n for n in below if not BULK_FOLDER.fullmatch(n))
        yield folder, sorted(files)
