"""The estimator for targets that are labels."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from deconfuse.analysis.raters import Labelling
from deconfuse.core.rows import Floats
from deconfuse.estimators.base import BaseMixture
from deconfuse.estimators.warning import warn
from deconfuse.model.arguments import Layout, target_table
from deconfuse.model.fitted import Model
from deconfuse.model.options import Options
from deconfuse.tables.columns import Columns
from deconfuse.training import Training

if TYPE_CHECKING:
    import pandas as pd


class MixtureClassifier(ClassifierMixin, BaseMixture):
    """Find the tasks hidden in data where the same input has several right labels.

    Answers are labels, so `predict_all` gives one for each task. Other parameters are as in
    `MixtureRegressor`.

    Parameters
    ----------
    item_column : str or int, optional
        A column of X that says which rows label the same thing. Without it, rows with equal inputs do, unless
        the inputs take only a few values.
    random_effects : "auto", "intercept" or None
        Whether each group, such as a rater, has a leaning and an error rate of its own. "auto" gives them
        where they predict better.
    n_init : int, optional
        The number of starts of "osl" and "csl". It has no effect on the search.

    Attributes
    ----------
    classes_ : (classes,)
        All labels, sorted.
    domain_classes_ : list of arrays
        The labels that each domain uses.
    n_domains_, confidence_, shares_, labels_, log_likelihood_, converged_, n_iter_, selection_
        As in `MixtureRegressor`: `labels_` holds the training rows' domains, not their classes.
    """

    _kind = "classification"

    def __init__(
        self,
        n_domains: str | int | Sequence[int] = Options.n_domains,
        *,
        expert: Any = Options.expert,
        gate: str | Sequence[str] = Options.gate,
        gate_only: Sequence[str | int] = Options.gate_only,
        random_effects: str | Sequence[str] | None = Options.random_effects,
        criterion: str = Options.criterion,
        solver: str = Options.solver,
        group_column: str | int | None = None,
        item_column: str | int | None = None,
        order_column: str | int | None = None,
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
        self.expert = expert
        self.gate = gate
        self.random_effects = random_effects
        self.solver = solver
        self.gate_only = gate_only
        self.criterion = criterion
        self.group_column = group_column
        self.item_column = item_column
        self.order_column = order_column
        self.backbone = backbone
        self.device = device
        self.training = training
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose

    # The mixin's score is accuracy, which a correct model of several tasks would fail.
    score = BaseMixture.score

    def predict_proba(
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Any = None,
    ) -> Floats:
        """(n, classes) the probabilities of `classes_`. Arguments are as in `predict`.

        Without `domain`, they are averaged over the domains, each by its probability given the context.
        """
        found = self._predict(X, domain, groups, context)
        return found.averaged if domain is None else found.expected

    def consensus(self, X: Any, y: Any, groups: Any = None) -> "pd.DataFrame":
        """Each item's likeliest true label in each domain, from its labels and its inputs.

        Careless raters count for less. Arguments are as in `fit`.

        Returns
        -------
        DataFrame of shape (items * K, 6)
            `item`, `row` (its first, from 0), `domain`, `label`, `probability`, and `n_labels` (that the
            domain's raters gave it).
        """
        return self._table(Labelling.consensus, X, y, groups)

    def raters(self, X: Any, y: Any, groups: Any = None) -> "pd.DataFrame":
        """What their labels tell of each group. Arguments are as in `fit`.

        The table can be given to `predict` as the `context`, in place of the rows.

        Returns
        -------
        DataFrame of shape (groups, 9)
            `group`, `n_labels`, `domain`, `domain_probability`, `leaning` (in log odds, against the average
            rater), `leans_to`, `error_rate` (against the domain's consensus), `spammer`, and `state`, which
            is what `predict` reads.
        """
        return self._table(Labelling.raters, X, y, groups)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        known_domains: Any = None,
        *,
        classes: Any = None,
    ) -> Self:
        """Learn from one more batch, in constant memory. Arguments are as in `fit`, which the first call is.

        It needs linear or smooth experts. Domains keep their numbers, and new labels and new domains may
        appear, so scikit-learn's `classes` is not needed. `labels_` are the batch's.
        """
        return self._partial_fit(X, y, groups, sample_weight, known_domains, None, None)

    def _table(self, make: Callable[[Labelling], Columns], X: Any, y: Any, groups: Any) -> "pd.DataFrame":
        import pandas as pd

        table = make(labelling := Labelling(*target_table(self, X, y, groups)))
        warn(labelling.notices)
        return pd.DataFrame(table)

    def _set_model(self, model: Model, layout: Layout) -> None:
        super()._set_model(model, layout)
        assert model.classes is not None
        self.classes_ = model.classes.array
        self.domain_classes_ = [
            self.classes_[codes] for codes in model.mixture.experts.describe().classes or []
        ]
