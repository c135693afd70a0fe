"""Checks the chosen backend: `python -m agentcanvas_flows.nodesets._simulator.contract`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agentcanvas_flows.nodes import InputError

from . import open_simulator
from .contract_checks import CHECKS, START
from .contract_scene import write_scene
from .habitat import import_habitat, write_navmesh
from .habitat_choice import HABITAT, VARIABLE, habitat_python, uses_habitat
from .habitat_device import check_device
from .habitat_process import command_calling


def check_here() -> int:
    """Run every check in this interpreter. 0: all held, 1: some did not, 2: none could run."""
    with tempfile.TemporaryDirectory() as folder:
        scene, name = write_scene(Path(folder, "contract.glb")), "the embedded simulator"
        try:
            if uses_habitat():
                name = f"{HABITAT} {import_habitat().__version__}"
                check_device()
                write_navmesh(scene)
        except InputError as error:
            print(error, file=sys.stderr)
            return 2
        simulator, held = open_simulator(), 0
        for check in CHECKS:
            title = check.__name__.replace("_", " ")
            try:
                simulator.load(scene)
                simulator.open_floor(START)
                check(simulator, scene)
            except Exception as error:  # noqa: BLE001 - one breach must not hide the others
                print(f"FAILED  {title}: {type(error).__name__}: {error}", flush=True)
            else:
                print(f"ok      {title}", flush=True)
                held += 1
        simulator.close()
    print(f"{held} of {len(CHECKS)} checks hold on {name}.")
    return 0 if held == len(CHECKS) else 1


def main() -> int:
    python = habitat_python()
    if python is None:
        return check_here()
    interpreter = os.path.expanduser(python)  # noqa: PTH111 - keeps "./"
    command = command_calling(interpreter, "contract", "check_here")
    try:
        return subprocess.run(command, check=False).returncode
    except OSError as error:
        print(f"{VARIABLE} names {python}, which cannot be run: {error.strerror}.", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
