"""The columns that the commands add to the user's."""

import numpy as np

from deconfuse.model.assignment import Assignment, Prediction
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns


def expected_names(model: Model) -> list[str]:
    if model.options.kind == "ranking":
        return ["probability"]
    targets = model.roles.target
    return ["expected"] if len(targets) == 1 else [f"expected_{target}" for target in targets]


def expected_columns(expected: np.ndarray, model: Model, suffix: str = "") -> Columns:
    if model.options.kind == "ranking":  # an option's probability needs its item too: see `choice_columns`
        return {}
    columns = dict(zip(expected_names(model), model.answers(expected).T, strict=True))
    if model.classes is not None:
        columns["expected_probability"] = expected.max(axis=1)
    return {name + suffix: values for name, values in columns.items()}


def interval_columns(bounds: np.ndarray, model: Model, suffix: str = "") -> Columns:
    """`bounds` is (rows, targets, 2)."""
    targets = [""] if len(model.roles.target) == 1 else [f"_{target}" for target in model.roles.target]
    return {
        f"{side}{target}{suffix}": bounds[:, t, end]
        for t, target in enumerate(targets)
        for end, side in enumerate(("lower", "upper"))
    }


def prediction_columns(found: Prediction, model: Model) -> Columns:
    columns = {"domain": found.domain, "domain_probability": found.domain_probability}
    return columns | expected_columns(found.expected, model)


def assignment_columns(found: Assignment, model: Model) -> Columns:
    return prediction_columns(found, model) | {"fits_no_domain": found.fits_no_domain}
