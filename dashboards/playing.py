"""Play, Pause, Step, Stop and Reset, as the canvas sends them."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from agentcanvas_flows.editing.raw import Json, exact, without_positions
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.runs.numerals import counted
from agentcanvas_flows.studio.protocol import PlayState

from . import client
from .once import AtMostOnce, RequestId

UNDER_WAY = ("running", "paused")


class Command(BaseModel):
    id: RequestId
    command: Literal["play", "pause", "step", "stop", "reset", "speed", "restore"]
    graph: str
    # The run that the page showed. A command never reaches another one.
    run: str | None = None
    delay_ms: float = Field(200, ge=0, le=60_000)
    # The one to restore, by how many steps were complete.
    checkpoint: int = 0


@dataclass(frozen=True)
class Playable:
    name: str
    data: Json
    is_saved: bool

    @property
    def run_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def request(self) -> Json:
        """How a request to the API names it."""
        if self.is_saved:
            return {"graph_name": self.name}
        return {"loop_definition": self.data | {"name": self.run_name}}


def status() -> PlayState:
    return client.get("/navigate/run/status")


def described(state: PlayState) -> str:
    """Return where a run stands. Steps are numbered from 0, as in its log."""
    at, complete, status = state["firing_step"], state["step"], state["status"]
    if state["loading"]:
        stands = "is loading"
    elif status == "done":
        stands = f"is {'stopped' if state['stopped'] else 'done'} after {counted(complete, 'step')}"
    elif status == "paused":
        when = "before" if at is None else "after" if at < complete else "in"
        stands = f"is paused {when} step {at or 0}"
    else:
        stands = "has failed" if status == "error" else f"is {status}"
        stands += "" if at is None else f" at step {at}"
    return f"{state['graph_name']} {stands}"


class Player:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._once: AtMostOnce[None] = AtMostOnce()
        # The run that was last started here, and what it plays.
        self._started: tuple[str, str] | None = None
        # The paused run that it took the place of, and the graph for which that was asked.
        self._replaced: tuple[str | None, str] | None = None

    def obey(self, command: Command, graph: Playable | None) -> None:
        """Carry out a command. `graph` is given to play or step, and else is None."""
        if graph is None:
            # Out of turn: stopping is the way out of a start that hangs.
            self._once.do(command.id, lambda: self._pass_on(command))
        else:
            with self._turn:
                self._once.do(command.id, lambda: self._go_on(command, graph))

    def is_outdated(self, state: PlayState, graph: Playable) -> bool:
        """Whether this is a run of the graph as it was before an edit."""
        return state["graph_name"] == graph.run_name and not self._plays(state, graph)

    def _pass_on(self, command: Command) -> None:
        if self._meant_run(command) in (None, status()["execution_id"]):
            client.post(_route_of(command))

    def _go_on(self, command: Command, graph: Playable) -> None:
        state = status()
        under_way = state["status"] in UNDER_WAY
        meant = self._meant_run(command)
        if meant is not None and not (under_way and meant == state["execution_id"]):
            return
        if under_way and self._plays(state, graph) and not state["code_changed"]:
            client.post(_route_of(command.model_copy(update={"command": "speed"})))
            client.post(f"/navigate/run/{'step' if command.command == 'step' else 'resume'}")
            return
        if state["status"] == "running":
            raise InputError(f"{described(state)}. Pause or stop it first.")
        if under_way:
            client.post("/navigate/run/reset")
        self._start(command, graph)
        self._replaced = (state["execution_id"], command.graph) if under_way else None

    def _meant_run(self, command: Command) -> str | None:
        """Clicks that follow the one which replaced a run were made before the page showed that."""
        follows = self._replaced == (command.run, command.graph)
        return self._started[0] if self._started and follows else command.run

    def _plays(self, state: PlayState, graph: Playable) -> bool:
        if self._started and self._started[0] == state["execution_id"]:
            return self._started[1] == _content(graph)
        return graph.is_saved and state["graph_name"] == graph.run_name

    def _start(self, command: Command, graph: Playable) -> None:
        stepping = command.command == "step"
        run = client.post(
            "/navigate/run", **graph.request, step_delay_ms=command.delay_ms, paused=stepping
        )
        self._started = run["execution_id"], _content(graph)
        if stepping:
            client.post("/navigate/run/step")


def _route_of(command: Command) -> str:
    detail = {"speed": f"?step_delay_ms={command.delay_ms}", "restore": f"/{command.checkpoint}"}
    return f"/navigate/run/{command.command}{detail.get(command.command, '')}"


def _content(graph: Playable) -> str:
    return exact((graph.name, without_positions(graph.data)))
