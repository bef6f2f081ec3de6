"""Errors and intervals from refits on resampled groups."""

from dataclasses import replace

import numpy as np

from deconfuse.analysis.coefficients import estimates
from deconfuse.analysis.estimate import as_table
from deconfuse.core.checks import probability, whole
from deconfuse.core.moments import moments
from deconfuse.core.notices import Notice, Notices
from deconfuse.core.numbering import matching
from deconfuse.core.rows import Floats, Rows
from deconfuse.core.settings import Progress
from deconfuse.core.timelines import with_time_blocks
from deconfuse.model.diagnostics import group_shares
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import check_fittable
from deconfuse.model.updating import solve_again
from deconfuse.tables.columns import Columns

# Leaves five draws beyond each end of a 95% interval, and knows a standard error to 5%.
RESAMPLES = 200


def bootstrap(
    model: Model,
    columns: Columns,
    n_resamples: int = RESAMPLES,
    level: float = 0.95,
    progress: Progress | None = None,
) -> tuple[Columns, Floats, Notices]:
    """The table of estimates with errors and percentile intervals, the draws, and notices.

    The draws are (resamples, estimates).
    """
    n_resamples, level = whole("n_resamples", n_resamples, least=2), probability("level", level)
    x, seen = model.read(columns)
    check_fittable(seen, model.roles, model.classes)
    rows, rng = seen.rows(x), np.random.default_rng(model.options.random_state)
    proba = model.mixture.posterior(rows).proba
    table = as_table(
        estimates(model, model.mixture, group_shares(proba, rows.group, rows.weight, rows.group_weight))
    )
    draws, not_converged = [], 0
    for done in range(n_resamples):
        if progress:
            progress("Resampling", done / n_resamples)
        drawn = resample(with_time_blocks(rows), rng)
        found = solve_again(model, drawn)
        if found.interrupted:
            raise KeyboardInterrupt
        # Even from the fitted start, two close domains can trade places.
        mixture = found.numbered(matching(proba.T @ found.mixture.posterior(rows).proba)).mixture
        shares = group_shares(mixture.posterior(drawn).proba, drawn.group, drawn.weight, drawn.group_weight)
        draws.append([row.estimate for row in estimates(model, mixture, shares)])
        not_converged += not found.converged
    values = np.array(draws)
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    error = moments(values)[1] * np.sqrt(n_resamples / (n_resamples - 1))
    del table["df"], table["inflation"], table["positive"]
    table |= {"std_error": error, "lower": lower, "upper": upper}
    kind = "{} of {} refits did not converge, and count as they stood. Raise max_iter."
    return table, values, (Notice(kind, (not_converged, n_resamples)),) * bool(not_converged)


def resample(rows: Rows, rng: np.random.Generator) -> Rows:
    """As many groups, drawn whole with replacement. A group that is drawn twice is two groups."""
    if rows.group is None and rows.weight is not None and not (rows.weight % 1).any():
        # Weight 3 is three rows, each of which is drawn or not.
        counts = rng.multinomial(int(rows.weight.sum()), rows.weight / rows.weight.sum())
        return replace(rows, weight=counts.astype(float)).take(np.flatnonzero(counts))
    group = np.arange(len(rows.x)) if rows.group is None else rows.group
    sizes = np.bincount(group)
    drawn = rng.integers(len(sizes), size=len(sizes))
    new = np.repeat(np.arange(len(drawn)), sizes[drawn])
    within = np.arange(len(new)) - (sizes[drawn].cumsum() - sizes[drawn])[new]
    taken = rows.take(np.argsort(group, kind="stable")[(sizes.cumsum() - sizes)[drawn][new] + within])
    return taken if rows.group is None else replace(taken, group=new)
