"""The user's scikit-learn estimator as the expert: for each domain, one copy for each fold.

A forest knows its own rows by heart. So a group's fold follows from its content, and the copy that judges a
group is the one that was fitted without that fold. No record of the training rows is needed for that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.folds import FOLDS, hashed_folds, inputs_alone
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.experts import with_strays
from deconfuse.experts.protocol import Description, Scores, codes_of
from deconfuse.experts.stacked import Unstored

# The least probability of a label: a forest's zero must not veto a whole group.
LEAST_PROBA = 1e-4


@dataclass(frozen=True, eq=False)
class CrossFit:
    """The fitted copies of the estimator."""

    copies: np.ndarray  # (starts, domains, folds, outputs) of estimators
    columns: Ints  # of x, that they read
    by_group: bool  # whether folds hold whole groups
    n_classes: int | None
    by_item: bool = False  # whether they hold, instead, all rows with the same inputs

    def map(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, copies=change(self.copies))

    def average(self, x: Floats) -> Floats:
        """(domains, outputs or classes, rows)"""
        return np.mean([self._answers(fold, x) for fold in range(FOLDS)], axis=0)

    def held_out(self, chunk: Chunk, folds: Ints | None = None) -> Floats:
        """(domains, outputs or classes, rows), each from the copy that left out the row's fold."""
        if folds is None and self.by_item:
            folds = hashed_folds(inputs_alone(chunk), by_group=False)
        elif folds is None:
            folds = hashed_folds(chunk, self.by_group)
        parts = [self._answers(fold, chunk.x[folds == fold]) for fold in range(FOLDS)]
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.argsort(folds, kind="stable"))]

    def _answers(self, fold: int, x: Floats) -> Floats:
        copies, x = self.copies[0, :, fold], x[:, self.columns]
        answers = np.zeros((len(copies), self.n_classes or copies.shape[1], len(x)))
        for (domain, output), copy in np.ndenumerate(copies) if len(x) else ():
            if self.n_classes is None:
                answers[domain, output] = np.ravel(copy.predict(x))
            else:
                answers[domain, copy.classes_] = copy.predict_proba(x).T
        return answers


@dataclass(frozen=True, eq=False)
class ScikitClassifiers(Unstored):
    """A share of each domain's labels is stray, which tempers an estimator that is too sure."""

    cross_fit: CrossFit
    uses: np.ndarray  # (starts, domains, classes) the labels of each domain
    stray: Floats  # (starts, domains)

    def map(self, change: Callable[[Any], Any], shared: bool) -> Self:
        return type(self)(self.cross_fit.map(change), change(self.uses), change(self.stray))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        return self._tempered(self.cross_fit.average(chunk.x))[None]

    def evaluate(self, chunk: Chunk) -> Scores:
        return self.scores(chunk, self.cross_fit.held_out(chunk))

    def scores(self, chunk: Chunk, answers: Floats) -> Scores:
        log_proba = np.log(self._tempered(answers).clip(LEAST_PROBA))
        given = log_proba[:, chunk.y[0].astype(np.intp), np.arange(len(chunk))]
        return Scores(chunk.total(given), -given, by_group=True)

    def describe(self) -> Description:
        k = self.uses.shape[1]
        return Description(["curve"] * k, [self.cross_fit.columns.tolist()] * k, codes_of(self.uses[0]))

    def _tempered(self, answers: Floats) -> Floats:
        uses = self.uses[0, ..., None]
        proba = uses * with_strays(answers, self.stray[0, :, None, None], uses.sum(axis=1, keepdims=True))
        return proba / proba.sum(axis=1, keepdims=True)
