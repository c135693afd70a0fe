import pytest

from tests.api.playing import GRID, PANEL, play, post


@pytest.mark.glossary("env panel (BaseEnvPanel)")
def test_a_panel_answers_once_loaded_and_cannot_move_the_env_during_a_run(api):
    assert api.get(f"{PANEL}/state").status_code == 404
    post(api, "/api/components/nodesets/my_env/load")
    (panel,) = api.get("/api/env-panels").json()
    assert [field["name"] for field in panel["fields"]] == ["split", "episode_index"]
    assert post(api, f"{PANEL}/field/split", {"value": "val_seen"})["episode_count"] == 20
    assert len(api.get(f"{PANEL}/options/episode_index").json()) == 20
    assert "my_env" in post(api, f"{PANEL}/field/episode_index", {"value": "x"}, 400)["detail"]
    assert post(api, f"{PANEL}/action/play") == {"ok": True, "side_effect": "run_start"}

    play(api, **GRID, paused=True)
    post(api, f"{PANEL}/field/episode_index", {"value": 1}, 409)
    post(api, f"{PANEL}/action/play", {"params": {}}, 409)
    post(api, "/api/components/nodesets/my_env/unload", expect=409)
    assert post(api, f"{PANEL}/action/stop")["side_effect"] == "run_stop"
    assert api.get(f"{PANEL}/state").json()["current_episode"]["episode_id"] == "val_seen-000"
