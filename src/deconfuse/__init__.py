"""Find the hidden functions in mixed data."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deconfuse.core.errors import InputError
    from deconfuse.estimators import MixtureClassifier, MixtureRanker, MixtureRegressor, load
    from deconfuse.estimators.scanning import scan
    from deconfuse.estimators.visits import wide_to_long
    from deconfuse.experts.networks.loss import MixtureLoss as MixtureLoss
    from deconfuse.search.labels.graph import label_graph
    from deconfuse.training import Training

# MixtureLoss is left out, so that `import *` works without PyTorch.
__all__ = [
    "InputError",
    "MixtureClassifier",
    "MixtureRanker",
    "MixtureRegressor",
    "Training",
    "label_graph",
    "load",
    "scan",
    "wide_to_long",
]
__version__ = "0.2.0"

# Imported on first use, since the command needs no scikit-learn, which takes a second to import.
_HOMES = {
    "InputError": "core.errors",
    "MixtureClassifier": "estimators",
    "MixtureLoss": "experts.networks.loss",
    "MixtureRanker": "estimators",
    "MixtureRegressor": "estimators",
    "Training": "training",
    "label_graph": "search.labels.graph",
    "load": "estimators",
    "scan": "estimators.scanning",
    "wide_to_long": "estimators.visits",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
