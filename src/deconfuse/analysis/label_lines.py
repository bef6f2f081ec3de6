"""The lines of a linear classifier in the user's units: each label's log odds against the domain's first."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.experts.categorical.experts import CategoricalExperts
from deconfuse.experts.mixture import Mixture
from deconfuse.model.fitted import Model
from deconfuse.model.solving import encoded
from deconfuse.tables.encoding.cells import as_text


def label_lines(model: Model, mixture: Mixture[Any]) -> Iterator[tuple[Any, ...]]:
    """The first fields of each `Estimate`. Its target is the label."""
    experts, known = mixture.experts, mixture.uncertainty
    if (
        model.classes is None
        or model.options.expert != "linear"
        or not isinstance(experts, CategoricalExperts)
    ):
        return
    features, names = experts.features, ["intercept", *model.encoder.names]
    to_units = np.diag(np.r_[1, 1 / features.unit])
    to_units[0, 1:] = -features.center / features.unit
    coef = np.concatenate([experts.intercepts[0, ..., None], experts.slopes[0]], axis=-1) @ to_units.T
    errors = np.full(coef.shape, np.nan)
    if known is not None and known.mean.size:
        errors = np.where(
            to_units.any(axis=1), np.sqrt((to_units @ known.mean * to_units).sum(axis=-1)), np.nan
        )
    for k, used in enumerate(experts.uses[0]):
        first, *others = np.flatnonzero(used)
        for label in others:
            about = "expert", k, as_text(model.classes.labels[label]), "logit"
            for i in [0, *(i + 1 for i in encoded(model.encoder, model.expert_inputs))]:
                yield *about, names[i], coef[k, label, i] - coef[k, first, i], errors[k, label, i]
