import asyncio

import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets.env.env_habitat import HabitatNodeSet
from agentcanvas_flows.nodesets.env.env_hmeqa import HMEQANodeSet
from agentcanvas_flows.nodesets.env.env_mp3d import MP3DNodeSet
from tests.nodesets.vln import toy

SELECTIONS = {
    HabitatNodeSet: {"dataset": "Generated", "split": "val_unseen"},
    HMEQANodeSet: {"split": "demo"},
    MP3DNodeSet: {"dataset": "r2r", "split": "val_unseen"},
}


@pytest.fixture(params=SELECTIONS)
def panel(request, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(toy.write_toy_data(tmp_path / "data")))
    panel = request.param.env_panel()
    panel.nodeset = request.param()
    for name, value in SELECTIONS[request.param].items():
        asyncio.run(panel.on_field_change(name, value))
    return panel


def test_the_state_repeats_the_selection_as_it_was_spelt(panel):
    asyncio.run(panel.on_field_change("episode_index", " 1"))
    assert asyncio.run(panel.on_action("play", {}))["ok"]
    state, options = asyncio.run(panel.on_load()), asyncio.run(panel.get_options("episode_index"))
    assert {**SELECTIONS[type(panel.nodeset)], "episode_index": 1}.items() <= state.items()
    assert state["episode_count"] == len(options)
    assert options[1]["label"] == f"1: {state['current_episode']['instruction'][:80]}"
    assert state["split"] in [o["value"] for o in asyncio.run(panel.get_options("split"))]
    assert asyncio.run(panel.on_field_change("split", state["split"]))["episode_index"] == 0


def test_a_bad_selection_is_refused(panel):
    with pytest.raises(InputError, match="Did you mean 'split'"):
        asyncio.run(panel.on_field_change("splt", "train"))
    with pytest.raises(InputError, match="use a whole number"):
        asyncio.run(panel.on_field_change("episode_index", -1))
    asyncio.run(panel.on_field_change("episode_index", 9999))
    assert "has no episode 9999" in asyncio.run(panel.on_action("play", {}))["error"]
    assert not asyncio.run(panel.on_load())["available"]
