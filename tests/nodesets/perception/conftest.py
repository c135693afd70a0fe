from functools import cache
from typing import Any, NamedTuple

import pytest


class Saved(NamedTuple):
    folder: str
    network: Any
    processor: Any


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives a tiny model by the name of its function in `tiny`."""
    from tests.nodesets.perception import tiny

    @cache
    def save(name):
        tiny.torch.manual_seed(0)
        folder, (network, processor) = tmp_path_factory.mktemp(name), getattr(tiny, name)()
        network.save_pretrained(folder)
        processor.save_pretrained(folder)
        return Saved(str(folder), network.eval(), processor)

    return save


@pytest.fixture
def nodes(monkeypatch):
    from tests.nodesets.perception.tiny import Nodes

    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "off")
    return Nodes()
