"""The experts of the domains that were found."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.settings import Settings
from deconfuse.experts.categorical.axes import Axes
from deconfuse.experts.categorical.calibration import calibrate, credible
from deconfuse.experts.categorical.experts import CategoricalExperts, Features
from deconfuse.experts.categorical.heads import Heads
from deconfuse.experts.categorical.lbfgs import fit_heads
from deconfuse.experts.categorical.long_tables import polish
from deconfuse.experts.categorical.validation import PENALTY_STEP, TRIAL_TOL, CrossValidation, Trial
from deconfuse.experts.mixture import Mixture, constant_gate

TOL = 1e-6  # of the last fit, in log-likelihood for each row
# Steps cost little on this few columns. And they must be small, or lines stay blunt and lose to curves.
FEW_COLUMNS, FINE_TOL = 100, 1e-7
ROUGH_ITERATIONS = 20  # where the experts only guide a sample, or the user is waiting after an interruption


def finish(
    table: Chunk,
    choices: list[Axes],
    cv: CrossValidation,
    trial: Trial,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Features, Heads]:
    """Choose between lines and curves on all their axes, and fit the better to the whole table."""
    cvs = [replace(cv, data=axes.data) for axes in choices]
    if cv.sampled:
        cvs = [replace(j, tol=FINE_TOL if j.data.x.shape[1] <= FEW_COLUMNS else TRIAL_TOL) for j in cvs]
    trials = [j.fit(trial.uses, trial.members, trial.penalty * PENALTY_STEP) for j in cvs]
    axes, cv, trial = max(zip(choices, cvs, trials, strict=True), key=lambda c: cv.score(c[2]))
    factors, strays = calibrate(cv, trial)
    # With many columns an expert would learn a wrong label by heart, and then see nothing wrong with it.
    kept = credible(cv, trial, factors, strays)
    heads = cv.refit(trial, kept)
    if not cv.sampled:
        heads = fit_heads(heads, axes.data, kept, settings.max_iter, settings.tol or TOL)
        return axes.features, axes.on_features(heads, factors, strays)
    heads, tol = axes.on_features(heads, factors, strays), settings.tol or max(cv.tol, TOL)
    return axes.features, polish(heads, axes.features, table, len(axes.data), settings.max_iter, tol, rng)


def rough_mixture(axes: Axes, cv: CrossValidation, trial: Trial) -> Mixture[Any]:
    """Rough experts, on the axes of the search."""
    heads = replace(cv, max_iter=ROUGH_ITERATIONS).refit(trial)
    return mixture_of(axes.features, axes.on_features(heads, *calibrate(cv, trial)))


def mixture_of(features: Features, heads: Heads) -> Mixture[Any]:
    stray = np.maximum(heads.wrong, heads.foreign * heads.uses.sum(axis=1))
    parts = heads.coef[..., 1:].copy(), heads.coef[..., 0].copy(), heads.uses, stray
    experts = CategoricalExperts(features, heads.foreign, *(part[None] for part in parts))
    return Mixture(experts, constant_gate(heads.shares))
