from streamlit.testing.v1 import AppTest

from agentcanvas_flows.api.settings import Settings
from agentcanvas_flows.dashboards import places
from agentcanvas_flows.dashboards.graph import page


def test_an_install_without_the_bundle_shows_the_picture_and_the_fix(bench, tmp_path, monkeypatch):
    settings = Settings(workspace=str(bench.workspace), out=str(bench.out))
    monkeypatch.setattr(Settings, "inherited", lambda: settings)
    monkeypatch.setattr(page, "BUILT", tmp_path / "absent")
    try:
        app = AppTest.from_string(f"from {page.__name__} import show; show()").run(timeout=60)
    finally:
        places.places.cache_clear()
        places._opened.cache_clear()
    assert not app.exception and "install Node.js" in app.info[0].value
    assert app.image[0].value[0].startswith("data:image/svg+xml")
