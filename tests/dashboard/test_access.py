"""The dashboard lets in only those who have its printed address."""

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


def test_no_page_route_or_socket_answers_without_the_token(dashboard):
    with httpx.Client(base_url=dashboard.url, trust_env=False) as client:
        for path in ("/", "/graph", "/canvas/edit", "/media/a.png", "/_stcore/upload_file/a/b"):
            for method in ("GET", "POST", "PUT"):
                assert client.request(method, f"{path}?token=wrong").status_code == 401
    socket = f"{dashboard.url.replace('http', 'ws')}/_stcore/stream"
    with pytest.raises(InvalidStatus):
        connect(socket, proxy=None)
    with connect(f"{socket}?token={dashboard.token}", proxy=None) as opened:
        assert opened.response.status_code == 101


def test_the_printed_address_opens_it_and_leaves_the_address_bar(dashboard, page):
    for _ in ("with the cookie", "without"):
        page.goto(f"{dashboard.url}/graph?graph=my_env_graph&token={dashboard.token}")
        expect(page.locator(".react-flow")).to_be_visible()
        assert dashboard.token not in page.url
        page.goto("about:blank")
        page.context.clear_cookies()
    assert page.goto(dashboard.url).status == 401
