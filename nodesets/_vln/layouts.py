"""Which of the files below a data folder belong to which dataset and split."""

from __future__ import annotations

import re
from pathlib import Path

from .datasets import DATASETS, Dataset
from .files import stem
from .names import squashed

_USUAL_SPLIT = re.compile(r"train|val_seen|val_unseen|test(_(standard|challenge)(_public)?)?")
_FOLDER_NAMES = {"ndh": "ndh|cvdn", "r2r_ce": "r2r(vln)?ce.*", "rxr_ce": "rxr(vln)?ce.*"}
_FILE_STEMS = {
    "r2r": "r2r_(.+)",
    "r4r": "r4r_(.+)",
    "reverie": "reverie_(.+)",
    "rxr": "(?:rxr_)?(.+)_guide(?:_enc.*)?",
    "ndh": "(.+)",
    "r2r_ce": "(.+)(?<!_gt)(?<!_guide)(?<!_follower)",
    "rxr_ce": "(.+?)(?:_guide)?(?<!_gt)(?<!_follower)",
}
# HAMT and DUET ship a whole split with its instructions' token ids, under such a name.
_ENCODED = re.compile(r"_enc(_\w+)?$")
_PREFIXED = ("r2r", "r4r", "reverie")
# What DUET and its heirs keep among their annotations.
_NO_SPLIT = re.compile(r"scanvp_.*|bbox.*|.*_connectivity")


def split_files(dataset: Dataset, listing: list[Path]) -> dict[str, list[Path]]:
    """Each split's file, with any copies of it."""
    found: dict[str, list[Path]] = {}
    for path in listing:
        match = re.fullmatch(_FILE_STEMS[dataset.name], stem(path).lower())
        if match and _belongs(dataset, path, match[1]):
            found.setdefault(match[1], []).append(path)
    for split, copies in found.items():
        # The downloads hold look-alikes: VLN-CE without ground truth, and CVDN's whole dialogues.
        if dataset.continuous:
            found[split] = [path for path in copies if truth_files(path, listing)] or copies
        elif dataset.name == "ndh":
            found[split] = [path for path in copies if _home(path, split) == "ndh"] or copies
        elif dataset.name == "rxr":
            found[split] = [path for path in copies if not _is_encoded(path)] or copies[:1]
    for split in sorted(found):
        found.setdefault(_ENCODED.sub("", split), found[split])
    for name, copies in subset_files(dataset, listing).items():
        # MapGPT takes any name with "processed" in it for a subset.
        is_marked = dataset.name == "r2r" and name.endswith("_processed")
        at_home = any(_home(path, name) == dataset.name for path in copies)
        if (is_marked or at_home) and not name.startswith(f"{dataset.name}_"):
            found.setdefault(name, copies)
    return found


def subset_files(dataset: Dataset, listing: list[Path]) -> dict[str, list[Path]]:
    """Return the files that could be a split under their own name, with no dataset's prefix."""
    found: dict[str, list[Path]] = {}
    others = set(DATASETS) - {dataset.name}
    for path in listing if dataset.name in _PREFIXED else ():
        name = stem(path).lower()
        if _USUAL_SPLIT.fullmatch(name) or _NO_SPLIT.fullmatch(name):
            continue
        if others.isdisjoint((*name.split("_"), _home(path, name))):
            found.setdefault(name, []).append(path)
    return found


def truth_files(episodes: Path, listing: list[Path]) -> list[Path]:
    """Return the ground truth in its folder: its own, or else that of the whole split."""
    beside = [path for path in listing if path.parent == episodes.parent]
    for name in _truth_names(episodes):
        if found := [path for path in beside if stem(path).lower() == name]:
            return found
    return []


def distant_truth_files(dataset: Dataset, episodes: Path, listing: list[Path]) -> list[Path]:
    """Return the files in other folders that, by their names, could be its ground truth."""
    is_rxr = dataset.name == "rxr_ce"
    names = {name for name in _truth_names(episodes) if name.endswith("_guide_gt") == is_rxr}
    return [p for p in listing if p.parent != episodes.parent and stem(p).lower() in names]


def _truth_names(episodes: Path) -> list[str]:
    name, folder = stem(episodes).lower(), episodes.parent.name.lower()
    starts = [name[: cut.start()] for cut in re.finditer("_", name)][::-1]
    wholes = (name, folder, f"{folder}_guide", *starts, *(f"{s}_guide" for s in starts))
    return [f"{whole}_gt" for whole in wholes]


def _is_encoded(path: Path) -> bool:
    return bool(_ENCODED.search(stem(path).lower()))


def box_files(split: str, listing: list[Path]) -> list[Path]:
    """REVERIE's object boxes: one merged file, or else one file for each viewpoint."""
    for name in (f"bbox_{split}", "bboxes"):
        if merged := [path for path in listing if stem(path).lower() == name]:
            return merged
    return [path for path in listing if path.parent.name.lower() == "bbox"]


def _belongs(dataset: Dataset, path: Path, split: str) -> bool:
    name = stem(path)
    if name.lower().endswith("_connectivity"):
        return False
    if dataset.name == "rxr":
        return ".jsonl" in path.name.lower()
    if dataset.name == "rxr_ce" and ".jsonl" in path.name.lower():
        return False
    home, is_usual = _home(path, split), bool(_USUAL_SPLIT.fullmatch(_ENCODED.sub("", split)))
    if dataset.name in _FOLDER_NAMES:
        if re.fullmatch(_FOLDER_NAMES[dataset.name], home):
            return True
        # Under a folder of any other name, only VLN-CE has a folder for each split.
        in_its_folder = is_usual and path.parent.name.lower() == split
        is_rxr = name.lower().endswith("_guide")
        return dataset.continuous and in_its_folder and is_rxr == (dataset.name == "rxr_ce")
    # Predictions are often named r2r_something.json too.
    return is_usual or home == dataset.name or name.startswith(f"{dataset.title}_")


def _home(path: Path, split: str) -> str:
    """The name of the nearest folder that could name a dataset."""
    names = (squashed(f.name) for f in path.parents if not _USUAL_SPLIT.fullmatch(f.name.lower()))
    return next(
        (name for name in names if name not in ("data", "annotations", squashed(split))), ""
    )
