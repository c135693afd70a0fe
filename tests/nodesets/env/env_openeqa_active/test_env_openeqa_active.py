"""Active OpenEQA: 3D-Mem's files, walked moves and efficiency."""

import asyncio
import json
import math
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

from agentcanvas_flows.nodes import Answered, InputError
from agentcanvas_flows.nodesets.env.env_openeqa_active import ActiveOpenEQANodeSet
from tests.analysis.open_answers import furnish
from tests.llm.model_server import model_server
from tests.nodesets.env.env_hmeqa.test_env_hmeqa import play
from tests.nodesets.env.env_hmeqa.test_hm3d_scenes import write_room
from tests.reference_data import reference

# A quarter turn to the left, so that the agent faces Habitat's -x.
ROW = {
    "question_id": "q1",
    "question": "What is on the wall?",
    "answer": "A clock",
    "category": "object recognition",
    "episode_history": "00001-a",
    "position": [1, 0, -2],
    "rotation": [math.sqrt(0.5), 0, math.sqrt(0.5), 0],
}


@pytest.fixture
def env(monkeypatch):
    monkeypatch.delenv("AGENTCANVAS_DATA", raising=False)
    monkeypatch.delenv("AGENTCANVAS_SCENES", raising=False)
    return ActiveOpenEQANodeSet()


def write_files(folder, monkeypatch, length=2.5, **changes):
    monkeypatch.setenv("AGENTCANVAS_DATA", str(folder))
    (folder / "aeqa_questions-184.json").write_text(json.dumps([ROW | changes]), "utf-8-sig")
    (folder / "GT_path_length.json").write_text(json.dumps({"q1": length}))


def go(env, x, y):
    """Move, and return where the agent then is."""
    return env.step({"position_normal": [x, y], "angle": 0})[3]["pose_normal"][:2]


def answer(env, text):
    (node,) = [node for node in env.get_tools() if node.node_type.endswith("evaluate")]
    return asyncio.run(node.forward({"answer": text}, SimpleNamespace(episode_dir=None)))["metrics"]


def test_a_scanned_scene_is_played_by_3d_mems_rules(env, tmp_path, monkeypatch):
    write_files(tmp_path, monkeypatch)
    with pytest.raises(InputError, match=r"1 of 1 scenes are missing.*00001-a"):
        asyncio.run(env.check_episodes("val", [0]))
    write_room(tmp_path / "hm3d/val/00001-a/a.basis.glb", [0, 0, 0], [5, 4, 3])
    asyncio.run(env.check_episodes("val", [0]))
    play(env, "val", 0)
    seen = env.observe()
    ahead, eye = seen["cam_pose_matrix"][:3, 2], seen["cam_pose_matrix"][:3, 3]
    assert np.allclose(ahead, [-math.sqrt(0.75), 0, -0.5]) and np.allclose(eye, [1, 2, 1.5])
    assert seen["intrinsics"][0, 0] == pytest.approx(320 / math.tan(math.radians(60)))
    assert seen["depth"][240, 320] == pytest.approx(1 / math.sqrt(0.75), abs=0.01)
    assert go(env, 4, 2) == [4, 2]
    assert env.score()["answered"] == answer(env, None)["answered"] == 0
    expected = {"answered": 1, "path_length": 3, "gt_path_length": 2.5, "steps_taken": 1}
    assert answer(env, "") == pytest.approx(expected)
    ends = [env.step({"position_normal": [4, 2], "angle": n})[2] for n in range(49)]
    assert ends == [False] * 48 + [True]
    assert env.score()["path_length"] == pytest.approx(3)
    play(env, "val", 0)
    assert (env.score()["answered"], env.score()["path_length"]) == (0, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rotation": [0, 0.6, 0, 0.8]}, r"q1: 'rotation'.*as \[w, x, y, z\]"),
        ({"rotation": [0, 0, 0, 0]}, "unit quaternion"),
        ({"position": [1, 2]}, r"'position' is \[1, 2\]"),
        ({"position": [1, math.nan, 2]}, "'position'"),
        ({"episode_history": None}, "scene's folder"),
        ({"length": None}, r"path_length\.json has None for question q1"),
        ({"length": 0}, "above 0"),
    ],
)
def test_a_faulty_file_is_refused(env, tmp_path, monkeypatch, changes, message):
    write_files(tmp_path, monkeypatch, **changes)
    with pytest.raises(InputError, match=message):
        env.episodes("val")


def test_without_files_the_generated_split_is_suggested(env):
    with pytest.raises(InputError, match=r"3D-Mem.*--split demo"):
        env.episodes("val")


def test_no_move_passes_through_a_wall_or_a_piece_or_counts_less_than_its_walk(env):
    play(env, "demo", 0)
    house, rng = env.walk.episode.house, np.random.default_rng(0)
    goals = [piece.footprint.center for piece in house.pieces]
    goals += [*rng.uniform(-3, 13, (25, 2)).tolist(), (1e300, -1e300)]
    env.walk.num_step, detours = len(goals), 0
    for goal in goals:
        before, walked_m = env.walk.position[:2], env.walk.walked_m
        x, y = go(env, *goal)
        assert min(part.distance_m(x, y) for part in house.free_floor()) < 0.15
        assert env.walk.position[2] == pytest.approx(0, abs=0.21)
        extra_m = env.walk.walked_m - walked_m - math.dist(before, (x, y))
        assert extra_m > -0.002
        detours += extra_m > 1
    assert detours >= 3


def test_a_reset_cannot_take_a_walk_back(env):
    play(env, "demo", 0)
    (reset,) = [node for node in env.get_tools() if node.node_type.endswith("reset")]
    reset.config = {}
    assert asyncio.run(reset.forward({}, None))["question"]
    go(env, 2, 2)
    with pytest.raises(InputError, match="fired after a move"):
        asyncio.run(reset.forward({}, None))


def test_the_reference_path_of_a_generated_house_is_its_shortest_tour(env):
    play(env, "demo", 1)
    task, lengths = env.walk.episode, []
    x, _, z = task.start_position
    others = [room.floor.center for room in task.house.rooms if room.floor.distance_m(x, -z)]
    for order in permutations(others):
        env.restart()
        assert [tuple(go(env, *center)) for center in order] == list(order)
        lengths.append(env.score()["path_length"])
    assert env.score()["gt_path_length"] == pytest.approx(min(lengths), abs=0.01)


def test_3d_mems_scores_follow_from_ours_and_its_blind_marks(env, monkeypatch):
    folder = reference("data/openeqa")
    monkeypatch.setenv("AGENTCANVAS_DATA", str(folder))
    expected = json.loads((folder / "expected.json").read_text())["active_3d_mem"]
    blind = json.loads((folder / "active/open-eqa-184-gpt-4o-1234-metrics.json").read_text())
    episodes, judge, rows = env.episodes("val"), env.get_judge(), []
    assert (len(episodes), len({episode.scene_id for episode in episodes})) == (184, 57)
    for episode in episodes:
        name, content = episode.episode_id, episode.content
        assert content["gt_path_length"] == expected["true_lengths"][name]
        mark, walked_m = expected["marks"].get(name), expected["path_lengths"].get(name, 0)
        lengths = {"gt_path_length": content["gt_path_length"], "path_length": walked_m}
        scores = judge.score(
            Answered(mark and "text", content, {"answered": bool(mark), **lengths}), mark
        )
        gift = 0 if mark else (blind[name] - 1) / 4
        rows.append((content["category"], scores["llm_match"], scores["efficiency"], gift))
    for group in {"Total", *(row[0] for row in rows)}:
        values = [row[1:] for row in rows if group in ("Total", row[0])]
        match, efficiency, gift = 100 * np.mean(values, axis=0)
        assert efficiency == pytest.approx(expected["printed"][f"{group} SPL"], abs=0.005)
        assert match + gift == pytest.approx(expected["printed"][group], abs=0.005)
    # 3D-Mem prints 44.97, with the marks of a blind model for the 31 unanswered questions.
    assert 100 * np.mean([row[1] for row in rows]) == pytest.approx(38.32, abs=0.005)


AGENT = """
def act(obs, ctx):
    number = int(obs["episode_id"][-1])
    if ctx.step == 0:
        ctx.home = obs["pose_normal"][:2].tolist()
    if number and (number == 1 or ctx.step == 9):
        ctx.answer = "It is #4#"
        return None
    return {"position_normal": [[0, 0], [20, 20], ctx.home][ctx.step % 3], "angle": 0}
"""


def test_a_function_agent_is_judged_and_pays_for_its_walk(bench, monkeypatch, on_server):
    bench.write("walker.py", AGENT)
    with model_server() as server:
        for name, value in furnish(bench, server).items():
            monkeypatch.setenv(name, value)
        options = ["--env", "env_openeqa_active", "--split", "demo", "--episodes", "3"]
        run = bench.json("eval", f"{bench.workspace}/walker.py:act", *options, "--judge", "kind")
        assert len(server.requests) == 2
    silent, quick, slow = (episode["metrics"] for episode in run["episodes"])
    assert (silent["answered"], silent["llm_match"], silent["efficiency"]) == (0, 0, 0)
    assert (quick["path_length"], quick["llm_match"], quick["efficiency"]) == (0, 1, 1)
    assert slow["efficiency"] == pytest.approx(slow["gt_path_length"] / slow["path_length"])
    assert slow["efficiency"] < 1 and run["status"] == "completed"
