"""Where to cut a domain in two, found with small forests because the user's estimator may be slow."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesRegressor

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats

# Many shallow looks at the inputs, with leaves in which several groups meet.
TREES, LEAF_ROWS = 24, 6
# Each forest learns from the last one's halves which inputs matter, and so finds better neighbours.
FORESTS = 5
POWER_STEPS = 30
# Residuals are cut at this quantile of their size, so that a stray row leads no half.
CUT = 0.95


def halves(data: Chunk, residual: Floats, seed: int) -> np.ndarray:
    """(groups,) the side of each group, from the residuals (rows,) around one expert.

    Two groups of one function err in the same direction where their rows share a leaf. The leading
    eigenvector of that agreement parts the functions, even where they cross. Single rows go by their sign.
    """
    limit = np.quantile(np.abs(residual), CUT)
    residual = residual.clip(-limit, limit) / (limit or 1)
    if data.sizes is None or len(data.weight) < 2:
        return data.total(residual) > np.median(data.total(residual))
    side: Floats = np.ones(len(data.weight))
    rng, group = np.random.default_rng(seed), data.to_rows(np.arange(len(side)))
    for _ in range(FORESTS):
        forest = ExtraTreesRegressor(TREES, min_samples_leaf=LEAF_ROWS, random_state=rng.integers(2**31))
        leaves = forest.fit(data.x, data.to_rows(np.sign(side)) * residual).apply(data.x)
        leaves = (leaves * TREES + np.arange(TREES)).ravel()
        pull = np.repeat(residual / np.sqrt(data.sizes[group]), TREES) / np.sqrt(np.bincount(leaves)[leaves])
        side = _leading(csr_array((pull, (np.repeat(group, TREES), leaves))), rng.normal(size=len(side)))
    return side > 0


def _leading(pulls: csr_array, vector: Floats) -> Floats:
    """Of `pulls @ pulls.T` without its diagonal: a group's agreement with itself says nothing."""
    own = (pulls * pulls).sum(axis=1)
    for _ in range(POWER_STEPS):
        # The shift keeps negative eigenvalues from leading.
        vector = pulls @ (pulls.T @ vector) + (own.mean() - own) * vector
        vector /= np.linalg.norm(vector) + 1e-30
    return vector
