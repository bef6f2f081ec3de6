"""What a model remembers of its fit: totals only, nothing about any one row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from deconfuse.assignment import Assignment
from deconfuse.mixture import Solution
from deconfuse.observations import Observations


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
    notices: list[str] = field(default_factory=list)  # the solver's, on the finding


def diagnose(solution: Solution, seen: Observations, assignment: Assignment) -> Diagnostics:
    used = seen.used
    weight = seen.fit_weight[used]
    expected = assignment.expected[used]
    members = [assignment.domain[used] == k for k in range(solution.mixture.n_domains)]
    return Diagnostics(
        n_rows=int(used.sum()),
        n_rows_without_target=int((~seen.has_target).sum()),
        n_rows_without_weight=int((seen.has_target & ~used).sum()),
        n_rows_fitting_no_domain=int(assignment.fits_no_domain[used].sum()),
        n_groups=None if seen.group is None else len(np.unique(seen.group[used])),
        shares=np.average(assignment.probabilities[used], 0, weight).tolist(),
        counts=[int(rows.sum()) for rows in members],
        means=[
            np.average(expected[rows], 0, weight[rows]).tolist() if rows.any() else None for rows in members
        ],
        log_likelihood=float(weight @ assignment.log_likelihood[used]),
        converged=bool(solution.converged),
        n_iter=int(solution.n_iter),
        selection=solution.selection,
        duplicates=[[int(a), int(b)] for a, b in solution.duplicates],
        notices=list(solution.notices),
    )
