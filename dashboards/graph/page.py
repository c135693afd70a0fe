"""The Graph page: the canvas, or a picture where the canvas could not be built."""

from __future__ import annotations

import streamlit as st

import agentcanvas_flows as acf

from ..addresses import choose
from ..places import places, workspace
from .routes import BUILT

# The canvas reads the address and calls its own routes, so Streamlit only gives it a place.
_LOADER = """
export default function ({ parentElement, data }) {
  const host = parentElement.appendChild(document.createElement("div"));
  const address = (name) => new URL(`canvas/built/${name}?v=${data}`, location.href).href;
  const style = Object.assign(document.createElement("link"), {
    rel: "stylesheet",
    href: address("canvas.css"),
  });
  const styled = new Promise((done) => { style.onload = style.onerror = done; });
  parentElement.appendChild(style);
  const mounted = Promise.all([import(address("canvas.js")), styled])
    .then(([canvas]) => canvas.mount(host));
  return () => {
    host.remove();
    style.remove();
    mounted.then((unmount) => unmount());
  };
}
"""
_WHOLE_WINDOW = """<style>
.stMainBlockContainer {padding: 3.75rem 0 0}
.stMainBlockContainer .stVerticalBlock {gap: 0}
</style>"""
_NO_EDITOR = (
    "The editor could not be built when this package was installed, so this is only a picture. "
    "To get it, install Node.js 20 or newer with npm, and then install agentcanvas-flows again "
    "with `--force-reinstall --no-cache-dir --no-deps`. In a checkout, run `make canvas`."
)
_canvas = st.components.v2.component("canvas", js=_LOADER, isolate_styles=False)


def show() -> None:
    bundle = BUILT / "canvas.js"
    if bundle.is_file():
        st.html(_WHOLE_WINDOW)
        _canvas(key="canvas", data=str(bundle.stat().st_mtime_ns))
        return
    st.info(_NO_EDITOR)
    files = workspace().graph_files()
    drawing = acf.draw(files[choose("Graph", "graph", list(files))], workspace=places().workspace)
    st.image(drawing.svg, width="stretch")
