"""What the regressor and the classifier share."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from inspect import signature
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags, check_random_state

from deconfuse.analysis import switches
from deconfuse.analysis.bootstrap import RESAMPLES, bootstrap
from deconfuse.analysis.explain import Labels, explain_others
from deconfuse.core.checks import whole
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.model import updating
from deconfuse.model.arguments import (
    Layout,
    by_name,
    free_name,
    holds_groups,
    new_exposures,
    new_inputs,
    new_targets,
    one_column,
    training_table,
)
from deconfuse.model.assignment import Assignment, Prediction
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit
from deconfuse.model.options import NAMING, Options
from deconfuse.model.storage import Location
from deconfuse.report.summary import Summary, summarise
from deconfuse.tables.columns import Columns, as_columns, n_rows

if TYPE_CHECKING:
    import pandas as pd


class BaseMixture(BaseEstimator):
    """What does not depend on the kind of answer. A subclass lists its parameters."""

    _kind: ClassVar[str]
    group_column: str | int | None
    verbose: int
    warm_start: bool

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        known_domains: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> Self:
        """Find the domains and fit an expert to each.

        Parameters
        ----------
        X : array or table of shape (n, features)
            Numbers, categories, dates, images and text, with gaps or without. Images are a column of paths or
            bytes, or a uint8 array of shape (n, height, width, 3). A Dask data frame or array is fitted where
            it lies, and the other arguments then have the same partitions.
        y : (n,), or for a regressor (n, outputs)
            A row with a gap is left out of the fit, and still has its entry in `labels_`.
        groups : (n,), optional
            Rows with the same id share a domain. A row without an id stands alone.
        sample_weight : (n,), optional
            Weight 3 counts as three copies of the row, and 0 as none.
        known_domains : (n,), optional
            The domain's number where it is known, and -1 elsewhere.
        offset : (n,), a number, or the name of a column of X, optional
            Added to the linear predictor of a family with a link: for counts, the log of the exposure.
        trials : (n,), a number, or the name of a column of X, optional
            For `family="binomial"`. Without it, y is 0 or 1.
        """
        progress = _print_progress if self.verbose else None
        if self.warm_start and hasattr(self, "model_"):
            model, columns = self._batch(X, y, groups, sample_weight, known_domains, offset, trials)
            layout = Layout(**model.front)
            model = updating.with_effort(model, vars(self._options(layout)))
            return self._keep(updating.refit(model, columns, progress), layout)
        given = X, y, groups, sample_weight, known_domains, self.group_column, offset, trials
        if hasattr(X, "__dask_graph__"):
            from deconfuse.estimators import dask_frames

            arguments = signature(training_table).bind(*given).arguments
            model, layout, labels, notices = dask_frames.fit(
                training_table, arguments, self._options, progress
            )
            self.__dict__.pop("_labels", None)
            return self._finish(model, layout, labels, notices, depth=3)
        columns, roles, layout = training_table(*given)
        return self._keep(switches.fit(columns, roles, self._options(layout), progress), layout)

    def assign(self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None) -> Ints:
        """(n,) the likeliest domain of each row, given its inputs and its target."""
        return self._assign(X, y, groups, offset, trials).domain

    def assign_proba(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Floats:
        """(n, K) each domain's probability, given the inputs and the target."""
        return self._assign(X, y, groups, offset, trials).probabilities

    def gate_proba(self, X: Any, groups: Any = None) -> Floats:
        """(n, K) each domain's probability before the target is seen."""
        model, columns = self._table(X, groups)
        proba, notices = model.gate_proba(columns)
        warn(notices)
        return proba

    def predict_all(self, X: Any, *, offset: Any = None, trials: Any = None) -> np.ndarray:
        """(n, K), or (n, K, outputs): every domain's answer."""
        model, columns = self._table(X, None, offset, trials)
        answers, notices = model.predict_all(columns)
        warn(notices)
        return self._answers(answers)

    def predict(
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Sequence[Any] | None = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """One domain's answer for each row, never a blend: (n,), or (n, outputs).

        Parameters
        ----------
        X : array or table of shape (n, features)
        domain : int or (n,), optional
            The domain to answer for. By default, the likeliest.
        groups : (n,), optional
            Rows that share a domain. Ids are matched with those of `context`, never with those of `fit`.
        context : (X, y), (X, y, groups) or (X, y, groups, offset, trials), optional
            Rows with targets, which tell the domain: of all rows, or group by group.
        offset, trials : optional
            As in `fit`. Left out, the answer is for an offset of 0 and one trial.
        """
        return self._answers(self._predict(X, domain, groups, context, offset, trials).expected)

    def score_samples(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Floats:
        """(n,) log-likelihood: a group's total is spread over its rows, and a row without y has NaN."""
        return self._assign(X, y, groups, offset, trials).log_likelihood

    def score(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The mean log-likelihood of the rows that have a target. Higher is better."""
        found = self._assign(X, y, groups, offset, trials, sample_weight)
        weight = found.has_target * (1.0 if sample_weight is None else np.ravel(sample_weight))
        if not weight.any():
            raise InputError("No row has both a target and some weight. Give at least one that does.")
        return float(np.average(found.log_likelihood[weight > 0], weights=weight[weight > 0]))

    def outlier_score(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Floats:
        """(n,) how badly each row fits every domain. Higher is worse."""
        return self._assign(X, y, groups, offset, trials).outlier_score

    def misfits(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        top: int | None = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> "pd.DataFrame":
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

        found = self._assign(X, y, groups, offset, trials)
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

    def explain(
        self,
        other_columns: Any,
        X: Any = None,
        y: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> "pd.DataFrame":
        """Rank columns by how well each predicts the domain of groups that it has not seen, the best first.

        Parameters
        ----------
        other_columns : table
            With the rows of the last fit, or with those of X.
        X, y, groups : optional
            Rows to assign first, which a loaded model needs. With y, its copies and summands are left out.

        Returns
        -------
        A frame of `column`, `skill` (the share of the domains' entropy that it removes), `accuracy`,
        `baseline` (the accuracy without it), `telling` (beyond chance) and `rule`.
        It is empty where there is one domain.
        """
        import pandas as pd

        roles = self.fitted_model().roles
        found: Assignment | Labels
        if X is not None:
            found = self._assign(X, y, groups, offset, trials)
        elif hasattr(self, "_labels"):
            found = self._labels
        else:
            raise InputError("This model holds no rows. Give them: explain(other_columns, X, y, groups).")
        targets = {} if y is None else new_targets(y, roles, len(found.domain))
        ranked = explain_others(as_columns(other_columns), targets, found)
        shown = ["column", "skill", "accuracy", "baseline", "telling", "rule"]
        return pd.DataFrame([vars(explanation) for explanation in ranked], columns=shown)

    def bootstrap(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        known_domains: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        n_resamples: int = RESAMPLES,
        level: float = 0.95,
        draws: bool = False,
    ) -> "pd.DataFrame":
        """Refit on resamples of whole groups of the training data, with the domains matched to this model's.

        Returns
        -------
        The rows of `coefficients()`, or for other than linear experts those of the shares and a straight
        gate, with the resamples' `std_error` and percentiles `lower` and `upper`. With `draws`, each
        `resample`'s own `estimate` instead.
        """
        import pandas as pd

        model, columns = self._batch(X, y, groups, sample_weight, known_domains, offset, trials)
        progress = _print_progress if self.verbose else None
        table, values, notices = bootstrap(model, columns, n_resamples, level, progress)
        warn(notices)
        frame = pd.DataFrame(table)
        if not draws:
            return frame
        each = (frame.loc[:, :"term"].assign(resample=i, estimate=row) for i, row in enumerate(values))
        return pd.concat(each, ignore_index=True)

    def input_ranges(self) -> "pd.DataFrame":
        """Where each domain has had rows: `domain`, `input`, `low` and `high`, for the inputs of numbers."""
        import pandas as pd

        ranges = enumerate(self.fitted_model().diagnostics.ranges)
        rows = [(k, name, *ends) for k, own in ranges for name, ends in own.items()]
        return pd.DataFrame(rows, columns=["domain", "input", "low", "high"])

    def summary(self) -> Summary:
        """The finding, the domains and how their number was chosen. Print it, or call `to_dict`."""
        return summarise(self.fitted_model())

    def save(self, path: Location) -> None:
        """Write a safetensors file that `deconfuse.load` and the command read."""
        self.fitted_model().save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _answers(self, values: Floats) -> np.ndarray:
        """What the experts give, as users get it."""
        answers = self.model_.answers(values)
        return answers[..., 0] if answers.shape[-1] == 1 else answers

    def _options(self, layout: Layout) -> Options:
        given = {name: value for name, value in vars(self).items() if name in _OPTIONS}
        given |= {name: by_name(given[name], layout.columns) for name in NAMING if name in given}
        if not isinstance(given["random_state"], Integral):
            given["random_state"] = check_random_state(given["random_state"]).randint(2**31 - 1)
        return Options(**given, kind=self._kind)

    def _keep(self, fit: Fit, layout: Layout, stream: Any = None) -> Self:
        model, found = fit
        self._labels = Labels(found.domain, found.group, found.has_target)
        return self._finish(model, layout, found.domain, found.notices, 4, stream)

    def _finish(
        self,
        model: Model,
        layout: Layout,
        labels: Any,
        notices: Sequence[object],
        depth: int,
        stream: Any = None,
    ) -> Self:
        """`depth` counts the calls up to the user's."""
        self._adopt(model, layout)
        self.labels_, self._stream = labels, stream
        warn(notices, depth=depth + 1)
        if not self.converged_ and not model.diagnostics.interrupted:
            limit = model.options.max_iter or self.n_iter_
            message = f"The fit did not converge with max_iter={limit}. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=depth)
        return self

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
        roles = model.roles
        of_command = Layout(
            [*roles.features, *roles.exposures.values()], named=True, group_column=roles.group
        )
        layout = Layout(**model.front) if model.front else of_command
        given = {name: getattr(model.options, name) for name in _OPTIONS & cls().get_params().keys()}
        estimator = cls().set_params(**given, group_column=layout.group_column)
        estimator._adopt(model, layout)
        return estimator

    def fitted_model(self) -> Model:
        """What the estimator wraps, which works on named columns."""
        # check_is_fitted builds the tags on each call, which shows in the time to predict one row.
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _table(
        self, X: Any, groups: Any = None, offset: Any = None, trials: Any = None
    ) -> tuple[Model, Columns]:
        """X and its groups as columns, and the model set to read those groups."""
        model = self.fitted_model()
        roles, layout = model.roles, Layout(**model.front)
        columns = new_inputs(X, layout, roles, type(self).__name__)
        columns |= new_exposures(X, roles, n_rows(columns), offset, trials)
        if groups is None:
            return model.grouped_by(roles.group if holds_groups(layout, roles) else None), columns
        name = roles.group or free_name("groups", dict(roles.listed()))
        return model.grouped_by(name), columns | {name: one_column("groups", groups, n_rows(columns))}

    def labelled_table(
        self, X: Any, y: Any, groups: Any = None, offset: Any = None, trials: Any = None
    ) -> tuple[Model, Columns]:
        """The arguments as named columns, and the model set to read them."""
        model, columns = self._table(X, groups, offset, trials)
        return model, columns | new_targets(y, model.roles, n_rows(columns))

    def _batch(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, known_domains: Any, offset: Any, trials: Any
    ) -> tuple[Model, Columns]:
        model, columns = self.labelled_table(X, y, groups, offset, trials)
        given = {"weight": ("sample_weight", sample_weight), "known": ("known_domains", known_domains)}
        for role, (argument, values) in given.items():
            if values is not None:
                name = getattr(model.roles, role) or free_name(argument, dict(model.roles.listed()))
                named: dict[str, Any] = {role: name}
                model = replace(model, roles=replace(model.roles, **named))
                columns[name] = one_column(argument, values, n_rows(columns))
        return model, columns

    def _assign(
        self, X: Any, y: Any, groups: Any, offset: Any, trials: Any, sample_weight: Any = None
    ) -> Assignment:
        model, columns = self._batch(X, y, groups, sample_weight, None, offset, trials)
        found = model.assign(columns)
        warn(found.notices, depth=4)
        return found

    def _predict(
        self,
        X: Any,
        domain: ArrayLike | None,
        groups: Any,
        context: Any,
        offset: Any = None,
        trials: Any = None,
    ) -> Prediction:
        model, columns = self._table(X, groups, offset, trials)
        if context is not None:
            if not isinstance(context, tuple | list) or not 2 <= len(context) <= 5:
                raise InputError("context must be (X, y) or (X, y, groups): rows whose target is known.")
            context_model, context = self.labelled_table(*context)
            model = model if model.roles.group is not None else context_model
        found = model.predict(columns, domain, context)
        warn(found.notices, depth=4)
        return found


_OPTIONS = frozenset(option.name for option in fields(Options))


def warn(notices: Iterable[object], depth: int = 3) -> None:
    for notice in notices:
        warnings.warn(str(notice), UserWarning, stacklevel=depth)


def _print_progress(stage: str, done: float) -> None:
    print(f"{done:4.0%} {stage}", file=sys.stderr)
