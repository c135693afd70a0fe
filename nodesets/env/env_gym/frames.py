"""Rendering an env to an array, also on a machine that has no display."""

from __future__ import annotations

import ctypes.util
import os
import sys
from typing import Any

import numpy as np

from agentcanvas_flows.nodes import InputError

_MUJOCO_LIBRARIES = {"egl": "EGL", "osmesa": "OSMesa"}
_EGL_CUDA_DEVICE_NV = 0x323A
_INSTALL = (
    "Without a display, MuJoCo needs EGL or OSMesa. On Debian or Ubuntu, run: "
    "apt install libegl1 libgl1-mesa-dri; or install libosmesa6 and set MUJOCO_GL=osmesa."
)


def _is_headless() -> bool:
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.platform == "linux" and not has_display


def choose_backend() -> None:
    """Libraries read their choice when they are imported, so this comes before the env's module."""
    chosen = os.environ.get("MUJOCO_GL", "").lower()
    if chosen in _MUJOCO_LIBRARIES and not ctypes.util.find_library(_MUJOCO_LIBRARIES[chosen]):
        library = f"lib{_MUJOCO_LIBRARIES[chosen]}"
        raise InputError(f"MUJOCO_GL is {chosen}, but {library} is not installed. {_INSTALL}")
    if _is_headless():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if not chosen and _is_headless():
        present = (name for name, lib in _MUJOCO_LIBRARIES.items() if ctypes.util.find_library(lib))
        if backend := next(present, None):
            os.environ["MUJOCO_GL"] = backend


def choose_gpu() -> None:
    """Have MuJoCo render on the GPU that CUDA shows. EGL would take the machine's first."""
    shown = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    if not shown or os.environ.get("MUJOCO_GL", "").lower() != "egl":
        return
    # Among several GPUs, the user's choice stands.
    if len(shown) > 1 and "MUJOCO_EGL_DEVICE_ID" in os.environ:
        return
    numbers = _cuda_numbers()
    if 0 in numbers:
        os.environ["MUJOCO_EGL_DEVICE_ID"] = str(numbers.index(0))
    elif shown[0].isdecimal() and int(shown[0]) < len(numbers):
        os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", shown[0])


def _cuda_numbers() -> list[int | None]:
    """Return CUDA's number for each of EGL's devices, which have an order of their own."""
    from ctypes import CFUNCTYPE, byref, c_int, c_ssize_t, c_uint, c_void_p

    try:
        find = ctypes.CDLL(ctypes.util.find_library("EGL") or "libEGL.so.1").eglGetProcAddress
    except OSError:
        return []
    find.restype = c_void_p
    listing, asking = find(b"eglQueryDevicesEXT"), find(b"eglQueryDeviceAttribEXT")
    if not listing or not asking:
        return []
    devices, count, number = (c_void_p * 64)(), c_int(), c_ssize_t()
    CFUNCTYPE(c_uint, c_int, c_void_p, c_void_p)(listing)(len(devices), devices, byref(count))
    ask = CFUNCTYPE(c_uint, c_void_p, c_int, c_void_p)(asking)
    return [
        number.value if ask(device, _EGL_CUDA_DEVICE_NV, byref(number)) else None
        for device in devices[: count.value]
    ]


def render(env: Any) -> np.ndarray:
    is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    # Its default needs a window, and ends the process if it gets none.
    if is_mujoco and _is_headless() and os.environ.get("MUJOCO_GL") not in _MUJOCO_LIBRARIES:
        raise InputError(f"The env cannot render. {_INSTALL}")
    try:
        frame = np.asarray(env.render())
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"The env cannot render ({cause}). {_INSTALL * is_mujoco}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise InputError("The env gives no RGB frame. It needs the render mode rgb_array.")
    return np.ascontiguousarray(frame[..., :3])
