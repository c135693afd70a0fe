"""Makes the bundled nodesets importable as `agentcanvas_flows.nodesets.<role>.<name>`."""

import os

from .paths import BUNDLED, cache_dir

__path__ = [str(BUNDLED / "nodesets")]
# numba keeps compiled code beside its source, which in a shared install is read-only.
if not os.access(__path__[0], os.W_OK):
    os.environ.setdefault("NUMBA_CACHE_DIR", str(cache_dir() / "numba"))
