"""What a job is charged: its measured peak, else what it declares."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..files import read_json, write_json
from ..graph.plan import PlanNode
from ..nodes.catalog import NodesetEntry
from .machine import Gpu, Machine, host_folder, why_no_gpu

PEAKS_FORMAT = 1
_PEAKS_KEPT = 5
_MARGIN = 1.1
# The margin stops here, or a job that has run would wait for a device that is wholly empty.
_FULL = 0.9
_NAMES_A_MODEL = re.compile(r"model|checkpoint|ckpt|weights|revision|dtype|quant|device")


@dataclass(frozen=True)
class Demand:
    # Jobs with one key share their measured peaks.
    key: str = ""
    vram_mb: int = 0
    ram_mb: int = 0
    exclusive: bool = False
    # A node takes a GPU if there is one, although how much of it may be unknown.
    prefers_gpu: bool = False
    # The request itself asks for a GPU.
    insists: bool = False
    # The highest N of the nodes' `device: cuda:N`. Above 0, the graph chooses its own GPU.
    device_number: int = 0

    @property
    def wants_gpu(self) -> bool:
        return bool(self.vram_mb or self.exclusive or self.prefers_gpu)

    @property
    def is_nothing(self) -> bool:
        return not (self.ram_mb or self.wants_gpu)

    def asking(self, vram_mb: int, exclusive: bool) -> Demand:
        """Return it with the request's own options applied."""
        insists = bool(vram_mb or exclusive)
        return replace(self, vram_mb=vram_mb or self.vram_mb, exclusive=exclusive, insists=insists)

    def gpus_of(self, machine: Machine) -> list[Gpu]:
        """Return the GPUs that it could ever run on."""
        number = self.device_number
        named = machine.cuda_indices[number : number + 1]
        allowed = [gpu for gpu in machine.gpus if not number or gpu.index in named]
        return [gpu for gpu in allowed if self.wants_gpu and gpu.total_mb >= self.vram_mb]

    def variables(self, machine: Machine, gpu: Gpu) -> dict[str, str]:
        """Return the variables that show a process its GPU, by index: UUIDs can crash vLLM."""
        shown = machine.cuda_indices if self.device_number else [gpu.index]
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, shown)),
            # CUDA would put the fastest first, where NVML goes by the bus.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }


def declared(copies: Sequence[tuple[NodesetEntry, int]], nodes: Sequence[PlanNode]) -> Demand:
    """Return the demand of these nodesets, each loaded so many times, for these nodes."""
    vram_mb = ram_mb = 0
    devices: set[str] = set()
    identity = []
    for entry, count in copies:
        models = [_model_settings(entry, node) for node in nodes if node.type in entry.tools]
        named = {str(m["device"]).strip().lower() or "auto" for m in models if "device" in m}
        vram, ram = _expected(entry, "expected_vram_mb"), _expected(entry, "expected_ram_mb")
        vram_mb += 0 if named == {"cpu"} else vram * count
        ram_mb += ram * count
        devices |= named
        distinct = sorted({json.dumps(m, sort_keys=True, default=str) for m in models if m})
        identity.append([entry.name, count, vram, ram, distinct])
    numbers = [int(found[1]) for d in devices if (found := re.fullmatch(r"cuda:(\d{1,4})", d))]
    return Demand(
        key=hashlib.sha256(json.dumps(sorted(identity)).encode()).hexdigest()[:24],
        vram_mb=vram_mb,
        ram_mb=ram_mb,
        prefers_gpu=any(device.startswith(("auto", "cuda")) for device in devices),
        device_number=max(numbers, default=0),
    )


def charged(demand: Demand, machine: Machine) -> Demand:
    """Return the demand by its peaks on this machine. Raise InputError if it can never fit."""
    peaks = _stored_peaks(demand.key) or [(0, 0)]
    vram_mb, ram_mb = max(vram for vram, _ in peaks), max(ram for _, ram in peaks)
    if ram_mb:
        charge = min(ram_mb * _MARGIN, machine.ram_allowed_mb * _FULL)
        demand = replace(demand, ram_mb=round(charge))
    _check_ram(demand.ram_mb, machine)
    if not machine.gpus:
        if demand.insists:
            fix = "Leave out marginal_vram_mb and exclusive_gpu, or use another machine."
            raise InputError(f"The run asks for a GPU, but {why_no_gpu()}. {fix}")
        # Only the nodeset knows whether it can do without.
        return Demand(demand.key, ram_mb=demand.ram_mb)
    possible = Demand(prefers_gpu=True, device_number=demand.device_number).gpus_of(machine)
    if not possible:
        last = len(machine.cuda_indices) - 1
        beyond = demand.device_number > last
        cause = f"the GPUs here end at cuda:{last}" if beyond else "NVML cannot measure that GPU"
        raise InputError(
            f"A node has the device cuda:{demand.device_number}, but {cause}. Use auto."
        )
    largest = max(gpu.total_mb for gpu in possible)
    if vram_mb:
        charge = max(vram_mb, min(vram_mb * _MARGIN, largest * _FULL))
        demand = replace(demand, vram_mb=round(charge))
    if demand.vram_mb > largest:
        source = "measured earlier" if vram_mb else "marginal_vram_mb or expected_vram_mb"
        raise InputError(
            f"The graph needs {demand.vram_mb:,} MB of GPU memory ({source}), and the largest "
            f"GPU here has {largest:,}. Use fewer workers, a smaller model or a larger GPU."
        )
    return demand


def spread(
    demand_of: Callable[[int], Demand], lanes: int, machine: Machine, gpu_count: int | None
) -> list[Demand]:
    """Return a charge for each GPU that a run takes. The n-th of N holds lanes n, n + N, ...

    `demand_of` gives the demand of so many lanes. Without a `gpu_count`, the run takes as few GPUs
    as it fits on.
    """
    if gpu_count and gpu_count > len(machine.gpus):
        have = f"only {len(machine.gpus)} can be used here" if machine.gpus else why_no_gpu()
        raise InputError(f"--gpus {gpu_count}: {have}.")
    chooses_its_own = demand_of(lanes).device_number > 0
    if gpu_count and chooses_its_own:
        raise InputError("--gpus cannot place a graph whose nodes name a cuda:N. Use auto.")
    most = 1 if chooses_its_own else max(1, min(lanes, len(machine.gpus)))
    refusals = []
    for count in [min(gpu_count, lanes)] if gpu_count else range(1, most + 1):
        demands = [demand_of(len(range(number, lanes, count))) for number in range(count)]
        try:
            return _charged_together(demands, machine, on_gpus=bool(gpu_count) or count > 1)
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def store_peak(key: str, vram_mb: int, ram_mb: int) -> None:
    """Note the most memory that a run took, for later demands with this key."""
    peaks = [*_stored_peaks(key), (vram_mb, ram_mb)][-_PEAKS_KEPT:]
    _peaks_file(key).parent.mkdir(parents=True, exist_ok=True)
    rows = [{"vram_mb": vram, "ram_mb": ram} for vram, ram in peaks]
    write_json(_peaks_file(key), {"format": PEAKS_FORMAT, "runs": rows})


def _peaks_file(key: str) -> Path:
    return host_folder() / "peaks" / f"{key}.json"


def _stored_peaks(key: str) -> list[tuple[int, int]]:
    """Return the last runs' VRAM and RAM in MB, or none from a damaged or unknown file."""
    try:
        stored = read_json(_peaks_file(key))
        rows = stored["runs"] if stored["format"] == PEAKS_FORMAT else []
        return [(max(0, int(row["vram_mb"])), max(0, int(row["ram_mb"]))) for row in rows]
    except (InputError, KeyError, TypeError, ValueError, OverflowError):
        return []


def _charged_together(demands: list[Demand], machine: Machine, on_gpus: bool) -> list[Demand]:
    charges = [charged(replace(d, prefers_gpu=d.prefers_gpu or on_gpus), machine) for d in demands]
    _check_ram(sum(charge.ram_mb for charge in charges), machine)
    needs = sorted((charge.vram_mb for charge in charges), reverse=True)
    sizes = sorted((gpu.total_mb for gpu in machine.gpus), reverse=True)
    if any(need > size for need, size in zip(needs, sizes, strict=False)):
        raise InputError(
            f"The workers need GPUs of {needs} MB, and those here have {sizes}. Use fewer workers."
        )
    return charges


def _check_ram(ram_mb: int, machine: Machine) -> None:
    if ram_mb > machine.ram_allowed_mb:
        has = "this job or container may use" if machine.ram_limit else "this machine has"
        raise InputError(
            f"The graph needs {ram_mb:,} MB of RAM, and {has} {machine.ram_allowed_mb:,}. Use "
            "fewer workers, or correct the nodesets' expected_ram_mb."
        )


def _model_settings(entry: NodesetEntry, node: PlanNode) -> dict[str, object]:
    tool = entry.tools[node.type]
    defaults = {field.name: field.default for field in tool.ui_config.config_fields}
    given = {name: value for name, value in node.config.items() if value is not None}
    settings = {**defaults, **(tool.default_config or {}), **given}
    return {name: value for name, value in settings.items() if _NAMES_A_MODEL.search(name)}


def _expected(entry: NodesetEntry, attribute: str) -> int:
    value = getattr(entry.instance, attribute) or 0
    if not isinstance(value, (int, float)) or not 0 <= value < 2**40:
        raise InputError(f"{entry.file}: {attribute} is {value!r}; expected a number of MB.")
    return round(value)
