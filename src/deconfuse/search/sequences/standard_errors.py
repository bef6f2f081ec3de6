"""What serial dependence adds to standard errors, beyond any fitted correlation of the noise."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.core.timelines import gaps
from deconfuse.experts.irls.statistics import slopes
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import gram
from deconfuse.search.sequences.memory import memory_of

# So many rows show any memory that would move an error by a tenth.
ENOUGH_ROWS = 3000


def along_time(mixture: Mixture, pool: Chunk, n_rows: float) -> Mixture:
    """`pool` is a timeline with a part of the `n_rows` rows."""
    uncertainty, chain = mixture.uncertainty, mixture.chain
    assert uncertainty is not None
    assert chain is not None
    found, mean = mixture.expect(pool), uncertainty.mean
    if chain.correlation is None and memory_of(found, pool, ENOUGH_ROWS) > 0:
        mean = mean + n_rows / pool.weight.sum() * mean @ _excess(mixture, pool, found) @ mean
    shares = found.proba[0] @ pool.weight / pool.weight.sum()
    # The chain's fundamental matrix gives the variance of the time that it spends in each domain.
    returns = np.linalg.inv(np.eye(len(shares)) - chain.transitions + shares).diagonal()
    variance = (
        shares * (2 * returns - 1 - shares) / max((gaps(pool) != 0).sum() * n_rows / pool.weight.sum(), 1)
    )
    errors = np.maximum(uncertainty.shares, np.sqrt(variance.clip(0, shares * (1 - shares))))
    return replace(mixture, uncertainty=replace(uncertainty, mean=mean, shares=errors))


def _excess(mixture: Mixture, pool: Chunk, found: Expectation) -> Floats:
    """(domains, outputs, size, size) by how much the variance of the scores exceeds their information.

    This is Newey and West's estimate, with Andrews's bandwidth.
    """
    gradients, curvatures = (own[0] for own in slopes("mean", pool, mixture, found))
    columns = design(mixture.experts.mean, pool)
    excess = -gram(columns, curvatures)
    for own in np.ndindex(gradients.shape[:2]):
        gradient = gradients[own].astype(float)
        lagged = np.clip(gradient[1:] @ gradient[:-1] / (gradient @ gradient + 1e-300), 0, 0.99)
        width = 1 + int(
            min(1.1447 * (4 * lagged**2 / (1 - lagged**2) ** 2 * len(pool)) ** (1 / 3), len(pool) / 4)
        )
        sums = np.pad(gradient[:, None] * columns, ((width, width), (0, 0))).cumsum(axis=0)
        windows = sums[width:] - sums[:-width]
        excess[own] += windows.T @ windows / width
    strengths, axes = np.linalg.eigh(excess)
    return axes * strengths.clip(0)[..., None, :] @ axes.mT
