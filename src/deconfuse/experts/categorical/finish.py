"""The experts of the domains that were found."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.folds import FOLDS
from deconfuse.core.sampling import sample
from deconfuse.core.settings import Settings
from deconfuse.experts.categorical import hidden_layer
from deconfuse.experts.categorical.axes import Axes
from deconfuse.experts.categorical.calibration import Calibration, calibrate, credible
from deconfuse.experts.categorical.experts import CategoricalExperts, Features
from deconfuse.experts.categorical.heads import Heads
from deconfuse.experts.categorical.lbfgs import fit_heads
from deconfuse.experts.categorical.long_tables import polish
from deconfuse.experts.categorical.populations import may_vary, with_raters
from deconfuse.experts.categorical.subsampling import inferred
from deconfuse.experts.categorical.validation import (
    PENALTY_STEP,
    STRONGEST,
    TRIAL_TOL,
    CrossValidation,
    Trial,
)
from deconfuse.experts.mixture import Mixture, constant_gate

TOL = 1e-6  # of the last fit, in log-likelihood for each row
# Steps cost little on this few columns. And they must be small, or lines stay blunt and lose to curves.
FEW_COLUMNS, FINE_TOL = 100, 1e-7
# On this few cells the last fit goes as far as single precision can, so that rounding cannot show in it.
FEW_CELLS, FINEST_TOL = 200_000, 1e-9
ROUGH_ITERATIONS = 20  # where the experts only guide a sample, or the user is waiting after an interruption
STRONGER = 6.0  # times the strongest penalty of the search: a blend with that fit spans the way between
RATER_ROWS = 50_000  # of a long table, which show how its raters differ, its gate and its errors


def finish(
    table: Chunk,
    choices: list[Axes],
    cv: CrossValidation,
    trial: Trial,
    single: Trial,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Mixture[Any], Heads]:
    """Fit the better of lines and curves to the whole table. Wide inputs may also get learned waves."""
    varied, straight = may_vary(table, settings.random_effects), choices[0]
    learns = settings.expert == "smooth" and hidden_layer.is_wide(table)
    axes, cv, trial = _lines_or_curves(choices, cv, trial)
    # Raters are judged on held-out rows, unless the table is too long to be learned by heart.
    if varied and (learns or not cv.sampled):
        cv, trial = cv.on_every_fold(trial)
    if cv.sampled:
        calibration = calibrate(cv, trial)
        heads = axes.on_features(calibration.applied([cv.refit(trial, credible(cv, trial, calibration))]))
        tol = settings.tol or max(cv.tol, TOL)
        heads = polish(heads, axes.features, table, axes.data, settings.max_iter, tol, rng)
    else:
        heads, calibration = _stacked(cv, trial, single, settings)
        heads = axes.on_features(heads)
    mixture = mixture_of(axes.features, heads)
    if learns:
        data, members = straight.first(hidden_layer.AXES), trial.members
        if found := hidden_layer.cross_validated(replace(cv, data=data), trial, calibration, rng):
            networks, calibration = found
            if cv.sampled:
                some = sample(table, hidden_layer.MOST_SEEN // 2, rng)
                data, members = straight.placed(some, data.x.shape[1]), inferred(some, mixture)[0]
            whole = hidden_layer.train(data, np.arange(len(data)), trial, members, calibration.strays, rng)
            learned = hidden_layer.averaged([*networks, whole], straight)
            mixture = mixture_of(*hidden_layer.blended(axes.features, heads, *learned, calibration))
    if varied:
        data, members, logits = cv.data, trial.members, calibration.logits
        if not cv.every_fold:
            data = replace(sample(table, RATER_ROWS, rng), dtype=np.float64)
            members, logits = mixture.responsibilities(data), mixture.experts.logits(data)
        experts = with_raters(mixture.experts, logits, data, members, settings.random_effects != "auto")
        mixture = replace(mixture, experts=experts)
    return mixture, heads


def _lines_or_curves(
    choices: list[Axes], cv: CrossValidation, trial: Trial
) -> tuple[Axes, CrossValidation, Trial]:
    """The features that predict best on all their axes. Where that is costly, curves must already lead."""
    costly, found = cv.costly(trial.uses), list[tuple[Axes, CrossValidation, Trial]]()
    for axes in choices:
        if costly and found and cv.score(found[0][2]) > cv.score(trial):
            break
        own = replace(cv, data=axes.data)
        if cv.sampled:
            own = replace(own, tol=FINE_TOL if own.data.x.shape[1] <= FEW_COLUMNS else TRIAL_TOL)
        if costly:
            start = axes.carried_over(trial.heads.coef, choices[-1])
            found.append((axes, own, own.fit(trial.uses, trial.members, trial.penalty, False, start)))
        else:
            found.append((axes, own, own.fit(trial.uses, trial.members, trial.penalty * PENALTY_STEP)))
    return max(found, key=lambda one: cv.score(one[2]))


def _stacked(
    cv: CrossValidation, trial: Trial, single: Trial, settings: Settings
) -> tuple[Heads, Calibration]:
    """The calibrated heads of all rows."""
    parts, brief = [(cv, trial)], cv.n_folds == 1 and cv.costly(trial.uses)
    if (trial.uses.sum(axis=0) > 1).sum() > 1:
        parts.append((cv.blind(), cv.blind().fit(single.uses, single.members, single.penalty * PENALTY_STEP)))
    # Labels that the inputs explain little of may want a stronger penalty than any that was tried.
    parts += [
        (j, j.fit(one.uses, one.members, one.penalty * STRONGER, tune=False))
        for j, one in parts
        if one.penalty.min() >= STRONGEST and not brief
    ]
    calibration = calibrate(cv, *(one for _, one in parts))
    # With many columns an expert would learn a wrong label by heart, and then see nothing wrong with it.
    kept, tol = (
        credible(cv, trial, calibration),
        settings.tol or (TRIAL_TOL if brief else FINEST_TOL if cv.data.x.size < FEW_CELLS else TOL),
    )
    # The factors suit logits that are shrunk as in the folds, so the penalty grows with the rows.
    starts = [one.heads if brief else j.refit(one, kept) for j, one in parts]
    starts = [replace(start, penalty=start.penalty * FOLDS / (FOLDS - 1)) for start in starts]
    heads = [
        fit_heads(start, j.data, kept, settings.max_iter, tol)
        for start, (j, _) in zip(starts, parts, strict=True)
    ]
    return calibration.applied(heads), calibration


def rough_mixture(axes: Axes, cv: CrossValidation, trial: Trial) -> Mixture[Any]:
    """Rough experts, on the axes of the search."""
    heads = replace(cv, max_iter=ROUGH_ITERATIONS).refit(trial)
    return mixture_of(axes.features, axes.on_features(calibrate(cv, trial).applied([heads])))


def mixture_of(features: Features, heads: Heads) -> Mixture[Any]:
    stray = np.maximum(heads.wrong, heads.foreign * heads.uses.sum(axis=1))
    parts = heads.coef[..., 1:].copy(), heads.coef[..., 0].copy(), heads.uses, stray
    experts = CategoricalExperts(features, heads.foreign, *(part[None] for part in parts))
    return Mixture(experts, constant_gate(heads.shares))
