"""The trained TQC and DQN agents of RL Baselines3 Zoo, played with NumPy alone.

    python examples/zoo.py rl-trained-agents/tqc/FetchReach-v1_1/FetchReach-v1.zip
    agentcanvas eval examples/zoo.py:Agent --env gym:FetchReach-v4 \
        --set agent.weights=tqc-FetchReach-v1.npz

The first command copies the acting network out of the makers' files. See docs/reproductions.md.
"""

import io
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

# The three layers' names in Stable-Baselines3's `policy.pth`.
LAYERS = {
    "tqc": ("actor.latent_pi.0", "actor.latent_pi.2", "actor.mu"),
    "dqn": ("q_net.q_net.0", "q_net.q_net.2", "q_net.q_net.4"),
}
# The parts of a Fetch observation, in the order that the network takes them.
PARTS = ("achieved_goal", "desired_goal", "observation")
FETCH_STEPS = 50


class Agent:
    """A network of two hidden layers, which always takes its best action."""

    @classmethod
    def load(cls, weights: str = "dqn-MountainCar-v0.npz") -> None:
        with np.load(weights, allow_pickle=False) as arrays:
            cls.arrays = dict(arrays)

    def __init__(self) -> None:
        self.steps_taken = 0

    def act(self, obs: dict[str, Any]) -> int | np.ndarray:
        seen, arrays = obs["observation"], self.arrays
        if isinstance(seen, dict):
            # The Zoo trains Fetch agents with the share of the episode that is left.
            time_left = 1 - self.steps_taken / FETCH_STEPS
            seen = np.concatenate([*(seen[part] for part in PARTS), [time_left]])
        if "mean" in arrays:
            seen = np.clip((seen - arrays["mean"]) / np.sqrt(arrays["var"] + 1e-8), -10, 10)
        self.steps_taken += 1

        hidden = np.maximum(arrays["w0"] @ seen.astype(np.float32) + arrays["b0"], 0)
        hidden = np.maximum(arrays["w1"] @ hidden + arrays["b1"], 0)
        output = arrays["w2"] @ hidden + arrays["b2"]
        return np.tanh(output) if obs["action_space"].shape else int(output.argmax())


class _Inert(dict):
    """Takes the place of every class and function that a pickle names, and only keeps its data."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def read_statistics(file: Path) -> dict[str, np.ndarray]:
    """Return the observations' mean and variance from a `vecnormalize.pkl`, running none of it."""

    def numbers(array: _Inert) -> np.ndarray:
        _, _, dtype, _, content = array.state
        return np.frombuffer(content, dtype.arguments[0])

    found = _InertUnpickler(io.BytesIO(file.read_bytes())).load().state["obs_rms"]
    parts = [found] if isinstance(found, _Inert) else [found[part] for part in PARTS]
    return {
        name: np.concatenate([numbers(part.state[name]) for part in parts])
        for name in ("mean", "var")
    }


def extract(archive: Path) -> Path:
    """Save the acting network of the Zoo's ALGORITHM/ENV_1/ENV.zip as ALGORITHM-ENV.npz."""
    import torch

    algorithm = archive.resolve().parent.parent.name
    if algorithm not in LAYERS or not zipfile.is_zipfile(archive):
        raise SystemExit(f"{archive} is not the Zoo's tqc/ENV_1/ENV.zip or dqn/ENV_1/ENV.zip.")
    with zipfile.ZipFile(archive) as files:
        policy = io.BytesIO(files.read("policy.pth"))
    tensors = torch.load(policy, map_location="cpu", weights_only=True)
    first, *_ = layers = LAYERS[algorithm]
    network = first.partition(".")[0] + "."
    names = {name.rpartition(".")[0] for name in tensors if name.startswith(network)}
    if names - {"actor.log_std"} != set(layers):
        raise SystemExit(f"{archive} has the layers {sorted(names)}; only {layers} can be played.")

    arrays = {}
    for number, layer in enumerate(layers):
        arrays[f"w{number}"] = tensors[f"{layer}.weight"].numpy()
        arrays[f"b{number}"] = tensors[f"{layer}.bias"].numpy()
    if (statistics := archive.with_suffix("") / "vecnormalize.pkl").exists():
        arrays |= read_statistics(statistics)
    np.savez(saved := Path(f"{algorithm}-{archive.stem}.npz"), **arrays)
    return saved


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(extract(Path(argument)))
