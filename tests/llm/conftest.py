import pytest

from agentcanvas_flows.llm import pacing, served
from tests.llm.model_server import model_server
from tests.nodes.builtin.rig import model  # noqa: F401


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST_PAUSE_S", 0.01)
    # A later server may get the port of an earlier one.
    served._refused.clear()
    served._answered.clear()
    with model_server() as started:
        yield started
