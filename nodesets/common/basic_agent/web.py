"""Searching the web and reading a page. A failure is an answer that the agent can act on."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

from agentcanvas_flows.nodes import ConfigField, Context, NodeUIConfig, PortDef

from .pages import search_results, visible_text
from .tool import Tool, one_line, text_of

_SEARCH_PAGE = "https://html.duckduckgo.com/html/"
_MAX_REDIRECTS = 3
_TIME_LIMIT = ConfigField("timeout_s", "number", "Time limit, in seconds", 10.0, 0.1, 120)


class WebSearch(Tool):
    node_type = "basic_agent__web_search"
    display_name = "Web: Search"
    description = "The titles and snippets of a web search."
    input_ports = [PortDef("query", "TEXT")]
    output_ports = [PortDef("results", "TEXT")]
    ui_config = NodeUIConfig(
        color="sky",
        config_fields=[
            ConfigField("max_results", "slider", "Results", 5, 1, 10, 1),
            ConfigField("endpoint", "text", "Search page", _SEARCH_PAGE),
            _TIME_LIMIT,
        ],
    )

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> list[str]:
        faults = super().check_config(config)
        endpoint = str(config.get("endpoint") or _SEARCH_PAGE)
        if not endpoint.lower().startswith(("http://", "https://")):
            faults.append(f"config 'endpoint' is {endpoint!r}; use an http:// or https:// URL.")
        return faults

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"results": await self._search(one_line(text_of(inputs.get("query"))))}

    async def _search(self, query: str) -> str:
        from .download import DownloadError, download

        if not query:
            return "(empty query)"
        endpoint = str(self.setting("endpoint") or _SEARCH_PAGE).partition("#")[0]
        url = (
            endpoint + ("&" if "?" in endpoint else "?") + urlencode({"q": query}, errors="replace")
        )
        try:
            # The graph's author chose the endpoint, so it may be private; where it points may not.
            page = await download(
                url, timeout_s=self.setting("timeout_s"), max_redirects=0, allow_private=True
            )
        except DownloadError as error:
            return self.stand_in(f"(search failed: {error})", "failed_searches")
        found = search_results(page.text)[: self.setting("max_results")]
        entries = [f"{n}. {title}\n   {text}".rstrip() for n, (title, text) in enumerate(found, 1)]
        return "\n\n".join(entries) or self.stand_in(
            f"(no results found for: {query})", "empty_searches"
        )


class WebFetch(Tool):
    node_type = "basic_agent__web_fetch"
    display_name = "Web: Fetch"
    description = "The text of a public web page."
    input_ports = [PortDef("url", "TEXT")]
    output_ports = [PortDef("content", "TEXT")]
    ui_config = NodeUIConfig(
        color="sky",
        config_fields=[
            ConfigField("max_chars", "slider", "Most characters", 4000, 500, 20000, 500),
            ConfigField("allow_private", "toggle", "Open private addresses too", False),
            _TIME_LIMIT,
        ],
    )

    async def forward(self, inputs: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return {"content": await self._fetch(text_of(inputs.get("url")).strip())}

    async def _fetch(self, url: str) -> str:
        from .download import DownloadError, download

        if not url:
            return "(empty URL)"
        try:
            page = await download(
                url,
                timeout_s=self.setting("timeout_s"),
                max_redirects=_MAX_REDIRECTS,
                allow_private=self.setting("allow_private"),
            )
        except DownloadError as error:
            return self.stand_in(f"(fetch failed: {error})", "failed_fetches")
        text = visible_text(page.text) if page.is_markup else page.text.strip()
        if page.is_cut or len(text) > self.setting("max_chars"):
            return text[: self.setting("max_chars")] + "... (truncated)"
        return text or "(empty page)"
