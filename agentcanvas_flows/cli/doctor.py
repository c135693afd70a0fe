"""What `agentcanvas doctor` looks at, and how it reports. It loads neither Prefect nor torch."""

from __future__ import annotations

import asyncio
import os
import platform
import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

import httpx

from ..episodes.envs import FoundEnv
from ..errors import InputError, MissingExtraError, describe
from ..llm.profiles import ProfileStore, key_variables, missing_key
from ..nodes.catalog import NodesetEntry
from ..paths import cache_dir, data_dir, noted_server, out_folder, using_data
from ..resources.machine import measure, why_no_gpu
from ..runs.error_bus import ErrorBus
from ..runs.index import list_runs
from ..runs.index.location import URL_VARIABLE, Location
from ..runs.numerals import counted
from ..version import __version__
from ..workspace import Workspace, open_workspace
from .output import printable

_DISTRIBUTION = "agentcanvas-flows"
_DEVELOPERS_EXTRAS = ("dev", "bench")
_LOW_DISK_GB = 2
_SHOWN_LINES = 6
_INTERPRETER_S, _SERVER_S = 30, 5
_PROBE = "import platform, numpy; print(platform.python_version())"


@dataclass(frozen=True)
class Check:
    area: str
    name: str
    # "missing" limits what can be run; "broken" was set up, and does not work.
    status: Literal["ok", "missing", "broken"]
    detail: str
    fix: str | None = None


def examine(workspace: Path | None, out: Path | None, data: Path | None) -> list[Check]:
    opened, results, data = open_workspace(workspace), out_folder(out), data or data_dir()
    folder = str(data.expanduser().resolve()) if data else None
    # The bus keeps what envs log about their splits off the terminal.
    with using_data(folder), ErrorBus().bridging_logs():
        entries = sorted(opened.catalog.nodesets.values(), key=lambda entry: entry.name)
        set_ups = [check for entry in entries for check in _set_up(entry)]
        unready = {check.name for check in set_ups if check.status != "ok"}
        ready = [entry for entry in entries if entry.name not in unready]
        return [
            *_packages(),
            *_hardware(),
            *_nodesets(opened, entries),
            *set_ups,
            *(check for entry in ready for check in asyncio.run(_splits(entry))),
            *_profiles(opened),
            _index(results),
            _disk("results", results, "--out"),
            _disk("cache", cache_dir(), "AGENTCANVAS_CACHE"),
            _server(),
        ]


def _packages() -> Iterator[Check]:
    yield Check(
        "packages", _DISTRIBUTION, "ok", f"{__version__}, Python {platform.python_version()}"
    )
    groups: dict[str, list[str]] = {}
    for requirement in metadata.requires(_DISTRIBUTION) or ():
        extra = re.search(r"extra == ['\"](.+?)['\"]", requirement)
        name = re.split(r"[^\w.-]", requirement)[0]
        groups.setdefault(extra[1] if extra else "", []).append(name)
    for group in (group for group in groups if group not in _DEVELOPERS_EXTRAS):
        versions = {name: _version(name) for name in groups[group]}
        title, target = (f"extra {group}", f'".[{group}]"') if group else ("required", ".")
        if absent := [name for name, version in versions.items() if version is None]:
            fix = f"In a clone of {_DISTRIBUTION}, run: pip install {target}"
            detail = f"not installed: {', '.join(absent)}"
            yield Check("packages", title, "missing" if group else "broken", detail, fix)
        else:
            detail = ", ".join(f"{name} {version}" for name, version in versions.items())
            yield Check("packages", title, "ok", detail)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _hardware() -> Iterator[Check]:
    try:
        machine = measure()
    except ImportError as error:
        yield Check("hardware", "memory", "broken", str(error), "Install the required packages.")
        return
    for gpu in machine.gpus:
        detail = f"{gpu.name}, {gpu.free_mb:,} of {gpu.total_mb:,} MB free"
        yield Check("hardware", f"GPU {gpu.index}", "ok", detail)
    if not machine.gpus:
        fix = "Models run on the CPU. To use a GPU, check nvidia-smi and CUDA_VISIBLE_DEVICES."
        yield Check("hardware", "GPU", "missing", why_no_gpu(), fix)
    elif (_version("torch") or "").endswith("+cpu"):
        fix = "Install a CUDA build of torch."
        yield Check("hardware", "torch", "missing", "this build cannot use a GPU", fix)
    ram = f"{machine.ram_free_mb:,} of {machine.ram_total_mb:,} MB free"
    yield Check("hardware", "RAM", "ok", ram)


def _nodesets(workspace: Workspace, entries: list[NodesetEntry]) -> Iterator[Check]:
    yield Check("nodesets", "imported", "ok", ", ".join(entry.name for entry in entries))
    for failure in workspace.catalog.failures:
        fix = "Mend the file, or install what it imports."
        yield Check("nodesets", failure.name, "broken", str(failure), fix)
    yield from (_interpreter(entry) for entry in entries if entry.instance.server_python)


def _set_up(entry: NodesetEntry) -> Iterator[Check]:
    try:
        if found := entry.instance.check_set_up():
            yield Check("nodesets", entry.name, "ok", found)
    except InputError as error:
        yield Check("nodesets", entry.name, "missing", "It cannot run yet.", str(error))
    except Exception as error:  # noqa: BLE001 - reported; the other checks go on
        yield Check("nodesets", entry.name, "broken", describe(error), f"Mend {entry.file}.")


def _interpreter(entry: NodesetEntry) -> Check:
    python = os.path.expanduser(str(entry.instance.server_python))  # noqa: PTH111 - keeps "./"
    own = {str(k): str(v) for k, v in (entry.instance.server_env or {}).items()}
    try:
        done = subprocess.run(
            [python, "-c", _PROBE],
            env=os.environ | own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_INTERPRETER_S,
        )
    except OSError as error:
        cause = str(error.strerror)
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_INTERPRETER_S} s"
    else:
        if done.returncode == 0:
            return Check("nodesets", entry.name, "ok", f"{python} is Python {done.stdout.strip()}")
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    fix = f"Install Python 3.8 or newer with NumPy there, or change server_python in {entry.file}."
    status: Literal["missing", "broken"] = "missing" if entry.bundled else "broken"
    return Check("nodesets", entry.name, status, f"its interpreter {python} fails: {cause}", fix)


async def _splits(entry: NodesetEntry) -> list[Check]:
    try:
        env = await FoundEnv.of(entry) if entry.is_env else None
    except InputError as error:
        return [Check("data", entry.name, "broken", str(error), f"Mend {entry.file}.")]
    if env is None:
        return []
    splits = list(env.declared.splits)
    if not splits and entry.is_native_env:
        # It finds its splits among its files. Asking for the usual one tells which are missing.
        splits = [env.declared.default_split]
    return [await _split(env, split) for split in splits]


async def _split(env: FoundEnv, split: str) -> Check:
    name, listed = f"{env.entry.name} {split}", ""
    try:
        listing = await env.listing({"split": split})
        if listing is None:
            detail = f"not listed, so not checked; try: agentcanvas check-env {env.entry.name}"
            return Check("data", name, "ok", detail)
        if not listing:
            raise InputError("It has no episodes.")
        if env.declared.default_episode_count:
            await env.check_episodes(split, [0])
            return Check("data", name, "ok", "any number of episodes can be played")
        listed = f"It lists {counted(len(listing), 'episode')}, but not all can be played. "
        await env.check_episodes(split, list(range(len(listing))))
    except MissingExtraError as error:
        return Check("data", name, "missing", "It needs an extra.", str(error))
    except InputError as error:
        fix = "Put its files in a folder, and name that with --data or AGENTCANVAS_DATA."
        return Check("data", name, "missing", f"{listed}{error}", fix)
    return Check("data", name, "ok", f"{counted(len(listing), 'episode')} can be played")


def _profiles(workspace: Workspace) -> Iterator[Check]:
    try:
        store = ProfileStore.read(workspace.roots)
    except InputError as error:
        fix = "Mend the workspace's profiles.json, or AGENTCANVAS_LLM_PROFILE."
        yield Check("profiles", "profiles.json", "broken", str(error), fix)
        return
    for name, profile in store.profiles.items():
        detail = f"{profile['provider']} {profile['model']}" + " (active)" * (name == store.active)
        if missing_key(profile):
            fix = f"Set {key_variables(profile)[0]}."
            yield Check("profiles", name, "missing", f"{detail} has no key", fix)
        else:
            yield Check("profiles", name, "ok", detail)
    for warning in store.warnings:
        yield Check("profiles", "profiles.json", "missing", warning, "Mend or remove that key.")


def _index(out: Path) -> Check:
    location = Location.of(out)
    if location.is_own_file and not location.file.exists():
        return Check("storage", "index", "ok", f"{location} is made when it is first needed")
    listed = list_runs(out)
    if not listed.warnings:
        return Check(
            "storage", "index", "ok", f"{location}, with {counted(len(listed.runs), 'run')}"
        )
    fix = "Run: agentcanvas reindex" if location.is_own_file else f"Mend or unset {URL_VARIABLE}."
    return Check("storage", "index", "broken", " ".join(listed.warnings), fix)


def _disk(name: str, folder: Path, option: str) -> Check:
    existing = next(p for p in (folder, *folder.absolute().parents) if os.access(p, os.F_OK))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        fix = f"Name another folder with {option}."
        return Check("storage", name, "broken", f"{folder} cannot be written", fix)
    free_gb = shutil.disk_usage(existing).free / 2**30
    detail = f"{folder}, {free_gb:,.1f} GB free"
    if free_gb < _LOW_DISK_GB:
        return Check("storage", name, "missing", detail, f"Make room, or move it with {option}.")
    return Check("storage", name, "ok", detail)


def _server() -> Check:
    configured = os.environ.get("PREFECT_API_URL", "").strip()
    url = configured or (noted_server() or {}).get("api_url")
    start = "To queue runs and watch them in a browser, run: agentcanvas up"
    if not url:
        return Check("servers", "Prefect", "missing", "none; `eval` uses an embedded one", start)
    shown = re.sub(r"[^/]*@", "", url)
    try:
        status = httpx.get(
            f"{url.rstrip('/')}/health", timeout=_SERVER_S, trust_env=False
        ).status_code
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError):
        status = None
    if status in (200, 401, 403):
        asks = "" if status == 200 else ", and asks for credentials, which were not tried"
        return Check("servers", "Prefect", "ok", f"{shown} answers{asks}")
    detail = f"{shown} does not answer" + (f" as Prefect's API (HTTP {status})" if status else "")
    if configured:
        fix = "Start it, or unset PREFECT_API_URL. The address ends in /api."
        return Check("servers", "Prefect", "broken", detail, fix)
    return Check("servers", "Prefect", "missing", detail, start)


def print_checks(checks: list[Check]) -> None:
    for area in dict.fromkeys(check.area for check in checks):
        print(area.capitalize())
        for check in _with_splits_merged([c for c in checks if c.area == area]):
            print(printable(_entry(check)))


def _entry(check: Check) -> str:
    label: str = check.status
    if label == "missing":
        label = "low" if check.area == "storage" else "optional"
    lines = f"{check.name}: {check.detail}".splitlines()
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = ["... (--json gives the rest)"]
    if check.fix:
        lines.append(check.fix if label == "optional" else f"Fix: {check.fix}")
    return f"  {label:8} " + textwrap.indent("\n".join(lines), " " * 11).lstrip()


def _with_splits_merged(checks: list[Check]) -> list[Check]:
    """Make one entry of the splits of an env whose gaps differ only in the split's name."""
    merged: dict[object, Check] = {}
    for position, check in enumerate(checks):
        if (check.area, check.status) != ("data", "missing"):
            merged[position] = check
            continue
        env, _, split = check.name.partition(" ")
        gap = re.sub(rf"(?<![^\W_]){re.escape(split)}(?![^\W_])", "<split>", check.detail)
        if first := merged.get((env, gap)):
            merged[env, gap] = replace(first, name=f"{first.name}, {split}", detail=gap)
        else:
            merged[env, gap] = check
    return list(merged.values())
