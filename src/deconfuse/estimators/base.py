"""What the estimators share: fitting, and what is asked of the fit as a whole."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from inspect import signature
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state, column_or_1d

from deconfuse.analysis import fitting as analysed
from deconfuse.analysis.bootstrap import RESAMPLES, bootstrap
from deconfuse.analysis.coefficients import coefficients
from deconfuse.analysis.comparison import compare
from deconfuse.analysis.explain import explain_others
from deconfuse.analysis.memberships import Memberships
from deconfuse.core.errors import InputError
from deconfuse.core.settings import Progress
from deconfuse.estimators.answers import AnswersMixin
from deconfuse.estimators.sequences import SequencesMixin
from deconfuse.estimators.warning import warn
from deconfuse.model import streams, updating
from deconfuse.model.arguments import (
    Layout,
    by_name,
    input_table,
    model_of,
    new_targets,
    target_table,
    training_table,
)
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit
from deconfuse.model.options import NAMING, Options
from deconfuse.model.storage import Location
from deconfuse.report.summary import Summary, summarise
from deconfuse.tables.columns import Columns, as_columns
from deconfuse.tables.roles import COLUMN_ROLES

if TYPE_CHECKING:
    import pandas as pd


class BaseMixture(AnswersMixin, SequencesMixin, BaseEstimator):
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
            A row without any target is left out of the fit, and still has its entry in `labels_`.
        groups : (n,), optional
            Rows with the same id share a domain. A row without an id stands alone.
        sample_weight : (n,), optional
            Weight 3 counts as three copies of the row, and 0 as none.
        known_domains : (n,), optional
            The domain's number where it is known, and -1 elsewhere.
        offset : (n,), a number, or the name of a column of X, optional
            Added to the linear predictor: for counts, the log of the exposure. Refused unless `family` has a
            link, so always by a classifier.
        trials : (n,), a number, or the name of a column of X, optional
            Refused unless `family="binomial"`. Without it, y is 0 or 1.
        """
        if self._kind == "classification" and isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        if self.warm_start and hasattr(self, "model_"):
            model, columns = target_table(self, X, y, groups, offset, trials, sample_weight, known_domains)
            layout = Layout(**model.front)
            model = updating.with_effort(model, vars(self._options(layout)))
            return self._keep(updating.refit(model, columns, self._progress), layout, columns=columns)
        given = X, y, groups, sample_weight, known_domains, self.group_column, offset, trials
        named = {role: getattr(self, f"{role}_column", None) for role in COLUMN_ROLES}
        tabulate = partial(training_table, role_columns=named)
        if hasattr(X, "__dask_graph__"):
            from deconfuse.estimators import dask_frames

            arguments = signature(tabulate).bind(*given).arguments
            model, layout, labels, notices = dask_frames.fit(
                tabulate, arguments, self._options, self._progress
            )
            self.__dict__.pop("_memberships", None)
            return self._finish(model, layout, labels, notices)
        columns, roles, layout = tabulate(*given)
        return self._keep(
            analysed.fit(columns, roles, self._options(layout), self._progress), layout, columns=columns
        )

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
        other_columns : table of shape (n, columns)
            With the rows of the last fit, or with those of X.
        X, y, groups, offset, trials : optional
            Rows to assign first, as in `fit`, which a loaded model needs. The copies and summands of y are
            left out of the ranking. `groups`, `offset` and `trials` are read only beside X.

        Returns
        -------
        DataFrame of shape (ranked columns, 6), empty where there is one domain
            `column`, `skill` (the share of the domains' entropy that it removes), `accuracy`, `baseline` (the
            accuracy without it), `telling` (beyond chance) and `rule`.
        """
        import pandas as pd

        roles, found = model_of(self).roles, self._memberships_for("explain", X, y, groups, offset, trials)
        targets = {} if y is None else new_targets(y, roles, len(found.domain))
        ranked = explain_others(as_columns(other_columns), targets, found)
        shown = ["column", "skill", "accuracy", "baseline", "telling", "rule"]
        return pd.DataFrame([vars(explanation) for explanation in ranked], columns=shown)

    def compare(
        self,
        other_columns: Any,
        X: Any = None,
        y: Any = None,
        groups: Any = None,
        *,
        level: float = 0.95,
        offset: Any = None,
        trials: Any = None,
    ) -> "pd.DataFrame":
        """Each domain's mean of other columns, such as a later outcome, corrected for wrong assignments.

        Each group counts once or by its weight, with the mean of its rows. Other arguments are as in
        `explain`.

        Parameters
        ----------
        level : float
            Of the intervals.

        Returns
        -------
        DataFrame of shape (columns, or their levels, * K, 11)
            `column`, `level` (of a category, whose share is then the estimate), `domain`, `n` (the groups
            assigned to it), `estimate`, `std_error`, `lower`, `upper`, and Wald's test that the column is
            alike in all domains: `statistic`, `df` and `p_value`. Ids, dates, images and free text are left
            out.
        """
        import pandas as pd

        found = self._memberships_for("compare", X, y, groups, offset, trials)
        return pd.DataFrame(compare(as_columns(other_columns), found, level))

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
        """Refit on resamples of whole groups, and match the domains. Other arguments are as in `fit`.

        Parameters
        ----------
        n_resamples : int
        level : float
            Of the percentile intervals.
        draws : bool
            Whether to list each `resample`'s own `estimate`, in place of errors and intervals.

        Returns
        -------
        DataFrame of shape (estimates, 9), or with `draws` (n_resamples * estimates, 7)
            As from `coefficients`, less `p_value`. Only a linear regressor has more than shares and a gate.
        """
        import pandas as pd

        model, columns = target_table(self, X, y, groups, offset, trials, sample_weight, known_domains)
        table, values, notices = bootstrap(model, columns, n_resamples, level, self._progress)
        warn(notices)
        frame = pd.DataFrame(table)
        if not draws:
            return frame
        each = (frame.loc[:, :"term"].assign(resample=i, estimate=row) for i, row in enumerate(values))
        return pd.concat(each, ignore_index=True)

    def coefficients(self, level: float = 0.95, part: str | None = None) -> "pd.DataFrame":
        """Every parameter with its standard error, in the user's units.

        Parameters
        ----------
        level : float
            Of the intervals.
        part : "expert", "threshold", "share", "gate", "noise" or "random", optional
            Only these rows. Unless the experts are linear, it must be one of the last four.

        Returns
        -------
        DataFrame of shape (estimates, 10)
            `part`, `domain`, `target`, `scale`, `term`, `estimate`, `std_error`, `lower`, `upper`, `p_value`.
            `scale` says what a line gives: the target itself ("identity"), its "root", its "log" or log
            odds ("logit"). A classifier's `target` is a label, and its line gives the log odds against the
            domain's first label. Those of the gate are against domain 0.
        """
        import pandas as pd

        return pd.DataFrame(coefficients(model_of(self), level, part))

    def input_ranges(self) -> "pd.DataFrame":
        """A frame of `domain`, `input`, `low` and `high`: a row for each domain and input of numbers."""
        import pandas as pd

        ranges = enumerate(model_of(self).diagnostics.ranges)
        rows = [(k, name, *ends) for k, own in ranges for name, ends in own.items()]
        return pd.DataFrame(rows, columns=["domain", "input", "low", "high"])

    def summary(self, criteria: bool = False) -> Summary:
        """The finding, the domains and how their number was chosen. Print it, or call `to_dict`.

        With `criteria`, it also prints the table of the numbers that were tried, with BIC and its kin.
        """
        return summarise(model_of(self), criteria)

    def save(self, path: Location) -> None:
        """Write a safetensors file at `path`. With scikit-learn experts it refuses: pickle those models."""
        model_of(self).save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _get_metadata_request(self) -> Any:
        """With `group_column`, the groups that scikit-learn routes are for its splitter alone."""
        request = super()._get_metadata_request()
        if self.group_column is not None:
            for method in (request.fit, request.score):
                method.add_request(param="groups", alias=method.requests.get("groups") or False)
        return request

    @property
    def _progress(self) -> Progress | None:
        return print_progress if self.verbose else None

    def _partial_fit(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, known_domains: Any, offset: Any, trials: Any
    ) -> Self:
        first = not hasattr(self, "model_")
        if first:
            self.fit(X, y, groups, sample_weight, known_domains, offset=offset, trials=trials)
        model, columns = target_table(self, X, y, groups, offset, trials, sample_weight, known_domains)
        if first:
            self._stream = streams.begin(model, columns)
            return self
        fit, stream = streams.update(model, getattr(self, "_stream", None), columns)
        return self._keep(fit, Layout(**model.front), stream)

    def _memberships_for(self, method: str, X: Any, y: Any, *others: Any) -> Memberships:
        """The memberships of the given rows, or else of those of the last fit."""
        model = model_of(self)
        if y is not None or X is not None:
            weights = input_table(self, X)[1] if model.roles.group_weight else {}
            return Memberships.of(self._assign(X, y, *others), model, weights)
        if not hasattr(self, "_memberships"):
            raise InputError(f"This model holds no rows. Give them: {method}(other_columns, X, y, groups).")
        return self._memberships

    def _options(self, layout: Layout) -> Options:
        given = {name: value for name, value in vars(self).items() if name in _OPTIONS}
        given |= {name: by_name(given[name], layout.columns) for name in NAMING if name in given}
        if not isinstance(given["random_state"], Integral):
            given["random_state"] = check_random_state(given["random_state"]).randint(2**31 - 1)
        return Options(**given, kind=self._kind)

    def _keep(self, fit: Fit, layout: Layout, stream: Any = None, columns: Columns | None = None) -> Self:
        model, found = fit
        self._memberships = Memberships.of(found, model, columns or {})
        return self._finish(model, layout, found.domain, found.notices, stream)

    def _finish(
        self, model: Model, layout: Layout, labels: Any, notices: Sequence[object], stream: Any = None
    ) -> Self:
        self._set_model(model, layout)
        self.labels_, self._stream = labels, stream
        warn(notices)
        if not self.converged_ and not model.diagnostics.interrupted:
            limit = model.options.max_iter or self.n_iter_
            warn([f"The fit did not converge with max_iter={limit}. Raise max_iter."], ConvergenceWarning)
        return self

    def _set_model(self, model: Model, layout: Layout) -> None:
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
        self.confidence_ = model.diagnostics.confidence

    @classmethod
    def _of(cls, model: Model) -> Self:
        """The estimator that would have fitted this model."""
        roles = model.roles
        named = {role: name for role in COLUMN_ROLES if (name := getattr(roles, role))}
        of_command = Layout([*roles.features, *roles.exposures.values()], True, roles.group, named)
        layout = Layout(**model.front) if model.front else of_command
        given = {name: getattr(model.options, name) for name in _OPTIONS & cls().get_params().keys()}
        given |= {f"{role}_column": column for role, column in layout.role_columns.items()}
        estimator = cls().set_params(**given, group_column=layout.group_column)
        estimator._set_model(model, layout)
        return estimator


_OPTIONS = frozenset(option.name for option in fields(Options))


def print_progress(stage: str, done: float) -> None:
    print(f"{done:4.0%} {stage}", file=sys.stderr)
