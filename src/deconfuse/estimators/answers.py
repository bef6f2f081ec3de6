"""What a fitted estimator answers about rows: their domains, predictions and scores."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.analysis.questions import questions
from deconfuse.core.checks import whole
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.estimators.warning import warn
from deconfuse.model.arguments import input_table, new_targets, plain_inputs, target_table
from deconfuse.model.assignment import Assignment, Prediction
from deconfuse.model.fitted import Model
from deconfuse.model.serving import is_table_of_raters
from deconfuse.tables.columns import as_columns

if TYPE_CHECKING:
    import pandas as pd


class AnswersMixin:
    model_: Model

    def assign(self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None) -> Ints:
        """(n,) the likeliest domain of each row, given its inputs and target. Arguments are as in `fit`."""
        return self._assign(X, y, groups, offset, trials).domain

    def assign_proba(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Floats:
        """(n, K) each domain's probability, given the inputs and target. Arguments are as in `fit`."""
        return self._assign(X, y, groups, offset, trials).probabilities

    def gate_proba(self, X: Any, groups: Any = None) -> Floats:
        """(n, K) each domain's probability before the target is seen. Arguments are as in `fit`."""
        model, columns = input_table(self, X, groups)
        proba, notices = model.gate_proba(columns)
        warn(notices)
        return proba

    def predict_all(self, X: Any, *, offset: Any = None, trials: Any = None) -> np.ndarray:
        """(n, K) or (n, K, outputs): every domain's answer. Arguments are as in `predict`."""
        model, columns = input_table(self, X, None, offset, trials)
        answers, notices = model.predict_all(columns)
        warn(notices)
        return self._answers(answers)

    def predict(
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """(n,) or (n, outputs): one domain's answer for each row, never a blend.

        Parameters
        ----------
        X : array or table of shape (n, features)
        domain : int or (n,), optional
            The domain to answer for. By default, the likeliest.
        groups : (n,), optional
            Rows that share a domain. Ids are matched with those of `context`, never with those of `fit`.
        context : (X, y), (X, y, groups) or (X, y, groups, offset, trials), optional
            Rows with targets, which tell the domain: of all rows, or group by group. A classifier also takes
            the table from `raters`.
        offset, trials : optional
            As in `fit`, and refused unless the fit had them. By default, an offset of 0 and one trial.
        """
        return self._answers(self._predict(X, domain, groups, context, offset, trials).expected)

    def score_samples(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Floats:
        """(n,) log-likelihoods, NaN without y. A group's total is spread over its rows.

        Arguments are as in `fit`.
        """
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
        """The mean log-likelihood of the rows with a target; higher is better. Arguments are as in `fit`."""
        found = self._assign(X, y, groups, offset, trials, sample_weight)
        weight = found.has_target * (1.0 if sample_weight is None else np.ravel(sample_weight))
        if not weight.any():
            raise InputError("No row has both a target and some weight. Give at least one that does.")
        return float(np.average(found.log_likelihood[weight > 0], weights=weight[weight > 0]))

    def outlier_score(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Floats:
        """(n,) how badly each row fits every domain; higher is worse. Arguments are as in `fit`."""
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
        """The rows that fit no domain, worst first: likely errors in y. Other arguments are as in `fit`.

        Parameters
        ----------
        top : int, optional
            List this many of the worst rows, whether or not they are beyond doubt.

        Returns
        -------
        DataFrame of shape (misfits, 6)
            `row` (from 0), `domain`, `given`, `expected` (by that domain), `outlier_score`, `fits_no_domain`.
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

    def questions(self, X: Any, n: int = 5) -> "pd.DataFrame":
        """The rows of X whose answers would best tell a newcomer's domain, the most telling first.

        With one domain, a classifier's are those most in doubt, which show a leaning best.

        Parameters
        ----------
        X : array or table of shape (rows, features)
        n : int
            How many. No two are of the same item.

        Returns
        -------
        DataFrame of shape (n, 3 + K)
            `row` (from 0), `item`, `overlap` (of the domains' answers to the questions so far, from 1 down to
            0), and each domain's answer as `expected_0` and so on.
        """
        import pandas as pd

        table, notices = questions(*input_table(self, X), whole("n", n))
        warn(notices)
        return pd.DataFrame(table)

    def _answers(self, values: Floats) -> np.ndarray:
        """What the experts give, as users get it."""
        answers = self.model_.answers(values)
        return answers[..., 0] if answers.shape[-1] == 1 else answers

    def _assign(
        self, X: Any, y: Any, groups: Any, offset: Any, trials: Any, sample_weight: Any = None
    ) -> Assignment:
        model, columns = target_table(self, X, y, groups, offset, trials, sample_weight)
        found = model.assign(columns)
        warn(found.notices)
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
        alone = domain is groups is context is offset is trials is None
        if alone and (x := plain_inputs(self, X)) is not None:
            return self.model_.predict_encoded(x)
        model, columns = input_table(self, X, groups, offset, trials)
        if is_table_of_raters(getattr(context, "columns", context if isinstance(context, Mapping) else ())):
            context = as_columns(context)
        elif context is not None:
            if not isinstance(context, tuple | list) or not 2 <= len(context) <= 5:
                raise InputError("context must be (X, y) or (X, y, groups): rows whose target is known.")
            context_model, context = target_table(self, *context)
            model = model if model.roles.group is not None else context_model
        found = model.predict(columns, domain, context)
        idle = groups is not None and context is None and domain is None
        warn(dict.fromkeys(found.notices + (model.unused_groups(columns) if idle else ())))
        return found
