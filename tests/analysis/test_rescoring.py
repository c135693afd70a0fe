"""Further metrics, videos and figures from stored episodes."""

import functools
import json
import shutil

import imageio_ffmpeg
import pytest
from PIL import Image

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.analysis.exporting import export_warnings, exported
from agentcanvas_flows.analysis.rendering import Paths, render_episode
from agentcanvas_flows.analysis.stored import StoredRun
from agentcanvas_flows.runs.folder import RunFolder
from tests.analysis.runs import FAILED, store
from tests.nodesets.vln import toy
from tests.reference_data import REPO

METRICS = """
    def walked(episode):
        return {"moves": sum(step["action"] for step in episode.trajectory)}

    def direct(content, trajectory, outputs):
        shortest = content["doors"].index(content["goal"])
        return outputs["metrics"]["success"] and len(trajectory) == shortest + 1
"""


@pytest.fixture
def bench(bench):
    shutil.copy(REPO / "workspace/nodesets/corridor.py", bench.workspace / "nodesets")
    shutil.copy(REPO / "workspace/graphs/corridor_walk.json", bench.workspace / "graphs")
    bench.write("metrics.py", METRICS)
    return bench


def test_new_metrics_stand_beside_the_originals_in_every_view(bench):
    runs = [
        bench.evaluate("corridor_walk", episode_count=6, overrides={"agent.slip": slip}, name="n")
        for slip in (0, 0.6)
    ]
    before = (
        record := bench.out / "eval_runs" / runs[0].run_id / "episodes/ep0000/episode.json"
    ).read_bytes()
    assert len(bench.json("runs")["runs"]) == 2
    bench.json("rescore", "n", "--metric", "metrics.py:direct", "--rate", "direct")
    rescored = bench.json("rescore", runs[0].run_id, "--metric", "metrics.py:walked")
    assert [e["metrics"] for e in rescored["episodes"]] == [
        {"success": 1, "direct": 1, "moves": e.step_count - 1} for e in runs[0].episodes
    ]
    assert record.read_bytes() == before
    stored = json.loads((record.parents[2] / "rescores/direct.json").read_text())
    assert "def direct(" in stored["sources"]["metrics.py"]
    comparison = acf.compare(*(run.run_dir for run in runs))
    assert comparison.metrics["direct"].difference < 0 and comparison.metrics["direct"].mcnemar
    assert "direct (%)" in bench.command("export", "n", "--format", "markdown", "--to", "-").stdout
    assert all("direct" in run["metrics"] for run in bench.json("runs")["runs"])

    # As release 0.1 stored it, and with an episode that is played again.
    (record.parent / "content.json").unlink()
    again = acf.rescore(runs[0].run_dir, lambda content: {"doors": len(content["doors"])})
    assert again.metrics["doors"].mean == 3
    shutil.rmtree(record.parent)
    resumed = bench.evaluate(resume=runs[0].run_id)
    assert list(resumed.metrics) == ["success"] and "rescore` again" in resumed.warnings[0]


def test_arrays_in_the_content_are_whole_and_a_log_that_lost_its_end_is_refused(bench):
    env = bench.workspace / "nodesets/corridor.py"
    env.write_text(
        env.read_text().replace('"goal": goal}', '"goal": goal, "way": np.ones((30, 3))}')
    )
    run = bench.evaluate("corridor_walk", episode_count=1)
    assert acf.rescore(run, lambda content: {"n": len(content["way"])}).metrics["n"].mean == 30
    log = acf.open_run(run.run_dir).path / "episodes/ep0000/log.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-5]))
    with pytest.raises(InputError, match="missing or damaged"):
        acf.rescore(run, lambda trajectory: {"steps": len(trajectory)})


def test_a_second_function_of_the_same_name_replaces_only_its_own_earlier_version(tmp_path):
    run = acf.open_run(store(tmp_path, [1]), out=tmp_path)
    acf.rescore(run, lambda e: {"x": 1})
    acf.rescore(run, lambda e: {"y": 1, "z": 1})
    last = acf.rescore(run, lambda e: {"y": 2})
    assert {name: m.mean for name, m in last.metrics.items()} == {"success": 1, "x": 1, "y": 2}
    assert "no longer gives z" in last.warnings[-1]


def test_a_metric_of_other_arguments_is_neither_compared_in_silence_nor_bold(tmp_path):
    def near(episode, radius):
        return radius > 2

    runs = [acf.open_run(store(tmp_path, [1, 0]), out=tmp_path) for _ in range(2)]

    def table(*radii):
        for run, radius in zip(runs, radii, strict=True):
            acf.rescore(run, functools.partial(near, radius=radius), rates=["near"])
        stored = [StoredRun(RunFolder(run.path)) for run in runs]
        return exported(stored, "markdown", ["near"]), export_warnings(stored)

    text, (warning,) = table(3, 1)
    assert "**" not in text and "near came from different code" in warning and warning in text
    assert any("other code" in warning for warning in acf.compare(*runs).warnings)
    assert "near" not in acf.compare(*runs).metrics
    with pytest.raises(acf.InputError, match="near came from other code"):
        acf.compare(*runs, metric="near")
    text, warnings = table(3, 3)
    assert "**100.0**" in text and not warnings and "near" in acf.compare(*runs).metrics


def test_a_crash_cannot_raise_a_new_metric(tmp_path):
    run = store(tmp_path, [1, 1, FAILED])
    metrics = acf.rescore(run, lambda e: {"a": 1, "b": 5}, rates=["a"], out=tmp_path).metrics
    assert (metrics["a"].mean, metrics["b"].mean) == (pytest.approx(2 / 3), None)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda e: {"success": 1}, "already has 'success'"),
        (lambda e: 1 / 0, "episode 0 .* nothing was stored: ZeroDivisionError"),
        (lambda e: float("nan"), "Return finite numbers"),
        (lambda e: "1", "Return finite numbers"),
        (lambda e: {}, "gave no metric"),
        (lambda trajectory: len(trajectory), "its log.* is missing"),
        (lambda a, b: 1, "must take the episode"),
        ("metrics.py", "expected FILE.py:NAME"),
    ],
)
def test_a_function_that_cannot_score_any_episode_stores_nothing(tmp_path, metric, cause):
    run = store(tmp_path, [1, 0])
    with pytest.raises(InputError, match=cause):
        acf.rescore(run, metric, out=tmp_path)
    assert not list(tmp_path.rglob("rescores"))


def test_an_episodes_frames_become_a_video(bench, tmp_path):
    summary = bench.evaluate("corridor_walk", episode_count=3, overrides={"agent.slip": 0})
    longest = max(summary.episodes, key=lambda episode: episode.step_count)
    run, index = RunFolder.locate(bench.out, summary.run_id), longest.episode_index
    file = bench.json("render", run.run_id, "--episode", index)["file"]
    assert imageio_ffmpeg.count_frames_and_secs(file)[0] == longest.step_count > 1
    assert render_episode(run, index, tmp_path / "a.GIF").shows == "the frames of observe.rgb"
    assert Image.open(tmp_path / "a.GIF").n_frames == longest.step_count
    for arguments, cause in (
        ((index, tmp_path / "a.png"), "no path to draw"),
        ((index, tmp_path / "a.avi"), r"end it in \.mp4"),
        ((index, None, "observe.rbg"), "Did you mean 'observe.rgb'"),
        ((9, None), "has not played an episode 9"),
    ):
        with pytest.raises(InputError, match=cause):
            render_episode(run, *arguments)


def test_a_path_is_drawn_beside_the_reference_even_without_a_log(bench, tmp_path):
    data = toy.write_toy_data(tmp_path / "data")
    summary = bench.evaluate("mp3d_shortest_path", data=data, episode_count=1, log_level="off")
    run = RunFolder.locate(bench.out, summary.run_id)
    paths = Paths.of(acf.StoredEpisode(run, summary.episodes[0]), "env_mp3d", "")
    assert paths.walked.tolist() == paths.reference.tolist() and len(paths.walked) > 2
    edges = [sorted(edge.tolist()) for edge in paths.floor]
    assert sorted(paths.walked[:2].round(2).tolist()) in edges
    for name, start in (("a.pdf", b"%PDF"), ("a.svg", b"<?xml"), ("a.gif", b"GIF")):
        assert "beside the reference" in render_episode(run, 0, tmp_path / name).shows
        assert (tmp_path / name).read_bytes().startswith(start)
    assert Image.open(tmp_path / "a.gif").n_frames == len(paths.walked)
