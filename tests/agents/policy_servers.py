"""Policy servers on loopback, a scripted policy, and a stand-in with LIBERO's observations."""

import asyncio
import threading
from contextlib import suppress

import msgpack
import numpy as np
from websockets.asyncio.server import serve

STAND_IN = """
    import numpy as np
    from agentcanvas_flows.nodes import BaseCanvasNode, Env, Episode, PortDef

    PICTURE = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)

    class Cameras(BaseCanvasNode):
        node_type = "arm__observe_cameras"
        input_ports = [PortDef("trigger", "ANY", optional=True)]
        output_ports = [PortDef("agentview_image", "IMAGE"), PortDef("wrist_image", "IMAGE")]

        async def forward(self, inputs, ctx):
            return {"agentview_image": PICTURE, "wrist_image": PICTURE // 2}

    class Arm(Env):
        name = "arm"
        step_budget = 12
        actions_per_query = 5
        action_port = PortDef("action", "ANY")
        observation_ports = [
            PortDef(name, "ANY")
            for name in "state eef_quat controller_state suite task_index initial_state".split()
        ]

        def own_nodes(self):
            return [Cameras()]

        def episodes(self, split):
            return [Episode(str(n), "table", "pick", {"n": n}) for n in range(4)]

        def begin(self, episode, seed):
            self.n = episode.content["n"]
            self.hand = np.full(3, 1.0 + self.n)

        def observe(self):
            # Four radians about x, so w is negative.
            state = np.array([*self.hand, 4, 0, 0, 0.04, -0.04])
            return {
                "state": state,
                "eef_quat": np.array([np.sin(2), 0, 0, np.cos(2)]),
                "controller_state": state,
                "suite": "libero_goal",
                "task_index": 3,
                "initial_state": self.n,
            }

        def step(self, action):
            self.hand = 0.9 * self.hand + np.asarray(action, float).reshape(7)[:3]
            return 0, False, False, {}

        def score(self):
            return {"value": float(self.hand.sum())}
"""


def plan(state, width=7, length=10):
    """Actions that depend on the state and on their place, so that any shift changes a score."""
    return (np.arange(1, length + 1)[:, None] * np.full(width, -state[0] / 50)).astype(np.float32)


def _to_wire(array):
    fields = {b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True, **fields}


def _from_wire(found):
    if b"__ndarray__" not in found:
        return found
    return np.frombuffer(found[b"data"], found[b"dtype"]).reshape(found[b"shape"])


def packed(message):
    return msgpack.packb(message, default=_to_wire)


class Server:
    """A server in a thread of its own, which `with` starts and ends."""

    port = 0

    def __enter__(self):
        self.requests, ready = [], threading.Event()

        async def main():
            self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
            with suppress(asyncio.CancelledError):
                await self.serve(lambda port: (setattr(self, "port", port), ready.set()))

        self._thread = threading.Thread(target=asyncio.run, args=[main()], daemon=True)
        self._thread.start()
        assert ready.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    @property
    def url(self):
        return f"ws://127.0.0.1:{self.port}"

    @property
    def name(self):
        return f"{self.protocol}:{self.url}"


class OpenPiServer(Server):
    """`policy` gives actions, a frame, or a list of frames."""

    protocol = "openpi"

    def __init__(self, policy, metadata=None):
        self.policy, self.metadata = policy, metadata or {"name": "trivial"}
        self.frames, self.keys = [], []

    async def serve(self, started):
        async with serve(self._talk, "127.0.0.1", self.port, compression=None) as server:
            started(server.sockets[0].getsockname()[1])
            await asyncio.Future()

    async def _talk(self, socket):
        self.keys.append(socket.request.headers.get("Authorization"))
        with suppress(Exception):
            await socket.send(packed(self.metadata))
            async for frame in socket:
                self.frames.append(frame)
                self.requests.append(msgpack.unpackb(frame, object_hook=_from_wire))
                reply = self.policy(self.requests[-1])
                if isinstance(reply, np.ndarray):
                    reply = packed({"actions": reply, "server_timing": {"infer_ms": 0.1}})
                for each in reply if isinstance(reply, list) else [reply]:
                    await socket.send(each)


def model_server(policy, chunk_size=5, params=(), actions=(), observations=(), on_start=None):
    """vla-eval's own server class around a policy."""
    from vla_eval.model_servers.predict import PredictModelServer

    class Scripted(PredictModelServer):
        def predict(self, obs, ctx):
            return {"actions": policy(obs)}

        async def on_episode_start(self, config, ctx):
            await super().on_episode_start(config, ctx)
            if on_start:
                on_start(config)

        def get_observation_params(self):
            return dict(params)

        def get_action_spec(self):
            return dict(actions)

        def get_observation_spec(self):
            return dict(observations)

    return Scripted(chunk_size=chunk_size)


class VlaEvalServer(Server):
    protocol = "vla-eval"

    def __init__(self, policy, **options):
        self.model = model_server(lambda obs: self.requests.append(obs) or policy(obs), **options)

    async def serve(self, started):
        from vla_eval.model_servers.serve import serve_async

        status = type("Status", (), {"started": staticmethod(started)})
        await serve_async(self.model, "127.0.0.1", self.port, task_status=status)
