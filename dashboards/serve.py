"""The dashboard's process."""

from __future__ import annotations

import streamlit as st
import uvicorn
from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.routing import Mount
from streamlit import config

from agentcanvas_flows.hosting.guard import Guard

from . import experiments, runs, toasts
from .app import main
from .graph import routes
from .places import places

_OPTIONS = {
    "browser.gatherUsageStats": False,
    "server.headless": True,
    "server.fileWatcherType": "none",
    # The guard checks the origin. Streamlit's check would ask the internet for our address.
    "server.enableCORS": False,
    "server.enableXsrfProtection": False,
    # Else a click starts a second thread beside one that is still drawing, and both act on it.
    "runner.fastReruns": False,
    "client.toolbarMode": "viewer",
    "client.showErrorLinks": False,
    "global.developmentMode": False,
    "theme.light.primaryColor": "#2563eb",
    "theme.dark.primaryColor": "#60a5fa",
}

if __name__ == "__main__":
    settings = places()
    guard = Middleware(Guard, token=settings.token)
    news = FastAPI(openapi_url=None)
    news.include_router(runs.router)
    news.include_router(experiments.router)
    news.include_router(toasts.router)
    mounts = [Mount("/canvas", routes.app), Mount("/news", news)]
    app = st.App(main, routes=mounts, middleware=[guard])
    config.get_config_options(force_reparse=True, options_from_flags=_OPTIONS)
    uvicorn.run(
        app,
        host=settings.address,
        port=settings.dashboard_port,
        log_level="warning",
        timeout_graceful_shutdown=1,
    )
