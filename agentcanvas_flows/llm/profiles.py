"""Profiles: which provider and model a name stands for. Keys stay in the environment."""

from __future__ import annotations

import os
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, TypedDict, cast

from ..errors import InputError, suggest
from ..files import read_json
from ..keys import MASK, keys_in, remember
from ..reads import note_profile
from .call_record import current_call_record

SCHEMA_VERSION = 1
PROFILE_VARIABLE = "AGENTCANVAS_LLM_PROFILE"
NO_PROFILE_REPLY = "(no LLM profile active)"
_SHIPPED: dict[str, Profile] = {"echo": {"provider": "echo", "model": "echo"}}
_LEAST = {"retries": 0, "timeout_s": 0.1, "max_concurrent": 1}
_LEAST.update(input_usd_per_million=0, output_usd_per_million=0)
_KEYLESS_PROVIDERS = ("echo", "ollama", "vllm", "transformers", "custom")
_KINDS = {
    "params": (dict, "an object"),
    "omit": (list, "a list"),
    "reasoning_effort": (str, "text"),
}
# A user and a password, a key in the query, and a random part of the path.
_IN_AN_ADDRESS = re.compile(
    r"(?i)://([^/]+)@|[?&](?:[\w-]*(?:key|token|secret|password|auth)|sig|code)=([^&#]+)"
    r"|/((?=[\w-]*\d)(?=[\w-]*[a-z0-9]{16})[\w-]+)(?=[/?]|$)"
)
_SECRET_HEADER = re.compile(r"(?i)auth|key|token|secret|cookie|password|credential")
# The call itself sets these.
_RESERVED_PARAMS = ("model", "messages", "n", "stream", "api_key")
_GEMINI = ("GEMINI_API_KEY", "GOOGLE_API_KEY")


class Profile(TypedDict, total=False):
    """An entry of profiles.json."""

    provider: str
    model: str
    base_url: str
    api_type: str
    api_key_env: str
    api_key: str
    description: str
    revision: str
    device: str
    retries: int
    timeout_s: float
    max_concurrent: int
    input_usd_per_million: float
    output_usd_per_million: float
    params: dict[str, Any]
    omit: list[str]
    reasoning_effort: str


@dataclass(frozen=True)
class KeyNames:
    variables: tuple[str, ...]
    # False if the provider's library has other ways in, such as a cloud's own credentials.
    required: bool = True


@dataclass
class LLMConfig:
    """All that a call needs."""

    api_key: str = field(default="", repr=False)
    base_url: str = ""
    model: str = ""
    api_type: str = ""
    litellm_prefix: str = ""
    provider: str = ""
    # The profile's other keys, such as prices.
    options: Profile = field(default_factory=Profile)

    @property
    def params(self) -> dict[str, Any]:
        """Return what the profile adds to every request."""
        effort = self.options.get("reasoning_effort")
        return {
            **({"reasoning_effort": effort} if effort else {}),
            **self.options.get("params", {}),
        }

    @property
    def omitted(self) -> list[str]:
        return sorted(map(str, self.options.get("omit", ())))


@dataclass
class ProfileStore:
    active: str = ""
    profiles: dict[str, Profile] = field(default_factory=lambda: dict(_SHIPPED))
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, workspaces: list[Path]) -> ProfileStore:
        """Read each workspace's profiles.json, over the shipped profiles. The first wins."""
        store = cls()
        for path in (workspace / "profiles.json" for workspace in reversed(workspaces)):
            if path.exists():
                store._merge(read_json(path), path)
        store.active = os.environ.get(PROFILE_VARIABLE) or store.active
        if store.active and store.defined(store.active) is None:
            hint = suggest(store.active, store.profiles)
            raise InputError(f"The active LLM profile '{store.active}' is not defined.{hint}")
        return store

    def _merge(self, data: Any, path: Path) -> None:
        profiles = data.get("profiles") if isinstance(data, dict) else None
        if not isinstance(profiles, dict):
            raise InputError(f'{path}: expected {{"active": NAME, "profiles": {{NAME: {{...}}}}}}.')
        if str(data.get("schema_version", SCHEMA_VERSION)) != str(SCHEMA_VERSION):
            raise InputError(f"{path}: only schema_version {SCHEMA_VERSION} can be read.")
        for name, profile in profiles.items():
            for key in ("provider", "model"):
                value = profile.get(key) if isinstance(profile, dict) else None
                if not isinstance(value, str) or (key == "provider" and not value.strip()):
                    raise InputError(f"{path}: profile '{name}' needs a \"{key}\", as text.")
            # What is no variable's name is likely the key itself, so it is not quoted.
            variable = str(profile.get("api_key_env") or "KEY")
            if not (variable.isidentifier() and variable.isupper()):
                raise InputError(
                    f"{path}: \"api_key_env\" of '{name}' must be the name of a variable, "
                    "in capitals, such as MY_API_KEY."
                )
            for key, least in _LEAST.items():
                value = profile.get(key, least)
                if type(value) not in (int, float) or not value >= least:
                    raise InputError(
                        f"{path}: \"{key}\" of '{name}' must be a number from {least}."
                    )
            if profile.get("api_key"):
                variable = key_variables(profile)[0]
                raise InputError(f"{path}: move the key of '{name}' to the variable {variable}.")
            self._check_request_keys(profile, f"{path}: profile '{name}'")
            for key in (*_secrets_in(profile), os.environ.get(variable, "").strip()):
                remember(key)
        self.profiles.update(profiles)
        self.active = str(data.get("active") or self.active)

    def _check_request_keys(self, profile: Profile, place: str) -> None:
        for key, (kind, words) in _KINDS.items():
            if key in profile and not isinstance(profile.get(key), kind):
                raise InputError(f'{place}: "{key}" must be {words}.')
        for key in (key for key in _RESERVED_PARAMS if key in profile.get("params", ())):
            raise InputError(f'{place}: "params" cannot set "{key}". Remove it.')
        known = list(Profile.__annotations__)
        for key in (key for key in profile if key not in known):
            hint = suggest(key, known) or ' To send it to the model, put it in "params".'
            self.warnings.append(f'{place} has the key "{key:.60}", which is not used.{hint}')

    def defined(self, name: str) -> Profile | None:
        """Return the profile of this name. `transformers:MODEL` needs no entry in a file."""
        provider, _, model = name.partition(":")
        if name not in self.profiles and provider == "transformers" and model:
            return {"provider": provider, "model": model}
        return self.profiles.get(name)

    def find(self, name: str) -> Profile | None:
        """Return a profile by name; the empty name is the active one."""
        profile = self.defined(name or self.active)
        if profile is not None:
            note_profile(name, lambda: storable(profile))
        return profile

    def why_unusable(self, name: str) -> str | None:
        """Return what stops a call through this profile, or None."""
        profile = self.find(name)
        if profile is not None:
            return missing_key(profile)
        if name:
            return f"there is no LLM profile '{name}'.{suggest(name, self.profiles)}"
        return (
            'no LLM profile is active. Name one as "active" in the workspace\'s profiles.json, '
            "or in AGENTCANVAS_LLM_PROFILE."
        )


def storable(profile: Profile) -> dict[str, Any]:
    """Return the profile with a mask in place of each key in its address and its headers."""
    secrets = sorted(_secrets_in(profile), key=len, reverse=True)

    def without_secrets(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_secrets(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(without_secrets, value))
        for secret in secrets if isinstance(value, str) else ():
            value = value.replace(secret, MASK)
        return value

    names = {key: profile.get(key) for key in ("provider", "model") if key in profile}
    return dict(without_secrets(profile), **names)


def _secrets_in(profile: Profile) -> set[str]:
    address = str(profile.get("base_url") or "")
    found = {part for match in _IN_AN_ADDRESS.finditer(address) for part in match.groups() if part}
    for _, text in keys_in({k: v for k, v in profile.items() if k != "base_url"}):
        found.add(text.split()[-1])
    for name, headers in dict(profile.get("params") or {}).items():
        if "header" in name.lower() or "query" in name.lower():
            stated = headers.items() if isinstance(headers, dict) else ()
            found |= {str(v).split(" ")[-1] for k, v in stated if _SECRET_HEADER.search(k) and v}
    return found - {MASK}


def key_variables(profile: Profile) -> tuple[str, ...]:
    return _key_names(profile).variables


def _key_names(profile: Profile) -> KeyNames:
    if profile.get("api_key_env"):
        return KeyNames((str(profile["api_key_env"]),))
    provider = profile["provider"].lower()
    usual = _usual_names(provider)
    # A server that the user runs needs a key only if the profile names a variable for it.
    if provider in _KEYLESS_PROVIDERS:
        return KeyNames(usual.variables, required=False)
    return usual if any(map(os.environ.get, usual.variables)) else _library_names(provider)


def _key(profile: Profile) -> str:
    return next(filter(None, map(os.environ.get, key_variables(profile))), "").strip()


def missing_key(profile: Profile) -> str | None:
    if _key(profile) or not _key_names(profile).required:
        return None
    return f"the provider '{profile['provider']}' needs a key: set {key_variables(profile)[0]}."


def config_of(profile: Profile | None) -> LLMConfig | None:
    """Return what a call needs, or None if there is no profile or no key for it."""
    if profile is None or missing_key(profile):
        return None
    provider = profile["provider"].lower()
    named = ("provider", "model", "base_url", "api_type")
    return LLMConfig(
        api_key=_key(profile),
        base_url=str(profile.get("base_url") or ""),
        model=profile["model"],
        api_type=str(profile.get("api_type") or ""),
        litellm_prefix=provider,
        provider=provider,
        options=cast(Profile, {key: value for key, value in profile.items() if key not in named}),
    )


_store = ProfileStore()


def use_profiles(store: ProfileStore) -> None:
    """Set the store for this process: nodes ask for profiles without a handle on the run."""
    global _store
    _store = store


def current_profiles() -> ProfileStore:
    return _store


def get_llm_config(profile_name: str = "") -> LLMConfig | None:
    """Return a profile's settings, or None if it is absent or has no key. "" is the active one."""
    config = config_of(_store.find(profile_name))
    if config is None:
        current_call_record().note_absent_model(str(_store.why_unusable(profile_name)))
    return config


def _usual_names(provider: str) -> KeyNames:
    """Return the variables that are read whatever is installed, and without a slow import."""
    if provider in ("gemini", "google"):
        return KeyNames(_GEMINI)
    return KeyNames((f"{provider.upper().replace('-', '_')}_API_KEY",))


@lru_cache(maxsize=None)
def _library_names(provider: str) -> KeyNames:
    usual = _usual_names(provider)
    try:
        with keeping_random_state():
            from any_llm import AnyLLM

            if usual.variables == _GEMINI or provider not in AnyLLM.get_supported_providers():
                return usual
            kind = AnyLLM.get_provider_class(provider)
    except ImportError:
        return usual
    stated = str(kind.ENV_API_KEY_NAME).split("/")
    variables = tuple(name for name in stated if name.isidentifier() and name.isupper())
    always_checked = kind._verify_and_set_api_key is AnyLLM._verify_and_set_api_key
    return KeyNames(variables or usual.variables, always_checked and kind.SUPPORTS_COMPLETION)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Undo the draws of an import, which only a lane's first episode would otherwise lack."""
    before = random.getstate()
    try:
        yield
    finally:
        random.setstate(before)
