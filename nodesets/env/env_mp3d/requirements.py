"""Checking, before a run, that the files its graph will read are there."""

from __future__ import annotations

from collections.abc import Collection

from agentcanvas_flows.nodes import data_dir

from ..._vln import files, load_graph, missing_files
from ..._vln.boxes import missing_boxes
from .annotations import missing_texts
from .environment import discrete_dataset
from .observations import ObserveObjects, ObservePanorama, ObserveText
from .skyboxes import SOURCE, Skyboxes


def check_files(dataset: str, split: str, scans: set[str], node_types: Collection[str]) -> None:
    data = data_dir()
    lines = missing_files(dataset, split, data, scans)
    if ObservePanorama.node_type in node_types and data is not None and not lines:
        for scan in sorted(scans):
            skyboxes = Skyboxes(scan, data)
            if absent := skyboxes.missing(load_graph(scan, data).positions):
                lines.append(
                    f"{skyboxes.folder} lacks the skybox images of {len(absent)} viewpoints, "
                    f"such as {absent[0]}. {SOURCE}"
                )
    if ObserveText.node_type in node_types:
        lines += missing_texts(scans, data)
    if ObserveObjects.node_type in node_types and discrete_dataset(dataset).name == "reverie":
        lines += missing_boxes(split, data, files.json_files(data))
    files.refuse_missing(lines)
