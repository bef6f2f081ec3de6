"""Outlier scores of rows with a missing input: the least score over the values that it could have."""

from collections.abc import Sequence

import numpy as np

from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.experts.mixture import Mixture
from deconfuse.tables.encoding.encoder import Gap

# Rows with a lower score are far from being listed, and not worth the search.
SUSPECT = 2.5
# A number is sought on a grid of POINTS values, which is narrowed around the best one ROUNDS times.
POINTS, ROUNDS = 9, 6
# Cells of the inputs that are tried at once, which bounds the memory.
CELLS = 4_000_000


def least_scores(mixture: Mixture, x: Floats, y: Floats, score: Floats, gaps: Sequence[Gap]) -> Floats:
    """Outlier scores, with each gap filled in turn by the value that suits the row's target best."""
    suspects = np.flatnonzero(score > SUSPECT)
    x, y, least = x[suspects], y[suspects], score[suspects]
    for gap in gaps:
        rows, points = np.flatnonzero(gap.rows[suspects]), gap.n_levels or POINTS
        step = max(CELLS // (points * x.shape[1]), 1)
        for start in range(0, len(rows), step):
            _fill(mixture, x, y, least, rows[start : start + step], gap)
    score = score.copy()
    score[suspects] = least
    return score


def _fill(mixture: Mixture, x: Floats, y: Floats, least: Floats, rows: Ints, gap: Gap) -> None:
    """Write better values into `x`, and their scores into `least`."""
    grid, best = np.linspace(-0.5, 0.5, gap.n_levels or POINTS), np.full(len(x), 0.5)
    for _ in range(1 if gap.n_levels else ROUNDS):
        if not len(rows := rows[least[rows] > SUSPECT]):
            return
        places, tried = (best[rows, None] + grid).clip(0, 1).ravel(), x[rows].repeat(len(grid), axis=0)
        tried[:, gap.columns] = gap.stand_ins(places)
        scores = mixture.posterior(Rows(tried, y[rows].repeat(len(grid), axis=0))).outlier_score
        chosen = scores.reshape(len(rows), -1).argmin(axis=1) + len(grid) * np.arange(len(rows))
        best[rows], better = places[chosen], scores[chosen] < least[rows]
        x[rows[better]], least[rows[better]] = tried[chosen[better]], scores[chosen[better]]
        grid = grid * 2 / (POINTS - 1)
