"""The estimator for targets that are numbers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from deconfuse.estimators.base import BaseMixture
from deconfuse.options import Options
from deconfuse.training import Factory, Training

if TYPE_CHECKING:
    import pandas as pd


class MixtureRegressor(RegressorMixin, BaseMixture):
    """Find the functions hidden in data where the same input has several right answers.

    Parameters
    ----------
    n_domains : "auto", int or range
        "auto" finds as many domains as conflict, which may be one. An int gives exactly that many.
    expert : "auto", "smooth", "linear", "network" or callable
        "auto" is "smooth" for the search: penalised curves that shrink to lines where the data are straight.
        For "osl" and "csl", and for images of under 32 by 32 pixels, it is "network". A callable builds a
        torch module from its number of outputs.
    family : "auto", "gaussian" or "student"
        The noise. "auto" also lets its spread vary, may model the root or log of y, and allows stray rows.
    gate : "auto" or "constant"
        Whether the shares may depend on the inputs.
    random_effects : "auto", "intercept" or None
        Whether each group has its own level around its domain.
    solver : "search", "osl" or "csl"
        The last two are the published methods. They need PyTorch, and an int for `n_domains`.
    group_column : str or int, optional
        A column of X that holds the groups. Unlike `groups=`, it passes through `GridSearchCV`.
    backbone : str, optional
        A Hugging Face name, a folder or "auto": the pretrained model that embeds images or free text.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"
        Where networks and backbones run.
    training : Training, optional
        How networks are built and trained.
    n_init : int, optional
        The number of starts.
    max_iter : int, optional
        The limit on iterations at every stage of the search, or the epochs of networks.
    tol : float, optional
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

    _kind = "regression"

    def __init__(
        self,
        n_domains: str | int | Sequence[int] = Options.n_domains,
        *,
        expert: str | Factory = Options.expert,
        family: str = Options.family,
        gate: str = Options.gate,
        random_effects: str | None = Options.random_effects,
        solver: str = Options.solver,
        group_column: str | int | None = None,
        backbone: str | None = None,
        device: str = Options.device,
        training: Training | None = None,
        n_init: int | None = Options.n_init,
        max_iter: int | None = Options.max_iter,
        tol: float | None = Options.tol,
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
        self.backbone = backbone
        self.device = device
        self.training = training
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
