"""The experts of the domains that were found."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.experts.categorical import CategoricalExperts, Features
from deconfuse.mixture import Mixture, constant_gate
from deconfuse.settings import Settings
from deconfuse.solvers.labels.axes import Axes
from deconfuse.solvers.labels.calibration import calibrate, credible
from deconfuse.solvers.labels.climbing import climb
from deconfuse.solvers.labels.heads import Heads
from deconfuse.solvers.labels.polish import polish
from deconfuse.solvers.labels.trials import PENALTY_STEP, TRIAL_TOL, Jury, Trial

TOL = 1e-6  # of the last fit, in log-likelihood for each row
# Steps cost little on this few columns. And they must be small, or lines stay blunt and lose to curves.
FEW_COLUMNS, FINE_TOL = 100, 1e-7
HASTY_ITERATIONS = 20  # where the experts only guide a sample, or the user is waiting after an interruption


def finish(
    table: Chunk, choices: list[Axes], jury: Jury, trial: Trial, settings: Settings, rng: np.random.Generator
) -> tuple[Features, Heads]:
    """Choose between lines and curves on all their axes, and fit the better to the whole table."""
    juries = [replace(jury, data=axes.data) for axes in choices]
    if jury.sampled:
        juries = [replace(j, tol=FINE_TOL if j.data.x.shape[1] <= FEW_COLUMNS else TRIAL_TOL) for j in juries]
    trials = [j.hear(trial.uses, trial.members, trial.penalty * PENALTY_STEP) for j in juries]
    axes, jury, trial = max(zip(choices, juries, trials, strict=True), key=lambda c: jury.score(c[2]))
    factors, strays = calibrate(jury, trial)
    # With many columns an expert would learn a wrong label by heart, and then see nothing wrong with it.
    kept = credible(jury, trial, factors, strays)
    heads = jury.refit(trial, kept)
    if not jury.sampled:
        heads = climb(heads, axes.data, kept, settings.max_iter, settings.tol or TOL)
        return axes.features, axes.on_features(heads, factors, strays)
    heads, tol = axes.on_features(heads, factors, strays), settings.tol or max(jury.tol, TOL)
    return axes.features, polish(heads, axes.features, table, len(axes.data), settings.max_iter, tol, rng)


def hasty(axes: Axes, jury: Jury, trial: Trial) -> Mixture[Any]:
    """Rough experts, on the axes of the search."""
    heads = replace(jury, max_iter=HASTY_ITERATIONS).refit(trial)
    return mixture_of(axes.features, axes.on_features(heads, *calibrate(jury, trial)))


def mixture_of(features: Features, heads: Heads) -> Mixture[Any]:
    stray = np.maximum(heads.wrong, heads.foreign * heads.uses.sum(axis=1))
    parts = heads.coef[..., 1:].copy(), heads.coef[..., 0].copy(), heads.uses, stray
    experts = CategoricalExperts(features, heads.foreign, *(part[None] for part in parts))
    return Mixture(experts, constant_gate(heads.shares))
