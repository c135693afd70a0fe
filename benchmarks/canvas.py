"""The canvas in Chromium: opening a large graph, and dragging a node in a very large one."""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page

import agentcanvas_flows as acf

from .dashboard import dashboard_page
from .measuring import example_workspace, verdict

# Counts the frames that the browser draws while the node is really moving.
_COUNT_FRAMES = """(node) => {
  const [began, seen] = [performance.now(), new Set()];
  const look = () => {
    seen.add(node.style.transform);
    window.framesASecond = (1000 * seen.size) / (performance.now() - began);
    requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
}"""


def layered(count: int) -> acf.Graph:
    """Columns of ten nodes, each wired to two of the next column, with no positions."""
    graph = acf.Graph.model_validate({"eval_graph": False})
    for number in range(count):
        graph.add(f"n{number}", "probe__add" if number >= 10 else "probe__const", value=1)
        if number >= 10:
            graph.connect(f"n{number - 10}.value", f"n{number}.a")
            graph.connect(f"n{number - 10 - number % 10 + (number + 1) % 10}.value", f"n{number}.b")
    return graph


def largest_graph() -> acf.Graph:
    """AgentCanvas's largest, if the reference data is at hand; else one of as many nodes."""
    files = Path(os.environ.get("AGENTCANVAS_TEST_DATA", "-")).rglob("aoplanner_ce.json")
    return next(map(acf.load_graph, files), None) or layered(63)


def seconds_to_open(page: Page, url: str) -> float:
    """Return the time until the wires have been routed."""
    began = time.perf_counter()
    page.goto(url)
    page.locator(".react-flow[aria-busy=false] .wire").first.wait_for(state="attached")
    return time.perf_counter() - began


def drag(page: Page, url: str) -> tuple[float, float]:
    """Return a drag's frames a second, and the seconds from the drop until wires are routed."""
    seconds_to_open(page, url)
    page.wait_for_timeout(1000)
    node = page.locator(".react-flow__node:has([data-node=n15])")
    node.hover()
    box = node.bounding_box() or {"x": 0, "y": 0}
    page.mouse.down()
    node.evaluate(_COUNT_FRAMES)
    page.mouse.move(box["x"] + 300, box["y"] + 200, steps=200)
    rate = page.evaluate("window.framesASecond")
    dropped = time.perf_counter()
    page.mouse.up()
    page.locator(".react-flow[aria-busy=false]:not(:has(.dragging))").wait_for()
    return float(rate), time.perf_counter() - dropped


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        graphs = example_workspace(Path(name) / "workspace") / "graphs"
        made = {"small": layered(20), "large": largest_graph(), "huge": layered(300)}
        for stem, graph in made.items():
            acf.save_graph(graph, graphs / f"{stem}.json")
        with dashboard_page(Path(name)) as (page, url):
            address = f"{url}/graph?graph="
            short = min(seconds_to_open(page, address + "small") for _ in range(3))
            long, count = seconds_to_open(page, address + "large"), len(made["large"].nodes)
            print(f"Opening {count} nodes: {long:.2f} s, {long / short:.1f} times that of 20")
            print(f"  under 2 s: {verdict(long < 2)}")
            (few, soon), (many, late) = (drag(page, address + stem) for stem in ("small", "huge"))
            print(f"Dragging among 300 nodes: {many:.0f} frames a second, {many / few:.2f} of 20's")
            print(f"  at least 30: {verdict(many >= 30)}")
            print(f"Routing its 580 wires after the drop: {late:.2f} s, beside {soon:.2f} s for 20")


if __name__ == "__main__":
    main()
