"""What routes take from the application, as parameters."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends
from fastapi.requests import HTTPConnection

from ..studio.studio import Studio
from .settings import Settings


async def _studio(connection: HTTPConnection) -> Any:
    return connection.app.state.studio


async def _settings(connection: HTTPConnection) -> Any:
    return connection.app.state.settings


async def _out(connection: HTTPConnection) -> Path:
    return Path(connection.app.state.settings.out)


TheStudio = Annotated[Studio, Depends(_studio)]
TheSettings = Annotated[Settings, Depends(_settings)]
OutFolder = Annotated[Path, Depends(_out)]
