"""A borrowed classifier for each of the tasks that the label search finds."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.numbering import by_share, pairs_in
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.mixture import INTERRUPTED, Mixture, Solution, bayes, constant_gate
from deconfuse.experts.scikit.cross_fitting import Folds, in_own_order
from deconfuse.experts.scikit.experts import CrossFit, ScikitClassifiers
from deconfuse.search import labels
from deconfuse.search.scikit.guide import instead, members
from deconfuse.search.scikit.stacking import ROUNDS, at_rest

# The shares of stray labels that are tried on the held-out answers.
STRAYS = (0.001, 0.01, 0.03, 0.1, 0.3)


def fit(
    rows: Rows, sources: Ints, estimator: Any, settings: Settings, report: Progress, n_classes: int
) -> Solution:
    report("Finding the tasks", 0.0)
    found = labels.fit(rows, sources, replace(settings, expert="smooth"), n_classes=n_classes)
    if INTERRUPTED in found.notices:
        return instead(found)
    data, mixture, uses = in_own_order(rows), found.mixture, found.mixture.experts.uses
    folds, proba = Folds.of(data, estimator, settings, n_classes), members(mixture, data)
    done, converged, notices = 0, False, found.notices
    try:
        report("Fitting the estimator", 0.4)
        while not converged and done < min(ROUNDS, settings.max_iter):
            cross_fit, answers = folds.fit(proba, np.ones(len(data), bool))
            experts = _tempered(cross_fit, uses, data, answers, proba)
            mixture = Mixture(experts, constant_gate((proba @ data.weight + 1e-9) / data.weight.sum()))
            joint = experts.verdict(data, answers).log_likelihood + mixture.log_prior(data)
            before, proba = proba, bayes(joint, data)[0][0]
            done, converged = done + 1, at_rest(before, proba)
    except KeyboardInterrupt:
        if not done:
            return instead(found)
        notices = (INTERRUPTED,)
    order = by_share(data, proba, uses[0])
    duplicates = pairs_in(order, found.duplicates)
    return Solution(mixture.domains(order), converged, done, found.selection, duplicates, notices)


def _tempered(
    cross_fit: CrossFit, uses: np.ndarray, data: Chunk, answers: Floats, proba: Floats
) -> ScikitClassifiers:
    tried = [ScikitClassifiers(cross_fit, uses, np.full(uses.shape[:2], stray)) for stray in STRAYS]
    scores = [(experts.verdict(data, answers).log_likelihood * proba) @ data.weight for experts in tried]
    return ScikitClassifiers(cross_fit, uses, np.array(STRAYS)[np.argmax(scores, axis=0)][None])
