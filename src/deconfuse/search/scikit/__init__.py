"""The search with a scikit-learn estimator as the expert, which is always scored on rows it has not seen."""

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.families import FAMILIES
from deconfuse.experts.mixture import Solution
from deconfuse.search.scikit import classification, regression

__all__ = ["fit"]


def fit(
    rows: Rows,
    estimator: BaseEstimator,
    settings: Settings,
    progress: Progress | None = None,
    n_classes: int | None = None,
    sources: Ints | None = None,
) -> Solution:
    """`sources` is the input that each column of x belongs to. By default each column is one."""
    _check(estimator, settings, n_classes)
    sources = np.arange(rows.x.shape[1]) if sources is None else sources
    report = progress or (lambda stage, done: None)
    if n_classes is None:
        return regression.fit(rows, sources, estimator, settings, report)
    return classification.fit(rows, sources, estimator, settings, report, n_classes)


def _check(estimator: BaseEstimator, settings: Settings, n_classes: int | None) -> None:
    name = type(estimator).__name__
    if n_classes is not None and not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"The expert {name} has no predict_proba, and the target is labels. Give a classifier that has, "
            "or wrap this one in CalibratedClassifierCV."
        )
    if n_classes is None and (is_classifier(estimator) or not hasattr(estimator, "predict")):
        raise InputError(f"The expert {name} is no regressor, and the target is numbers. Give a regressor.")
    if settings.family in FAMILIES:
        raise InputError(
            f"family={settings.family!r} is for linear and smooth experts. Leave it at 'auto', and choose "
            f"the loss in {name} itself."
        )
    if settings.shared or settings.criterion != "conflict":
        raise InputError(
            f"shared and criterion need coefficients, and the expert is {name}. Leave them out, or use "
            "expert='linear' or 'smooth'."
        )
