"""The intercepts and slopes of linear experts, in the user's units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.analysis.estimate import Estimate, linear_errors
from deconfuse.analysis.noise import has_thresholds
from deconfuse.experts.categorical.experts import CategoricalExperts
from deconfuse.experts.mixture import Mixture
from deconfuse.model.fitted import Model
from deconfuse.model.solving import encoded
from deconfuse.tables.encoding.cells import as_text


def lines(model: Model, mixture: Mixture[Any]) -> Iterator[Estimate]:
    if model.options.expert == "linear":
        of_kind = {"regression": _of_numbers, "classification": _of_labels, "ranking": _of_choices}
        yield from of_kind[model.kind](model, mixture)


def _of_numbers(model: Model, mixture: Mixture) -> Iterator[Estimate]:
    experts, uncertainty = mixture.experts, mixture.uncertainty
    intercepts, slopes = mixture.lines()
    values = np.concatenate([intercepts[..., None], slopes], axis=2)
    errors = np.full(values.shape, np.nan)
    small_sample = [(np.inf, 1.0)] * len(values)
    if uncertainty is not None:
        errors = linear_errors(experts.mean.basis.to_units(), uncertainty.mean) * experts.scale.unit
        if experts.dispersed:
            small_sample = list(zip(uncertainty.spare, uncertainty.inflation, strict=True))
    noise, terms = experts.describe().noise, _terms(model)
    scale = noise.scale if noise else "identity"
    if has_thresholds(experts):  # they take the place of the intercept
        del terms[0]
    for k, t in np.ndindex(intercepts.shape):
        for i, term in terms.items():
            about = "expert", k, model.roles.target[t], scale, term
            yield Estimate(*about, values[k, t, i], errors[k, t, i], *small_sample[k])


def _of_labels(model: Model, mixture: Mixture[Any]) -> Iterator[Estimate]:
    """Each label's log odds against the domain's first. The label stands as the target."""
    experts, uncertainty = mixture.experts, mixture.uncertainty
    assert model.classes is not None
    if not isinstance(experts, CategoricalExperts):
        return
    features, terms = experts.features, _terms(model)
    to_units = np.diag(np.r_[1, 1 / features.unit])
    to_units[0, 1:] = -features.center / features.unit
    coef = np.concatenate([experts.intercepts[0, ..., None], experts.slopes[0]], axis=-1) @ to_units.T
    errors = np.full(coef.shape, np.nan)
    if uncertainty is not None and uncertainty.mean.size:
        errors = linear_errors(to_units, uncertainty.mean)
    for k, used in enumerate(experts.uses[0]):
        first, *others = np.flatnonzero(used)
        for label in others:
            about = "expert", k, as_text(model.classes.labels[label]), "logit"
            for i, term in terms.items():
                yield Estimate(*about, term, coef[k, label, i] - coef[k, first, i], errors[k, label, i])


def _of_choices(model: Model, mixture: Mixture[Any]) -> Iterator[Estimate]:
    """A score has no intercept, and no slope for what is the same in all options of an item."""
    slopes = mixture.experts.slopes(mixture.uncertainty and mixture.uncertainty.mean)
    for k in range(mixture.n_domains):
        about = "expert", k, model.roles.target[0], "logit"
        for i, (values, errors) in slopes.items():
            yield Estimate(*about, model.encoder.names[i], values[k], errors[k])


def _terms(model: Model) -> dict[int, str]:
    """The name of each coefficient that the experts use, by its place after the intercept."""
    names = model.encoder.names
    return {0: "intercept"} | {i + 1: names[i] for i in encoded(model.encoder, model.expert_inputs)}
