"""Prefect's UI reads tables as Markdown, in which users' text must stay text."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from agentcanvas_flows.flows.artifacts import as_text, show_table
from agentcanvas_flows.flows.connecting import Address

TEXTS = [
    *("![x](/a.png)", "<img src=/a.png>", "[a](/b)", "[a]: /b", "http://127.0.0.1/a", "www.a.test"),
    *("a@b.test", "*a* __b__ ~~c~~ `d`", "# a", "> a", "-", "---", "+ a", "1. a", "2)", "&lt;"),
    *("a\\*b", "\\![x](/a.png)", "![[x]](/a.png)", "[x] a", "a | b"),
    *("* a", "***", "___", "```a", "``a`` b", "a_b _c_", "a\\", "![x](/a_b.png) ![x](/a_b.png)"),
]


def test_ordinary_values_are_stored_as_they_are():
    for text in (
        "pol*.stop_radius",
        "recall@5",
        "-0.5 to 1.2",
        "<0.001",
        "[1, 2]",
        "3 of 5 (60%)",
        "+0.1",
    ):
        assert as_text(text) == text


@pytest.mark.filterwarnings("ignore:Artifact creation outside")
def test_cells_and_descriptions_show_as_they_were_written(prefect_url, page):
    def store():
        with Address(prefect_url).in_use():
            asyncio.run(show_table([{"![h](/a.png)": t} for t in TEXTS], "texts", "![d](/a.png)"))

    # The browser's driver has this thread's event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store).result()
    stored = httpx.post(
        f"{prefect_url}/artifacts/filter",
        json={"artifacts": {"key": {"any_": ["texts"]}}},
        trust_env=False,
    ).json()[0]
    page.goto(f"{prefect_url.removesuffix('/api')}/artifacts/artifact/{stored['id']}")
    expect(page.locator("tbody td")).to_have_text(TEXTS)
    expect(page.get_by_text("![d](/a.png)").first).to_be_visible()
    assert page.locator("table img, table a, img[src='/a.png']").count() == 0
