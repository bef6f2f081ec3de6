"""What the regressor and the classifier share."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags, check_random_state

from deconfuse import model as models
from deconfuse.arguments import (
    Layout,
    free_name,
    holds_groups,
    n_rows,
    new_inputs,
    new_targets,
    one_column,
    training_table,
)
from deconfuse.checks import whole
from deconfuse.columns import Columns
from deconfuse.errors import InputError
from deconfuse.model import Assignment, Model, Options, Prediction
from deconfuse.rows import Floats, Ints
from deconfuse.storage import Location
from deconfuse.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


class BaseMixture(BaseEstimator):
    """What does not depend on the kind of answer. A subclass lists its parameters."""

    _kind: ClassVar[str]
    group_column: str | int | None
    verbose: int

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, known_domains: Any = None
    ) -> Self:
        """Find the domains and fit an expert to each.

        Parameters
        ----------
        X : array or table of shape (n, features)
            Numbers, categories, dates, images and text, with gaps or without. Images are a column of paths or
            bytes, or a uint8 array of shape (n, height, width, 3).
        y : (n,), or for a regressor (n, outputs)
            A row with a gap is left out of the fit, and still has its entry in `labels_`.
        groups : (n,), optional
            Rows with the same id share a domain. A row without an id stands alone.
        sample_weight : (n,), optional
            Weight 3 counts as three copies of the row, and 0 as none.
        known_domains : (n,), optional
            The domain's number where it is known, and -1 elsewhere.
        """
        options = self._options()
        columns, roles, layout = training_table(X, y, groups, sample_weight, known_domains, self.group_column)
        model, assignment = models.fit(columns, roles, options, _print_progress if self.verbose else None)
        self._adopt(model, layout)
        self.labels_ = assignment.domain
        _warn(assignment.notices)
        if not self.converged_:
            message = (
                f"The fit did not converge with max_iter={options.max_iter or self.n_iter_}. Raise max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def assign(self, X: Any, y: Any, groups: Any = None) -> Ints:
        """(n,) the likeliest domain of each row, given its inputs and its target."""
        return self._assign(X, y, groups).domain

    def assign_proba(self, X: Any, y: Any, groups: Any = None) -> Floats:
        """(n, K) each domain's probability, given the inputs and the target."""
        return self._assign(X, y, groups).probabilities

    def gate_proba(self, X: Any, groups: Any = None) -> Floats:
        """(n, K) each domain's probability before the target is seen."""
        model, columns = self._table(X, groups)
        proba, notices = model.gate_proba(columns)
        _warn(notices)
        return proba

    def predict_all(self, X: Any) -> np.ndarray:
        """(n, K), or (n, K, outputs): every domain's answer."""
        model, columns = self._table(X)
        answers, notices = model.predict_all(columns)
        _warn(notices)
        return self._answers(answers)

    def predict(
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Sequence[Any] | None = None,
    ) -> np.ndarray:
        """One domain's answer for each row, never a blend: (n,), or (n, outputs).

        Parameters
        ----------
        X : array or table of shape (n, features)
        domain : int or (n,), optional
            The domain to answer for. By default, the likeliest.
        groups : (n,), optional
            Rows that share a domain. Ids are matched with those of `context`, never with those of `fit`.
        context : (X, y) or (X, y, groups), optional
            Rows with targets, which tell the domain: of all rows, or group by group.
        """
        return self._answers(self._predict(X, domain, groups, context).expected)

    def score_samples(self, X: Any, y: Any, groups: Any = None) -> Floats:
        """(n,) log-likelihood: a group's total is spread over its rows, and a row without y has NaN."""
        return self._assign(X, y, groups).log_likelihood

    def score(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows that have a target. Higher is better."""
        found = self._assign(X, y, groups, sample_weight)
        weight = found.has_target * (1.0 if sample_weight is None else np.ravel(sample_weight))
        if not weight.any():
            raise InputError("No row has both a target and some weight. Give at least one that does.")
        return float(np.average(found.log_likelihood[weight > 0], weights=weight[weight > 0]))

    def outlier_score(self, X: Any, y: Any, groups: Any = None) -> Floats:
        """(n,) how badly each row fits every domain. Higher is worse."""
        return self._assign(X, y, groups).outlier_score

    def misfits(self, X: Any, y: Any, groups: Any = None, top: int | None = None) -> "pd.DataFrame":
        """The rows that fit no domain, worst first: likely errors in the target.

        Parameters
        ----------
        top : int, optional
            List this many of the worst rows, whether or not they are beyond doubt.

        Returns
        -------
        A frame of `row` (its position, from 0), `domain`, `given`, `expected` (that domain's answer),
        `outlier_score` and `fits_no_domain`.
        """
        import pandas as pd

        found = self._assign(X, y, groups)
        count = found.fits_no_domain.sum() if top is None else min(whole("top", top), found.has_target.sum())
        rows = np.lexsort((-found.outlier_score, ~found.fits_no_domain))[:count]
        given = np.column_stack(list(new_targets(y, self.model_.roles, len(found.domain)).values()))[rows]
        table = {
            "row": rows,
            "domain": found.domain[rows],
            "given": (given[:, 0] if given.shape[1] == 1 else given).tolist(),
            "expected": self._answers(found.expected[rows]).tolist(),
            "outlier_score": found.outlier_score[rows],
            "fits_no_domain": found.fits_no_domain[rows],
        }
        return pd.DataFrame(table)

    def summary(self) -> Summary:
        """The finding, the domains and how their number was chosen. Print it, or call `to_dict`."""
        return self._fitted().summary()

    def save(self, path: Location) -> None:
        """Write a safetensors file that `deconfuse.load` and the command read."""
        self._fitted().save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _answers(self, values: Floats) -> np.ndarray:
        """What the experts give, as users get it."""
        answers = self.model_.answers(values)
        return answers[..., 0] if answers.shape[-1] == 1 else answers

    def _options(self) -> Options:
        given = {k: v for k, v in self.get_params(deep=False).items() if k in _OPTIONS}
        if not isinstance(given["random_state"], Integral):
            given["random_state"] = check_random_state(given["random_state"]).randint(2**31 - 1)
        return Options(**given, kind=self._kind)

    def _adopt(self, model: Model, layout: Layout) -> None:
        self.model_ = replace(model, front=asdict(layout))
        self.n_features_in_ = len(layout.columns)
        if layout.named:
            self.feature_names_in_ = np.array(layout.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.n_domains_ = model.n_domains
        self.shares_ = np.array(model.diagnostics.shares)
        self.log_likelihood_ = model.diagnostics.log_likelihood
        self.converged_ = model.diagnostics.converged
        self.n_iter_ = model.diagnostics.n_iter
        self.selection_ = model.diagnostics.selection

    @classmethod
    def _of(cls, model: Model) -> Self:
        """The estimator that would have fitted this model."""
        of_command = Layout(list(model.roles.features), named=True, group_column=model.roles.group)
        layout = Layout(**model.front) if model.front else of_command
        given = {name: getattr(model.options, name) for name in _OPTIONS & cls().get_params().keys()}
        estimator = cls().set_params(**given, group_column=layout.group_column)
        estimator._adopt(model, layout)
        return estimator

    def _fitted(self) -> Model:
        # check_is_fitted builds the tags on each call, which shows in the time to predict one row.
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _table(self, X: Any, groups: Any = None) -> tuple[Model, Columns]:
        """X and its groups as columns, and the model set to read those groups."""
        model = self._fitted()
        roles, layout = model.roles, Layout(**model.front)
        columns = new_inputs(X, layout, roles, type(self).__name__)
        if groups is None:
            return model.grouped_by(roles.group if holds_groups(layout, roles) else None), columns
        name = roles.group or free_name("groups", dict(roles.listed()))
        return model.grouped_by(name), columns | {name: one_column("groups", groups, n_rows(columns))}

    def _labelled(self, X: Any, y: Any, groups: Any = None) -> tuple[Model, Columns]:
        model, columns = self._table(X, groups)
        return model, columns | new_targets(y, model.roles, n_rows(columns))

    def _assign(self, X: Any, y: Any, groups: Any, sample_weight: Any = None) -> Assignment:
        model, columns = self._labelled(X, y, groups)
        if sample_weight is not None:
            name = model.roles.weight or free_name("sample_weight", dict(model.roles.listed()))
            model = replace(model, roles=replace(model.roles, weight=name))
            columns[name] = one_column("sample_weight", sample_weight, n_rows(columns))
        found = model.assign(columns)
        _warn(found.notices, depth=4)
        return found

    def _predict(self, X: Any, domain: ArrayLike | None, groups: Any, context: Any) -> Prediction:
        model, columns = self._table(X, groups)
        if context is not None:
            if not isinstance(context, tuple | list) or len(context) not in (2, 3):
                raise InputError("context must be (X, y) or (X, y, groups): rows whose target is known.")
            context_model, context = self._labelled(*context)
            model = model if model.roles.group is not None else context_model
        found = model.predict(columns, domain, context)
        _warn(found.notices, depth=4)
        return found


_OPTIONS = frozenset(option.name for option in fields(Options))


def _warn(notices: Iterable[str], depth: int = 3) -> None:
    for notice in notices:
        warnings.warn(notice, UserWarning, stacklevel=depth)


def _print_progress(stage: str, done: float) -> None:
    print(f"{done:4.0%} {stage}", file=sys.stderr)
