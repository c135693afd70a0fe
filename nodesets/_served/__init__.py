"""Policy servers as function agents: `openpi:ws://HOST:PORT` and `vla-eval:ws://HOST:PORT`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from agentcanvas_flows.nodes import InputError, MissingExtraError, suggest


def served_agent(protocol: str, observed: Sequence[str], env_settings: Mapping[str, Any]) -> type:
    """Return a new agent class for one node, whose `obs` has these keys."""
    try:
        import msgpack  # noqa: F401
        from websockets.exceptions import ProxyError  # noqa: F401 - since release 15
    except ImportError:
        raise MissingExtraError("A policy server", "servers") from None
    from .agent import ServedAgent
    from .protocols import PROTOCOLS

    if protocol not in PROTOCOLS:
        raise InputError(
            f"There is no policy server's protocol '{protocol}'.{suggest(protocol, PROTOCOLS)} "
            "Name a server as in openpi:ws://HOST:PORT."
        )
    given = {"protocol": PROTOCOLS[protocol], "observed": observed, "env_settings": env_settings}
    return type(protocol, (ServedAgent,), given)
