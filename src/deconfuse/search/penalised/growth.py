"""The maximum of the likelihood for lines with random effects: a growth mixture model.

The effects can absorb whole classes, so the maxima lie close in height, and each is reached only after a long
plateau. Starts therefore begin far apart, from clusters of the groups, and the best are followed to the end.
"""

from dataclasses import replace

import numpy as np

from deconfuse.core.rows import Ints
from deconfuse.experts.irls import em
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, one_hot
from deconfuse.experts.irls.m_step import update
from deconfuse.experts.irls.scores import scores
from deconfuse.experts.irls.statistics import statistics
from deconfuse.experts.penalised.surface import inverse_root

# There are `n_init` starts for each domain and one more. After each of these numbers of steps the best
# quarter goes on, and so many go to the end.
HEATS, FINALISTS = (7, 8), 2
# The means go on by this share of their last move, which shortens the plateau.
MOMENTUM = 0.8
# The first steps hold the groups to their clusters.
PINNED = 2
# One start in so many has its first cluster far out, where a small class lies and an even draw seldom goes.
FAR = 3


def likeliest_classes(fitter: Fitter, run: Run, count: int) -> Run:
    """From any fit that has random effects."""
    single = (
        run if run.mixture.n_domains == 1 else fitter.run(run.mixture.domains([int(run.rows.argmax())]), 4)
    )
    labels = _clusters(fitter, single, count, fitter.settings.n_init * (count + 1))
    if run.mixture.n_domains == count - 1 > 1:  # further starts add a small class to those that there are
        far = _clusters(fitter, single, 2, 2 * len(labels))[::FAR] == 0
        labels = np.vstack([labels, np.where(far, count - 1, run.proba[0].argmax(axis=0))])
    mixture = single.mixture.domains([0] * count).starts([0] * len(labels))
    # The covariance is fitted to the clusters too. A small one would sort the groups afresh by their level.
    for _ in range(PINNED):
        found = mixture.expect(fitter.data)
        proba = 0.999 * one_hot(labels, count) + 0.001 / count
        known = fitter.data.known
        found = found._replace(proba=proba if known is None else np.where(known < 0, proba, found.proba))
        mixture = update(mixture, statistics(fitter.data, mixture, found), False, penalised=False).mixture
    for steps in HEATS:
        behind = mixture.experts.mean.coef
        for _ in range(min(steps, fitter.settings.max_iter)):
            mean = mixture.experts.mean
            pushed = replace(mean, coef=mean.coef + MOMENTUM * (mean.coef - behind))
            step = em.step(fitter.data, mixture.with_experts(mean=pushed), penalised=False)
            mixture, behind = step.update.mixture, mean.coef
        mixture = mixture.starts(np.argsort(-step.log_likelihood)[: max(len(behind) // 4, FINALISTS)])
    ends = [
        fitter.ended(fitter.maximise(mixture.starts([i])))
        for i in range(min(len(mixture.gate.coef), FINALISTS))
    ]
    return fitter.note(max(ends, key=lambda end: end.log_likelihood[0]), "classes")


def _clusters(fitter: Fitter, single: Run, count: int, starts: int) -> Ints:
    """(starts, groups): the nearest of some random groups, by their pulls on the coefficients."""
    data, experts, rng = fitter.data, single.mixture.experts, fitter.rng
    rows, groups = experts.residuals(data), len(data.weight)
    pulls = scores(data, experts, rows)[0, :, : experts.mean.basis.size].reshape(-1, groups)
    products = pulls @ pulls.T
    pulls = inverse_root(products + 1e-6 * (products.max() + 1) * np.eye(len(pulls))) @ pulls
    chosen, far = (
        rng.integers(groups, size=(starts, count)),
        (pulls.astype(float) ** 2).sum(axis=0) ** 2 + 1e-30,
    )
    chosen[::FAR, 0] = rng.choice(groups, len(chosen[::FAR]), p=far / far.sum())
    centers = pulls.T[chosen]
    return (centers @ pulls - np.vecdot(centers, centers)[..., None] / 2).argmax(axis=1)
