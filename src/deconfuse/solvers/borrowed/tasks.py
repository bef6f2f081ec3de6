"""A borrowed classifier for each of the tasks that the label search finds."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.experts.borrowed import BorrowedClassifiers, Panel
from deconfuse.mixture import Mixture, Solution, bayes, constant_gate
from deconfuse.rows import Floats, Ints, Rows
from deconfuse.settings import Progress, Settings
from deconfuse.solvers import labels
from deconfuse.solvers.borrowed.folds import Folds, in_own_order
from deconfuse.solvers.borrowed.trials import MOVED, ROUNDS

# The shares of stray labels that are tried on the held-out answers.
STRAYS = (0.001, 0.01, 0.03, 0.1, 0.3)


def fit(
    rows: Rows, sources: Ints, estimator: Any, settings: Settings, report: Progress, n_classes: int
) -> Solution:
    report("Finding the tasks", 0.0)
    found = labels.fit(rows, sources, replace(settings, expert="smooth"), n_classes=n_classes)
    data, mixture = in_own_order(rows), found.mixture
    folds, uses = Folds.of(data, estimator, settings, n_classes), mixture.experts.uses
    proba = bayes(mixture.experts.judge(data).log_likelihood + mixture.log_prior(data), data)[0][0]

    report("Fitting the estimator", 0.4)
    for done in range(1, min(ROUNDS, settings.max_iter) + 1):  # noqa: B007
        panel, answers = folds.teach(proba, np.ones(len(data), bool))
        experts = _tempered(panel, uses, data, answers, proba)
        mixture = Mixture(experts, constant_gate((proba @ data.weight + 1e-9) / data.weight.sum()))
        joint = experts.verdict(data, answers).log_likelihood + mixture.log_prior(data)
        before, proba = proba, bayes(joint, data)[0][0]
        if converged := bool(np.abs(proba - before).sum(axis=0).mean() / 2 < MOVED):
            break
    n_known = data.n_known
    order = np.r_[:n_known, n_known + np.argsort(-data.to_rows(proba[n_known:]) @ data.copies, kind="stable")]
    duplicates = sorted(
        (a, b)
        for a, b in np.sort(order.argsort()[np.reshape(found.duplicates, (-1, 2)).astype(int)]).tolist()
    )
    return replace(
        found, mixture=mixture.domains(order), converged=converged, n_iter=done, duplicates=duplicates
    )


def _tempered(
    panel: Panel, uses: np.ndarray, data: Chunk, answers: Floats, proba: Floats
) -> BorrowedClassifiers:
    tried = [BorrowedClassifiers(panel, uses, np.full(uses.shape[:2], stray)) for stray in STRAYS]
    scores = [(experts.verdict(data, answers).log_likelihood * proba) @ data.weight for experts in tried]
    return BorrowedClassifiers(panel, uses, np.array(STRAYS)[np.argmax(scores, axis=0)][None])
