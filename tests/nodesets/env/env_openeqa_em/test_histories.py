"""Choosing, finding and reading the frames of a history."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._houses import generate_questions
from agentcanvas_flows.nodesets.env.env_openeqa_em import OpenEQAMemoryNodeSet
from agentcanvas_flows.nodesets.env.env_openeqa_em.history import frame_indices, sample
from agentcanvas_flows.nodesets.env.env_openeqa_em.tour import Tour
from tests.nodesets.envs import begin
from tests.reference_data import reference


def history(split, index=0):
    return begin(OpenEQAMemoryNodeSet(), split, index).history()


def test_the_recorded_frame_cases():
    for case in json.loads(reference("data/openeqa/expected.json").read_text())["frame_indices"]:
        for strategy in ("openeqa", "uniform", "first_last_middle"):
            assert frame_indices(case["n"], case["k"], strategy) == case[strategy]


def test_only_openeqas_rule_repeats_and_enlarges_frames():
    frames = [np.full((30, 40, 3), i, np.uint8) for i in range(2)]
    images, indices = sample(frames, 3, "openeqa", 80)
    assert (indices, images[0].shape, images[2].max()) == ([0, 0, 1], (60, 80, 3), 1)
    images, indices = sample(frames, 3, "uniform", 80)
    assert (indices, images[0].shape) == ([0, 1], (30, 40, 3))
    assert sample(frames, 1, "first_last_middle", 20)[0][0].shape == (15, 20, 3)


def test_the_nodes_have_agentcanvass_ports():
    ours = {node.node_type: node for node in OpenEQAMemoryNodeSet().get_tools()}
    types = json.loads(reference("data/saved-graphs/node-ports.json").read_text())["node_types"]
    theirs = {name: ports for name, ports in types.items() if name.startswith("env_openeqa_em__")}
    assert len(theirs) == 5
    for name, ports in theirs.items():
        node = ours[name]
        inputs = {p.name + "?" * p.optional: p.wire_type for p in node.input_ports}
        assert inputs == (ports["inputs"] or {"trigger?": "ANY"})
        assert {p.name: p.wire_type for p in node.output_ports} == ports["outputs"]
        assert {f.name: f.default for f in node.ui_config.config_fields} == ports["config"]


def test_the_real_questions_are_listed_by_source(monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(reference("data/openeqa")))
    sizes = [len(OpenEQAMemoryNodeSet().episodes(split)) for split in ("all", "hm3d", "scannet")]
    assert sizes == [1636, 557, 1079]


def test_only_the_chosen_frames_are_decoded(data):
    Path(history("hm3d").files[3]).write_text("damaged")
    assert [image.max() for image in history("hm3d").sample(3, size=0)] == [0, 6, 11]
    with pytest.raises(InputError, match=r"00003-rgb\.png cannot be read"):
        history("hm3d")[3]


def test_geometry_has_one_form_for_both_sources(data):
    hm3d, scannet = history("hm3d"), history("scannet")
    assert (hm3d.depth(1)[0, 0], scannet.depth(1)[0, 0]) == pytest.approx((2, 13.107))
    assert (hm3d.pose(1)[2, 2], scannet.pose(1)[2, 2]) == (-1, 1)
    assert (hm3d.intrinsics()[1, 1], scannet.intrinsics()[1, 1]) == (960, 1142)
    assert [hm3d.depth(0), hm3d.pose(0), hm3d.pose(2), hm3d.intrinsics("depth")] == [None] * 4


def test_a_data_folder_never_gives_generated_questions(data, tmp_path, monkeypatch):
    def first():
        env = OpenEQAMemoryNodeSet()
        return asyncio.run(env.list_episodes(env.get_env_description().default_split))[0].episode_id

    assert first() == "q0"
    monkeypatch.delenv("OPENEQA_DATA_DIR")
    assert first() == "open-demo-000"
    monkeypatch.setenv("AGENTCANVAS_DATA", str(tmp_path))
    assert first() == "q0"
    shutil.rmtree(data)
    with pytest.raises(InputError, match=r"no open-eqa-v0\.json .* --dataset generated"):
        first()


def test_a_tour_is_rendered_when_it_is_read(monkeypatch):
    rendered, render = [], Tour.render
    monkeypatch.setattr(Tour, "render", lambda tour, i: rendered.append(i) or render(tour, i))
    tour, rooms = history("demo"), generate_questions("demo")[0].house.rooms
    assert (len(tour), rendered) == (7 * len(rooms) - 1, [])
    assert np.array_equal(Image.open(file := os.fspath(tour.files[2])), tour[2])
    assert set(rendered) == {2}
    # The middle of the lowest row sees the floor, which is at height 0.
    ray = np.linalg.inv(tour.intrinsics()) @ [320.5, 479.5, 1]
    point = tour.pose(0) @ [*ray * tour.depth(0)[479, 320], 1]
    assert point[1] == pytest.approx(0, abs=0.02)
    tour.close()
    assert not Path(file).exists()
