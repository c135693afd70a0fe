"""R2R-CE and RxR-CE episodes, as env_habitat plays them."""

from __future__ import annotations

import numpy as np

from agentcanvas_flows.nodes import InputError, data_dir

from ..._vln import Episode as Record
from ..._vln import available_splits, read_split
from ..._walking import yaw_of
from .episode import Episode

REAL_DATASETS = ("r2r_ce", "rxr_ce")


def real_splits(dataset: str) -> list[str]:
    return available_splits(dataset, data_dir())


def real_episodes(dataset: str, split: str) -> tuple[Episode, ...]:
    records, note = read_split(dataset, split, data_dir())
    for record in records:
        if not any(record.start_rotation):
            raise InputError(
                f"Episode {record.episode_id} of {dataset} {split} has a start_rotation of "
                "zeros. Give it a unit quaternion, [x, y, z, w]."
            )
    return tuple(_episode(record, note) for record in records)


def _episode(record: Record, truth_note: str) -> Episode:
    walked = [list(point) for point in record.gt_locations or record.reference_path]
    return Episode(
        episode_id=record.episode_id,
        scene_id=record.scan,
        instruction=record.instruction,
        start=np.array(record.start_position),
        yaw_rad=yaw_of(record.start_rotation),
        goal=np.array(record.goals[0].position) if record.scorable else None,
        reference=np.array(walked) if record.scorable and walked else None,
        lacks_truth=record.scorable and not record.gt_locations,
        truth_note=truth_note,
        instruction_id=record.instruction_id,
        extras={"reference_path": walked} if record.scorable and walked else {},
    )
