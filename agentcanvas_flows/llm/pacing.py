"""Being a good client: a cap on requests under way, a time limit, and retries with backoff."""

from __future__ import annotations

import asyncio
import hashlib
import random
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import tenacity

from ..errors import ModelCallError, describe
from ..files import locked
from ..paths import cache_dir, host_name
from .chat import DENIED, CallError
from .profiles import LLMConfig
from .spending import current_spending

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30.0
_LONGEST_RETRY_AFTER_S = 300.0
_PASSING_STATUSES = (408, 409, 429)
_TRANSPORT_ERRORS = {"TransportError", "APIConnectionError", "ClientError", "OSError"}
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_error|credit balance is too low|reached your [\w ]*API usage limit"
)
_NO_MODEL = re.compile(r"(invalid|unknown) model|not a valid model|model not exist", re.IGNORECASE)
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
# Tenacity's jitter uses the global generator, whose draws belong to the episode.
_jitter = random.Random()


class AbortedError(ModelCallError):
    """The server began a reply and gave up."""


class BodyError(ModelCallError):
    """An error in the body of a reply whose status is 200. Its code stands for a status."""

    def __init__(self, body: Any) -> None:
        fields = body if isinstance(body, dict) else {}
        super().__init__(f"the server sent an error in place of a reply: {body}")
        code = str(fields.get("code"))
        self.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else None


class _PassingError(CallError):
    """A failure that another attempt may get past, after the pause that the server asked for."""

    def __init__(self, message: str, asked_s: float) -> None:
        super().__init__(message)
        self.asked_s = asked_s


async def paced(
    config: LLMConfig, send: Callable[[], Awaitable[Any]], usage: Counter[str], has_answered: bool
) -> Any:
    """Return the answer, after as many attempts as the profile allows. `usage` counts retries."""
    timeout_s = config.options.get("timeout_s", 120)
    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(_PassingError),
        stop=tenacity.stop_after_attempt(int(config.options.get("retries", 5)) + 1),
        wait=_pause_s,
        before_sleep=lambda _: usage.update(retries=1),
        reraise=True,
    ):
        with attempt:
            async with _slot(config):
                # Other lanes may have reached the cap, or have been denied, during the wait.
                current_spending().check()
                try:
                    async with asyncio.timeout(timeout_s):
                        return await send()
                except Exception as error:  # noqa: BLE001 - each provider has errors of its own
                    number = attempt.retry_state.attempt_number
                    raise _failure(error, timeout_s, number, has_answered) from None


def _failure(error: Exception, timeout_s: float, attempts: int, has_answered: bool) -> CallError:
    """Return a provider's error as ours. A denial is booked, so that no waiting lane asks again."""
    status, asked_s = getattr(error, "status_code", None), _retry_after_s(error)
    said = f"no reply in {timeout_s:g} s" if type(error) is TimeoutError else describe(error)
    cause = (f"HTTP {status}, {said}" if status else said)[:1000]
    if _is_denial(error, status, has_answered):
        current_spending().add({DENIED: 1})
        return CallError(cause, {DENIED: 1})
    if _may_pass(error, status) and asked_s <= _LONGEST_RETRY_AFTER_S:
        return _PassingError(f"{cause} (attempts: {attempts})", asked_s)
    return CallError(f"{cause} (attempts: {attempts})")


def _pause_s(state: tenacity.RetryCallState) -> float:
    """Return a backoff with jitter, or the pause that the server asked for if that is longer."""
    backoff_s = tenacity.wait_exponential(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)(state)
    asked_s = getattr(state.outcome and state.outcome.exception(), "asked_s", 0)
    return max(asked_s, backoff_s * _jitter.uniform(0.5, 1))


def _is_denial(error: Exception, status: int | None, has_answered: bool) -> bool:
    """Return whether every later call would fail alike: a wrong key or model, or no credit."""
    if status in (401, 402) or _NO_CREDIT.search(f"{getattr(error, 'code', '')} {error}"):
        return True
    # A model that has answered exists, and a router may forbid one prompt alone.
    named = type(error).__name__ in ("AuthenticationError", "ModelNotFoundError")
    unknown = status == 400 and _NO_MODEL.search(str(error))
    return not has_answered and bool(status in (403, 404) or (named and status != 429) or unknown)


def _may_pass(error: Exception, status: int | None) -> bool:
    if isinstance(error, AbortedError):
        return True
    if status is not None:
        return status in _PASSING_STATUSES or status >= 500
    if isinstance(error, BodyError):
        return True
    # By name, since the providers' libraries do not share one HTTP client.
    origin = getattr(error, "original_exception", None) or error
    return any(kind.__name__ in _TRANSPORT_ERRORS for kind in type(origin).__mro__)


def _retry_after_s(error: Exception) -> float:
    """Return the pause that the server asks for: in seconds, as a date, or in Gemini's body."""
    origin = getattr(error, "original_exception", None)
    if in_body := _RETRY_DELAY.search(f"{origin} {error}"):
        return float(in_body[1])
    response = getattr(origin, "response", None)
    header = getattr(response, "headers", {}).get("retry-after")
    text = str(getattr(error, "retry_after", None) or header or 0)
    with suppress(ValueError):
        return max(0.0, float(text))
    with suppress(ValueError):
        return parsedate_to_datetime(text).timestamp() - time.time()
    return 0.0


@asynccontextmanager
async def _slot(config: LLMConfig) -> AsyncIterator[None]:
    """Hold one of a server's slots: file locks, shared by all of this user's lanes and runs."""
    server = hashlib.sha256(f"{config.provider} {config.base_url}".encode()).hexdigest()[:16]
    # Machines may share a home folder.
    folder = cache_dir() / "llm-slots" / host_name()
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        for number in range(int(config.options.get("max_concurrent", 8))):
            with locked(folder / f"{server}-{number}", wait_s=0) as slot:
                if slot:
                    yield
                    return
        await asyncio.sleep(_jitter.uniform(0.01, 0.05))
