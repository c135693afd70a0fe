"""Playing and scoring VLN-CE's datasets on a scene's navigation mesh."""

import asyncio
import json
import math
from pathlib import Path

import numpy as np
import pytest
import trimesh

from agentcanvas_flows.analysis.leaderboards import export_leaderboard
from agentcanvas_flows.analysis.rendering import _floor_under
from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodes.catalog import Catalog, bundled_nodesets
from agentcanvas_flows.nodesets._vln import read_episodes
from agentcanvas_flows.nodesets._walking import oracle
from agentcanvas_flows.nodesets.env.env_habitat import HabitatNodeSet
from agentcanvas_flows.nodesets.env.env_habitat.ground import ON_NAVMESH
from agentcanvas_flows.runs.folder import RunFolder
from tests.nodesets.env.env_habitat.player import Player, write_split
from tests.nodesets.navmesh_files import cells, navmesh_of
from tests.reference_data import reference

# A floor, a ramp along its side, the floor above it, and a platform that no walk reaches.
HOUSE = [
    *cells("#....#. #....## ####.## ####.##"),
    *cells("#...", height=lambda x, z: 4 - x, origin=(0, 3)),
    *cells("..... ..... .#### .####", height=lambda x, z: 3),
]
START, UPSTAIRS, NEXT_DOOR = [1.5, 0, 0.5], [2.5, 3, 0.5], [4.5, 0, 1.5]
RXR_SIZE = (0.18, 0.88)


def episode(number, scan, goal):
    return {
        "episode_id": number,
        "scene_id": f"mp3d/{scan}/{scan}.glb",
        "start_position": START,
        "start_rotation": [0, 0, 0, 1],
        "instruction": {"instruction_text": "Go.", "instruction_id": 100 + number},
        **({"goals": [{"position": goal}]} if goal else {}),
    }


@pytest.fixture
def data(tmp_path, monkeypatch):
    root = tmp_path / "data"
    for scan in ("house", "bare"):
        (root / scan).mkdir(parents=True)
        trimesh.creation.box(bounds=[(0, -4, -0.1), (7, 0, 0)]).export(root / f"{scan}/{scan}.glb")
    (root / "house/house.navmesh").write_bytes(navmesh_of(HOUSE))
    (root / "house/house.rxr.navmesh").write_bytes(navmesh_of(HOUSE, body=RXR_SIZE))
    goals = [("house", UPSTAIRS), ("house", NEXT_DOOR), ("bare", NEXT_DOOR), ("house", [6.5, 0, 0])]
    episodes = [episode(number, *each) for number, each in enumerate(goals)]
    truth = {number: {"locations": [START, goal]} for number, (_, goal) in enumerate(goals)}
    write_split(root, "val_unseen", episodes, truth)
    write_split(root, "test", [episode(7, "house", None)])
    monkeypatch.setenv("AGENTCANVAS_DATA", str(root))
    return root


def test_the_floor_plan_is_the_mesh_and_a_figure_shows_the_storeys_that_were_walked(data, tmp_path):
    play = Player(tmp_path, "r2r_ce")
    play("reset")
    plan = play.nodeset.floor_plan()
    assert len(plan) == len(HOUSE) == len(_floor_under([[START, UPSTAIRS]], plan))
    below = [cell for cell in HOUSE if min(y for _, y, _ in cell) <= 1]
    assert len(_floor_under([[START]], plan)) == len(below) < len(HOUSE)


def test_a_generated_houses_floor_plan_is_where_the_agent_can_walk(tmp_path):
    play = Player(tmp_path)
    play("reset")
    plan, walk = np.array(play.nodeset.floor_plan()), play.nodeset.walk
    low, high = plan.min(axis=1), plan.max(axis=1)
    points = np.random.default_rng(0).uniform(low.min(axis=0), high.max(axis=0), (300, 3))
    is_drawn = np.array([((low <= p) & (p <= high)).all(axis=1).any() for p in points])
    ground, start = walk.simulator, walk.positions[0]
    is_free = np.array(
        [ground.is_navigable(p) and ground.geodesic_distance(p, start) < math.inf for p in points]
    )
    # Round furniture is drawn as its box, and the agent keeps its radius from everything.
    assert is_drawn[is_free].mean() > 0.98 and is_free[is_drawn].mean() > 0.7
    assert is_drawn.mean() < 0.8


def benchmark(dataset):
    return next(each for each in HabitatNodeSet().get_benchmarks() if each.name == dataset)


def follow_oracle(play):
    while not play.act(play("shortest_path_action")["action"])["terminated"]:
        pass
    return play.score()


@pytest.fixture
def rescore(data, tmp_path):
    def scored(content, dataset="r2r_ce", split="val_unseen", convention=None):
        file = tmp_path / "predictions.json"
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return benchmark(dataset).score(file, split, data, convention, True)

    return scored


def checked(dataset, indices, split="val_unseen", node_types=()):
    return asyncio.run(HabitatNodeSet().check_episodes(split, indices, dataset, node_types))


def test_an_evaluation_climbs_stairs_and_states_its_ground(bench, data):
    options = {"dataset": "rxr_ce", "data": str(data), "episode_indices": [0, 1]}
    settings = {"reset.turn_angle": 20, "reset.sliding": False}
    summary = bench.evaluate("habitat_shortest_path", overrides=settings, **options)
    assert (summary.completed, summary.metrics["sr"].mean) == (2, 1)
    assert summary.conventions == {
        "metrics": "vln-ce",
        "simulator": ON_NAVMESH,
        "body": "0.18 m in radius and 0.88 m tall",
        "depth_range": "0.5-5",
        "turn_angle": 20,
    }
    catalog = Catalog(bundled_nodesets(), bundled_nodesets())
    exported = export_leaderboard(catalog, RunFolder(Path(summary.run_dir)), None)
    assert any("changed the benchmark's task: turn_angle=20." in w for w in exported.warnings)


def test_episodes_without_a_ground_truth_are_played_and_get_no_ndtw(bench, data):
    (data / "r2r_ce/val_unseen_gt.json.gz").unlink()
    options = {"dataset": "r2r_ce", "data": str(data), "episode_indices": [0, 1]}
    summary = bench.evaluate("habitat_shortest_path", **options)
    assert (summary.completed, summary.metrics["sr"].mean) == (2, 1)
    assert summary.metrics.keys().isdisjoint(("ndtw", "sdtw"))
    assert "_gt" in summary.conventions["ndtw"]
    assert sum("they need the _gt file" in notice for notice in summary.warnings) == 1


def test_a_scene_without_a_mesh_gets_one_built(data, tmp_path, caplog):
    assert checked("r2r_ce", [0, 2]) == {"simulator": ON_NAVMESH}
    assert follow_oracle(Player(tmp_path, "r2r_ce", 2))["sr"] == 1 and not caplog.text


def test_a_mesh_saved_for_the_datasets_body_is_walked(data, tmp_path, caplog, rescore):
    narrower = cells("#.... #....", origin=(0, 0.25))
    (data / "house/house.rxr.navmesh").write_bytes(navmesh_of(narrower, body=RXR_SIZE))
    assert checked("rxr_ce", [1])["body"] == "0.18 m in radius and 0.88 m tall"
    for dataset, wall_z in (("rxr_ce", 0.25), ("r2r_ce", 0)):
        position = Player(tmp_path, dataset, 1).act(1, 1, 1)["info"]["position"]
        assert position == pytest.approx([1.5, 0, wall_z])
    assert not caplog.text
    result = rescore({"instruction_id": 101, "path": [START]}, "rxr_ce")
    assert (result.convention, result.warnings) == ("vln-ce", [])


def test_the_copy_of_a_scene_that_has_a_mesh_is_used(data):
    (data / "a_copy").mkdir()
    (data / "a_copy/house.glb").write_bytes((data / "house/house.glb").read_bytes())
    assert checked("r2r_ce", [0]) == {"simulator": ON_NAVMESH}
    (data / "a_copy/house.navmesh").write_bytes(navmesh_of(HOUSE[:4]))
    with pytest.raises(InputError, match=r"a_copy/house\.navmesh and .*differ"):
        checked("r2r_ce", [0])


def test_a_damaged_mesh_is_refused_before_the_run(data):
    (data / "house/house.navmesh").write_bytes(navmesh_of(HOUSE)[:-1])
    with pytest.raises(InputError, match=r"house\.navmesh cannot be read"):
        checked("r2r_ce", [1])


def test_an_episode_whose_goal_is_on_another_island_fails(data, tmp_path, rescore):
    with pytest.raises(InputError, match="no walk to its goal"):
        Player(tmp_path, "r2r_ce", 3)("reset")
    with pytest.raises(InputError, match="3: No walk leads from its start"):
        rescore({"3": [START]})


def test_a_walk_to_a_pose_keeps_to_the_floor(data, tmp_path):
    play = Player(tmp_path, "r2r_ce")
    info = play("step_pose", target={"position": [2.5, 4.25, 0.5]})["info"]
    assert info["reached"] and info["position"] == pytest.approx(UPSTAIRS)
    walk = play.env.walk
    assert max(math.dist(p, walk.simulator.snap(p)) for p in walk.positions) < 1e-5


@pytest.mark.parametrize("dataset", ["r2r_ce", "rxr_ce"])
def test_the_oracle_arrives_from_any_heading(data, tmp_path, dataset):
    for yaw_rad in np.linspace(0, 0.5, 6):
        play = Player(tmp_path, dataset)
        play.env.walk.yaw_rad = yaw_rad
        score = follow_oracle(play)
        assert score["sr"] == 1 and score["ne"] < 0.25


def test_the_oracle_searches_where_no_single_step_gains(data, tmp_path, monkeypatch, caplog):
    # A slit of 2 cm, along which none of the agent's headings points.
    slit = [(2, 0, 0.49), (2, 0, 0.51), (2.2, 0, 0.51), (2.2, 0, 0.49)]
    before = [(1, 0, 0), (1, 0, 1), (2, 0, 1), slit[1], slit[0], (2, 0, 0)]
    beyond = [(2.2, 0, 0), slit[3], slit[2], (2.2, 0, 2), (5, 0, 2), (5, 0, 0)]
    mesh = navmesh_of([before, slit, beyond], body=RXR_SIZE)
    (data / "house/house.rxr.navmesh").write_bytes(mesh)

    def left_m():
        play = Player(tmp_path, "rxr_ce", 1)
        play.env.walk.yaw_rad = 0.09
        return follow_oracle(play)["ne"]

    assert left_m() < 0.25 and "oracle finds no steps" not in caplog.text
    monkeypatch.setattr(oracle, "MAX_TRIED_PLACES", 0)
    assert left_m() > 2 and "oracle finds no steps" in caplog.text


@pytest.mark.parametrize("dataset", ["r2r_ce", "rxr_ce"])
@pytest.mark.parametrize("stops", [True, False])
def test_an_export_rescores_to_the_same_numbers_without_the_scene(
    data, tmp_path, rescore, dataset, stops
):
    play = Player(tmp_path, dataset)
    while (action := play("shortest_path_action")["action"]) or stops:
        if play.act(action)["terminated"]:
            break
    played = play.score()
    (data / "house/house.glb").unlink()
    result = rescore(benchmark(dataset).submission([tmp_path], "p.json"), dataset)
    assert result.episodes["0"].items() <= played.items() and played["sr"] == stops
    assert not result.warnings


def test_a_test_split_is_played_and_exported_but_not_scored(data, tmp_path, rescore):
    play = Player(tmp_path, "r2r_ce", split="test")
    play.act(1, 0)
    assert play.score() == {"tl": 0.25, "steps_taken": 2, "collisions": 0, "stopped": 1}
    exported = benchmark("r2r_ce").submission([tmp_path], "p.json")
    assert json.loads(exported)["7"][-1] == {"position": [1.5, 0, 0.25], "heading": 0, "stop": True}
    with pytest.raises(InputError, match="only the leaderboard can score it"):
        rescore(exported, split="test")
    with pytest.raises(InputError, match="no oracle can play it"):
        checked("r2r_ce", [0], "test", {"env_habitat__shortest_path_action"})


def step(position, stop=False):
    return {"position": position, "heading": 0, "stop": stop}


@pytest.mark.parametrize(
    ("steps", "tl", "warning"),
    [
        ([step([1.75, 0, 0.5], True)], 0.25, "lack their start"),
        ([START, [1.75, 0, 0.5]], 0.25, "without a 'stop' field"),
    ],
)
def test_a_doubtful_walk_is_scored_with_a_warning(rescore, steps, tl, warning):
    result = rescore({"1": steps})
    (said,) = result.warnings
    assert warning in said and result.episodes["1"]["tl"] == pytest.approx(tl)
    assert ("assume_stop" in result.convention) == ("stop" in warning)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"1": [step([1.5, 1.25, 0.5])]}, "1.25 m from the episode's start"),
        ({"1": [START, NEXT_DOOR]}, "Step 1, .* is 3.16 m long"),
        ({"1": [START, [1.9, 0, 0.5]]}, "is 0.4 m long"),
        ({"1": [START, [1.7, 1.25, 0.5]]}, "leaves the navigation mesh"),
        ({"1": [[1.5 - n / 4, 0, 0.5] for n in range(20)]}, "Step 3, .* leaves the navigation"),
        ({"0": [START, [1.5, 3, 0.5]]}, "passes through a wall or a floor"),
        ({"1": [START] * 502}, "takes 501 steps, and the task allows 500"),
        ({"1": [[1.75, 0, 0.5]] * 501}, "takes 501 steps"),
        ({"1": [step(START, True), step(NEXT_DOOR)]}, "moves on after its STOP"),
        ({"1": [step(START, "maybe")]}, "stop is 'maybe'"),
        ({"1": [step([0, math.nan, 0])]}, "not a finite number"),
        ({"1": ["123"]}, "a position is a list"),
        ({"9": [START]}, "Unknown ids, not in val_unseen .1.: 9"),
        ({"instruction_id": 1, "path": [START]}, "Unknown ids.*instruction 1"),
        ([{"episode_id": 1, "path": [START]}] * 2, "Repeated ids"),
        ({}, "holds no predictions"),
    ],
)
def test_what_cannot_be_scored_is_refused(rescore, content, cause):
    with pytest.raises(InputError, match=cause):
        rescore(content)


def test_scoring_needs_a_mesh_or_the_scene_to_build_it_from(data, rescore):
    assert rescore({"2": [START]}).episodes["2"]["tl"] == 0
    (data / "bare/bare.glb").unlink()
    with pytest.raises(InputError, match=r"scenes are missing.*bare/bare\.glb"):
        rescore({"2": [START]})


def test_a_step_through_a_thin_wall_is_refused(data, rescore):
    # The two rooms meet at their far ends, and are 0.2 m apart elsewhere.
    plan = " ".join(["." * 15 + "#" + "." * 10] * 12 + ["." * 26])
    (data / "house/house.navmesh").write_bytes(navmesh_of(cells(plan, side=0.2)))
    walk = [[1.5 + n / 4, 0, 0.5] for n in range(8)]
    assert rescore({"1": walk[:-1]}).episodes["1"]["tl"] == 1.5
    with pytest.raises(InputError, match=r"Step 7, .* passes through a wall"):
        rescore({"1": walk})


@pytest.mark.parametrize("dataset", ["r2r_ce", "rxr_ce"])
def test_the_walks_of_habitat_sim_and_our_own_random_ones_are_scored(
    tmp_path, monkeypatch, dataset
):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(root := reference("data/habitat")))
    episodes, file = read_episodes(dataset, "val_unseen", root), tmp_path / "p.json"

    def scored(text):
        file.write_text(text)
        return benchmark(dataset).score(file, "val_unseen", root, None, True).episodes

    for digits in (9, 2):
        walks = {e.episode_id: np.round(e.gt_locations, digits).tolist() for e in episodes}
        if dataset == "r2r_ce":
            assert [each["sr"] for each in scored(json.dumps(walks)).values()] == [1] * 24
            continue
        # These were recorded with the default body, which passes nearer to walls than RxR-CE's.
        with pytest.raises(InputError, match="leaves the navigation mesh"):
            scored(json.dumps(walks))
    play, rng = Player(tmp_path, dataset), np.random.default_rng(0)
    for index in range(0, 24, 6):
        play.env._select({"dataset": dataset, "split": "val_unseen"}, index)
        play.env.restart()
        for action in rng.choice([1, 1, 1, 2, 3], 500):
            play.env.walk.act(action)
        played = play.score()
        (again,) = scored(benchmark(dataset).submission([tmp_path], "p.json")).values()
        assert again.items() <= played.items()


def test_a_convention_of_the_discrete_datasets_is_refused(rescore):
    with pytest.raises(InputError, match="the one convention vln-ce"):
        rescore({"1": [START]}, convention="duet")


@pytest.mark.parametrize("dataset", ["r2r_ce", "rxr_ce"])
def test_the_oracle_solves_the_episodes_made_on_habitat_sim(tmp_path, monkeypatch, dataset):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(reference("data/habitat")))
    play = Player(tmp_path, dataset)
    for index in range(24):
        play.env._select({"dataset": dataset, "split": "val_unseen"}, index)
        play.env.restart()
        assert follow_oracle(play)["sr"] == 1
