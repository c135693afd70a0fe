"""An episode's frames and recorded steps, of format 1. Never edit that folder."""

from pathlib import Path

import numpy as np
from PIL import Image

import agentcanvas_flows as acf
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.log import read_firings

STORED = Path(__file__).with_name("archives-0.3")


def test_the_recorded_steps_are_read():
    steps = acf.read_recording(STORED)
    rgb, depth = steps.observations["rgb"], steps.observations["depth"]
    assert steps.is_whole and steps.actions.tolist() == [3, 1]
    assert (rgb.shape, rgb.dtype, rgb.sum()) == ((2, 24, 32, 3), np.uint8, 694272)
    assert (depth.dtype, depth.sum()) == (np.float32, 16128)
    assert steps.observations["pose"]["position"].tolist() == [[8, 0, 1]] * 2
    assert steps.observations["instruction"][1] == "Walk to cell 3,6 and stop."


def test_each_frame_of_the_log_is_found():
    seen = [f.outputs for f in read_firings(STORED / "log.jsonl") if f.node_id == "observe"]
    paths = [outputs[port]["path"] for outputs in seen for port in ("rgb", "depth")]
    pictures = [Execution(STORED).asset(path) for path in paths]
    assert [Image.open(picture).format for picture in pictures] == ["JPEG", "PNG"] * 2
