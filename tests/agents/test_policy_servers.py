"""openpi's and vla-eval's servers as agents."""

import base64
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from vla_eval import specs
from vla_eval.rotation import quat_to_axisangle

import agentcanvas_flows as acf
from agentcanvas_flows.nodesets._served.resizing import resized
from tests.agents.policy_servers import STAND_IN, OpenPiServer, VlaEvalServer, packed, plan
from tests.evaluation.project import project, values  # noqa: F401
from tests.reference_data import REPO, reference

PICTURE = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
ALL = {"send_state": True, "send_wrist_image": True}
# vla-eval's server as a process, which kills itself at its fifth query.
DYING = """
import os
import anyio
from vla_eval.model_servers.serve import serve_async
from tests.agents.policy_servers import model_server, plan

queries = []

def policy(obs):
    queries.append(obs)
    if len(queries) == 5:
        os.kill(os.getpid(), 9)
    return plan(obs["states"], length=5)

async def main():
    async with anyio.create_task_group() as group:
        server = model_server(policy, params={"send_state": True})
        print(await group.start(serve_async, server, "127.0.0.1", 0), flush=True)

anyio.run(main)
"""


@pytest.fixture
def bench(project):  # noqa: F811
    project.write("workspace/nodesets/arm.py", STAND_IN)
    return project.bench


def as_function(obs):
    return acf.Chunk(plan(obs["state"]))


def of_openpi(request):
    return plan(request["observation/state"])


def of_vla_eval(request):
    return plan(request["states"], length=5)


def expected(bench, count=4):
    runs = (bench.run(as_function, env="arm", episode_index=n) for n in range(count))
    return [run.metrics["value"] for run in runs]


def failure_of(bench, name, **overrides):
    result = bench.run(name, env="arm", overrides={f"agent.{k}": v for k, v in overrides.items()})
    assert result.status == "error"
    return " ".join(result.errors)


def test_two_openpi_servers_share_the_lanes_and_score_as_the_function(bench, monkeypatch):
    monkeypatch.setenv("OPENPI_API_KEY", "hunter2")
    with OpenPiServer(of_openpi) as one, OpenPiServer(of_openpi) as two:
        one.metadata = two.metadata = {"name": "pi", "seen": "hunter2", "pose": np.zeros(2)}
        summary = bench.evaluate(f"{one.name},{two.url}", env="arm", worker_count=2)
    assert values(summary) == expected(bench)
    assert len(one.requests) + len(two.requests) == 4 * 3
    assert set(one.keys) == {"Api-Key hunter2"}
    for episode in summary.episodes:
        log = Path(summary.run_dir, "episodes", episode.key, "log.jsonl").read_text()
        assert (one, two)[episode.worker_id].url in log
    files = [path for path in Path(summary.run_dir).rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
    state = json.loads(Path(summary.run_dir, "state.json").read_text())
    assert state["loaded"]["node agent"]["server"] == {"name": "pi", "seen": "***", "pose": [0, 0]}

    request = one.requests[0]
    small = np.asarray(Image.fromarray(PICTURE).resize((224, 224), Image.Resampling.BILINEAR))
    assert np.array_equal(request["observation/image"], small)
    assert request["observation/wrist_image"].max() < 128
    assert (request["prompt"], request["observation/state"][3]) == ("pick", 4)
    kept = next(Path(summary.run_dir).rglob("first_request"))
    entries = json.loads((kept / "request.json").read_text())["request"]
    assert entries.keys() == request.keys()
    assert np.array_equal(Image.open(kept / entries["observation/image"]["file"]), small)


@pytest.mark.parametrize("side", [4, 128, 224, 256, 360, 448, 512])
def test_pictures_are_resized_exactly_as_by_pillow(side):
    picture = np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8)[::-1, ::-1]
    picture[:2] = 255
    wanted = Image.fromarray(picture).resize((224, 224), Image.Resampling.BILINEAR)
    assert np.array_equal(resized(picture, 224), wanted)


def test_killing_the_server_leaves_the_run_incomplete_and_a_resume_finishes_it(bench):
    with subprocess.Popen([sys.executable, "-c", DYING], cwd=REPO, stdout=subprocess.PIPE) as child:
        try:
            port = int(child.stdout.readline())
            first = bench.evaluate(f"vla-eval:ws://127.0.0.1:{port}", env="arm")
        finally:
            child.kill()
    assert first.status == "incomplete"
    assert [episode.status for episode in first.episodes] == ["completed", *["error"] * 3]
    assert "closed the connection" in first.episodes[1].error
    assert first.episodes[1].step_count == 5

    other = VlaEvalServer(of_vla_eval, params=ALL)
    other.port = port
    with other, pytest.raises(acf.InputError, match=r"models changed.*send_wrist_image"):
        bench.evaluate(resume=first.run_id)
    same = VlaEvalServer(of_vla_eval, params={"send_state": True})
    same.port = port
    with same:
        resumed = bench.evaluate(resume=first.run_id)
    assert resumed.status == "completed"
    assert values(resumed) == expected(bench)


def test_openpis_server_may_die_or_change_its_model_in_a_run(bench):
    def policy(request):
        if len(server.requests) == 2:
            raise ConnectionAbortedError
        if len(server.requests) == 5:
            server.metadata = {"name": "another"}
        return of_openpi(request)

    with OpenPiServer(policy) as server:
        first = bench.evaluate(server.name, env="arm", episode_count=3)
        assert first.status == "incomplete"
        lost, played, changed = first.episodes
        assert "closed the connection" in lost.error
        assert played.status == "completed"
        assert "name is 'trivial' and 'another'" in changed.error
        server.metadata = {"name": "trivial"}
        assert values(bench.evaluate(resume=first.run_id)) == expected(bench, 3)


@pytest.mark.parametrize("as_is", [False, True])
def test_vla_eval_gets_what_its_own_runner_would_send(bench, as_is):
    starts, params = [], ALL | {"quat_no_antipodal": as_is}
    with VlaEvalServer(of_vla_eval, params=params, on_start=starts.append) as server:
        result = bench.run(server.name, env="arm", episode_index=1)
    assert result.metrics["value"] == expected(bench, 2)[1]
    task = {"name": "pick", "suite": "libero_goal", "task_id": 3, "episode_idx": 1}
    assert starts == [{"task": task}]
    request = server.requests[0]
    assert list(request["images"]) == ["agentview", "wrist"]
    assert np.array_equal(request["images"]["agentview"], PICTURE)
    shortest = quat_to_axisangle(np.array([np.sin(2), 0, 0, np.cos(2)]))
    assert list(request["states"][3:6]) == list([4, 0, 0] if as_is else shortest)
    assert request["controller_states"][3:6] == pytest.approx(shortest)


def test_vla_eval_gets_only_the_pictures_and_the_state_that_it_wants(bench):
    with VlaEvalServer(lambda _: plan([1]), chunk_size=None) as server:
        bench.run(server.name, env="arm")
    assert len(server.requests) == 3
    assert server.requests[0].keys() == {"images", "task_description"}
    assert list(server.requests[0]["images"]) == ["agentview"]


def test_another_envs_observations_are_renamed_and_its_chunks_played_whole(bench):
    env, rename = "gym:Pendulum-v1", {"agent.rename": {"observation": "states"}}
    wanted = bench.run(lambda obs: acf.Chunk(plan(obs["observation"], 1)), env=env).metrics

    def policy(request):
        return plan(request["states"], 1)

    for server in (OpenPiServer(policy), VlaEvalServer(policy, chunk_size=10)):
        with server:
            acf.save_graph(
                acf.agent_graph(server.name, env), bench.workspace / "graphs/served.json"
            )
            assert bench.run("served", overrides=rename).metrics == wanted
        assert len(server.requests) == 20
        assert "observation" not in server.requests[0]


def test_a_row_of_discrete_actions_is_a_chunk(bench):
    wanted = bench.run(lambda obs: acf.Chunk([0, 1, 1, 0]), env="gym:CartPole-v1").metrics
    with OpenPiServer(lambda _: np.array([0, 1, 1, 0])) as server:
        assert bench.run(server.name, env="gym:CartPole-v1").metrics == wanted


def test_openpis_recorded_frames_are_sent_and_read(project):  # noqa: F811
    frames = json.loads(reference("data/robots/wire/openpi.json").read_text())
    _, request, reply = (base64.b64decode(frame["base64"]) for frame in frames[:3])
    small = STAND_IN.replace('PICTURE, "wrist_image": PICTURE // 2', 'SMALL, "wrist_image": SMALL')
    small = small.replace('"state": state', '"state": np.arange(8) / 10')
    small += "\n    SMALL = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)"
    project.write("workspace/nodesets/arm.py", small)
    names = {"agentview_image": "observation/image", "wrist_image": "observation/wrist_image"}
    names |= {"state": "observation/state", "instruction": "prompt"}
    settings = {"agent.mapping": "none", "agent.rename": names}
    with OpenPiServer(lambda _: reply) as server:
        served = project.bench.run(server.name, env="arm", overrides=settings)
        server.policy = lambda _: frames[4]["text"]
        assert "ValueError: asked to fail" in failure_of(project.bench, server.name)
    assert server.frames[0] == request
    actions = np.arange(70).reshape(10, 7) / 100
    assert served.metrics == project.bench.run(lambda obs: acf.Chunk(actions), env="arm").metrics


OBJECTS = {b"__ndarray__": True, b"data": pickle.dumps([1]), b"dtype": "|O", b"shape": [1]}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda: "Traceback\nValueError: no such key hunter2", "ValueError: no such key ***"),
        (lambda: packed({"actions": OBJECTS}), "array of the type object"),
        (lambda: pickle.dumps({"actions": [0] * 7}), "cannot be used"),
        (lambda: packed({"moves": 1}), "no 'actions', only ['moves']"),
        (lambda: np.zeros((0, 7)), "hold no numbers"),
        (lambda: bytes(17 * 2**20), "over the limit of 16 MB"),
    ],
)
def test_an_unusable_reply_fails_the_episode(bench, monkeypatch, reply, said):
    monkeypatch.setenv("OPENPI_API_KEY", "hunter2")
    with OpenPiServer(lambda _: reply()) as server:
        assert said in failure_of(bench, server.name)


def test_a_reply_that_is_late_or_unasked_is_never_played(bench):
    with OpenPiServer(lambda _: []) as server:
        assert "did not answer within 1 s" in failure_of(bench, server.name, timeout_s=1)
        # The env waits, so that the second reply is there before the next request.
        slow = STAND_IN.replace(
            "return 0, False", "__import__('time').sleep(0.05); return 0, False"
        )
        bench.write("nodesets/arm.py", slow)
        server.policy = lambda _: [packed({"actions": plan([1])})] * 2
        server.requests.clear()
        assert "answers no request" in failure_of(bench, server.name)
        assert len(server.requests) == 1


def test_no_level_of_logging_shows_the_key(bench, monkeypatch, caplog):
    monkeypatch.setenv("OPENPI_API_KEY", "hunter2")
    caplog.set_level("INFO", "websockets.server")
    caplog.set_level("DEBUG")
    with OpenPiServer(of_openpi) as server:
        assert bench.run(server.name, env="arm").status == "done"
    assert server.keys[0] == "Api-Key hunter2"
    assert "hunter2" not in caplog.text


def test_vla_evals_errors_fail_the_episode(bench):
    with VlaEvalServer(of_vla_eval, params=ALL, on_start=lambda _: 1 / 0) as server:
        assert "episode_start_failed: ZeroDivisionError" in failure_of(bench, server.name)
    with VlaEvalServer(of_vla_eval) as server:
        assert "observation_failed: KeyError" in failure_of(bench, server.name)


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ({"actions": {"gripper": specs.GRIPPER_CLOSE_NEG}}, "gripper is binary_close_negative"),
        ({"actions": {"position": specs.POSITION_ABSOLUTE}}, "position is absolute_xyz"),
        ({"observations": {"state": specs.STATE_JOINT}}, "state as joint_positions"),
        ({"params": {"absolute_action": True}}, "reset.absolute_actions=true"),
        ({"params": {"flip_image": True}}, "flip_image=True, which cannot be applied"),
    ],
)
def test_a_server_that_declares_other_conventions_is_refused(bench, declared, said):
    with VlaEvalServer(lambda _: plan([1]), **declared) as server:
        with pytest.raises(acf.InputError, match=said):
            bench.run(server.name, env="arm")
        assert not server.requests
        ignore = {"agent.ignore": ["gripper", "position", "state", "absolute_action", "flip_image"]}
        assert bench.run(server.name, env="arm", overrides=ignore).status == "done"


def test_what_openvla_oft_declares_fits(bench, caplog):
    actions = [specs.POSITION_DELTA, specs.ROTATION_AA, specs.GRIPPER_CLOSE_POS]
    seen = {"image": specs.IMAGE_RGB, "wrist_image": specs.IMAGE_RGB, "language": specs.LANGUAGE}
    seen["state"] = specs.STATE_EEF_POS_AA_GRIP
    declared = {"actions": {part.name: part for part in actions}, "observations": seen}
    with VlaEvalServer(of_vla_eval, params={"env_seed": 0}, **declared) as server:
        result = bench.run(server.name, env="arm")
        assert result.status == "done"
        assert "--set reset.seed=0" in caplog.text
        caplog.clear()
        bench.run(server.name, env="arm", overrides={"reset.protocol": "openvla"})
        assert "asks for the seed" not in caplog.text
        with pytest.raises(acf.InputError, match="expects 'image', which is not sent"):
            bench.run(server.name, env="gym:Pendulum-v1")
        result = bench.run(server.name, env="gym:Pendulum-v1", overrides={"agent.ignore": [*seen]})
        assert "actions of 7 numbers, and the env takes 1" in result.errors[0]


def test_x_vla_fits_poses_and_a_server_of_moves_does_not(bench):
    poses = {"reset.absolute_actions": True}
    seen = {"agentview": specs.IMAGE_RGB, "wrist": specs.IMAGE_RGB}
    seen["state"] = specs.STATE_ROT6D_PROPRIO_20D
    declared = {"actions": {"position": specs.POSITION_DELTA}, "observations": seen}
    with VlaEvalServer(of_vla_eval, params={"absolute_action": True}, **declared) as server:
        assert bench.run(server.name, env="arm", overrides=poses).status == "done"
        with pytest.raises(acf.InputError, match="absolute_action=True, which cannot be applied"):
            bench.run(server.name, env="gym:Pendulum-v1")
    with VlaEvalServer(of_vla_eval, **declared) as server:
        with pytest.raises(acf.InputError, match="it gives moves"):
            bench.run(server.name, env="arm", overrides=poses)
        with pytest.raises(acf.InputError, match="it gives moves"):
            bench.run(server.name, env="arm", overrides={"reset.absolute_actions": 1})
        assert not server.requests


def test_servers_of_different_models_are_refused(bench):
    with OpenPiServer(of_openpi) as one, OpenPiServer(of_openpi, {"name": "other"}) as two:
        with pytest.raises(acf.InputError, match="hold different models"):
            bench.run(f"{one.name},{two.url}", env="arm")
        with pytest.raises(acf.InputError, match="Is this openpi's server"):
            bench.run(f"vla-eval:{one.url}", env="arm")


def test_an_episode_begins_at_the_next_server_if_its_own_is_down(bench):
    def policy(request):
        one.metadata = object()  # It can greet nobody any more.
        return of_openpi(request)

    with OpenPiServer(policy) as one, OpenPiServer(of_openpi) as two:
        summary = bench.evaluate(f"{one.name},{two.url}", env="arm", episode_count=2)
    assert values(summary) == expected(bench, 2)
    assert len(one.requests) == len(two.requests) == 3


def test_no_proxy_is_asked_for_this_machine(bench, monkeypatch):
    with OpenPiServer(of_openpi) as server, OpenPiServer(of_openpi) as proxy:
        for name in ("ws_proxy", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("NO_PROXY", "")
        assert bench.run(server.name, env="arm").status == "done"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("openpi:localhost:8000", "Write ws://HOST:PORT"),
        ("openpi:ws://127.0.0.1:port", "Write ws://HOST:PORT"),
        ("ws://127.0.0.1:8000", "as in openpi:ws://HOST:PORT"),
        ("openpie:ws://127.0.0.1:8000", "Did you mean 'openpi'"),
        ("openpi:ws://127.0.0.1:8000?key=abc", "OPENPI_API_KEY"),
    ],
)
def test_a_wrong_name_is_explained(name, said):
    with pytest.raises(acf.InputError, match=said):
        acf.agent_graph(name, "gym:CartPole-v1")
