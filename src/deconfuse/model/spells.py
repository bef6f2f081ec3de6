"""Spells: the stretches of time in which a sequence stays in one domain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Mixture
from deconfuse.model.assignment import Assignment
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding.dates import as_moments
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.observations import group_codes, times_of
from deconfuse.tables.reading.table import stacked, taken
from deconfuse.tables.roles import Roles

# A switch lies between the last row that is this sure of the old domain and the first that is of the new.
SURE = 0.975


def stretches(roles: Roles, columns: Columns, found: Assignment) -> Columns:
    """Runs of consecutive rows with one domain, cut where its probability crosses `SURE`.

    The runs of several shards can be stacked, and `spells` joins them.
    """
    time = times_of(roles, columns)
    ids = columns[roles.group] if roles.group in columns else np.zeros(len(time), np.int8)
    sequence = group_codes(ids)
    order = np.lexsort((found.domain, time, sequence))
    time, domain, proba = time[order], found.domain[order], found.domain_probability[order]
    first = _changes(sequence[order], domain, proba >= SURE)
    last = np.append(first[1:], len(time)) - 1
    own = {
        "domain": domain[first],
        "sure": proba[first] >= SURE,
        "total_probability": np.add.reduceat(proba, first),
    }
    return {
        "id": ids[order[first]],
        "start": time[first],
        "end": time[last],
        "n_rows": last - first + 1,
        **own,
    }


def spells(parts: Sequence[Columns], group: str | None, dated: bool) -> Columns:
    """Join `stretches` into spells, sorted by sequence and time, with a 95% interval for each start."""
    runs = stacked(list(parts))
    sequence = group_codes(runs["id"])
    runs, sequence = taken(runs, order := np.lexsort((runs["start"], sequence))), sequence[order]
    first, place = _changes(sequence, runs["domain"]), np.arange(len(sequence))
    last = np.append(first[1:], len(place)) - 1
    # The interval of a start reaches no further than the spells on either side of it.
    sure_before = np.maximum.accumulate(np.where(runs["sure"], place, -1))[first - 1]
    sure_after = np.minimum.accumulate(np.where(runs["sure"], place, len(place))[::-1])[::-1][first]
    earliest = np.maximum(sure_before + 1, np.roll(first, 1))
    latest = np.where(sure_after > last, runs["end"][last], runs["start"][sure_after.clip(max=last)])
    opens, start = np.isin(first, _changes(sequence)), runs["start"][first]
    times = {"start": start, "end": runs["end"][last]}
    interval = {"earliest_start": runs["start"][earliest.clip(max=first)], "latest_start": latest}
    rows = np.add.reduceat(runs["n_rows"], first)
    return {
        **({} if group is None else {group: runs["id"][first]}),
        **{name: as_times(values, dated) for name, values in times.items()},
        "domain": runs["domain"][first],
        "n_rows": rows,
        "domain_probability": np.add.reduceat(runs["total_probability"], first) / rows,
        **{name: as_times(np.where(opens, start, values), dated) for name, values in interval.items()},
    }


def spells_of(roles: Roles, columns: Columns, found: Assignment) -> Columns:
    group = roles.group if roles.group in columns else None
    return spells([stretches(roles, columns, found)], group, is_dated(roles, columns))


def is_dated(roles: Roles, columns: Columns) -> bool:
    return roles.order is not None and kind_of(columns[roles.order]) == "date"


def as_times(values: Floats, dated: bool) -> np.ndarray:
    """Days as dates, in the coarsest unit that holds them all."""
    if not dated:
        return (
            values.astype(np.int64) if (np.abs(values) < 2**53).all() and not (values % 1).any() else values
        )
    moments = as_moments(values)
    # Days in double precision miss a whole second by up to a microsecond.
    rounded = (moments + np.timedelta64(500, "us")).astype("datetime64[ms]")
    fine = np.abs(rounded - moments).max(initial=np.timedelta64(0, "us")) > np.timedelta64(2, "us")
    coarser = (
        own for unit in ("D", "s") if ((own := rounded.astype(f"datetime64[{unit}]")) == rounded).all()
    )
    return moments if fine else next(coarser, rounded)


def history(table: Columns) -> dict[str, Any]:
    """What a model remembers of its spells: how many, and the change point if there is just one."""
    facts: dict[str, Any] = {"dated": table["start"].dtype.kind == "M", "n_spells": len(table["start"])}
    if len(table["start"]) == 2 and table["end"][0] < table["start"][1] and next(iter(table)) == "start":
        places = {"after": ("end", 0), "start": ("start", 1)}
        places |= {name: (name, 1) for name in ("earliest_start", "latest_start")}
        change = {key: table[name][row] for key, (name, row) in places.items()}
        facts["change"] = {key: str(own) if facts["dated"] else own.item() for key, own in change.items()}
        facts["change"]["domains"] = table["domain"].tolist()
    return facts


def transitions(mixture: Mixture, shares: Sequence[float]) -> Floats:
    """(from, to) in one step. Where domains do not persist, each row of it is the shares."""
    chain = mixture.chain
    return chain.transitions if chain and mixture.persistent else np.tile(shares, (len(shares), 1))


def durations(mixture: Mixture, shares: Sequence[float]) -> Floats:
    """(domains,) the mean length of a spell in the order's units, and at most the time seen in the domain."""
    chain = mixture.chain
    assert chain is not None
    steps = 1 / (1 - transitions(mixture, shares).diagonal()).clip(1e-12)
    if len(shares) == 1:
        return np.full(1, np.inf)
    return chain.step * (steps if chain.moves is None else np.minimum(steps, chain.moves.sum(axis=1).clip(1)))


def _changes(*keys: np.ndarray) -> np.ndarray:
    """The places at which any key differs from the one before, and the first."""
    return np.flatnonzero(np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0)))
