"""What one more domain gains over a given mixture, found in one fixed way on any rows."""

from dataclasses import replace

import numpy as np

from deconfuse.core.rows import Rows
from deconfuse.core.sampling import sample
from deconfuse.core.settings import Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.irls.finish import Data, finish
from deconfuse.experts.irls.fitter import Fitter
from deconfuse.experts.irls.start import SAMPLE_ROWS
from deconfuse.experts.mixture import Mixture
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.random_starts import best_start

# Of the log-likelihood per row. Where a domain is spare it creeps up for hundreds of steps, and the test is
# valid at any tolerance, since the given rows and the drawn ones get the same.
TOLERANCE = 3e-6


def gain(rows: Rows, fewer: Mixture, settings: Settings) -> float:
    """The rise in log-likelihood, or for curves in log evidence."""
    settings, scales = replace(settings, tol=settings.tol or TOLERANCE), [fewer.experts.scale]
    data, rng = Data.of(rows, settings), np.random.default_rng(settings.seed)
    curved, count = settings.expert == "smooth", fewer.n_domains + 1
    some = sample(data.pool, SAMPLE_ROWS["smooth"], rng)
    fitter = Fitter(some, settings, rng, ("mean",) * curved, scales, scales)
    with one_blas_thread():
        between = fewer.experts.between
        common = None if between is None else between.mean(axis=1, keepdims=True)
        lower = fitter.settle(fewer.with_experts(between=common, own_between=False))
        starts = moves.split(fitter, lower, count, force=True), best_start(fitter, lower, count)
        runs = [finish(data, run.mixture, settings) for run in (lower, *starts)]
    null, *others = (run.score if curved else float(run.log_likelihood[0]) for run in runs)
    return max(others) - null
