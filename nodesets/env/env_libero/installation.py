"""Installing LIBERO's packages and assets, checking them, and importing it without a prompt."""

from __future__ import annotations

import ctypes.util
import hashlib
import importlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from agentcanvas_flows.nodes import InputError, cache_dir

from ..env_gym import frames

logger = logging.getLogger(__name__)

SET_UP = "Run: agentcanvas setup env_libero"
# These are installed without their dependencies, which would bring torch and a training stack.
PINNED = {"hf-libero": "0.1.4", "robosuite": "1.4.0", "bddl": "1.0.1"}
# What they do import, beyond our own dependencies, by module.
_NEEDED = {
    "cv2": "opencv-python-headless",
    "easydict": "easydict",
    "future": "future",
    "gymnasium": "gymnasium",
    "mujoco": "mujoco==3.3.0",
    "termcolor": "termcolor",
}
# 3.3.3 changed the lighting, and 3.4.0 how objects settle.
_LAST_MUJOCO = (3, 3, 2)
_DATASET = "lerobot/libero-assets"
_FOLDERS = (
    "articulated_objects",
    "scenes",
    "stable_hope_objects",
    "stable_scanned_objects",
    "textures",
    "turbosquid_objects",
)
# What `hash_of` gives for the assets of LIBERO's repository, at commit 8f1084e.
ORIGINAL_ASSETS = "89e231ea406de957"


def set_up(source: Path | None) -> None:
    """Install what is missing. The assets come from `source`, or else from their makers."""
    if source is not None:
        _check_folders(source, "Name LIBERO's folder libero/libero/assets, or a copy of it.")
    _install([name for module, name in _NEEDED.items() if not find_spec(module)])
    _install([f"{n}=={v}" for n, v in PINNED.items() if not _version(n)], "--no-deps")
    check_packages()
    if source is not None or not all((assets_folder() / name).is_dir() for name in _FOLDERS):
        _install_assets(source)


def describe() -> str:
    """Return a sentence that says what is installed, or raise InputError."""
    found = check(any_mujoco=False)
    origin = "the original ones" if found["assets"] == ORIGINAL_ASSETS else "not the original ones"
    return f"It runs on MuJoCo {found['mujoco']}. The assets in {assets_folder()} are {origin}."


def check(any_mujoco: bool) -> dict[str, str]:
    """Raise InputError unless LIBERO can be played. Return its versions and its assets' hash."""
    check_packages()
    mujoco = metadata.version("mujoco")
    if tuple(map(int, re.findall(r"\d+", mujoco)[:3])) > _LAST_MUJOCO and not any_mujoco:
        raise InputError(
            f"MuJoCo {mujoco} changes LIBERO's tasks: versions after 3.3.2 light the scenes "
            "differently, and from 3.4.0 objects settle elsewhere. Run: pip install mujoco==3.3.0. "
            "To play that other benchmark, use --set reset.any_mujoco=true."
        )
    gl_backend()
    _check_folders(assets_folder(), SET_UP)
    assets = _cached_hash(assets_folder())
    if assets != ORIGINAL_ASSETS:
        logger.warning(
            "The files in %s are not exactly LIBERO's original assets, so the scenes may differ "
            "from those of published scores.",
            assets_folder(),
        )
    return {"mujoco": mujoco, "libero": PINNED["hf-libero"], "assets": assets}


def check_packages() -> None:
    absent = [name for name in PINNED if not _version(name)]
    absent += [name for module, name in _NEEDED.items() if not find_spec(module)]
    if absent:
        raise InputError(f"LIBERO is not set up: it lacks {', '.join(absent)}. {SET_UP}")
    for name, wanted in PINNED.items():
        if _version(name) != wanted:
            raise InputError(
                f"LIBERO needs {name} {wanted}, and {_version(name)} is installed. "
                f"Run: pip install --no-deps {name}=={wanted}"
            )


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _install(requirements: list[str], *options: str) -> None:
    if not requirements:
        return
    if find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install", "--no-input", "--no-compile"]
    elif uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable]
    else:
        raise InputError(f"Setting LIBERO up needs pip. Run: {sys.executable} -m ensurepip")
    print(f"Installing {', '.join(requirements)}.", flush=True)
    command += ["--quiet", *options, *requirements]
    if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise InputError(f"{', '.join(requirements)} could not be installed. The reason is above.")
    importlib.invalidate_caches()


def package_folder() -> Path:
    """Return the folder with LIBERO's task files, without importing it."""
    check_packages()
    return Path(str(metadata.distribution("hf-libero").locate_file("libero/libero")))


def assets_folder() -> Path:
    return cache_dir().absolute() / "libero" / "assets"


def _check_folders(folder: Path, fix: str) -> None:
    if not folder.is_dir():
        raise InputError(f"LIBERO's assets are not in {folder}, which is no folder. {fix}")
    if absent := [name for name in _FOLDERS if not (folder / name).is_dir()]:
        raise InputError(f"LIBERO's assets in {folder} lack {', '.join(absent)}. {fix}")


def _install_assets(source: Path | None) -> None:
    """Copy or download the assets. They take their place only once they are whole."""
    target = assets_folder()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        fresh = Path(scratch, "fresh")
        shutil.copytree(source or _download(), fresh, copy_function=shutil.copyfile)
        # A copy of a read-only folder could not be moved or replaced.
        for folder, _, _ in os.walk(fresh):
            Path(folder).chmod(0o755)
        _check_folders(fresh, "Name a whole copy with --assets.")
        if os.path.lexists(target):
            target.rename(Path(scratch, "old"))
        fresh.rename(target)


def _download() -> Path:
    _install([] if find_spec("huggingface_hub") else ["huggingface_hub"])
    from huggingface_hub import snapshot_download

    print(f"Downloading the Hugging Face dataset {_DATASET}.", flush=True)
    try:
        return Path(snapshot_download(_DATASET, repo_type="dataset"))
    except Exception as error:
        raise InputError(
            f"The dataset {_DATASET} could not be downloaded ({type(error).__name__}: "
            f"{error!s:.200}). Try again, or name the folder libero/libero/assets of a clone of "
            "github.com/Lifelong-Robot-Learning/LIBERO with --assets."
        ) from error


def _files_in(folder: Path) -> list[str]:
    """Return the assets' names, without what a download puts beside them."""
    names = (
        Path(place, file).relative_to(folder).as_posix()
        for place, _, files in os.walk(folder, followlinks=True)
        for file in files
    )
    return sorted(name for name in names if not re.search(r"(^|/)\.|^README", name))


def hash_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in _files_in(folder):
        digest.update(os.fsencode(name) + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()[:16]


def _cached_hash(folder: Path) -> str:
    stats = ((name, (folder / name).stat()) for name in _files_in(folder))
    seen = repr([(name, stat.st_size, stat.st_ctime_ns) for name, stat in stats])
    note = folder.with_name(f"hash-1-{hashlib.sha256(seen.encode()).hexdigest()[:16]}")
    if note.is_file() and (known := note.read_text()):
        return known
    found = hash_of(folder)
    if os.access(note.parent, os.W_OK):
        note.write_text(found)
    return found


def gl_backend() -> str:
    """Return the name of the OpenGL backend that MuJoCo renders with, which needs no window."""
    if sys.platform != "linux":
        return "cgl" if sys.platform == "darwin" else "glfw"
    chosen = os.environ.get("MUJOCO_GL", "").lower()
    libraries = {"egl": "EGL", "osmesa": "OSMesa"}
    for name in [chosen] if chosen in libraries else libraries:
        if ctypes.util.find_library(libraries[name]):
            return name
    raise InputError(
        "LIBERO's cameras need EGL or OSMesa. On Debian or Ubuntu, run: apt install libegl1 "
        "libgl1-mesa-dri; or install libosmesa6 and set MUJOCO_GL=osmesa."
    )


def import_libero() -> None:
    """Import LIBERO's envs, with our assets and none of the user's own settings for it."""
    os.environ["MUJOCO_GL"] = gl_backend()
    frames.choose_gpu()
    # Without this module, robosuite warns and opens a log in /tmp that only one user can write.
    sys.modules.setdefault("robosuite.macros_private", ModuleType("robosuite.macros_private"))
    # robosuite takes EGL's device numbers for CUDA's, and refuses a right choice.
    before = {n: os.environ.pop(n, None) for n in ("LIBERO_CONFIG_PATH", "MUJOCO_EGL_DEVICE_ID")}
    try:
        with tempfile.TemporaryDirectory() as config:
            # LIBERO asks questions on standard input unless it finds this file.
            Path(config, "config.yaml").write_text("{}")
            os.environ["LIBERO_CONFIG_PATH"] = config
            vars(importlib.import_module("libero.libero"))["_assets_path_cache"] = str(
                assets_folder()
            )
            importlib.import_module("libero.libero.envs")
    finally:
        os.environ.pop("LIBERO_CONFIG_PATH", None)
        os.environ.update({name: value for name, value in before.items() if value is not None})
