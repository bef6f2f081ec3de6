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
from deconfuse.experts.irls.scores import scores
from deconfuse.experts.penalised.surface import inverse_root
from deconfuse.search.penalised.moves import loosened

# There are `n_init` starts for each domain and one more. After each of these numbers of steps the best
# quarter goes on, and so many go to the end.
HEATS, FINALISTS = (9, 8), 2
# The means go on by this share of their last move, which shortens the plateau.
MOMENTUM = 0.8


def likeliest_classes(fitter: Fitter, run: Run, count: int) -> Run:
    """From any fit that has random effects."""
    single = (
        run if run.mixture.n_domains == 1 else fitter.run(run.mixture.domains([int(run.rows.argmax())]), 4)
    )
    labels = _clusters(fitter, single, count, fitter.settings.n_init * (count + 1))
    mixture = fitter.restart(
        loosened(single.mixture.domains([0] * count)), one_hot(labels, count), single.inlier[0]
    )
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
    data, experts = fitter.data, single.mixture.experts
    pulls = scores(data, experts, experts.residuals(data))[0, :, : experts.mean.basis.size].reshape(
        -1, len(data.weight)
    )
    products = pulls @ pulls.T
    pulls = inverse_root(products + 1e-6 * (products.max() + 1) * np.eye(len(pulls))) @ pulls
    centers = pulls.T[fitter.rng.integers(len(data.weight), size=(starts, count))]
    centers /= np.linalg.norm(centers, axis=-1, keepdims=True) + 1e-30
    reach = fitter.rng.random((starts, count, 1)) / np.sqrt(len(data.weight))
    return (centers @ pulls - reach).argmax(axis=1)
