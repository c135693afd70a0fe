"""The FastAPI application, and its process."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from traceback import format_exception

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from ..editing.saving import ConflictError, OutOfBoundsError
from ..errors import AgentCanvasError, describe
from ..files import MAX_JSON_BYTES
from ..hosting.guard import Guard
from ..runs.error_bus import envelope
from ..studio.protocol import BusyError, NotFoundError, ProcessLostError
from ..studio.studio import Studio
from ..version import __version__
from . import components, evaluations, logs, navigate
from .settings import Settings

# Any other refusal is a 400.
_STATUS: dict[type, int] = {
    OutOfBoundsError: 403,
    NotFoundError: 404,
    BusyError: 409,
    ConflictError: 409,
    ProcessLostError: 503,
}


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await app.state.studio.close()

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="agentcanvas-flows",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.settings = settings
    app.state.studio = Studio(settings.workspace, settings.out, settings.data)
    app.add_middleware(Guard, token=settings.token)
    app.add_exception_handler(AgentCanvasError, _refused)
    app.add_exception_handler(RequestValidationError, _malformed)  # type: ignore[arg-type]
    app.add_exception_handler(Exception, _crashed)
    app.get("/health")(lambda: {"status": "ok", "version": __version__})
    for module in (navigate, evaluations, components, logs):
        app.include_router(module.router)
    return app


async def _refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, _STATUS.get(type(error), 400))


async def _malformed(request: Request, error: RequestValidationError) -> JSONResponse:
    faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}." for fault in error.errors()]
    if request.method != "GET" and "json" not in request.headers.get("content-type", ""):
        faults.append("Send the header Content-Type: application/json.")
    return JSONResponse({"detail": " ".join(faults[-20:])}, 400)


async def _crashed(request: Request, error: Exception) -> JSONResponse:
    item = envelope(
        source="api",
        code="API_UNHANDLED",
        title="The API failed",
        message=describe(error),
        scope={"endpoint": request.url.path, "method": request.method},
        details={"traceback": "".join(format_exception(error))},
    )
    request.app.state.studio.report(item)
    return JSONResponse({"error": item.model_dump(mode="json")}, 500)


if __name__ == "__main__":
    import uvicorn

    served = Settings.inherited()
    # No access log: an address may hold the token.
    uvicorn.run(
        create_app(served),
        host=served.address,
        port=served.api_port,
        log_level="warning",
        ws_max_size=MAX_JSON_BYTES,
        timeout_graceful_shutdown=1,
    )
