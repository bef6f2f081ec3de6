"""EM to a maximum of the likelihood, with Anderson's acceleration."""

from collections import deque
from dataclasses import replace

import numpy as np

from deconfuse.chunks import Chunk, Source
from deconfuse.mixture import Mixture
from deconfuse.rows import Floats
from deconfuse.solvers import em
from deconfuse.solvers.em import Run
from deconfuse.solvers.statistics import Statistics
from deconfuse.solvers.update import TAILS

# The steps from which the next point is extrapolated. Older ones were taken where EM behaved differently.
HISTORY = 7
# About what a row tells of the log of Student's degrees of freedom.
TAILS_INFORMATION = 0.05


def climb(
    data: Chunk | Source, mixture: Mixture, steps: int, tol: float, frozen: tuple[str, ...] = ()
) -> Run:
    """For one start without penalties. A jump that lowers the likelihood is taken back."""
    last, n_iter, converged = em.step(data, mixture, False, frozen), 1, False
    history = deque([(_flat(mixture), _flat(last.update.mixture))], HISTORY)
    gains: list[float] = []
    limit = tol * last.n_rows
    while n_iter < steps and not converged:
        jumps = len(history) > 1
        mixture = _jump(last, *np.array(history).swapaxes(0, 1)) if jumps else last.update.mixture
        tried, n_iter = em.step(data, mixture, False, frozen), n_iter + 1
        gain = float(tried.log_likelihood[0] - last.log_likelihood[0])
        if jumps and not gain > -limit:
            history.clear()
            gains = []
        else:
            last, gains = tried, [*gains, abs(gain)]
            history.append((_flat(mixture), _flat(last.update.mixture)))
            converged = _ahead(gains) < limit
    return last.ended(data, converged, n_iter)


def _ahead(gains: list[float]) -> float:
    """The last gain or, where the gains shrink fast and steadily, thrice what they have yet to add."""
    if len(gains) < 3 or min(gains[-3:]) == 0:
        return gains[-1]
    rate = max(gains[-1] / gains[-2], gains[-2] / gains[-3])
    return gains[-1] * min(1, 3 * rate**2 / max(1 - rate, 1e-9))


def _jump(last: em.Step, starts: Floats, ends: Floats) -> Mixture:
    """The blend of the steps' ends (steps, parameters) from which EM would move least."""
    mixture = last.update.mixture
    moves = (ends - starts) * np.sqrt(_information(mixture, last.totals))
    blend = np.linalg.lstsq((moves[-1] - moves[:-1]).T, moves[-1], rcond=1e-8)[0]
    flat = ends[-1] - blend @ (ends[-1] - ends[:-1])
    for name, surface in mixture.surfaces().items():
        coef, flat = flat[: surface.coef.size].reshape(surface.coef.shape), flat[surface.coef.size :]
        mixture = mixture.with_surface(name, replace(surface, coef=coef))
    if (tails := mixture.experts.tails) is None:
        return mixture
    return mixture.with_experts(tails=np.exp(flat.clip(*np.log(TAILS))).reshape(tails.shape))


def _flat(mixture: Mixture) -> Floats:
    tails = [] if mixture.experts.tails is None else [np.log(mixture.experts.tails)]
    return np.concatenate([surface.coef for surface in mixture.surfaces().values()] + tails, axis=None)


def _information(mixture: Mixture, totals: Statistics) -> Floats:
    """Roughly, on each number of `_flat`."""
    parts = [
        totals[name, "gram"].diagonal(0, -2, -1).clip(0)
        if (name, "gram") in totals
        else totals["groups"].repeat(surface.coef[0, 0].size)
        for name, surface in mixture.surfaces().items()
    ]
    if (tails := mixture.experts.tails) is not None:
        parts.append(TAILS_INFORMATION * totals["rows"].repeat(tails[0, 0].size))
    return np.concatenate(parts, axis=None)
