"""What is sent to Ray's nodes and what they refuse. No cluster is started."""

import asyncio
import os
import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from agentcanvas_flows.errors import AgentCanvasError, InputError, MissingExtraError
from agentcanvas_flows.evaluation.job import plan_job
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.flows.on_ray import check_request, lane_actor, packing, play_on_ray
from agentcanvas_flows.flows.on_ray.packing import PackedFile, pack_folder, pack_workspace, unpack
from agentcanvas_flows.flows.on_ray.remote_setup import RemoteSetup
from tests.evaluation.quiz_bench import set_up_quiz


def job_of(bench, graph="quiz", **options):
    set_up_quiz(bench)
    folders = {"workspace": bench.workspace, "out": bench.out}
    return asyncio.run(plan_job(EvalRequest.build(graph_name=graph, **folders, **options)))


@pytest.fixture
def open_on_a_node(tmp_path, monkeypatch):
    for name in ("AGENTCANVAS_DATA", "AGENTCANVAS_LLM_PROFILE"):
        monkeypatch.setenv(name, "")
    return lambda remote_setup: asyncio.run(remote_setup.open(tmp_path / "node"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_ray", None)
    with pytest.raises(MissingExtraError, match="--ray needs the 'ray' extra"):
        check_request(EvalRequest(ray_address="auto"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({"ray_address": a}, "HOST:PORT") for a in ("local", "ray://h:1", "h:x", ":1", "h:0")),
        ({"ray_address": "auto", "ray_gpus": 1.5}, "whole number"),
        ({"ray_address": "h:6379", "attach": ["vlm_hf"]}, "--attach"),
    ],
)
def test_a_request_that_no_cluster_could_play_is_refused(fields, message):
    pytest.importorskip("prefect_ray")
    with pytest.raises(InputError, match=message):
        check_request(EvalRequest(**fields))


def test_a_graph_that_declares_vram_asks_for_a_gpu(bench):
    pytest.importorskip("prefect_ray")
    from agentcanvas_flows.flows.on_ray.cluster import gpus_for_a_lane

    assert gpus_for_a_lane(job_of(bench, marginal_vram_mb=100).subject, 1) == (1, None)
    assert gpus_for_a_lane(job_of(bench, marginal_vram_mb=100, ray_gpus=0).subject, 1) == (0, None)
    subject = job_of(bench).subject
    assert gpus_for_a_lane(subject, 1) == (0, None)
    subject.env.entry.instance.expected_vram_mb = 100
    assert gpus_for_a_lane(subject, 1) == (1, None)


def test_the_bundled_vlm_gets_a_gpu_or_is_said_to_run_on_the_cpu(bench, monkeypatch):
    pytest.importorskip("prefect_ray")
    from agentcanvas_flows.flows.on_ray import cluster

    subject = job_of(bench, "explore_eqa_demo", episode_count=1).subject
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {"CPU": 8, "GPU": 2}}])
    assert cluster.gpus_for_a_lane(subject, 2) == (1, None)
    gpus, notice = cluster.gpus_for_a_lane(subject, 3)
    assert gpus == 0 and "run on the CPU" in notice


def test_a_prefect_ray_that_does_not_import_is_named(bench, monkeypatch):
    pytest.importorskip("prefect_ray")
    monkeypatch.setitem(sys.modules, "agentcanvas_flows.flows.on_ray.pool", None)
    evaluation = SimpleNamespace(job=job_of(bench, ray_address="auto"))
    with pytest.raises(InputError, match="pip install --upgrade prefect-ray"):
        asyncio.run(play_on_ray(evaluation))


def test_a_node_compiles_the_graph_from_what_it_is_sent(bench, open_on_a_node, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-the-cluster")
    bench.write(".env", "OPENAI_API_KEY=sk-not-for-the-cluster")
    remote_setup = RemoteSetup.of(job_of(bench))
    assert b"sk-not-for-the-cluster" not in pickle.dumps(remote_setup)
    file = open_on_a_node(remote_setup).env.entry.file
    assert file.name == "quiz.py" and not file.is_relative_to(bench.workspace)


def test_a_node_plays_a_resumed_run_by_the_rules_that_it_began_with(bench, open_on_a_node):
    job = job_of(bench)
    resumed = replace(job, spec=job.spec.model_copy(update={"rules": job.spec.rules - 1}))
    subject = open_on_a_node(RemoteSetup.of(resumed))
    assert subject.order(job.spec.episodes[0]).earlier_rules


def test_a_node_with_other_code_or_data_is_refused(bench, open_on_a_node):
    remote_setup = RemoteSetup.of(job_of(bench))
    other_sources = remote_setup.fingerprints | {"nodeset quiz": "0"}
    for change, message in [
        ({"release": "0.0.1"}, "this machine has 0.0.1"),
        ({"fingerprints": other_sources}, "sources differ from this machine's: nodeset quiz"),
        ({"content_hashes": {1: "0"}}, "episode 1 of split 'val' differs"),
        ({"content_hashes": {7: "0"}}, "episode 7 of split 'val' differs"),
    ]:
        with pytest.raises(InputError, match=message):
            open_on_a_node(replace(remote_setup, **change))


def test_a_workspace_travels_without_results_caches_or_loops(tmp_path):
    root = tmp_path / "workspace"
    for name in ("hook.sh", "a/b.py", "a/__pycache__/b.pyc", "env/pyvenv.cfg", "outputs/x"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "hook.sh").chmod(0o755)
    (root / "a/loop").symlink_to(root)
    packed = pack_workspace(root, [root / "outputs"])
    assert [file.name for file in packed] == ["a/b.py", "hook.sh"]
    unpack(packed, tmp_path / "copy")
    assert (tmp_path / "copy/a/b.py").read_text() == "a/b.py"
    assert os.access(tmp_path / "copy/hook.sh", os.X_OK)


def test_sizes_are_limited(tmp_path, monkeypatch):
    (tmp_path / "small").write_text("kept")
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(InputError, match=r"over the 64 MB.*weights\.bin"):
        pack_workspace(tmp_path)
    monkeypatch.setattr(packing, "FOLDER_LIMIT_MB", 1)
    assert pack_folder(tmp_path) == ([PackedFile("small", b"kept")], ["weights.bin"])


def test_frames_and_recorded_steps_are_fetched_in_pieces_if_they_do_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "FOLDER_LIMIT_MB", 0)
    monkeypatch.setattr(lane_actor, "_PIECE_BYTES", 4)
    for name in ("frames.tar", "steps.tar", "video.mp4"):
        (tmp_path / name).write_text(name)
    actor = object.__new__(lane_actor.LaneActor)
    actor._episode_dir, actor._heard = tmp_path, []
    actor.play = lambda _: asyncio.sleep(0, SimpleNamespace(warnings=[]))
    result, _, large, _ = asyncio.run(actor.collect(None))
    assert sorted(large) == ["frames.tar", "steps.tar"] and "video.mp4" in result.warnings[0]
    pieces = [asyncio.run(actor.piece("steps.tar", start)) for start in (0, 4, 8, 9)]
    assert pieces == [b"step", b"s.ta", b"r", b""]


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{}/out", ""])
def test_a_file_is_never_unpacked_outside_its_folder(name, tmp_path):
    with pytest.raises(AgentCanvasError, match="outside"):
        unpack([PackedFile(name.format(tmp_path), b"x")], tmp_path / "episode")
    assert not list(tmp_path.iterdir())
