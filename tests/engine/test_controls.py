import asyncio

import pytest

from agentcanvas_flows import InputError
from agentcanvas_flows.engine.executor import GraphExecutor
from agentcanvas_flows.engine.records import Observer, RunSettings
from agentcanvas_flows.engine.toolbox import Toolbox
from agentcanvas_flows.workspace import Workspace
from tests.engine.graphs import const, container, counting, graph, loop, out


def drive(bench, script, budget=6, observers=()):
    nodes = {"seed": const(0), **loop("l", budget, ports=("x", "seen")), "inc": "inc"}
    nodes |= {"seen": "trace", "put": ("state_write", {"name": "sum"})}
    nodes |= {"get": ("state_read", {"name": "sum"}), "trace": out("trace"), "sum": out("sum")}
    wires = f"""seed > l_in.init_x, {counting("l")} inc > put, inc > seen, seen > l_out.seen,
        l_out.final_seen > trace, l_out.final_stop > get.trigger, get > sum"""
    workspace = Workspace(bench.workspace)
    memory = container("mem", "put", "get", sum={"type": "counter"})
    plan = workspace.compile(workspace.open(graph(nodes, wires, **memory)))

    async def main():
        toolbox = Toolbox(workspace.catalog)
        await toolbox.prepare(plan)
        executor = GraphExecutor(plan, toolbox, RunSettings(interactive=True), observers)
        executor.controls.pause()
        running = asyncio.create_task(executor.run())
        await executor.controls.standing.wait()
        return await script(executor, running)

    return asyncio.run(main())


async def step(executor, times, unit="iteration"):
    for _ in range(times):
        executor.controls.step(unit)
        await executor.controls.standing.wait()


WHOLE = {"trace": [1, 2, 3, 4, 5, 6], "sum": 21}


@pytest.mark.glossary("Loop Runner")
def test_stepping_then_stopping_still_runs_the_after_loop_nodes(bench):
    async def script(executor, running):
        await step(executor, 2)
        assert (executor.controls.standing.is_set(), executor.step) == (True, 2)
        executor.controls.stop()
        return await running

    outcome = drive(bench, script)
    assert (outcome.status, outcome.outputs) == ("stopped", {"trace": [1, 2], "sum": 3})


def test_a_single_step_may_be_one_firing(bench):
    started = []

    class Watcher(Observer):
        def node_start(self, node, step):
            started.append(node.id)

        def node_finish(self, firing):
            raise RuntimeError("an observer's fault")

    async def script(executor, running):
        await step(executor, 3, "firing")
        assert started == ["seed", "l_in", "inc"]
        executor.controls.resume()
        return await running

    assert drive(bench, script, observers=[Watcher()]).outputs == WHOLE


def test_a_checkpoint_restores_slots_counters_node_state_and_containers(bench):
    async def script(executor, running):
        await step(executor, 4)
        executor.restore(2)
        assert (executor.step, executor.checkpoints.steps) == (2, [1, 2])
        executor.controls.resume()
        first = await running
        executor.restore(3)
        return first, await executor.run()

    for outcome in drive(bench, script):
        assert (outcome.steps, outcome.outputs, outcome.firings["inc"]) == (6, WHOLE, 6)


def test_only_the_newest_checkpoints_are_kept(bench):
    async def script(executor, running):
        executor.controls.resume()
        await running
        with pytest.raises(InputError, match="kept: 21 to 120"):
            executor.restore(20)

    drive(bench, script, budget=120)


def test_steps_that_are_asked_for_while_one_is_under_way_are_all_taken(bench):
    async def script(executor, running):
        for _ in range(4):
            executor.controls.step()
        await executor.controls.standing.wait()
        executor.controls.stop()
        return await running

    assert drive(bench, script).outputs["trace"] == [1, 2, 3, 4]
