"""The sentences that only a classifier has: on raters, schools and labels that stand for others."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.experts.categorical.raters import RATES
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import MAX_LISTED

# Less spread of leanings than this, in log odds, is not worth a sentence.
NOTABLE_LEANING = 0.4
SPAMMING = 0.8  # the share of a rater's labels that are random


def raters_form(model: Model) -> dict[str, Any]:
    """For summary.json: how each domain's raters differ, if they do."""
    experts: Any = model.mixture.experts
    if getattr(experts, "leaning", None) is None:
        return {}
    return {
        "leaning_spread": np.sqrt(2 * experts.leaning[0]).tolist(),
        "random_labels": experts.stray[0].tolist(),
        "spammers": float(model.diagnostics.group_shares @ experts.rates[0] @ (RATES >= SPAMMING)),
    }


def raters_remarks(form: dict[str, Any], n_groups: int | None) -> Iterator[str]:
    if (spread := max(form.get("leaning_spread", [0]))) >= NOTABLE_LEANING:
        within = "Within a domain the" if len(form["leaning_spread"]) > 1 else "The"
        yield (
            f"{within} groups are a continuum from strict to mild, not schools: each has its own leaning "
            f"(standard deviation {spread:.2g} in log odds)."
        )
    if form.get("spammers", 0) * (n_groups or 0) >= 0.5:
        yield (
            f"About {form['spammers']:.{0 if form['spammers'] >= 0.01 else 1}%} of the groups are spammers, "
            "whose labels are all but random. The table of raters names them."
        )


def relation(k: int, kind: str, details: list[Any]) -> str:
    if kind == "school":
        label, own, first = details
        return (
            f"Domains 0 and {k} are schools that differ mainly in strictness: domain {k} says {label!r} to "
            f"{own:.0%} of the inputs, and domain 0 to {first:.0%}."
        )
    swapped = len(details) == 2 and details[0] == details[1][::-1]
    said = ", ".join(f"{own!r} for {first!r}" for first, own in details[:MAX_LISTED])
    more = f", and so on for {len(details) - MAX_LISTED} more" * (len(details) > MAX_LISTED)
    how = "two labels backwards" if swapped else "other labels"
    return f"Domain {k} is domain 0 with {how}: it says {said}{more}."
