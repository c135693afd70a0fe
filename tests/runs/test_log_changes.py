"""A log stays in proportion to its steps when values grow, and still gives every value whole."""

import random
from functools import cache
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.runs.log import read_firings
from agentcanvas_flows.runs.log_index import LogIndex


@cache
def said(step):
    draw = random.Random(step)
    return " ".join(
        draw.choices(["left", "right", 'a "door"', "é\\", "椅子\n"], k=draw.randint(3, 12))
    )


HISTORIES = {
    "text": lambda n: "".join(f"Step {i}: I saw a door, and went on.\n" for i in range(n)),
    "the same line": lambda n: "forward, and again forward\n" * n,
    "chat": lambda n: [{"role": "user", "content": said(i)} for i in range(n)],
    "newest first": lambda n: [said(i) for i in reversed(range(n))],
    "two parts": lambda n: {"seen": [said(i) for i in range(n)], "n": n, "did": [*range(n)]},
}


def played(bench, history, steps):
    def remember(step, before):
        return history(step)

    graph = acf.Graph(eval_graph=False)
    start, loop = graph.add("start", "nullSource"), graph.loop(init=["h"], carry=["h"])
    memory = graph.add("memory", remember)
    start.out("value") >> loop.seed("h")
    loop.feed("h") >> memory.in_("before")
    loop.step() >> memory.in_("step")
    memory.out("value") >> loop.carry("h")
    return Path(bench.run(graph, step_budget=steps).run_dir, "log.jsonl"), list(
        map(history, range(steps))
    )


def values_in(log):
    firings = filter(None, read_firings(log))
    return {f.step: f.outputs["value"] for f in firings if f.node_id == "memory"}


@pytest.mark.parametrize("kind", HISTORIES)
def test_ten_times_the_steps_give_at_most_twelve_times_the_log(bench, kind):
    (short, _), (long, values) = (played(bench, HISTORIES[kind], steps) for steps in (40, 400))
    assert long.stat().st_size <= 12 * short.stat().st_size
    assert list(values_in(long).values()) == values
    index = LogIndex.of(long)
    for step in (399, 17, 250):
        (entry,) = index.read(index.select("memory", step=step))
        assert (entry.inputs["before"], entry.outputs["value"]) == (values[step - 1], values[step])


def test_a_line_that_builds_on_a_damaged_one_is_left_out_and_never_wrong(bench):
    log, values = played(bench, HISTORIES["text"], 150)
    log.write_bytes(log.read_bytes().replace(b"Step 80: I saw a door", b"Step 80: I saw a DOOR"))
    found = values_in(log)
    assert 79 in found and 81 not in found
    assert all(values[step] == value for step, value in found.items() if "DOOR" not in value)
