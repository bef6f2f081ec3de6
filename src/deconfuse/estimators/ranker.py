"""The estimator for choices among options."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.analysis.memberships import Memberships
from deconfuse.analysis.tastes import telling_items
from deconfuse.core.checks import whole
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats
from deconfuse.estimators.base import BaseMixture
from deconfuse.estimators.warning import warn
from deconfuse.estimators.wide import LongForm
from deconfuse.model.arguments import Layout, by_name, input_table, model_of, target_table
from deconfuse.model.assignment import Assignment
from deconfuse.model.choices import Ranking, check_ranker, rank
from deconfuse.model.fitted import Model
from deconfuse.model.options import Options
from deconfuse.tables.columns import as_columns, n_rows
from deconfuse.training import Training

if TYPE_CHECKING:
    import pandas as pd


class MixtureRanker(BaseMixture):
    """Find the tastes hidden in people's choices: latent-class conditional logit, or mixed reward models.

    In a long table a row is one option of an item, and y is 1 for the chosen option and 0 for the others.
    In a wide table a row is an item, with columns for each option; scores and probabilities then have a
    column for each of `options_`. Other parameters are as in `MixtureRegressor`.

    Parameters
    ----------
    item_column : str or int, optional
        The column of X that says which rows are the options of one item. An id may recur in other groups.
        Without it, X is wide: `price.A` and `price.B` with a y that names the option, two columns of options
        with a y of 0 or 1, or `chosen` and `rejected` with no y.
    group_column : str or int, optional
        The column of X that says who chose. One person's choices share a domain.
    expert : "auto", "linear", "smooth", "network" or callable
        The form of the score. A callable builds a torch module from its number of outputs, which is 1.
    random_effects : "auto", None or list of columns
        Whether each group's coefficients vary around its domain's, as Gaussians. "auto" lets them where the
        evidence says so, unless linear experts are fitted with a given `n_domains` or `criterion`.
    gate : "auto", "constant" or list of columns
        What predicts a group's domain. "auto" tries the columns that are constant within groups.

    Attributes
    ----------
    options_ : list of str
        After a fit to a wide table.
    n_domains_, confidence_, shares_, labels_, log_likelihood_, converged_, n_iter_, selection_
        As in `MixtureRegressor`.
    """

    _kind = "ranking"

    def __init__(
        self,
        n_domains: str | int | Sequence[int] = Options.n_domains,
        *,
        item_column: str | int | None = None,
        group_column: str | int | None = None,
        group_weight_column: str | int | None = None,
        expert: Any = Options.expert,
        gate: str | Sequence[str | int] = Options.gate,
        gate_only: Sequence[str | int] = Options.gate_only,
        shared: Sequence[str | int] = Options.shared,
        random_effects: str | Sequence[str | int] | None = Options.random_effects,
        criterion: str = Options.criterion,
        backbone: str | None = None,
        device: str = Options.device,
        training: Training | None = None,
        n_init: int | None = Options.n_init,
        max_iter: int | None = Options.max_iter,
        tol: float | None = Options.tol,
        random_state: int | np.random.RandomState | None = Options.random_state,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.n_domains = n_domains
        self.item_column = item_column
        self.group_column = group_column
        self.group_weight_column = group_weight_column
        self.expert = expert
        self.gate = gate
        self.gate_only = gate_only
        self.shared = shared
        self.random_effects = random_effects
        self.criterion = criterion
        self.backbone = backbone
        self.device = device
        self.training = training
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(  # type: ignore[override]
        self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None, known_domains: Any = None
    ) -> Self:
        """Find the domains and fit a score to each.

        Parameters
        ----------
        X : array or table of shape (n, features)
        y : (n,), optional
            An item whose y is missing is left out of the fit.
        groups : (n,), optional
            Who chose, unless `group_column` says so. Without either, each item stands alone.
        sample_weight : (n,), optional
            Copies of a choice, so the same for all options of an item.
        known_domains : (n,), optional
            The domain's number where it is known, and -1 elsewhere.
        """
        if hasattr(X, "__dask_graph__"):
            raise InputError("A ranker fits in memory. Give X.compute(), or a sample of the groups.")
        if self.item_column is not None:
            return super().fit(X, y, groups, sample_weight, known_domains)
        names, long = list(as_columns(X)), copy(self)
        roles = by_name([self.group_column, self.group_weight_column], names)
        long.group_column, long.group_weight_column = roles
        table = LongForm.detect(X, y, [*roles, getattr(groups, "name", None)])
        warn(table.notices)
        assert table.wide is not None
        long.item_column = table.wide.item
        long.fit(table.X, table.y, *map(table.repeated, (groups, sample_weight, known_domains)))
        self.__dict__.update(
            {name: value for name, value in vars(long).items() if name.endswith(("_", "_stream"))}
        )
        self._set_model(replace(long.model_, wide_choices=table.wide), Layout(**long.model_.front))
        self.n_features_in_, self.feature_names_in_ = len(names), np.array(names, object)
        self._memberships = Memberships(*map(table.for_items, vars(long._memberships).values()))
        self.labels_ = self._memberships.domain
        return self

    def predict(  # type: ignore[override]
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Sequence[Any] | None = None,
    ) -> Floats:
        """(n,) each option's score. An option with a score higher by 1 has e times the odds of being chosen.

        Parameters
        ----------
        X : array or table of shape (n, features)
            A long table needs no column of items here.
        domain : int or (n,), optional
            The domain to answer for. By default, the answers are averaged over the doubt about the domain.
        groups : (n,), optional
            Who chooses. Ids are matched with those of `context`, never with those of `fit`.
        context : (X, y) or (X, y, groups), optional
            Earlier choices, which tell the tastes: of all rows, or group by group.
        """
        table, found = self._rank(X, domain, groups, context, needs_items=False)
        return table.by_option(found.expected[:, 0], np.nan)

    def predict_proba(
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Sequence[Any] | None = None,
    ) -> Floats:
        """(n,) the probability that each option is chosen within its item. Arguments are as in `predict`."""
        table, found = self._rank(X, domain, groups, context)
        return table.by_option(found.choice, 0)

    def predict_all(self, X: Any) -> Floats:  # type: ignore[override]
        """(n, K) each option's score in every domain, or for a wide table (n, options, K)."""
        table = self._long_form(X)
        return table.by_option(super().predict_all(table.X), np.nan)

    def gate_proba(self, X: Any, groups: Any = None) -> Floats:
        """(n, K) each domain's probability before any choice is seen. Arguments are as in `fit`."""
        table, found = self._rank(X, None, groups, None, needs_items=False)
        return table.for_items(found.probabilities)

    def score(  # type: ignore[override]
        self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> float:
        """The mean log-likelihood of a choice; higher is better. Arguments are as in `fit`."""
        table = self._long_form(X, y)
        weight = (
            np.ones(n_rows(as_columns(table.X))) if sample_weight is None else table.repeated(sample_weight)
        )
        model, columns = target_table(self, table.X, table.y, table.repeated(groups))
        weight, chosen = np.ravel(weight), model.observe(columns).y[:, 0]
        each = super().score(table.X, table.y, table.repeated(groups), table.repeated(sample_weight))
        return float(each * weight[chosen >= 0].sum() / weight[chosen == 1].sum())

    def questions(self, X: Any, n: int = 5) -> "pd.DataFrame":
        """The items of X whose choices would best tell a newcomer's domain, the most telling first.

        Parameters
        ----------
        X : array or table of shape (rows, features)
        n : int
            How many. No two have the same options.

        Returns
        -------
        DataFrame of shape (n, 3 + K)
            The item's first `row` (from 0), `item`, `overlap` (of the domains' answers to the questions so
            far, from 1 down to 0), and as `expected_0` and so on the row of each domain's likeliest choice,
            or for a wide table its name.
        """
        import pandas as pd

        table = self._long_form(X)
        found, notices = telling_items(*input_table(self, table.X), whole("n", n))
        warn(notices)
        if table.long is not None:
            names = np.array(self.options_, object)[table.long.place]
            found |= {name: names[rows] for name, rows in found.items() if name.startswith("expected")}
            found["row"] = table.long.row[found["row"]]
        return pd.DataFrame(found)

    def bootstrap(self, X: Any, y: Any = None, *arguments: Any, **options: Any) -> "pd.DataFrame":
        """Refit on resamples of whole groups. Arguments are as in `MixtureRegressor.bootstrap`."""
        table = self._long_form(X, y)
        options |= {
            n: table.repeated(options[n])
            for n in options.keys() & {"groups", "sample_weight", "known_domains"}
        }
        return super().bootstrap(table.X, table.y, *map(table.repeated, arguments), **options)

    def long_table(self, X: Any, y: Any = None) -> tuple["pd.DataFrame", Floats | None]:
        """A wide table and its y with a row for each option, as `deconfuse.report` takes them.

        Arguments are as in `fit`.
        """
        import pandas as pd

        table = self._long_form(X, y)
        return pd.DataFrame(table.X), next(iter(table.y.values())) if table.long and table.y else y

    def _long_form(self, X: Any, y: Any = None) -> LongForm:
        return LongForm.of(model_of(self).wide_choices, X, y)

    def _rank(
        self, X: Any, domain: Any, groups: Any, context: Any, needs_items: bool = True
    ) -> tuple[LongForm, Ranking]:
        table = self._long_form(X)
        model, columns = input_table(self, table.X, table.repeated(groups))
        if not needs_items and model.roles.item is not None:
            columns.setdefault(model.roles.item, np.arange(n_rows(columns)))
        if context is not None:
            if not isinstance(context, tuple | list) or not 2 <= len(context) <= 3:
                raise InputError("context must be (X, y) or (X, y, groups): choices that were made.")
            earlier = self._long_form(*context[:2])
            context_model, context = target_table(
                self, earlier.X, earlier.y, *map(earlier.repeated, context[2:])
            )
            model = model if model.roles.group is not None else context_model
        found = rank(model, columns, table.repeated(domain) if np.ndim(domain) else domain, context)
        warn(found.notices)
        return table, found

    def _assign(
        self, X: Any, y: Any, groups: Any, offset: Any, trials: Any, sample_weight: Any = None
    ) -> Assignment:
        table = self._long_form(X, y)
        given = table.repeated(groups), offset, trials, table.repeated(sample_weight)
        return table.assignment(super()._assign(table.X, table.y, *given))

    def _options(self, layout: Layout) -> Options:
        check_ranker(options := super()._options(layout))
        return options

    def _set_model(self, model: Model, layout: Layout) -> None:
        super()._set_model(model, layout)
        if model.wide_choices is not None:
            self.item_column, self.options_ = None, model.wide_choices.options
