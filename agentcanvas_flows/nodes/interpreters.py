"""Finding the interpreter of a conda environment, for `server_python`."""

from __future__ import annotations

import os
import sys
from pathlib import Path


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
