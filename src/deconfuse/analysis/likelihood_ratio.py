"""The parametric bootstrap likelihood-ratio test of K domains against K - 1 (McLachlan, 1987)."""

from dataclasses import replace

import numpy as np

from deconfuse.core.checks import whole
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Progress
from deconfuse.experts.draws import simulate
from deconfuse.experts.penalised.experts import Experts
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import check_fittable
from deconfuse.model.solving import solver
from deconfuse.tables.columns import Columns

# The least p-value is then 0.005.
DRAWS = 199
# Drawing stops once so many gains have reached the observed one, which keeps the p-value exact (Besag and
# Clifford, 1991) and spares most of the draws where it is large.
ENOUGH = 12
MOST_COPIES = 1_000_000


def likelihood_ratio_test(
    model: Model, columns: Columns, n_resamples: int = DRAWS, progress: Progress | None = None
) -> float:
    """How often rows drawn from the best fit with one domain fewer gain as much from one more."""
    n_resamples, count = whole("n_resamples", n_resamples), model.n_domains - 1
    if not isinstance(model.mixture.experts, Experts) or model.roles.order is not None:
        raise InputError(
            "The likelihood-ratio test needs linear or smooth experts, and rows in no order. "
            "Use confidence_ and selection_."
        )
    x, seen = model.read(columns)
    check_fittable(seen, model.roles, None)
    rows = _unweighted(seen.rows(x))
    if count < max(1, 0 if rows.known is None else rows.known.max() + 1):
        raise InputError(
            f"The test compares the model's domains with one fewer, and {count} are too few. "
            f"Fit with n_domains={count + 2} to test that against {count + 1}."
        )
    settings = replace(model.settings, n_domains=(count,))
    gain, search = solver("search.penalised.nested").gain, solver("search.penalised.learner").fit_like
    fewer = search(rows, model.encoder.sources, settings, model.mixture.experts).uninterrupted().mixture
    observed, reached = gain(rows, fewer, settings), 0
    rng = np.random.default_rng([settings.seed, len(rows.x)])
    for done in range(n_resamples):
        if progress:
            progress("Resampling", done / n_resamples)
        reached += gain(simulate(fewer, rows, rng), fewer, settings) >= observed
        if reached == ENOUGH:
            return ENOUGH / (done + 1)
    return (reached + 1) / (n_resamples + 1)


def _unweighted(rows: Rows) -> Rows:
    """Repeat each row by its weight, so that each copy is simulated with a target of its own."""
    if rows.weight is None and rows.group_weight is None:
        return rows
    if (
        rows.weight is None
        or rows.group_weight is not None
        or (rows.weight % 1).any()
        or rows.weight.sum() > MOST_COPIES
    ):
        raise InputError(
            f"The likelihood-ratio test takes only weights that count copies of rows, up to {MOST_COPIES:,} "
            "in all. Leave the weights out, or use confidence_ and selection_."
        )
    return replace(rows.take(np.repeat(np.arange(len(rows.x)), rows.weight.astype(int))), weight=None)
