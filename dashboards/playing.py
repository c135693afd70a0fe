"""Play, Pause, Step, Stop and Reset, as the canvas and the Live page send them."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from agentcanvas_flows.editing.raw import Json, exact, without_positions
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.studio.protocol import PlayState

from . import client
from .once import AtMostOnce, RequestId

UNDER_WAY = ("running", "paused")


class Command(BaseModel):
    id: RequestId
    command: Literal["play", "pause", "step", "stop", "reset"]
    graph: str
    # The run that the page showed. A command never reaches another one.
    run: str | None = None
    # Whether to play the canvas's unsaved graph, if there is one.
    unsaved: bool = False
    delay_ms: float = Field(200, ge=0, le=60_000)


@dataclass(frozen=True)
class Playable:
    name: str
    data: Json
    is_saved: bool

    @property
    def run_name(self) -> str:
        return self.name.rpartition("/")[2]


def status() -> PlayState:
    return client.get("/navigate/run/status")


def described(state: PlayState) -> str:
    word = "loading" if state["loading"] else "stopped" if state["stopped"] else state["status"]
    verb = "has failed" if word == "error" else f"is {word}"
    return f"{state['graph_name']} {verb} at step {state['step']}"


class Player:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._once: AtMostOnce[None] = AtMostOnce()
        # The run that was last started here, and what it plays.
        self._started: tuple[str, str] | None = None
        # The paused run that it took the place of, and the graph for which that was asked.
        self._replaced: tuple[str | None, str] | None = None

    def obey(self, command: Command, graph: Playable | None) -> None:
        """`graph` is needed only to play or step."""
        if command.command in ("stop", "reset", "pause"):
            # Out of turn: these are the way out of a start that hangs.
            self._once.do(command.id, lambda: self._halt(command))
        elif graph is not None:
            with self._turn:
                self._once.do(command.id, lambda: self._go_on(command, graph))

    def is_outdated(self, state: PlayState, graph: Playable) -> bool:
        """Whether this is a run of the graph as it was before an edit."""
        return state["graph_name"] == graph.run_name and not self._plays(state, graph)

    def _halt(self, command: Command) -> None:
        if self._meant_run(command) in (None, status()["execution_id"]):
            client.post(f"/navigate/run/{command.command}")

    def _go_on(self, command: Command, graph: Playable) -> None:
        state = status()
        under_way = state["status"] in UNDER_WAY
        meant = self._meant_run(command)
        if meant is not None and not (under_way and meant == state["execution_id"]):
            return
        if under_way and self._plays(state, graph):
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
        unsaved = {"loop_definition": graph.data | {"name": graph.run_name}}
        which = {"graph_name": graph.name} if graph.is_saved else unsaved
        stepping = command.command == "step"
        run = client.post("/navigate/run", **which, step_delay_ms=command.delay_ms, paused=stepping)
        self._started = run["execution_id"], _content(graph)
        if stepping:
            client.post("/navigate/run/step")


def _content(graph: Playable) -> str:
    return exact((graph.name, without_positions(graph.data)))
