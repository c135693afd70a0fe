"""The compare command."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ..paths import out_folder
from . import options as o
from .output import print_json, warn, working


def compare(
    a: Annotated[str, Argument(metavar="RUN_A", help="The baseline run's id, name or folder.")],
    b: Annotated[
        str,
        Argument(
            metavar="RUN_B",
            help="The run to compare with it. For runs over several seeds, give either side as "
            "ID,ID,ID.",
        ),
    ],
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="List the episodes in which this metric changed. Default: success, if the runs "
            "have it.",
        ),
    ] = None,
    gap: Annotated[
        float | None,
        Option(
            metavar="SIZE",
            help="Estimate how many episodes are needed to detect a difference of this size. "
            "Default: 0.05, for a metric from 0 to 1.",
        ),
    ] = None,
    episode: Annotated[
        int | None,
        Option(
            metavar="INDEX",
            help="Show where the runs first differ in this episode. Default: the first episode "
            "whose result changed.",
        ),
    ] = None,
    out: o.OutDir = None,
    as_json: o.Json = False,
) -> None:
    """Tell whether run B is better than run A."""
    from .. import public
    from ..analysis.divergence import first_divergence
    from ..runs.folder import RunFolder
    from .comparisons import print_comparison

    with working(as_json):
        comparison = public.compare(a, b, out=out, metric=metric, gap=gap)
        groups = [RunFolder.locate_all(out_folder(out), [side]) for side in (a, b)]
        # Logs are compared for one seed: the lowest of each side.
        first, second = (min(g, key=lambda run: run.spec.request.seed) for g in groups)
        # An episode that did not run has no log.
        flips = sorted(comparison.flipped, key=lambda f: "not run" in (f.status_a, f.status_b))
        keys = [flip.key for flip in flips] if all(len(group) == 1 for group in groups) else []
        if episode is not None:
            in_b = {each.key for each in second.spec.episodes if each.episode_index == episode}
            # With selectors for each episode, several share an index.
            keys += [each.key for each in first.spec.episodes]
            keys = [key for key in keys if key in in_b]
            if not keys:
                raise InputError(f"--episode {episode}: these runs do not both have it.")
        divergence = first_divergence(first, second, keys[0]) if keys else None
    warn(comparison.warnings)
    if as_json:
        shown = divergence and divergence.model_dump(mode="json")
        print_json(comparison.to_dict() | {"divergence": shown})
    else:
        print_comparison(comparison, divergence)
