"""What the harness adds to a Gymnasium step, beside a plain loop over the same env and agent."""

from __future__ import annotations

import tempfile
from typing import Any

import gymnasium

import agentcanvas_flows as acf

from .measuring import best_times, verdict

ENV_ID, STEPS, TARGET_US = "Pendulum-v1", 20_000, 100


def act(obs: dict[str, Any]) -> list[float]:
    return [-float(obs["observation"][2])]


def plain_loop() -> float:
    env = gymnasium.make(ENV_ID, max_episode_steps=STEPS)
    (observation, _), total, over = env.reset(seed=0), 0.0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(act({"observation": observation}))
        total, over = total + float(reward), terminated or truncated
    return total


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def harness() -> float:
            result = acf.run(
                act,
                env=f"gym:{ENV_ID}",
                env_args={"max_episode_steps": STEPS},
                log_level="off",
                workspace=folder,
                out=folder,
            )
            return result.metrics["return"]

        if harness() != plain_loop():
            raise SystemExit("The two loops gave different returns.")
        best = best_times({"plain": plain_loop, "ours": harness})
    plain, ours = (best[name] / STEPS * 1e6 for name in ("plain", "ours"))
    print(
        f"A step of {ENV_ID}: {ours:.0f} us, {ours / plain:.2f} times a plain loop's {plain:.0f} us"
        f"; {ours - plain:.0f} us more (at most {TARGET_US}: {verdict(ours - plain <= TARGET_US)})"
    )


if __name__ == "__main__":
    main()
