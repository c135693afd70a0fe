import shutil
import subprocess
import sys
from dataclasses import dataclass

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import Bench, make_workspace
from tests.reference_data import REPO
from tests.stack import started

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@dataclass
class Dashboard:
    bench: Bench
    url: str
    token: str


@pytest.fixture(scope="package")
def dashboard(_private_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    bench = Bench(make_workspace(folder / "workspace"), folder / "outputs")
    shutil.copy(REPO / "workspace/nodesets/corridor.py", bench.workspace / "nodesets")
    with started(bench, "dashboard", "--port", 0) as stack:
        yield Dashboard(bench, stack.address("Dashboard"), stack.token)


@pytest.fixture
def page(request):
    """Playwright runs an event loop in this thread, so it lasts no longer than a test."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on PATH")
    strays, errors = [], []

    def local_only(route):
        strays.append(route.request.url)
        route.abort()

    expect.set_options(timeout=45_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        opened = browser.new_page(viewport={"width": 1920, "height": 1080})
        opened.set_default_timeout(45_000)
        opened.route(lambda url: not url.startswith("http://127.0.0.1:"), local_only)
        opened.on("pageerror", lambda error: errors.append(str(error)))
        if "dashboard" in request.fixturenames:
            served = request.getfixturevalue("dashboard")
            # It shares the page's cookies.
            opened.request.get(f"{served.url}/?token={served.token}", max_redirects=0)
        yield opened
        crashes = opened.get_by_test_id("stException").all_inner_texts()
        browser.close()
    assert not strays and not crashes and not errors


@pytest.fixture(params=["idle", pytest.param("busy", marks=pytest.mark.soak)])
def machine(request):
    """Users run the dashboard beside evaluations, so races are also tried with every core busy."""
    count = len(psutil.Process().cpu_affinity()) if request.param == "busy" else 0
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    yield request.param
    for spinner in spinners:
        spinner.kill()
        spinner.wait()
