"""The parameters of experts besides their lines, in the user's units, with errors by the delta method."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.families.ordinal import Ordinal
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised import parameters
from deconfuse.experts.penalised.censoring import difference
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.model.fitted import Model


class Quantity(NamedTuple):
    part: str
    term: str
    value: Floats  # (domains, outputs)
    positive: bool = True


def quantities(model: Model, mixture: Mixture) -> Iterator[tuple[Quantity, Floats]]:
    """Each with its standard errors, which are NaN where the model has no covariance for it."""
    experts, uncertainty = mixture.experts, mixture.uncertainty
    found, size = list(_quantities_of(model, experts, experts)), experts.mean.basis.size
    if uncertainty is None or uncertainty.further is None or not found:
        yield from ((quantity, np.nan * quantity.value) for quantity in found)
        return
    values = np.concatenate([experts.mean.coef, parameters.packed(experts)], axis=-1)

    def derivative(direction: Floats) -> Floats:
        def at(step: float) -> Floats:
            coef, further = np.split(values + step * direction, [size], axis=-1)
            moved = parameters.unpacked(replace(experts, mean=replace(experts.mean, coef=coef)), further)
            return np.array([quantity.value for quantity in _quantities_of(model, moved, experts)])

        return difference(at)

    first = 0 if has_thresholds(experts) and model.options.expert == "linear" else size
    top = np.concatenate([uncertainty.mean, uncertainty.further[..., :size].mT], axis=-1)
    covariance = np.concatenate([top, uncertainty.further], axis=-2)[..., first:, first:]
    jacobian = np.stack([derivative(direction) for direction in np.eye(values.shape[-1])[first:]], axis=-1)
    unit = np.abs(jacobian).max(axis=-1, keepdims=True) + 1e-300  # taken out, since its square may overflow
    variances = np.einsum("qkoi,koij,qkoj->qko", jacobian / unit, covariance, jacobian / unit)
    yield from zip(found, unit[..., 0] * np.sqrt(variances.clip(0)), strict=True)


def has_thresholds(experts: Experts) -> bool:
    return isinstance(experts, GeneralisedExperts) and isinstance(experts.law, Ordinal)


def _quantities_of(model: Model, experts: Experts, fitted: Experts) -> Iterator[Quantity]:
    """Their values under `experts`, which are the `fitted` ones or a small step away from them."""
    level = (fitted.level + (experts.log_variance.coef - fitted.log_variance.coef)[..., :1])[0, ..., 0]
    if not isinstance(experts, GeneralisedExperts):
        yield Quantity("noise", "sd", np.exp(level / 2) * experts.scale.unit[:, 0])
        if experts.tails is not None:
            yield Quantity("noise", "degrees of freedom", experts.tails[0, ..., 0])
    elif isinstance(law := experts.law, Ordinal):
        if model.options.expert == "linear":
            names = [
                model.roles.levels[int(v) - 1] if model.roles.levels else f"{v:g}" for v in law.levels[0]
            ]
            cuts = law.thresholds()[0] - experts.lines()[0][..., None]
            for i, (low, high) in enumerate(pairwise(names)):
                yield Quantity("threshold", f"threshold: {low}|{high}", cuts[..., i], False)
    else:
        if law.dispersed:
            yield Quantity("noise", law.dispersion_name, np.exp(level))
        if experts.shape is not None:
            yield Quantity("noise", "log odds of an extra zero", experts.shape[0, ..., 0], False)
    yield from _random(model, experts)


def _random(model: Model, experts: Experts) -> Iterator[Quantity]:
    """The intercept is a group's level where the inputs that have random slopes are 0."""
    if experts.between is None:
        return
    inputs, slopes = experts.mean.basis.inputs, list(experts.slopes)
    shift = np.eye(len(slopes) + 1)
    shift[0, 1:] = -inputs.center[slopes] / inputs.unit[slopes]
    between = np.broadcast_to(
        shift @ experts.between[0] @ shift.T, (*experts.mean.coef.shape[1:3], *shift.shape)
    )
    units = (experts.scale.unit / np.r_[1, inputs.unit[slopes]]).T
    names = ["intercept", *(model.encoder.names[i] for i in slopes)]
    for i, name in enumerate(names):
        yield Quantity("random", f"sd: {name}", np.sqrt(between[..., i, i]) * units[i])
    for i, j in combinations(range(len(names)), 2):
        yield Quantity(
            "random", f"covariance: {names[i]}, {names[j]}", between[..., i, j] * units[i] * units[j], False
        )
