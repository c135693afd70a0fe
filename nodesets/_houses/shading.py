"""Fixed lighting, baked into vertex colours so that plain-coloured shapes show their form."""

from __future__ import annotations

import numpy as np

_TO_LIGHT = np.array([0.36, 0.86, 0.16])


def shade(colors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """RGB in 0..255 darkened by (N, 3) normals in Habitat's frame, of any length."""
    unit = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
    brightness = np.minimum(0.8 + 0.25 * (unit @ _TO_LIGHT), 1.0)
    return np.rint(colors * brightness[:, None]).astype(np.uint8)
