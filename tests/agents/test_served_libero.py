"""One scripted policy in the real LIBERO: as a function, and behind both kinds of server."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import agentcanvas_flows as acf
from tests.agents.policy_servers import OpenPiServer, VlaEvalServer
from tests.evaluation.project import project  # noqa: F401
from tests.libero_assets import libero  # noqa: F401
from tests.reference_data import REPO, reference

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("libero")]

ROLLOUT = "data/robots/libero/object-task0-init0.npz"
EPISODE = {"env": "env_libero", "split": "libero_object", "episode_count": 1}
# The hand's position and the fingers. The servers are sent other rotation vectors.
PLACE = [0, 1, 2, 6, 7]
# vla-eval's server as a process, which kills itself at its second query.
DYING = """
import os
import anyio
import numpy as np
from vla_eval.model_servers.serve import serve_async
from tests.agents.policy_servers import model_server

queries = []

def policy(obs):
    if queries:
        os.kill(os.getpid(), 9)
    queries.append(obs)
    return np.ones((5, 7))

async def main():
    async with anyio.create_task_group() as group:
        server = model_server(policy, params={"send_state": True})
        print(await group.start(serve_async, server, "127.0.0.1", 0), flush=True)

anyio.run(main)
"""


def following(state):
    """Return the ten actions that follow the nearest state of a rollout that succeeds."""
    rollout = np.load(reference(ROLLOUT))
    distances = np.linalg.norm((rollout["state"][:-1:5] - state)[:, PLACE], axis=1)
    steps = 5 * distances.argmin() + np.arange(10)
    return rollout["actions"].take(steps, axis=0, mode="clip").astype(np.float32)


def test_a_served_policy_plays_as_the_function_and_outlives_its_server(project):  # noqa: F811
    reference(ROLLOUT)
    bench, seen = project.bench, []

    def act(obs):
        seen.append((obs["state"], obs["agentview_image"]))
        return acf.Chunk(following(obs["state"]))

    wanted = bench.run(act, env="env_libero", split="libero_object").metrics
    states, pictures = map(np.array, zip(*seen, strict=True))
    assert wanted["success"] == 1

    def of_openpi(request):
        if len(openpi.frames) == 2:
            raise ConnectionAbortedError
        return following(request["observation/state"])

    with OpenPiServer(of_openpi) as openpi:
        first = bench.evaluate(openpi.name, **EPISODE)
        assert (first.status, first.episodes[0].step_count) == ("incomplete", 5)
        resumed = bench.evaluate(resume=first.run_id)
    assert (resumed.status, resumed.episodes[0].metrics) == ("completed", wanted)
    assert np.array_equal([each["observation/state"] for each in openpi.requests[2:]], states)
    small = Image.fromarray(pictures[-1]).resize((224, 224), Image.Resampling.BILINEAR)
    assert np.array_equal(openpi.requests[-1]["observation/image"], small)

    with subprocess.Popen([sys.executable, "-c", DYING], cwd=REPO, stdout=subprocess.PIPE) as child:
        try:
            port = int(child.stdout.readline())
            first = bench.evaluate(f"vla-eval:ws://127.0.0.1:{port}", **EPISODE)
        finally:
            child.kill()
    assert (first.status, first.episodes[0].step_count) == ("incomplete", 5)
    server = VlaEvalServer(lambda obs: following(obs["states"]), params={"send_state": True})
    server.port = port
    with server:
        resumed = bench.evaluate(resume=first.run_id)
    assert (resumed.status, resumed.episodes[0].metrics) == ("completed", wanted)
    sent = np.array([each["states"] for each in server.requests])
    assert np.array_equal(sent[:, PLACE], states[:, PLACE])
    assert np.array_equal([each["images"]["agentview"] for each in server.requests], pictures)
