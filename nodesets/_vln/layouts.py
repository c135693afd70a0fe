"""Which of the files below a data folder belong to which dataset and split."""

from __future__ import annotations

import re
from pathlib import Path

from .datasets import Dataset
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
    return found


def truth_files(episodes: Path, listing: list[Path]) -> list[Path]:
    """Its own ground truth, or else that of the split of which it is a part."""
    name, folder = stem(episodes).lower(), episodes.parent.name.lower()
    beside = [path for path in listing if path.parent == episodes.parent]
    starts = [name[: cut.start()] for cut in re.finditer("_", name)][::-1]
    for whole in (name, folder, f"{folder}_guide", *starts, *(f"{s}_guide" for s in starts)):
        if found := [path for path in beside if stem(path).lower() == f"{whole}_gt"]:
            return found
    return []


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
