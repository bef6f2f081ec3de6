"""EM to a maximum of the likelihood, with Anderson's acceleration."""

from collections import deque
from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk, Source
from deconfuse.core.rows import Floats
from deconfuse.experts.irls import em
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.m_step import LONGEST_LOG_STEP, TAILS
from deconfuse.experts.irls.statistics import Statistics
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised import parameters
from deconfuse.experts.penalised.surface import inverse_root

# The steps from which the next point is extrapolated. Older ones were taken where EM behaved differently.
HISTORY = 7
# About what a row tells of the log of Student's degrees of freedom.
TAILS_INFORMATION = 0.05
# EM converges fast where the doubt about the domains takes under this much of the information on a share.
MISSING = 0.5
# Elsewhere a small gain can precede a large one, so this many together must be small.
LULL = 4
# Gains are not believed to shrink faster than this from step to step.
FASTEST = 0.05
# What is foreseen to be left must lie this many times under the tolerance.
SAFETY = 3
# The means' curvature is half the work of a pass, and serves again until the log-likelihood has risen by
# this much per row. Every domain must have this part of its share in every direction of the inputs.
STALE, EVEN = 0.005, 0.3


def converges_fast(sample: Chunk, mixture: Mixture) -> bool:
    """Whether EM closes in steadily and fast: the domains are plain to see, and the noise is simple."""
    experts = mixture.experts
    if experts.censors or any(part is not None for part in (experts.tails, experts.between, experts.shape)):
        return False
    proba = mixture.expect(sample).proba[0]
    share, doubt = (values @ sample.weight / sample.weight.sum() for values in (proba, proba * (1 - proba)))
    return bool((doubt <= MISSING * share * (1 - share) + 1e-9).all())


def accelerated_em(
    data: Chunk | Source,
    mixture: Mixture,
    steps: int,
    tol: float,
    frozen: tuple[str, ...] = (),
    fast: bool = False,
) -> Run:
    """For one start without penalties. A short cut that lowers the likelihood is taken back.

    With `fast`, passes share the means' curvature, and the last gain is foreseen and not waited for.
    """
    last, n_iter, converged, coming = em.step(data, mixture, False, frozen), 1, False, 0.0
    trail, gains, limit = _Trail(mixture, last), deque([np.inf], LULL), tol * last.n_rows
    sharing, curved = fast and not isinstance(data, Chunk) and _is_even(last), last
    while n_iter < steps and not converged:
        fresh = not sharing or last.log_likelihood[0] - curved.log_likelihood[0] > STALE * last.n_rows
        mixture = trail.onward(last.update.mixture)
        tried = em.step(data, mixture, False, frozen, None if fresh else curved.totals.mean.gram)
        gain, n_iter = float(tried.log_likelihood[0] - last.log_likelihood[0]), n_iter + 1
        if not (gain > -limit or (fresh and mixture is last.update.mixture)):
            trail.steps.clear()
            fast = sharing = False
            continue
        last, curved = tried, tried if fresh else curved
        shrinking = trail.add(mixture, last)
        gains.append(abs(gain))
        coming = abs(gain) * shrinking * fast
        converged = SAFETY * coming * shrinking < limit if fast else sum(gains) < limit
    run = last.ended(data, converged, n_iter)
    return replace(run, log_likelihood=run.log_likelihood + coming * converged)


class _Trail:
    """EM's last steps, each as the parameters at its start and at its end."""

    def __init__(self, mixture: Mixture, step: em.Pass) -> None:
        self.scale, self.square = np.sqrt(_information(mixture, step.totals)), np.inf
        self.steps: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY)
        self.add(mixture, step)

    def add(self, mixture: Mixture, step: em.Pass) -> float:
        """Returns the factor by which gains are shrinking, which is that of the squares of the moves."""
        start, end, before = _flat(mixture), _flat(step.update.mixture), self.square
        self.steps.append((start, end))
        self.square = float(np.square((end - start) * self.scale).sum()) + 1e-300
        return min(max(self.square / before, FASTEST), 1)

    def onward(self, mixture: Mixture) -> Mixture:
        """From the last end, the blend of all ends at which EM would move least."""
        if len(self.steps) < 2:
            return mixture
        starts, ends = np.array(self.steps).swapaxes(0, 1)
        moves = (ends - starts) * self.scale
        blend = np.linalg.lstsq((moves[-1] - moves[:-1]).T, moves[-1], rcond=1e-8)[0]
        sizes = np.cumsum([mixture.experts.mean.coef.size, mixture.gate.coef.size])
        jump = blend @ (ends[:-1] - ends[-1])
        if (jump * self.scale) @ moves[-1] < -self.square:
            jump = -jump  # it leads back to a saddle that EM is leaving
        jump /= max(np.abs(jump[sizes[0] :]).max() / LONGEST_LOG_STEP, 1)  # most of these are logs
        mean, gate, further = np.split(ends[-1] + jump, sizes)
        mixture = mixture.with_coefs(mean, mixture.experts.log_variance.coef, gate)
        experts = parameters.unpacked(
            mixture.experts, further.reshape(*mixture.experts.mean.coef.shape[:3], -1)
        )
        return replace(
            mixture,
            experts=experts if experts.tails is None else replace(experts, tails=experts.tails.clip(*TAILS)),
        )


def _is_even(step: em.Pass) -> bool:
    """Whether the means' curvature rests on so many rows that a few of them cannot change it."""
    grams = step.totals.mean.gram[0]
    grams = grams / (grams[..., :1, :1] + 1e-300)
    whiten = inverse_root(grams.mean(axis=0))
    return bool(np.isfinite(whiten).all() and np.linalg.eigvalsh(whiten @ grams @ whiten.mT).min() > EVEN)


def _flat(mixture: Mixture) -> Floats:
    parts = mixture.experts.mean.coef, mixture.gate.coef, parameters.packed(mixture.experts)
    return np.concatenate(parts, axis=None)


def _information(mixture: Mixture, totals: Statistics) -> Floats:
    """Roughly, on each number of `_flat`."""
    experts, groups = mixture.experts, totals.groups[..., None, None]
    further = [part.gram.diagonal(0, -2, -1) for part in (totals.log_variance, totals.shape) if part]
    each = np.ones(experts.mean.coef[..., :1].shape)
    if experts.tails is not None:
        further.append(TAILS_INFORMATION * totals.rows[..., None, None] * each)
    if experts.between is not None:
        size = experts.between.shape[-1]
        variances = experts.between.diagonal(0, -2, -1)[..., np.tril_indices(size)[0]]
        further.append(
            groups / (variances + np.exp(experts.level) * groups / (totals.rows[..., None, None] + 1))
        )
    gate = totals.gate.gram.diagonal(0, -2, -1) if totals.gate else totals.groups
    parts = totals.mean.gram.diagonal(0, -2, -1), gate, np.concatenate([each[..., :0], *further], axis=-1)
    return np.concatenate(parts, axis=None).clip(0)
