"""Function agents: from a user's function and an env to an ordinary graph."""

from .naming import EnvChoice, is_agent_name, with_absolute_file
from .wiring import agent_graph

__all__ = ["EnvChoice", "agent_graph", "is_agent_name", "with_absolute_file"]
