"""What a summary says of time: how long domains last, a change point, and noise that is correlated."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.model.fitted import Model
from deconfuse.model.spells import durations, transitions
from deconfuse.report.text import numbers

# In days. A length is given in the largest of these of which it has two.
_UNITS = {"years": 365.2425, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440, "seconds": 1 / 86400}


def time_form(model: Model) -> dict[str, Any]:
    """Plain values, and none for a model without an order."""
    chain, shares = model.mixture.chain, model.diagnostics.shares
    if chain is None:
        return {}
    return {
        "order": model.roles.order,
        "step": chain.step,
        "persistent": model.mixture.persistent and model.n_domains > 1,
        "transitions": transitions(model.mixture, shares).tolist(),
        "durations": durations(model.mixture, shares).tolist() if model.n_domains > 1 else [None],
        "noise_correlation": None if chain.correlation is None else chain.correlation.tolist(),
    }


def time_remarks(form: dict[str, Any], history: dict[str, Any]) -> Iterator[str]:
    if "order" not in form:
        return
    order, count = form["order"], len(form["transitions"])
    if change := history.get("change"):
        after, start, low, high = (
            _time(change[key]) for key in ("after", "start", "earliest_start", "latest_start")
        )
        doubt = f" (95% interval: {low} to {high})" if low != high else ""
        yield (
            f"There is one change point along {order}, after {after}: domain {change['domains'][0]} gives "
            f"way to domain {change['domains'][1]}, which starts at {start}{doubt} and lasts to the end."
        )
    elif form["persistent"]:
        lengths = (f"{_length(own, history)} in domain {k}" for k, own in enumerate(form["durations"]))
        spells = f", in {history['n_spells']:,} spells" if "n_spells" in history else ""
        yield f"The domains persist along {order}{spells}. A spell typically lasts {', '.join(lengths)}."
    elif count > 1:
        yield f"The domains do not persist along {order}, so each row is placed by itself."
    if correlation := form["noise_correlation"]:
        each = ", ".join(f"{value:z.2f}" for value in np.mean(correlation, axis=1))
        which = " in the domains' order" if count > 1 else ""
        yield f"The noise is correlated along {order}: {each}{which}, between neighbouring rows."


def _time(value: Any) -> str:
    return value.replace("T", " ") if isinstance(value, str) else f"{value:.15g}"


def _length(value: float, history: dict[str, Any]) -> str:
    if not history.get("dated"):
        return numbers([value], 3)
    unit = next((name for name, days in _UNITS.items() if value >= 2 * days), "seconds")
    return f"{numbers([value / _UNITS[unit]], 3)} {unit}"
