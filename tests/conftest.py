import hashlib
import os
import signal

import pytest

from agentcanvas_flows.llm.call_record import CallRecord, use_call_record
from tests import forking
from tests.harness import TESTS, Bench, make_workspace
from tests.stack import brought_up

# A test that uses one of these starts a server, a browser or a model.
SLOW_FIXTURES = {"prefect_url", "dashboard", "page", "postgres_server", "server", "api", "host"}


def pytest_addoption(parser):
    quick = "leave out the tests that are marked slow, and skip one when it would start workers"
    parser.addoption("--quick", action="store_true", help=quick)


def pytest_configure(config):
    Bench.starts_processes = not config.getoption("--quick")
    # Most of the suite's time goes to starting processes, whose idle threads would also spin.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
    search_path = [str(TESTS / "startup"), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(search_path)
    # Started in the background or by nohup, we would pass these on as ignored to what we test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # The long files go first, so that pytest's workers end together.
    items.sort(key=lambda item: item.path.parent.name not in ("dashboard", "docs", "flows"))
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    """Keep the tests away from the user's Prefect database, caches and settings."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("PREFECT_API", "AGENTCANVAS_")) and "_TEST_" not in name:
            del os.environ[name]
    os.environ["PREFECT_HOME"] = str(home / "prefect")
    os.environ["AGENTCANVAS_CACHE"] = str(home / "cache")
    # Compiling the kernels takes a minute, so they are kept. numba would not notice an edit to a
    # kernel that another calls, so the folder is named for all their sources.
    kernels = [p.read_bytes() for p in sorted((TESTS.parent / "nodesets").rglob("*.py"))]
    digest = hashlib.sha256(b"".join(k for k in kernels if b"compiled" in k or b"numba" in k))
    kept = TESTS.parent / ".pytest_cache" / "d" / f"numba-{digest.hexdigest()[:12]}"
    kept.mkdir(parents=True, exist_ok=True)
    os.environ["NUMBA_CACHE_DIR"] = str(kept)
    # Or one test's calls would answer another's.
    os.environ["AGENTCANVAS_MODEL_CACHE"] = "off"
    forking.prepare()


@pytest.fixture(autouse=True)
def _own_call_record():
    """Keep the record of an earlier test's calls, which stays current, from this test."""
    use_call_record(CallRecord())


@pytest.fixture(scope="session")
def prefect_url(_private_home, tmp_path_factory):
    """One real Prefect server for the whole suite."""
    from agentcanvas_flows.flows.server import dedicated_server

    with dedicated_server(tmp_path_factory.mktemp("prefect") / "server.log", 0) as url:
        yield url


@pytest.fixture(scope="module")
def stack(prefect_url, tmp_path_factory):
    """`agentcanvas up`, joined to the suite's server."""
    folder = tmp_path_factory.mktemp("stack")
    bench = Bench(make_workspace(folder / "workspace"), folder / "outputs")
    with brought_up(bench, PREFECT_API_URL=prefect_url) as started:
        yield started


@pytest.fixture
def on_server(prefect_url, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    return prefect_url


@pytest.fixture
def bench(tmp_path):
    """A workspace with the probe and grid-world nodesets, and a folder for results."""
    return Bench(make_workspace(tmp_path / "workspace"), tmp_path / "outputs")
