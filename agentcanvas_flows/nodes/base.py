"""The base classes of nodes and nodesets, and finding a nodeset's own Python."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, ClassVar, Mapping, Sequence

from ..errors import InputError
from ..llm.call_record import LogEntry
from .benchmark import Benchmark
from .context import Context
from .declarations import PORTS_MODES, ContainerDef, NodeUIConfig, PortDef, configured_ports
from .episode import Episode
from .panel import BaseEnvPanel
from .scoring import StoppingRule
from .states import BaseState

# A node with `batched = True` gets {SAMPLES_KEY: [inputs, ...]} in a host, and answers
# {OUTPUTS_KEY: [outputs, ...]}.
SAMPLES_KEY = "_samples"
OUTPUTS_KEY = "_outputs"


class BaseCanvasNode:
    """A node type. Each firing gets a shallow copy of the instance that `get_tools()` returned."""

    node_type: ClassVar[str]
    display_name: ClassVar[str] = ""
    description: ClassVar[str] = ""
    icon: ClassVar[str] = ""
    category: ClassVar[str] = "custom"
    kind: ClassVar[str] = "block"
    input_ports: ClassVar[list[PortDef]] = []
    output_ports: ClassVar[list[PortDef]] = []
    ports_mode: ClassVar[str] = ""
    children: ClassVar[Any] = None
    config_schema: ClassVar[dict[str, Any]] = {}
    default_config: ClassVar[dict[str, Any]] = {}
    ui_config: ClassVar[NodeUIConfig] = NodeUIConfig()
    batched: ClassVar[bool] = False
    batch_dim: ClassVar[str] = ""

    def __init__(self) -> None:
        self.config: dict[str, Any] = {}
        self.node_id = ""
        self._log_buffer: list[LogEntry] = []

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> Any:
        """Return a dict by output port, or a FireList. A key that is left out sends nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    @classmethod
    def _resolve_ports(cls, config: dict[str, Any]) -> tuple[list[PortDef], list[PortDef]]:
        """Return the inputs and outputs of a node with this config."""
        mode = cls.ports_mode
        listed = configured_ports(config, "ANY") if mode in PORTS_MODES else []
        if not listed:
            return cls.input_ports, cls.output_ports
        outputs = {"sink": [], "input": cls.output_ports}.get(mode, listed)
        return [] if mode == "source" else listed, outputs

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        """Return a sentence for each fault in `config`. It must load nothing heavy."""
        return []

    def _self_log(self, key: str, value: Any) -> None:
        """Add to this firing's log entry.

        Numbers under the key "usage" are summed by run. Text under "error" or "fallback" becomes
        a warning that puts the episode's result in doubt.
        """
        self._log_buffer.append({"key": key, "value": value})

    def log(self) -> list[LogEntry]:
        """Return what this firing has logged so far."""
        return self._log_buffer


class DynamicFireListNode(BaseCanvasNode):
    """A node whose `forward` returns a FireList."""

    def aggregate(self, child_results: list[dict[str, Any]]) -> dict[str, Any]:
        """Fold the children's results into this node's, when the list names no aggregator."""
        raise NotImplementedError(
            f"{type(self).__name__} returned a FireList with no aggregator: define aggregate()"
        )


class BaseNodeSet:
    """Node types that load and unload together. Their types are `<name>__<verb>`."""

    name: ClassVar[str] = ""
    description: ClassVar[str] = ""
    env_panel: ClassVar[type[BaseEnvPanel] | None] = None
    parallelism: ClassVar[str] = "shared"
    # A promise that no call changes what a later one gives, so that the runs of an experiment may
    # share its host unchecked. A subclass does not inherit it.
    stateless: ClassVar[bool] = False
    default_per_step_budget_sec: ClassVar[float] = 30.0
    server_python: ClassVar[str | None] = None
    server_env: ClassVar[dict[str, str]] = {}
    startup_timeout: ClassVar[float] = 1800.0
    expected_vram_mb: ClassVar[int | None] = None
    expected_ram_mb: ClassVar[int | None] = None

    def get_tools(self) -> list[BaseCanvasNode]:
        """Return an instance of each node type. It comes before `initialize`, so loads nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_tools()")

    def get_containers(self) -> list[ContainerDef]:
        """Return the containers that all its nodes see in `ctx.containers`, with no grant."""
        return []

    def get_state_types(self) -> Sequence[type[BaseState]]:
        """Return subclasses of BaseState, which its own containers and any graph's may name."""
        return []

    def get_benchmarks(self) -> Sequence[Benchmark]:
        """Return the datasets that it can score predictions of, and write submissions for."""
        return ()

    def get_stopping_rule(self) -> StoppingRule | None:
        """Return the rule that `agentcanvas calibrate` derives a threshold for."""
        return None

    def save_navmesh(self, scene: Path, body: str, to: Path) -> dict[str, Any] | None:
        """Build a scene's navigation mesh for `agentcanvas navmesh`, and return facts about it.

        None leaves the scene to the next nodeset.
        """
        return None

    def set_up(self, assets: Path | None) -> None:
        """Install what it needs, for `agentcanvas setup`. It must ask no questions."""
        raise InputError(f"The nodeset '{self.name}' has nothing to set up.")

    def check_set_up(self) -> str | None:
        """Return a sentence on what `set_up` installed, or raise InputError with the fix."""
        return None

    async def initialize(self, **kwargs: Any) -> None:
        """Set up, once in each process that runs this nodeset's nodes."""

    async def prepare(self, nodes: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        """Load what the graph's (node type, config) pairs need; raising refuses the run.

        The result, such as {"models": [{"id": ..., "device": ...}]}, is recorded with the run.
        """
        return {}

    async def shutdown(self) -> None:
        """Release what `initialize` and `prepare` took."""

    async def get_eval_metadata(self) -> dict[str, Any]:
        """Return what an env with its own panel declares, such as `splits` and `step_budget`."""
        return {}

    async def list_episodes(self, split: str) -> Sequence[Episode | Mapping[str, Any]] | None:
        """Return a split's episodes in index order, loading no scene; or None if it cannot.

        Each is JSON data with episode_id, scene_id and instruction, all of which is hashed.
        To be asked under `--dataset` too, add the parameter `dataset`, with a default.
        """
        return None

    async def check_episodes(self, split: str, indices: list[int]) -> dict[str, Any] | None:
        """Raise InputError, naming every missing file, if these episodes cannot be played.

        It may add the parameters `dataset` and `node_types` (the graph's), each with a default.
        It may return conventions that hold for these episodes, to join those of the metadata.
        """
        return None


def conda_env_python(env_name: str, env_var: str | None = None) -> str | None:
    """Return the value of `env_var` if it is set, else the Python of that conda env, else None."""
    if env_var and os.environ.get(env_var):
        return os.environ[env_var]
    roots = [Path(sys.prefix), Path(sys.prefix).parent.parent]
    if os.environ.get("CONDA_EXE"):
        roots.insert(0, Path(os.environ["CONDA_EXE"]).parent.parent)
    roots += [Path(os.environ[v]) for v in ("CONDA_ROOT", "MAMBA_ROOT_PREFIX") if v in os.environ]
    homes = ("miniforge3", "miniconda3", "anaconda3", "mambaforge", "micromamba", ".conda")
    roots += [*(Path.home() / name for name in homes), Path("/opt/conda")]
    candidates = (root / "envs" / env_name / "bin" / "python" for root in roots)
    return next((str(python) for python in candidates if python.is_file()), None)
