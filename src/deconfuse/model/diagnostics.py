"""What a model remembers of its fit: totals and extremes, and no row."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.mixture import Solution
from deconfuse.model.assignment import Assignment
from deconfuse.tables.observations import Observations

Ranges = dict[str, list[float]]  # the least and the greatest value of each input of numbers


@dataclass(frozen=True)
class Diagnostics:
    n_rows: int  # used in the fit
    n_rows_without_target: int
    n_rows_without_weight: int
    n_rows_fitting_no_domain: int
    n_groups: int | None
    shares: list[float]
    counts: list[int]  # rows assigned to each domain
    means: list[list[float] | None]  # each domain's mean answer on its rows, if it has any
    log_likelihood: float
    converged: bool
    n_iter: int
    selection: list[dict[str, Any]]
    duplicates: list[list[int]]
    notices: list[str] = field(default_factory=list)  # from the solver, about the fit
    group_shares: list[float] = field(default_factory=list)  # without groups, the same as `shares`
    ranges: list[Ranges] = field(default_factory=list)  # on each domain's rows
    starts: list[int] = field(default_factory=lambda: [0, 0])  # that reached the fit, and in all
    switching_column: str | None = None
    continued: bool = False  # whether the domains came from an earlier model
    interrupted: bool = False
    runner_up: list[float] = field(default_factory=list)  # its shares, if another K is plausible
    relations: list[list[Any]] = field(default_factory=list)  # to domain 0: see analysis/relations.py
    history: dict[str, Any] = field(default_factory=dict)  # of rows in order: see model/spells.py

    @property
    def confidence(self) -> float:
        """The probability that the number of domains is right, or NaN if the fit did not judge that."""
        own = (row for row in self.selection if row["n_domains"] == len(self.shares))
        return next(own, {}).get("probability", math.nan)

    def followed_by(self, batch: Self) -> Self:
        """The totals of a stream after one more batch, which may have more domains."""
        new = len(batch.shares) - len(self.shares)

        def pooled(name: str, before: float, now: float) -> list[float]:
            both = np.pad(getattr(self, name), (0, new)), getattr(batch, name)
            return np.average(both, axis=0, weights=[before, now]).tolist()

        counts = list(zip(self.counts + [0] * new, batch.counts, strict=True))
        means = zip(self.means + [None] * new, batch.means, counts, strict=True)
        groups = self.n_groups or self.n_rows, batch.n_groups or batch.n_rows
        totals = [name for name in vars(self) if name.startswith("n_rows")] + ["log_likelihood"]
        return replace(
            batch,
            **{name: getattr(self, name) + getattr(batch, name) for name in totals},
            n_groups=None if self.n_groups is None and batch.n_groups is None else sum(groups),
            shares=pooled("shares", self.n_rows, batch.n_rows),
            group_shares=pooled("group_shares", *groups),
            counts=[a + b for a, b in counts],
            means=[np.average([a, b], 0, n).tolist() if a and b else a or b for a, b, n in means],
            ranges=[_widest(a, b) for a, b in zip(self.ranges + [{}] * new, batch.ranges, strict=True)],
            continued=True,
        )


def group_shares(
    proba: Floats, group: Ints | None, weight: Floats | None, of_groups: Floats | None = None
) -> Floats:
    """Each domain's share where a group counts once or by its own weight, whatever its size."""
    if group is not None:
        weight = 1 / np.bincount(group)[group]
    if of_groups is not None:
        weight = of_groups if weight is None else weight * of_groups
    return proba.mean(axis=0) if weight is None else weight @ proba / weight.sum()


@one_blas_thread()
def diagnose(
    solution: Solution, seen: Observations, assignment: Assignment, numbers: dict[str, Floats]
) -> Diagnostics:
    """`numbers` are the inputs whose ranges are kept, with NaN gaps."""
    used = slice(None) if seen.used.all() else seen.used
    weight, proba = seen.fit_weight, assignment.probabilities[used]
    domain = np.where(seen.used, assignment.domain, -1)
    members = [np.flatnonzero(domain == k) for k in range(solution.mixture.n_domains)]
    group = None if seen.group is None else seen.group[used]
    of_groups = None if group is None or seen.group_weight is None else seen.group_weight[used]
    return Diagnostics(
        n_rows=len(proba),
        n_rows_without_target=int((~seen.has_target).sum()),
        n_rows_without_weight=int(seen.has_target.sum() - seen.weighed.sum()),
        n_rows_fitting_no_domain=int(assignment.fits_no_domain[seen.weighed].sum()),
        n_groups=None if group is None else int(np.count_nonzero(np.bincount(group))),
        shares=group_shares(proba, None, weight[used]).tolist(),
        counts=[len(rows) for rows in members],
        means=[_mean(assignment.expected, weight, rows) if len(rows) else None for rows in members],
        log_likelihood=float(weight[used] @ assignment.log_likelihood[used]),
        converged=bool(solution.converged),
        n_iter=int(solution.n_iter),
        selection=solution.selection,
        duplicates=[[int(a), int(b)] for a, b in solution.duplicates],
        notices=list(solution.notices),
        group_shares=group_shares(proba, group, weight[used], of_groups).tolist(),
        ranges=[_ranges(numbers, rows) for rows in members],
        starts=[int(count) for count in solution.starts],
        runner_up=solution.runner_up.shares if solution.runner_up else [],
        interrupted=solution.interrupted,
    )


def _mean(values: Floats, weight: Floats, rows: Ints) -> list[float]:
    own = weight.take(rows)
    return (own @ values.take(rows, axis=0) / own.sum()).tolist()


def _ranges(numbers: dict[str, Floats], rows: Ints) -> Ranges:
    own = ((name, values.take(rows)) for name, values in numbers.items())
    ends = {name: [float(np.fmin.reduce(v)), float(np.fmax.reduce(v))] for name, v in own if len(v)}
    return {name: pair for name, pair in ends.items() if not math.isnan(pair[0])}


def _widest(a: Ranges, b: Ranges) -> Ranges:
    ends = {name: a.get(name, []) + b.get(name, []) for name in a | b}
    return {name: [min(values), max(values)] for name, values in ends.items()}
