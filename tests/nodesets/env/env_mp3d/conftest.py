import asyncio
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodesets.env.env_mp3d import MP3DNodeSet
from agentcanvas_flows.nodesets.env.env_mp3d.skyboxes import Skyboxes
from tests.nodesets.envs import begin
from tests.nodesets.vln import toy


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The toy building, with captions that name their viewpoint and sector."""
    folder = toy.write_toy_data(tmp_path / "data")
    lamp = {"lamp _1": {"heading": 88.0, "distance": 1.0}}
    for name, entry in (
        ("observations_list_summarized/{}", lambda v: [f"View {v}{i}." for i in range(8)]),
        ("observations_summarized/{}_summarized", lambda v: f"Room {v}."),
        ("objects_list/{}", lambda v: [{}, {}, lamp, *[{}] * 5]),
    ):
        toy.write(folder / f"{name.format(toy.SCAN)}.json", {v: entry(v) for v in toy.POSITIONS})
    monkeypatch.setenv("AGENTCANVAS_DATA", str(folder))
    return folder


@pytest.fixture
def skyboxes_of_greys(data):
    """Face n has the grey 40n."""
    folder = Skyboxes(toy.SCAN, data).folder
    folder.mkdir(parents=True)
    strip = np.tile(np.repeat(np.arange(6, dtype=np.uint8) * 40, 16), (16, 1))
    for viewpoint in toy.POSITIONS:
        Image.fromarray(strip).save(folder / f"{viewpoint}_skybox_small.jpg")
    return folder


@pytest.fixture
def env(data):
    nodeset = MP3DNodeSet()
    tools = {tool.node_type.partition("__")[2]: tool for tool in nodeset.get_tools()}

    def fire(verb, config=None, **inputs):
        tools[verb].config = config or {}
        return asyncio.run(tools[verb].forward(inputs, SimpleNamespace(episode_dir=None)))

    def choose(dataset, split, index):
        begin(nodeset, split, index, dataset)

    return SimpleNamespace(fire=fire, choose=choose)
