"""Simulated GPUs, and a nodeset that takes memory on them."""

import json
import os
from pathlib import Path

SIMULATED = Path(__file__).parent / "simulated"
MODEL = """
    import json
    import os
    from pathlib import Path

    from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef
    from agentcanvas_flows.resources.machine import host_folder

    class Ask(BaseCanvasNode):
        node_type = "model__ask"
        output_ports = [PortDef("devices", "TEXT")]

        async def forward(self, inputs, ctx):
            import asyncio

            devices = os.environ.get("CUDA_VISIBLE_DEVICES", "unset")
            if size := self.config.get("takes_mb"):
                folder = Path(os.environ["SIMULATED_GPUS"])
                (folder / f"use-{devices[0]}-{os.getpid()}-{size}").touch()
                # Until the run has noted the memory of as many lanes as the test needs. That NVML
                # was asked shows less: it is also asked while the other GPU's lanes are sampled.
                claims = host_folder() / "reservations"
                while not (measured := folder / f"measured-{os.getppid()}").exists():
                    noted = (json.loads(file.read_text()) for file in claims.glob("*.json"))
                    if sum(c["taken_vram_mb"] for c in noted) >= size * self.config.get("lanes", 1):
                        measured.touch()
                    await asyncio.sleep(0.05)
            return {"devices": devices}

    class Model(BaseNodeSet):
        name = "model"
        DECLARATIONS

        def get_tools(self):
            return [Ask()]
"""


def simulate(folder, *sizes_mb):
    """The variables that give a new process these GPUs."""
    folder.mkdir(exist_ok=True)
    (folder / "gpus.json").write_text(json.dumps(sizes_mb))
    path = os.pathsep.join(filter(None, [str(SIMULATED), os.environ.get("PYTHONPATH")]))
    return {"SIMULATED_GPUS": str(folder), "PYTHONPATH": path}


def occupy(size_mb, gpu=0, pid=None, folder=None):
    """Use GPU memory until the returned file is deleted or the process ends."""
    use = Path(folder or os.environ["SIMULATED_GPUS"], f"use-{gpu}-{pid or os.getpid()}-{size_mb}")
    use.touch()
    return use


def add_model(bench, **declarations):
    lines = "; ".join(f"{name} = {value!r}" for name, value in declarations.items())
    bench.write("nodesets/model.py", MODEL.replace("DECLARATIONS", lines))
