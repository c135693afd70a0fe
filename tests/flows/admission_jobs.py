"""A process that runs many light flows through admission, as its standard input tells it."""

import asyncio
import dataclasses
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import agentcanvas_flows.flows.admission as admission
from agentcanvas_flows.evaluation.driver import Evaluation
from agentcanvas_flows.evaluation.job import plan_job
from agentcanvas_flows.evaluation.request import EvalRequest
from tests.resources.gpus import occupy


def report(name, event, **facts):
    line = json.dumps({"name": name, "event": event, "at": time.time(), **facts})
    with open(sys.argv[1], "a") as events:  # noqa: PTH123
        events.write(line + "\n")


async def run(planned, finish, name, **options):
    from prefect import flow
    from prefect.runtime import flow_run

    request = planned.request.model_copy(update=options)
    subject = dataclasses.replace(planned.subject, request=request, environment={})
    evaluation = Evaluation(dataclasses.replace(planned, subject=subject))

    @flow(name="light", flow_run_name=name)
    async def light():
        report(name, "began", id=flow_run.id, folder=str(evaluation.folder.path))
        async with admission.admitted(evaluation):
            variables = next(iter(evaluation.gpu_variables), {})
            report(name, "admitted", vram_mb=request.marginal_vram_mb, **variables)
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as lane:
                occupy(request.marginal_vram_mb, pid=lane.pid)
                evaluation.pool = SimpleNamespace(pids=lambda _: [lane.pid])
                await finish.wait()
            report(name, "leaving", vram_mb=-request.marginal_vram_mb)

    try:
        state = await light(return_state=True)
        report(name, "ended", state=state.name, message=state.message)
    except asyncio.CancelledError:
        report(name, "ended", state="Cancelled")


async def main():
    planned = await plan_job(EvalRequest.build(graph_name="my_env_graph", episode_count=1))
    finishes, tasks = {}, {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        verb, name, options = json.loads(line)
        if verb == "start":
            finishes[name] = asyncio.Event()
            tasks[name] = asyncio.create_task(run(planned, finishes[name], name, **options))
        elif verb == "finish":
            finishes[name].set()
        else:
            tasks[name].cancel()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
