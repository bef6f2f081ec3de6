"""Experts borrowed from scikit-learn: for each domain, one copy of the user's estimator for each fold.

A forest knows its own rows by heart. So a group's fold follows from its content, and the copy that judges a
group is the one that was fitted without that fold. No record of the training rows is needed for that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.experts import with_strays
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.scale import Scale
from deconfuse.experts.protocol import Scores

# Each copy learns from three quarters of the rows. More folds cost more than they gain.
FOLDS = 4
# The least probability of a label: a forest's zero must not veto a whole group.
LEAST_PROBA = 1e-4


def digest(chunk: Chunk, by_group: bool) -> np.ndarray:
    """(rows,) a hash of each row, or of its whole group, whatever the order of the rows."""
    # In single precision, so that a last digit lost on the way to a file changes nothing.
    with np.errstate(over="ignore"):
        cells = (np.hstack([chunk.x, chunk.y.T]).astype(np.float32) + 0).view(np.uint32)
    key = np.zeros(len(chunk), np.uint64)
    for column in cells.T:
        for _ in range(2):
            key = (key + column + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(32)
    return chunk.to_rows(np.add.reduceat(key, chunk.starts)) if by_group else key


@dataclass(frozen=True, eq=False)
class CrossFit:
    """The fitted copies of the estimator."""

    copies: np.ndarray  # (starts, domains, folds, outputs) of estimators
    columns: Ints  # of x, that they read
    by_group: bool  # whether folds hold whole groups
    n_classes: int | None

    def map(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, copies=change(self.copies))

    def average(self, x: Floats) -> Floats:
        """(domains, outputs or classes, rows)"""
        return np.mean([self._answers(fold, x) for fold in range(FOLDS)], axis=0)

    def held_out(self, chunk: Chunk, folds: Ints | None = None) -> Floats:
        """(domains, outputs or classes, rows), each from the copy that left out the row's fold."""
        folds = (digest(chunk, self.by_group) % FOLDS).astype(np.intp) if folds is None else folds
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


class _Unstored:
    def state(self) -> NoReturn:
        raise InputError(
            "A model whose expert is a scikit-learn estimator cannot be saved as safetensors. "
            "Use joblib.dump(model, path), and load such files only from sources that you trust."
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> NoReturn:
        raise InputError("A model file cannot hold a scikit-learn estimator. Use joblib.load(path).")


def with_answers(chunk: Chunk, answers: Floats, scale: Scale) -> Chunk:
    """The chunk with a further input for each of the answers (domains, outputs, rows), on the given scale."""
    return replace(chunk, x=np.hstack([chunk.x, np.concatenate([scale.target(a).z for a in answers]).T]))


@dataclass(frozen=True, eq=False)
class ScikitRegressors(_Unstored):
    """The noise around the answers is that of linear experts which have the answers as their inputs."""

    cross_fit: CrossFit
    noise: Experts
    order: Ints  # (starts, domains) which of the panel's domains each is; `noise` reads them all

    def map(self, change: Callable[[Any], Any], shared: bool) -> Self:
        return replace(self, noise=self.noise.map(change, shared), order=change(self.order))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        answers, scale = self.cross_fit.average(chunk.x), self.noise.scale
        own = answers[self.order[0]]
        if offset is None or self.noise.between is None:
            return own[None]
        rich = with_answers(chunk, answers, scale)
        shift = self.noise.raw(rich, offset)[0] - self.noise.raw(rich, None)[0]
        return scale.mean(np.array([scale.target(a).z for a in own]) + shift, np.zeros(1))

    def evaluate(self, chunk: Chunk) -> Scores:
        return self.noise.evaluate(with_answers(chunk, self.cross_fit.held_out(chunk), self.noise.scale))

    def describe(self) -> dict[str, Any]:
        return self.noise.describe() | _form(self.cross_fit, self.order.shape[1])


@dataclass(frozen=True, eq=False)
class ScikitClassifiers(_Unstored):
    """A share of each domain's labels is stray, which tempers an estimator that is too sure."""

    cross_fit: CrossFit
    uses: np.ndarray  # (starts, domains, classes) the labels of each domain
    stray: Floats  # (starts, domains)

    def map(self, change: Callable[[Any], Any], shared: bool) -> Self:
        return type(self)(self.cross_fit.map(change), change(self.uses), change(self.stray))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        return self._tempered(self.cross_fit.average(chunk.x))[None]

    def evaluate(self, chunk: Chunk) -> Scores:
        return self.verdict(chunk, self.cross_fit.held_out(chunk))

    def verdict(self, chunk: Chunk, answers: Floats) -> Scores:
        log_proba = np.log(self._tempered(answers).clip(LEAST_PROBA))
        given = log_proba[:, chunk.y[0].astype(np.intp), np.arange(len(chunk))]
        return Scores(chunk.total(given), log_proba.max(axis=1) - given)

    def describe(self) -> dict[str, Any]:
        classes = [np.flatnonzero(used).tolist() for used in self.uses[0]]
        return {**_form(self.cross_fit, len(classes)), "classes": classes}

    def _tempered(self, answers: Floats) -> Floats:
        uses = self.uses[0, ..., None]
        proba = uses * with_strays(answers, self.stray[0, :, None, None], uses.sum(axis=1, keepdims=True))
        return proba / proba.sum(axis=1, keepdims=True)


def _form(cross_fit: CrossFit, n_domains: int) -> dict[str, Any]:
    return {"shape": ["curve"] * n_domains, "inputs": [cross_fit.columns.tolist()] * n_domains}
