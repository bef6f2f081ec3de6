"""The learners of a scikit-learn estimator, which is always scored on rows that it has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from deconfuse.core.chunks import Chunk
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.categorical.validation import Trial
from deconfuse.experts.families import FAMILIES
from deconfuse.experts.membership import bayes
from deconfuse.experts.mixture import Mixture, Solution, constant_gate
from deconfuse.experts.scikit.cross_fitting import Folds, in_own_order
from deconfuse.experts.scikit.experts import CrossFit, ScikitClassifiers
from deconfuse.search.driver import search
from deconfuse.search.labels.learner import LabelLearner
from deconfuse.search.learner import Candidate, Final, Moves
from deconfuse.search.penalised import learner as penalised
from deconfuse.search.stacking import ROUNDS, Stacked, StackedLearner, at_rest

UNTRAINED = "The estimator had not been trained yet, so the experts are smooth ones."
# The shares of stray labels that are tried on the held-out answers.
STRAYS = (0.001, 0.01, 0.03, 0.1, 0.3)


def fit(
    rows: Rows,
    estimator: BaseEstimator,
    settings: Settings,
    progress: Progress | None = None,
    n_classes: int | None = None,
    sources: Ints | None = None,
) -> Solution:
    """`sources` is the input that each column of x belongs to. By default each column is one."""
    _check(estimator, settings, n_classes)
    sources = np.arange(rows.x.shape[1]) if sources is None else sources
    settings = replace(settings, expert="smooth")
    if n_classes is None:
        return search(RegressorLearner(rows, sources, settings, estimator), progress)
    return search(ClassifierLearner(rows, sources, settings, n_classes, estimator), progress)


class RegressorLearner(StackedLearner):
    """Smooth experts make the first proposal."""

    def __init__(self, rows: Rows, sources: Ints, settings: Settings, estimator: Any) -> None:
        super().__init__(rows, sources, settings, in_own_order(rows))
        self.estimator, self.guide = estimator, penalised.fit(rows, sources, settings)
        self.trained = False

    def train(self, data: Chunk, responsibilities: Floats, usable: np.ndarray) -> tuple[CrossFit, Floats]:
        folds = data.remember("folds", lambda: Folds.of(data, self.estimator, self.settings))
        return folds.fit(responsibilities, usable)

    def explore(self, search: Moves[Stacked]) -> None:
        self.guide.uninterrupted()
        guide = self.guide.mixture.responsibilities(self.data)
        if not self.n_known:
            super().explore(search)
        guided = self.fit(guide) if len(guide) > 1 or self.n_known else None
        self.trained = True
        if guided and (count := search.descend(guided).n_domains) and not self.n_known:
            search.grow(search.candidates[0], count)  # the guide may have cut a rough function into flat ones

    def so_far(self, candidate: Candidate[Stacked] | None) -> Final | None:
        guide = self.guide.mixture
        if self.trained:
            return super().so_far(candidate)
        rows = self.data.to_rows(guide.responsibilities(self.data)) @ self.data.copies
        return Final(guide, rows, notices=(UNTRAINED,))


class ClassifierLearner(LabelLearner):
    """Softmax experts find the tasks, and the estimator then learns each."""

    def __init__(self, rows: Rows, sources: Ints, settings: Settings, n_classes: int, estimator: Any) -> None:
        super().__init__(rows, sources, settings, n_classes)
        self.estimator = estimator
        self.latest: Final | None = None

    def finish(self, candidate: Candidate[Trial], report: Progress) -> Final:
        found, data = super().finish(candidate, report), in_own_order(self.rows)
        folds = Folds.of(data, self.estimator, self.settings, self.n_classes)
        uses, proba = found.mixture.experts.uses, found.mixture.responsibilities(data)
        for done in range(1, min(ROUNDS, self.settings.max_iter) + 1):
            cross_fit, answers = folds.fit(proba, np.ones(len(data), bool))
            experts = _tempered(cross_fit, uses, data, answers, proba)
            mixture = Mixture(experts, constant_gate((proba @ data.weight + 1e-9) / data.weight.sum()))
            joint = experts.scores(data, answers).log_likelihood + mixture.log_prior(data)
            before, proba = proba, bayes(joint, data)[0][0]
            final = self.latest = Final(
                mixture, data.to_rows(proba) @ data.copies, at_rest(before, proba), done
            )
            report("Fitting the estimator", done / ROUNDS)
            if final.converged:
                break
        return replace(final, notices=found.notices)

    def so_far(self, candidate: Candidate[Trial] | None) -> Final | None:
        if self.latest:
            return self.latest
        smooth = super().so_far(candidate)
        return smooth and replace(smooth, notices=(UNTRAINED,))


def _tempered(
    cross_fit: CrossFit, uses: np.ndarray, data: Chunk, answers: Floats, proba: Floats
) -> ScikitClassifiers:
    tried = [ScikitClassifiers(cross_fit, uses, np.full(uses.shape[:2], stray)) for stray in STRAYS]
    scores = [(experts.scores(data, answers).log_likelihood * proba) @ data.weight for experts in tried]
    return ScikitClassifiers(cross_fit, uses, np.array(STRAYS)[np.argmax(scores, axis=0)][None])


def _check(estimator: BaseEstimator, settings: Settings, n_classes: int | None) -> None:
    name = type(estimator).__name__
    if n_classes is not None and not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"The expert {name} has no predict_proba, and the target is labels. Give a classifier that has, "
            "or wrap this one in CalibratedClassifierCV."
        )
    if n_classes is None and (is_classifier(estimator) or not hasattr(estimator, "predict")):
        raise InputError(f"The expert {name} is no regressor, and the target is numbers. Give a regressor.")
    if settings.family in FAMILIES:
        raise InputError(
            f"family={settings.family!r} is for linear and smooth experts. Leave it at 'auto', and choose "
            f"the loss in {name} itself."
        )
    if settings.shared or settings.criterion != "conflict":
        raise InputError(
            f"shared and criterion need coefficients, and the expert is {name}. Leave them out, or use "
            "expert='linear' or 'smooth'."
        )
