"""What an estimator with an `order_column` tells of time."""

from typing import TYPE_CHECKING, Any

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats
from deconfuse.estimators.warning import warn
from deconfuse.model import spells
from deconfuse.model.arguments import target_table
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import require

if TYPE_CHECKING:
    import pandas as pd


class SequencesMixin:
    model_: Model

    @property
    def transitions_(self) -> Floats:
        """(K, K) the probability of going from the row's domain to the column's in one step of the order."""
        return spells.transitions(self._ordered.mixture, self.model_.diagnostics.shares)

    @property
    def durations_(self) -> Floats:
        """(K,) how long each domain typically lasts, in the units of the order, or in days for dates."""
        return spells.durations(self._ordered.mixture, self.model_.diagnostics.shares)

    def segments(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> "pd.DataFrame":
        """The spells in which rows stay in one domain, along `order_column`. Arguments are as in `fit`.

        Returns
        -------
        DataFrame of shape (spells, 7), after a column for any groups
            `start`, `end`, `domain`, `n_rows`, the rows' mean `domain_probability`, and `earliest_start` and
            `latest_start`, which bound a 95% interval.
        """
        import pandas as pd

        model, columns = target_table(self, X, y, groups, offset, trials)
        if model.roles.order is None:
            raise InputError("This model's rows have no order, and so no spells. Fit with order_column.")
        require(columns, [model.roles.order], "X")
        warn((found := model.assign(columns)).notices)
        return pd.DataFrame(spells.spells_of(model.roles, columns, found))

    @property
    def _ordered(self) -> Model:
        if self.model_.mixture.chain is None:
            raise AttributeError("Transitions and durations come with a fit that has an order_column.")
        return self.model_
