"""EM to a maximum of the likelihood, with Anderson's acceleration."""

from collections import deque
from dataclasses import replace

import numpy as np

from deconfuse.chunks import Chunk, Source
from deconfuse.experts.surface import inverse_root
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
# The means' curvature is half the work of a pass, and serves again until the log-likelihood has risen by
# this much per row. Every domain must have this part of its share in every direction of the inputs.
STALE, EVEN = 0.005, 0.3
# Gains are not believed to shrink faster than this from step to step.
FASTEST = 0.03


def climb(
    data: Chunk | Source, mixture: Mixture, steps: int, tol: float, frozen: tuple[str, ...] = ()
) -> Run:
    """For one start without penalties. A short cut that lowers the likelihood is taken back."""
    last, n_iter, converged, coming = em.step(data, mixture, False, frozen), 1, False, 0.0
    history = deque([(_flat(mixture), _flat(last.update.mixture))], HISTORY)
    gains: list[float] = []
    limit, scale = tol * last.n_rows, np.sqrt(_information(mixture, last.totals))
    move = _move(*history[-1], scale)
    measured = None if isinstance(data, Chunk) or not _steady(last) else last
    while n_iter < steps and not converged:
        mixture, gram = last.update.mixture, None
        if jumps := len(history) > 1:
            mixture = _jump(mixture, scale, *np.array(history).swapaxes(0, 1))
        if measured and last.log_likelihood[0] - measured.log_likelihood[0] < STALE * last.n_rows:
            gram = measured.totals["mean", "gram"]
        tried, n_iter = em.step(data, mixture, False, frozen, gram), n_iter + 1
        gain = float(tried.log_likelihood[0] - last.log_likelihood[0])
        if (jumps or gram is not None) and not gain > -limit:
            history.clear()
            gains, measured = [], None
            continue
        measured = tried if measured and gram is None else measured
        last, gains = tried, [*gains, abs(gain)]
        history.append((_flat(mixture), _flat(last.update.mixture)))
        # Gains shrink with the squares of EM's moves, which tells the next one without a further pass.
        before, move = move, _move(*history[-1], scale)
        coming = abs(gain) * min(max(move / before, FASTEST), 1)
        converged = _left([*gains, coming]) < limit
    run = last.ended(data, converged, n_iter)
    return replace(run, log_likelihood=run.log_likelihood + coming * converged)


def _move(start: Floats, end: Floats, scale: Floats) -> float:
    return float(np.square((end - start) * scale).sum()) + 1e-300


def _steady(step: em.Step) -> bool:
    """Whether the means' curvature rests on so many rows that a few of them cannot change it."""
    if step.update.mixture.experts.between is not None:
        return False
    grams = step.totals["mean", "gram"][0]
    grams = grams / (grams[..., :1, :1] + 1e-300)
    whiten = inverse_root(grams.mean(axis=0))
    return bool(np.isfinite(whiten).all() and np.linalg.eigvalsh(whiten @ grams @ whiten.mT).min() > EVEN)


def _left(gains: list[float]) -> float:
    """The last gain or, where the gains shrink fast and steadily, thrice what they have yet to add."""
    if len(gains) < 3 or min(gains[-3:]) == 0:
        return gains[-1]
    rate = max(gains[-1] / gains[-2], gains[-2] / gains[-3])
    return gains[-1] * min(1, 3 * rate / max(1 - rate, 1e-9))


def _jump(mixture: Mixture, scale: Floats, starts: Floats, ends: Floats) -> Mixture:
    """The blend of the steps' ends (steps, parameters) from which EM would move least."""
    moves = (ends - starts) * scale
    blend = np.linalg.lstsq((moves[-1] - moves[:-1]).T, moves[-1], rcond=1e-8)[0]
    flat = ends[-1] - blend @ (ends[-1] - ends[:-1])
    *coefs, flat = np.split(flat, np.cumsum([surface.coef.size for surface in mixture.surfaces().values()]))
    mixture = mixture.with_coefs(*coefs)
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
