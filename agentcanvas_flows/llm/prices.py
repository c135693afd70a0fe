"""What a call costs: by the profile's prices, else by the table that genai-prices ships."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .clients import OWN_SERVERS, dialect_of, value_sent
from .profiles import LLMConfig, keeping_random_state

PRICE_FIX = 'Give its profile "input_usd_per_million" and "output_usd_per_million".'
# What providers call the tier of their list prices.
_USUAL = (None, "auto", "default", "standard", "standard_only", "on_demand", "unspecified")
# What a cache write costs above the input price, as a share of it: Anthropic's rates.
_WRITE_SURCHARGE, _HOUR_WRITE_SURCHARGE = 0.25, 1.0


@dataclass(frozen=True)
class Tokens:
    """The tokens of one request. Those read from or written to a cache are part of `prompt`."""

    prompt: int
    completion: int
    cache_read: int = 0
    cache_written: int = 0
    # The part of `cache_written` that is kept for an hour.
    cache_written_1h: int = 0

    @classmethod
    def of(cls, usage: Any) -> Tokens:
        """Read any-llm's usage."""
        prompt, details = usage.prompt_tokens or 0, usage.prompt_tokens_details
        # Some providers count reasoning in the total alone.
        completion = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
        written = min(getattr(details, "cache_write_tokens", 0) or 0, prompt)
        read = min(getattr(details, "cached_tokens", 0) or 0, prompt - written)
        lifetimes = getattr(details, "cache_creation_token_details", None)
        for_an_hour = min(getattr(lifetimes, "ephemeral_1h_input_tokens", 0) or 0, written)
        return cls(prompt, completion, read, written, for_an_hour)


def has_price(config: LLMConfig) -> bool:
    return cost_usd(config, Tokens(1, 1)) is not None


def cost_usd(config: LLMConfig, tokens: Tokens, served_tier: str | None = None) -> float | None:
    """Return the cost in the tier that served, or else was asked for. None if there is no price."""
    profile = config.options
    own = [profile.get("input_usd_per_million"), profile.get("output_usd_per_million")]
    if own[0] is not None and own[1] is not None:
        prompt = tokens.prompt + tokens.cache_written_1h * _HOUR_WRITE_SURCHARGE
        prompt += (tokens.cache_written - tokens.cache_written_1h) * _WRITE_SURCHARGE
        return float(prompt * own[0] + tokens.completion * own[1]) / 1e6
    # A model of the same name has another price on a user's own server.
    if config.provider in OWN_SERVERS or own != [None, None]:
        return None
    with keeping_random_state():
        from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.completion,
        cache_read_tokens=tokens.cache_read or None,
        cache_write_tokens=tokens.cache_written or None,
        cache_write_1h_tokens=tokens.cache_written_1h or None,
    )
    asked = {name: value_sent(config, name) for name in ("service_tier", "speed")}
    chosen = asked | ({"service_tier": served_tier} if served_tier else {})
    context = {name: value for name, value in chosen.items() if value not in _USUAL}
    try:
        price = calc_price(
            usage, config.model, provider_id=dialect_of(config), price_context=context
        )
    except LookupError:
        return None
    # For a tier that it lacks, the table would give the list price.
    listed = [item for each in price.model.price_variants or () for item in each.when.items()]
    return float(price.total_price) if all(item in listed for item in context.items()) else None
