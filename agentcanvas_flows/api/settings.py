"""What the API and the dashboard serve, and to whom. It reaches them through the environment."""

from __future__ import annotations

import os

from pydantic import BaseModel, Field

from ..errors import InputError
from ..hosting.guard import access_token
from ..network import TOKEN_VARIABLE, is_loopback

_VARIABLE = "AGENTCANVAS_SERVING"
_MIN_TOKEN_LENGTH = 16


class Settings(BaseModel):
    workspace: str
    out: str
    data: str | None = None
    address: str = "127.0.0.1"
    api_port: int = 8000
    dashboard_port: int = 8501
    allow_hooks: bool = False
    token: str = Field(default="", repr=False)

    @classmethod
    def inherited(cls) -> Settings:
        """Return the settings of a server's process, which always have the token."""
        settings = cls.model_validate_json(os.environ[_VARIABLE])
        return settings.model_copy(update={"token": access_token()})

    def as_variables(self) -> dict[str, str]:
        return {_VARIABLE: self.model_dump_json(exclude={"token"})}

    def check(self) -> None:
        if not is_loopback(self.address) and len(self.token) < _MIN_TOKEN_LENGTH:
            raise InputError(
                f"Whoever reaches {self.address} could guess so short a token and run code as you. "
                f"Set {TOKEN_VARIABLE} to {_MIN_TOKEN_LENGTH} characters or more, or unset it."
            )

    def url(self, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.address, self.address)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
