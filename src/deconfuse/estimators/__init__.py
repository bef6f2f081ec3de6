"""The scikit-learn front."""

from deconfuse.estimators.classifier import MixtureClassifier
from deconfuse.estimators.ranker import MixtureRanker
from deconfuse.estimators.regressor import MixtureRegressor
from deconfuse.model import fitted as models
from deconfuse.model.storage import Location
from deconfuse.training import Factory

__all__ = ["MixtureClassifier", "MixtureRanker", "MixtureRegressor", "load"]


def load(
    path: Location, expert: Factory | None = None, device: str = "auto"
) -> MixtureRegressor | MixtureClassifier | MixtureRanker:
    """Read a model that `save` or `deconfuse fit` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    expert : callable, optional
        The factory given to the fit, if the experts are your own torch module.
    device : str
        Where networks and backbones are to run, wherever they were trained.
    """
    model = models.load(path, expert, device)
    estimators = MixtureRegressor, MixtureClassifier, MixtureRanker
    return next(estimator._of(model) for estimator in estimators if estimator._kind == model.kind)
