"""Fitting copies of the user's estimator, fold by fold, to the rows of each domain."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from deconfuse.core.chunks import Chunk
from deconfuse.core.folds import FOLDS, LEAST_GROUPS, digest, inputs_alone
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import drawn, whole
from deconfuse.core.settings import Settings
from deconfuse.experts.scikit.experts import CrossFit

# Fewer rows are repeated up to this many: estimators need neighbours, or a part to stop early on.
LEAST_ROWS = 20


def in_own_order(rows: Rows) -> Chunk:
    """Groups and their rows sorted by content, since estimators draw on the order of their rows."""
    data = whole(rows)
    group = data.to_rows(np.arange(len(data.weight)))
    order = np.lexsort((digest(data, False), group, digest(data, True)))
    known = None if data.known is None else data.to_rows(data.known)
    weight = None if rows.weight is None else data.copies
    return Chunk.of(
        Rows(data.x, data.y.T, None if data.sizes is None else group, weight, known, data.item), order
    )


@dataclass(frozen=True, eq=False)
class Folds:
    data: Chunk
    estimator: Any
    columns: Ints
    n_classes: int | None
    by_group: bool
    fold: Ints  # (rows,)
    uniforms: Floats  # (groups,) draw each group's domain; they are fixed, so that the rounds can converge

    @classmethod
    def of(cls, data: Chunk, estimator: Any, settings: Settings, n_classes: int | None = None) -> "Folds":
        by_group = len(data.weight) >= LEAST_GROUPS
        key = digest(data, by_group) if data.item is None else digest(inputs_alone(data), False)
        if data.item is None and len(np.unique(key)) < (len(data.weight) if by_group else len(data)) / 2:
            # Rows repeat by chance, so nothing can be learned by heart, and no fold may take all of a kind.
            key = data.to_rows(np.arange(len(data.weight))) if by_group else np.arange(len(data))
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        seeds = {name: settings.seed for name in unseeded if name.split("__")[-1] == "random_state"}
        columns = np.setdiff1d(np.arange(data.x.shape[1]), settings.gate_only)
        uniforms = np.random.default_rng(settings.seed).random(len(data.weight))
        seeded = clone(estimator).set_params(**seeds)
        return cls(data, seeded, columns, n_classes, by_group, (key % FOLDS).astype(np.intp), uniforms)

    def fit(self, proba: Floats, usable: np.ndarray) -> tuple[CrossFit, Floats]:
        """Copies for the domains of `proba` (domains, groups), and their held-out answers.

        Each group goes to one domain, drawn by its probabilities. That is unbiased, as weights would be, but
        any estimator can take it, and K domains cost about as much as one.
        """
        data = self.data
        domain = data.to_rows(drawn(proba, self.uniforms))
        copies = np.empty((1, len(proba), FOLDS, len(data.y)), object)
        for _, k, fold, output in np.ndindex(copies.shape):
            open_to = (self.fold != fold) & usable
            own = np.flatnonzero(open_to & (domain == k))
            if not len(own):
                own = np.argmax(data.to_rows(proba[k]) + open_to, keepdims=True)
            copies[0, k, fold, output] = self._fitted(own, output)
        cross_fit = CrossFit(copies, self.columns, self.by_group, self.n_classes, data.item is not None)
        return cross_fit, cross_fit.held_out(data, self.fold)

    def _fitted(self, own: Ints, output: int) -> Any:
        own = np.tile(own, -(-LEAST_ROWS // len(own)))
        weight, copy, given = self.data.copies[own].astype(float), clone(self.estimator), {}
        if (weight != 1).any():
            if name := _weight_parameter(copy):
                given = {name: weight}
            else:
                own = _repeated(own, weight)
        x, y = self.data.x[np.ix_(own, self.columns)], self.data.y[output, own]
        if self.n_classes is not None:
            y = y.astype(np.intp)
            if not np.ptp(y):
                return DummyClassifier().fit(x, y)
        # Routing would refuse weights that the estimator's parts have not asked for. None leaves it as it is.
        with config_context(enable_metadata_routing=False if given else None):
            return copy.fit(x, y, **given)


def _weight_parameter(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return (name := _weight_parameter(last)) and f"{step}__{name}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _repeated(own: Ints, weight: Floats) -> Ints:
    """Rows repeated in proportion to their weights, and on average at most `FOLDS` times."""
    ends = np.cumsum(weight * np.clip(weight.mean(), 1, FOLDS) / weight.mean()).round()
    return np.repeat(own, np.diff(ends, prepend=0).astype(np.intp))
