"""The scikit-learn front."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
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

    group_column: str | int | None
    verbose: int

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, known_domains: Any = None
    ) -> Self:
        """Find the domains and fit an expert to each.

        Parameters
        ----------
        X : array or table of shape (n, features)
            Numbers, categories and dates, with gaps or without.
        y : (n,) or (n, outputs)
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
            message = f"The fit did not converge with max_iter={options.max_iter}. Raise max_iter."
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
        """A model's output, whose last axis is the targets, as users get it."""
        return values[..., 0] if values.shape[-1] == 1 else values

    def _options(self) -> Options:
        given = {k: v for k, v in self.get_params(deep=False).items() if k in _OPTIONS}
        if not isinstance(given["random_state"], Integral):
            given["random_state"] = check_random_state(given["random_state"]).randint(2**31 - 1)
        return Options(**given)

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


class MixtureRegressor(RegressorMixin, BaseMixture):
    """Find the functions hidden in data where the same input has several right answers.

    Parameters
    ----------
    n_domains : "auto", int or range
        "auto" finds as many domains as conflict, which may be one. An int gives exactly that many.
    expert : "auto", "smooth" or "linear"
        "auto" is "smooth": penalised curves that shrink to lines where the data are straight.
    family : "auto", "gaussian" or "student"
        The noise. "auto" also lets its spread vary, may model the root or log of y, and allows stray rows.
    gate : "auto" or "constant"
        Whether the shares may depend on the inputs.
    random_effects : "auto", "intercept" or None
        Whether each group has its own level around its domain.
    solver : "search"
    group_column : str or int, optional
        A column of X that holds the groups. Unlike `groups=`, it passes through `GridSearchCV`.
    n_init : int
        The number of starts.
    max_iter : int
        The limit on iterations, at every stage.
    tol : float
        The gain in fit below which iterations stop.
    random_state : int, RandomState or None
    verbose : int
        Above 0, print progress to standard error.

    Attributes
    ----------
    n_domains_ : int
    shares_ : (K,)
    labels_ : (n,)
        The domain of each training row. Model files do not hold it.
    log_likelihood_ : float
        The total on the training rows, in the units of y.
    converged_ : bool
    n_iter_ : int
    selection_ : list of dict
        For each K tried: `n_domains`, `log_likelihood`, `evidence` and `conflicting`.
    """

    def __init__(
        self,
        n_domains: str | int | Sequence[int] = Options.n_domains,
        *,
        expert: str = Options.expert,
        family: str = Options.family,
        gate: str = Options.gate,
        random_effects: str | None = Options.random_effects,
        solver: str = Options.solver,
        group_column: str | int | None = None,
        n_init: int = Options.n_init,
        max_iter: int = Options.max_iter,
        tol: float = Options.tol,
        random_state: int | np.random.RandomState | None = Options.random_state,
        verbose: int = 0,
    ) -> None:
        self.n_domains = n_domains
        self.expert = expert
        self.family = family
        self.gate = gate
        self.random_effects = random_effects
        self.solver = solver
        self.group_column = group_column
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    # The mixin's score is R squared, which a correct model of conflicting domains would fail.
    score = BaseMixture.score

    def coefficients(self) -> "pd.DataFrame":
        """The lines of linear experts, in the user's units: `domain`, `target`, `scale`, `term`, `estimate`.

        `scale` says whether the line gives the target itself ("identity"), its "root" or its "log".
        """
        import pandas as pd

        return pd.DataFrame(self._fitted().coefficients())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # scikit-learn's checks would read the score as R squared
        return tags


_OPTIONS = frozenset(option.name for option in fields(Options))


def load(path: Location) -> MixtureRegressor:
    """Read a model that `save` or `deconfuse fit` wrote. No code in the file is run."""
    model = models.load(path)
    of_command = Layout(list(model.roles.features), named=True, group_column=model.roles.group)
    layout = Layout(**model.front) if model.front else of_command
    estimator = MixtureRegressor(**asdict(model.options), group_column=layout.group_column)
    estimator._adopt(model, layout)
    return estimator


def _warn(notices: Iterable[str], depth: int = 3) -> None:
    for notice in notices:
        warnings.warn(notice, UserWarning, stacklevel=depth)


def _print_progress(stage: str, done: float) -> None:
    print(f"{done:4.0%} {stage}", file=sys.stderr)
