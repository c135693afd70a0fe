"""How stored records grow: a log with a history on a wire, and the API's list of many runs."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path

from fastapi.testclient import TestClient

import agentcanvas_flows as acf
from agentcanvas_flows.api.app import create_app
from agentcanvas_flows.api.settings import Settings

from .measuring import best_times, example_workspace, verdict

RUNS = 300


def remember(history: str, step: int) -> str:
    return f"{history or ''}Step {step}: I saw a door and a red chair, and went on.\n"


def log_bytes(out: Path, steps: int) -> int:
    graph = acf.Graph(eval_graph=False)
    start, loop = graph.add("start", "nullSource"), graph.loop(init=["history"], carry=["history"])
    memory = graph.add("memory", remember)
    start.out("value") >> loop.seed("history")
    loop.feed("history") >> memory.in_("history")
    loop.step() >> memory.in_("step")
    memory.out("value") >> loop.carry("history")
    acf.run(graph, step_budget=steps, out=out / str(steps))
    return next((out / str(steps)).glob("runs/*/log.jsonl")).stat().st_size


def listing(folder: Path) -> None:
    workspace, out = example_workspace(folder / "workspace"), folder / "outputs"
    run = Path(acf.evaluate("my_env_graph", workspace=workspace, out=out, log_level="off").run_dir)
    for number in range(2, RUNS + 1):
        shutil.copytree(run, run.with_name(f"{run.name}_{number}"))
    app = create_app(Settings(workspace=str(workspace), out=str(out)))
    with TestClient(app, base_url="http://127.0.0.1") as client:

        def listed() -> None:
            if len(client.get("/api/eval/v2/runs").json()["runs"]) != RUNS:
                raise SystemExit("The list is not whole.")

        def read_each() -> None:
            for path in out.glob("eval_runs/*"):
                client.get(f"/api/eval/v2/runs/{path.name}")

        first = best_times({"first": listed}, 1, time.perf_counter)["first"]
        ours, peer = best_times({"list": listed, "each": read_each}, 3, time.perf_counter).values()
    print(
        f"Listing {RUNS} runs of 60 episodes: {ours:.2f} s (under 0.5: {verdict(ours < 0.5)}), "
        f"1/{peer / ours:.0f} of reading each; {first:.1f} s the first time after they were copied"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        short, long = (log_bytes(Path(name), steps) for steps in (200, 2000))
        print(
            f"A history on a wire, 200 and 2,000 steps: {short / 1e6:.2f} and {long / 1e6:.2f} MB, "
            f"{long / short:.1f} times (at most 12: {verdict(long <= 12 * short)})"
        )
        listing(Path(name))


if __name__ == "__main__":
    main()
