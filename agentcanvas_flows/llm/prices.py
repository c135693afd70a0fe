"""What a call costs: by the profile's prices, else by the table that genai-prices ships."""

from __future__ import annotations

from .clients import OWN_SERVERS, dialect_of
from .key_names import keeping_random_state
from .profiles import LLMConfig

PRICE_FIX = 'Give its profile "input_usd_per_million" and "output_usd_per_million".'


def cost_usd(config: LLMConfig, prompt: int, completion: int, cached: int = 0) -> float | None:
    """Of so many tokens; `cached` is a part of `prompt`. None if there is no price."""
    own = [config.options.get(f"{side}_usd_per_million") for side in ("input", "output")]
    if own[0] is not None and own[1] is not None:
        return float(prompt * own[0] + completion * own[1]) / 1e6
    # A model of the same name has another price on a user's own server.
    if config.provider in OWN_SERVERS or own != [None, None]:
        return None
    with keeping_random_state():
        from genai_prices import Usage, calc_price

    tokens = Usage(
        input_tokens=prompt, output_tokens=completion, cache_read_tokens=min(cached, prompt) or None
    )
    try:
        return float(calc_price(tokens, config.model, provider_id=dialect_of(config)).total_price)
    except LookupError:
        return None
