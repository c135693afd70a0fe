import asyncio

import pytest

from agentcanvas_flows.hosting import calls as batching
from agentcanvas_flows.hosting.calls import Batcher


async def let_others_run():
    """Some turns of the event loop, however long they take."""
    for _ in range(10):
        await asyncio.sleep(0)


def gathered(calls, all_waiting):
    batches = []

    async def invert(numbers):
        batches.append(numbers)
        return [1 / number for number in numbers]

    async def submit_all():
        answers = []
        batcher = Batcher(lambda: all_waiting(len(answers)))
        for key, number in calls:
            answers.append(batcher.submit(key, number, invert))
            await let_others_run()
        return await asyncio.wait_for(asyncio.gather(*answers, return_exceptions=True), 20)

    return asyncio.run(submit_all()), batches


@pytest.fixture
def endless_patience(monkeypatch):
    monkeypatch.setattr(batching, "PATIENCE_S", 1e6)


def test_a_batch_runs_as_soon_as_every_lane_waits(endless_patience):
    answers, batches = gathered([("a", 1), ("b", 2), ("a", 4)], lambda waiting: waiting == 3)
    assert (answers, batches) == ([1, 0.5, 0.25], [[1, 4], [2]])


def test_a_lane_that_never_calls_is_not_waited_for():
    assert gathered([("a", 2)], lambda _: False) == ([0.5], [[2]])


def test_lanes_that_are_out_of_step_fall_into_step(monkeypatch):
    """B calls while A's batch runs, and is overdue by its end. It must wait for A all the same."""
    monkeypatch.setattr(batching, "PATIENCE_S", 0)
    sizes, waiting, model_is_busy = [], set(), asyncio.Event()

    async def model(calls):
        sizes.append(len(calls))
        model_is_busy.set()
        while "b" not in waiting:
            await let_others_run()
        monkeypatch.setattr(batching, "PATIENCE_S", 1e6)
        return calls

    async def lane(batcher, name, count):
        for _ in range(count):
            waiting.add(name)
            await batcher.submit("key", name, model)
            waiting.remove(name)
            await let_others_run()

    async def both():
        batcher = Batcher(lambda: len(waiting) == 2)
        first = asyncio.create_task(lane(batcher, "a", 2))
        await model_is_busy.wait()
        await asyncio.wait_for(asyncio.gather(first, lane(batcher, "b", 1)), 20)

    asyncio.run(both())
    assert sizes == [1, 2]


def test_a_bad_input_fails_only_its_own_call(endless_patience):
    (good, bad), _ = gathered([("a", 2), ("a", 0)], lambda waiting: waiting == 2)
    assert good == 0.5 and isinstance(bad, ZeroDivisionError)
