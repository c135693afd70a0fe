"""A host's queue is its flow runs in the state Queued. Each carries its claim as a label."""

from __future__ import annotations

import dataclasses
import json
from uuid import UUID

import psutil
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Running, State

from ..paths import host_name
from ..resources.reservations import parse_claim
from ..resources.rules import Claim

_QUEUED = "Queued"
_HOST, _CLAIM, _STARTED = "agentcanvas.host", "agentcanvas.claim", "agentcanvas.process-start"


async def queued_claims(client: PrefectClient) -> list[Claim]:
    """Those of this host whose process lives: a killed run stays Queued on the server."""
    runs, claims = await _queued_runs(client), []
    for labels in (run.labels for run in runs if run.labels.get(_HOST) == host_name()):
        claim = parse_claim(str(labels.get(_CLAIM)))
        if claim is not None and _started(claim.pid) == labels.get(_STARTED):
            claims.append(claim)
    return claims


async def _queued_runs(client: PrefectClient) -> list[FlowRun]:
    """Return all of them. The server gives a page at a time, of a size that it chooses."""
    runs: list[FlowRun] = []
    while True:
        # Not by offset, which would skip a run whenever an earlier one left the queue meanwhile.
        unseen = {"id": {"not_any_": [run.id for run in runs]}} if runs else {}
        wanted = FlowRunFilter.model_validate({"state": {"name": {"any_": [_QUEUED]}}, **unseen})
        if not (page := await client.read_flow_runs(flow_run_filter=wanted)):
            return runs
        runs += page


async def show(client: PrefectClient, flow_run_id: UUID, claim: Claim, reason: str | None) -> None:
    """Put the run in the queue with this reason, or take it out."""
    if reason:
        waiting = dataclasses.replace(claim, holding=False, leases=[])
        text, started = json.dumps(dataclasses.asdict(waiting)), _started(claim.pid)
        await client.update_flow_run_labels(
            flow_run_id, {_HOST: host_name(), _CLAIM: text, _STARTED: started}
        )
    state = (await client.read_flow_run(flow_run_id)).state
    # The server would let Running replace Cancelling, and the cancel would be lost.
    if state is not None and state.is_running():
        # Not AwaitingConcurrencySlot: a worker would start a second copy of the run.
        shown: State[None] = Running(name=_QUEUED, message=reason) if reason else Running()
        await client.set_flow_run_state(flow_run_id, shown)


def _started(pid: int) -> str:
    """Tells a process from a later one with its id. Counted from boot, as the clock may be set."""
    try:
        return f"{psutil.Process(pid).create_time() - psutil.boot_time():.2f}"
    except psutil.Error:
        return ""
