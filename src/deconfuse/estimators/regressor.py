"""The estimator for targets that are numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from deconfuse.analysis.likelihood_ratio import DRAWS, likelihood_ratio_test
from deconfuse.core.rows import Floats
from deconfuse.estimators.base import BaseMixture
from deconfuse.model import updating
from deconfuse.model.arguments import Layout, by_name, input_table, model_of, target_table, wider_inputs
from deconfuse.model.assignment import of_domain
from deconfuse.model.options import Options
from deconfuse.tables.columns import require
from deconfuse.training import Training


class MixtureRegressor(RegressorMixin, BaseMixture):
    """Find the functions hidden in data where the same input has several right answers.

    Parameters
    ----------
    n_domains : "auto", int or range
        "auto" finds as many domains as conflict, which may be one. An int gives exactly that many.
    expert : "auto", "smooth", "linear", "network", callable or scikit-learn estimator
        "auto" is "smooth" for the search: penalised curves that shrink to lines where the data are straight.
        For "osl" and "csl", and for images of under 32 by 32 pixels, it is "network". A callable builds a
        torch module from its number of outputs.
    family : str
        The noise: "auto", "gaussian" or "student"; "poisson", "negative_binomial", "zero_inflated_poisson",
        "zero_inflated_negative_binomial", "gamma" or "weibull", with a log link; "binomial" or "ordinal",
        with a logit link. "auto" weighs those that the target allows. With Gaussian or Student noise it lets
        the spread vary, may model the root or log of y, and allows stray rows. Networks are Gaussian.
    gate : "auto", "constant" or list of columns
        Whether the shares may depend on the inputs, or the columns in which their log odds are linear.
        Networks have constant shares whatever the choice, and refuse columns here and in the next three.
    gate_only : list of columns
        Columns that the gate reads, beside those of `gate`, and that the experts do not see.
    shared : list of columns
        Columns whose effect is the same in all domains, of linear or smooth experts.
    random_effects : "auto", "intercept", None or list of columns
        Whether each group has its own level around its domain, and its own slopes in the columns. Networks
        read "auto" as None, and refuse "intercept".
    criterion : "conflict", "aic", "bic", "bic_groups", "adjusted_bic" or "icl"
        What chooses the number of domains. All but the first need linear or smooth experts.
    solver : "search", "osl" or "csl"
        The last two are the published methods. They need PyTorch, and an int for `n_domains`.
    group_column : str or int, optional
        A column of X that holds the groups. Unlike `groups=`, it passes through `GridSearchCV`.
    group_weight_column : str or int, optional
        A column of X with each group's weight, as in a survey.
    censored_column : str or int, optional
        A column of X that is 1 where the true y is above the given one, -1 where it is below, and else 0.
    order_column : str or int, optional
        A column of X with the time or position along which domains persist. Each group is then one sequence.
    bounds : "auto", None or (floor, cap)
        Values at which y is censored. Either may be None. "auto" finds them under `family="auto"`.
    noise : "auto" or "shared"
        Whether all domains must have the same noise.
    covariance : "shared" or "separate"
        Whether the random effects have one covariance in all domains, or one in each.
    backbone : str, optional
        A Hugging Face name, a folder or "auto": the pretrained model that embeds images or free text.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
        Where networks and backbones run. It has no effect on other experts.
    training : Training, optional
        How networks are built and trained. Other experts refuse it.
    n_init : int, optional
        The number of starts.
    max_iter : int, optional
        The limit on iterations at every stage of the search, or the epochs of networks.
    tol : float, optional
        The gain in fit below which iterations stop. Networks never stop early: for them it is the share of
        groups that may change domain in the last epoch of a fit that counts as converged.
    random_state : int, RandomState or None
    warm_start : bool
        Whether `fit` keeps the fitted model's domains and their numbers. Linear and smooth experts go on from
        where they are; others are fitted afresh, and then matched.
    verbose : int
        Above 0, print progress to standard error.

    Attributes
    ----------
    n_domains_ : int
    confidence_ : float
        The probability that `n_domains_` is right: 1 if it was given. NaN if the fit did not judge it.
    shares_ : (K,)
    labels_ : (n,)
        The domain of each training row. Model files do not hold it.
    log_likelihood_ : float
        The total on the training rows, in the units of y.
    converged_ : bool
    n_iter_ : int
    selection_ : list of dict
        For each K tried: `n_domains`, `log_likelihood`, `evidence`, `n_parameters`, `aic`, `bic`,
        `bic_groups`, `adjusted_bic`, `icl`, `entropy`, `smallest_share`, `mean_probabilities`, `conflicting`,
        `probability` and `doubt`.
    """

    _kind = "regression"

    def __init__(
        self,
        n_domains: str | int | Sequence[int] = Options.n_domains,
        *,
        expert: Any = Options.expert,
        family: str = Options.family,
        gate: str | Sequence[str | int] = Options.gate,
        gate_only: Sequence[str | int] = Options.gate_only,
        shared: Sequence[str | int] = Options.shared,
        random_effects: str | Sequence[str | int] | None = Options.random_effects,
        criterion: str = Options.criterion,
        solver: str = Options.solver,
        bounds: str | Sequence[float | None] | None = Options.bounds,
        noise: str = Options.noise,
        covariance: str = Options.covariance,
        group_column: str | int | None = None,
        group_weight_column: str | int | None = None,
        censored_column: str | int | None = None,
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
        self.family = family
        self.gate = gate
        self.gate_only = gate_only
        self.shared = shared
        self.random_effects = random_effects
        self.criterion = criterion
        self.solver = solver
        self.bounds = bounds
        self.noise = noise
        self.covariance = covariance
        self.group_column = group_column
        self.group_weight_column = group_weight_column
        self.censored_column = censored_column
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

    # The mixin's score is R squared, which a correct model of conflicting domains would fail.
    score = BaseMixture.score

    def likelihood_ratio_test(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        known_domains: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        n_resamples: int = DRAWS,
    ) -> float:
        """The bootstrap p-value of the model's domains against one fewer. Other arguments are as in `fit`.

        Parameters
        ----------
        n_resamples : int
            The most tables to draw from the fit with one domain fewer. A large p-value takes far fewer.
        """
        model, columns = target_table(self, X, y, groups, offset, trials, sample_weight, known_domains)
        return likelihood_ratio_test(model, columns, n_resamples, self._progress)

    def predict_interval(
        self,
        X: Any,
        domain: ArrayLike | None = None,
        groups: Any = None,
        context: Sequence[Any] | None = None,
        *,
        level: float = 0.95,
        offset: Any = None,
        trials: Any = None,
    ) -> Floats:
        """(n, 2) or (n, outputs, 2): the bounds of y, if the row is in the domain that `predict` answers for.

        It needs linear or smooth experts. Other arguments are as in `predict`, but only pick the domain.

        Parameters
        ----------
        level : float
            The coverage, given the noise, the doubt about the expert, and the variation between groups.
        """
        chosen = self._predict(X, domain, groups, context, offset, trials).domain
        model, columns = input_table(self, X, groups, offset, trials)
        bounds = of_domain(model.intervals(columns, level), chosen)
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def fit_gate(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        columns: Sequence[str | int],
        offset: Any = None,
        trials: Any = None,
    ) -> Self:
        """Fit a new gate, with the linear or smooth experts frozen. Other arguments are as in `fit`.

        Parameters
        ----------
        columns : list of names or positions
            The columns of X that the gate reads. New ones (in an array, the last) are needed in X from now
            on. The parameters `gate` and `gate_only` are set to match.
        """
        known = Layout(**model_of(self).front)
        inputs, layout = wider_inputs(X, known)
        names = by_name([columns] if isinstance(columns, str) else columns, list(inputs))
        require(inputs, names, "X")
        old = inputs if known.named else {name: inputs[name] for name in known.columns if name in inputs}
        model, table = target_table(self, old, y, groups, offset, trials, sample_weight)
        fit = updating.fit_gate(model, {name: inputs[name] for name in names} | table, names)
        self.set_params(gate=fit.model.options.gate, gate_only=fit.model.options.gate_only)
        return self._keep(fit, replace(layout, columns=list(dict.fromkeys([*layout.columns, *names]))))

    def partial_fit(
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
        """Learn from one more batch, in constant memory. Arguments are as in `fit`, which the first call is.

        It needs linear or smooth experts. Domains keep their numbers, and a new one is opened when rows keep
        fitting none. `labels_` are the batch's.
        """
        return self._partial_fit(X, y, groups, sample_weight, known_domains, offset, trials)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # scikit-learn's checks would read the score as R squared
        return tags
