"""Long-lived servers as children: started together, started again if they die, ended together."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..network import ACCESS_VARIABLES
from .process import Child

# A service that ends sooner than this after its start is broken, not unlucky.
_HEALTHY_AFTER_S = 20.0


@dataclass
class Service:
    name: str
    command: Sequence[str]
    # Where people find it.
    address: str = ""
    ready: Callable[[], bool] = lambda: True
    variables: Mapping[str, str] = field(default_factory=dict)


class Supervisor:
    def __init__(
        self,
        services: Sequence[Service],
        logs: Path,
        variables: dict[str, str],
        say: Callable[[str], None],
    ) -> None:
        self._services, self._logs, self._variables, self._say = services, logs, variables, say
        self.children: dict[str, Child] = {}

    def start(self) -> None:
        for service in self._services:
            self._start(service)
        for service in self._services:
            while not service.ready():
                self._revive(service)
                time.sleep(0.2)

    def watch(self) -> None:
        while True:
            time.sleep(0.5)
            for service in self._services:
                self._revive(service)

    def stop(self) -> None:
        for child in self.children.values():
            child.end(grace_s=3)

    def _start(self, service: Service, marker: str | None = None) -> None:
        log = self._logs / f"{service.name.lower()}.log"
        # Commands that the worker starts must find this environment's Python first.
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"}
        access = {name: os.environ[name] for name in ACCESS_VARIABLES if name in os.environ}
        variables = {**path, **access, **self._variables, **service.variables}
        self.children[service.name] = Child(
            f"The {service.name}", service.command, log, variables, marker=marker
        )

    def _revive(self, service: Service) -> None:
        child = self.children[service.name]
        if child.alive:
            return
        cause = f"{child.obituary()}; see {child.log}."
        if time.monotonic() - child.started_at < _HEALTHY_AFTER_S:
            raise InputError(f"{cause}\n{child.output_tail()[-600:]}")
        self._say(f"{cause} Starting it again.")
        # The runs of a worker that died go on, and end with the new one.
        child.end(spare_detached=True)
        self._start(service, child.marker)
