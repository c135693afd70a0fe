"""Function agents: from a user's function and an env to an ordinary graph."""

from .capture import is_agent_name, is_agent_object, is_server_name, with_absolute_file
from .env_ports import EnvChoice
from .wiring import agent_graph

__all__ = [
    "EnvChoice",
    "agent_graph",
    "is_agent_name",
    "is_agent_object",
    "is_server_name",
    "with_absolute_file",
]
