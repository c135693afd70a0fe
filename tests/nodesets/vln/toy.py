"""A toy building, with tiny splits of all seven datasets. Lengths are metres; +y is up the page.

g -2- h -2- e        island has no edges; closet is not included
|           |
4           4
|           |
a -2- b -2- c -3- d
"""

from __future__ import annotations

import gzip
import json
import math
from pathlib import Path
from typing import Any

SCAN = "toyhouse"
POSITIONS = {
    "a": (0, 0),
    "closet": (0, -1),
    "b": (2, 0),
    "c": (4, 0),
    "d": (7, 0),
    "e": (4, 4),
    "h": (2, 4),
    "g": (0, 4),
    "island": (20, 20),
}
EDGES = [*map(set, ("ab", "bc", "cd", "ce", "eh", "hg", "ga")), {"a", "closet"}]
HINDI = "सीधे चलें और रसोई में रुकें।"
TELUGU = "నేరుగా నడిచి వంటగదిలో ఆగండి."
ENGLISH = "Walk straight on and stop in the kitchen."
LANGUAGES = {"en-US": ENGLISH, "en-IN": ENGLISH, "hi-IN": HINDI, "te-IN": TELUGU}


def write(path: Path, content: Any) -> Path:
    """As JSON or JSON Lines, gzipped or not, by the file's name."""
    values = content if ".jsonl" in path.name else [content]
    raw = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)
    return path


def write_toy_data(folder: Path) -> Path:
    """Each dataset in its official layout, with val_unseen and (but for R4R) a test split.

    R2R also has val_seen: 3_0 starts at its goal, 4_0 cannot reach it, path 5 has four texts.
    """
    write(folder / "connectivity" / f"{SCAN}_connectivity.json", _connectivity())
    r2r = folder / "tasks/R2R/data"
    write(r2r / "R2R_val_unseen.json", [_route(1, "abcd", 3), _route(2, "aghe", 3)])
    odd = [_route(3, "a", 1), _route(4, ["a", "island"], 1), _route(5, "abc", 4)]
    write(r2r / "R2R_val_seen.json", odd)
    start = {"scan": SCAN, "path": ["a"], "heading": 0.0}
    write(r2r / "R2R_test.json", [{**start, "path_id": 9, "instructions": [ENGLISH] * 3}])
    write(folder / "R4R/R4R_val_unseen.json", [_route(0, "abcehga", 9), _route(1, "agheceh", 1)])

    spoken = [
        {"instruction_id": number, "path_id": 1, "language": language, "instruction": text}
        for number, (language, text) in enumerate(LANGUAGES.items(), 10)
    ]
    for split, path in (("val_unseen", "abcd"), ("test_standard_public", "a")):
        guides = [{**start, **record, "path": list(path), "split": split} for record in spoken]
        write(folder / f"rxr-data/rxr_{split}_guide.jsonl.gz", guides)

    reverie = folder / "tasks/REVERIE/data"
    write(reverie / "REVERIE_val_unseen.json", [{**_route(1, "abcd", 2), "id": "1_7", "objId": 7}])
    write(reverie / "REVERIE_test.json", [{**start, "id": "90", "instructions": [ENGLISH]}])
    for viewpoint, views in (("d", [12]), ("e", [15]), ("c", [])):
        box = {
            "name": "coffee#table",
            "visible_pos": views,
            "bbox2d": [[1, 2, 3, 4] for _ in views],
        }
        write(reverie / f"BBox/{SCAN}_{viewpoint}.json", {viewpoint: {"7": box}})
    for viewpoint in ("a", "b", "g", "h", "island"):
        write(reverie / f"BBox/{SCAN}_{viewpoint}.json", {viewpoint: {}})

    ndh = folder / "tasks/NDH/data"
    write(ndh / "val_unseen.json", [_dialogue(7, "abc", "abcd"), _dialogue(8, "abce", "ag")])
    hidden = ("planner_path", "player_path", "end_panos")
    write(ndh / "test.json", [{k: v for k, v in _dialogue(9, "a", "a").items() if k not in hidden}])

    _write_continuous(folder)
    return folder


def _connectivity() -> list[dict[str, Any]]:
    return [
        {
            "image_id": name,
            "pose": [1, 0, 0, x, 0, 1, 0, y, 0, 0, 1, 1.5, 0, 0, 0, 1],
            "included": name != "closet",
            "visible": [True] * len(POSITIONS),
            "unobstructed": [{name, other} in EDGES for other in POSITIONS],
            "height": 1.5,
        }
        for name, (x, y) in POSITIONS.items()
    ]


def _route(path_id: int, path: Any, texts: int) -> dict[str, Any]:
    return {
        "path_id": path_id,
        "scan": SCAN,
        "path": list(path),
        "heading": math.pi / 2,
        "distance": 1.0,
        "instructions": [f"Walk to {path[-1]}, wording {number}." for number in range(texts)],
    }


def _dialogue(number: int, planner: str, player: str) -> dict[str, Any]:
    return {
        "inst_idx": number,
        "scan": SCAN,
        "target": "plant",
        "start_pano": {"pano": "a", "heading": 0.0, "elevation": 17.29},
        "dialog_history": [
            {"role": "navigator", "message": "Left or right?", "nav_idx": 0},
            {"role": "oracle", "message": "Go right.", "nav_idx": 0},
        ],
        "nav_history": ["a"],
        "planner_path": list(planner),
        "player_path": list(player),
        "end_panos": ["d", "e"],
    }


def _write_continuous(folder: Path) -> None:
    """Every episode goes 4 m straight ahead, along -z from the origin."""
    locations = [[0.0, 0.0, -0.25 * step] for step in range(17)]
    truth = {"locations": locations, "actions": [1] * 16 + [0], "forward_steps": 16}
    start = {
        "trajectory_id": 1,
        "scene_id": f"mp3d/{SCAN}/{SCAN}.glb",
        "start_position": locations[0],
        "start_rotation": [0.0, 0.0, 0.0, 1.0],
    }
    goal = {"goals": [{"position": locations[-1], "radius": 3.0}], "reference_path": locations[::8]}
    r2r = [{"episode_id": n, "instruction": {"instruction_text": ENGLISH}} for n in (7, 8)]
    rxr = [
        {
            "episode_id": str(number),
            "instruction": {
                "instruction_id": str(100 + number),
                "instruction_text": text,
                "language": language,
                "timed_instruction": [{"word": text.split()[0], "start_time": math.nan}],
            },
        }
        for number, (language, text) in enumerate(LANGUAGES.items(), 1)
    ]
    for name, role, test, records in (
        ("R2R_VLNCE_v1-3_preprocessed", "", "test", r2r),
        ("RxR_VLNCE_v0", "_guide", "test_challenge", rxr),
    ):
        root = folder / "datasets" / name
        episodes = [{**start, **goal, **record} for record in records]
        write(root / f"val_unseen/val_unseen{role}.json.gz", {"episodes": episodes})
        truths = {str(record["episode_id"]): truth for record in records}
        write(root / f"val_unseen/val_unseen{role}_gt.json.gz", truths)
        write(root / f"{test}/{test}{role}.json.gz", {"episodes": [start | r for r in records]})
