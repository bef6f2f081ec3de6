"""Every parameter of a model in the user's units, with its uncertainty."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from deconfuse.analysis.label_lines import label_lines
from deconfuse.analysis.noise import has_thresholds, quantities
from deconfuse.core.checks import check_choice, probability
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import Experts
from deconfuse.model.fitted import Model
from deconfuse.model.solving import encoded
from deconfuse.tables.columns import Columns

PARTS = ("expert", "threshold", "noise", "random", "share", "gate")
ABSENT = {
    "gate": "The gate is constant or curved, so it has no coefficients. Fit with gate=[columns].",
    "threshold": "The model has no thresholds. They come with family='ordinal' and expert='linear'.",
    "random": "The model has no random effects. Fit with groups, and with random_effects='intercept'.",
}


class Estimate(NamedTuple):
    part: str
    domain: int
    target: str | None
    scale: str
    term: str
    estimate: float
    std_error: float = np.nan
    spare: float = np.inf  # the degrees of freedom of its t interval
    inflation: float = 1.0  # what removes the bias of its maximum-likelihood variance
    positive: bool = False  # whether it is above 0 by its nature, so that 0 is no hypothesis


def coefficients(model: Model, level: float = 0.95, part: str | None = None) -> Columns:
    """One row for each estimate of the part, or of all parts that the model has."""
    from scipy.special import expit, logit, stdtr, stdtrit

    check_choice("part", part, (*PARTS, None))
    tail = (1 + probability("level", level)) / 2
    if part in (None, "expert") and model.options.expert != "linear":
        raise InputError(
            f"Only linear experts have coefficients, and this model has expert={model.options.expert!r}. "
            "Fit with expert='linear', or ask for part='share' or part='gate'."
        )
    found = estimates(model, model.mixture, np.array(model.diagnostics.group_shares))
    # Without errors, the shares add nothing to `shares_`.
    wanted = [part] if part else PARTS if model.mixture.uncertainty else ["expert"]
    table = as_table([row for row in found if row.part in wanted])
    if not len(table["part"]):
        raise InputError(
            ABSENT.get(str(part), f"The model has no parameters in part={part!r}. Leave it out.")
        )
    value, share = table["estimate"], table["part"] == "share"
    spare, error = table.pop("spare"), table["std_error"] * np.sqrt(table.pop("inflation"))
    reach = np.array([[-1], [1]]) * stdtrit(spare, tail) * error
    # On the log odds, a share's interval stays between 0 and 1.
    p = value.clip(1e-12, 1 - 1e-12)
    lower, upper = np.where(share, expit(logit(p) + reach / (p * (1 - p))), value + reach)
    if (positive := table.pop("positive")).any():
        with np.errstate(over="ignore"):  # nothing may be known of a parameter at its limit
            lower[positive], upper[positive] = value[positive] * np.exp(reach[:, positive] / value[positive])
    p_value = 2 * stdtr(spare, -np.abs(value) / np.where(share | positive | (error == 0), np.nan, error))
    return table | {"lower": lower, "upper": upper, "p_value": p_value}


def estimates(model: Model, mixture: Mixture, shares: Floats) -> list[Estimate]:
    """Of a mixture on the model's columns: its own, or one fitted to other rows."""
    errors = np.full(len(shares), np.nan) if mixture.uncertainty is None else mixture.uncertainty.shares
    return [
        *(_lines(model, mixture) if model.options.expert == "linear" and model.classes is None else ()),
        *(Estimate(*line) for line in label_lines(model, mixture)),
        *(_further(model, mixture) if isinstance(mixture.experts, Experts) else ()),
        *(Estimate("share", k, None, "identity", "share", s, errors[k]) for k, s in enumerate(shares)),
        *_gate(model, mixture),
    ]


def as_table(rows: list[Estimate]) -> Columns:
    kinds = {"domain": int, "positive": bool} | dict.fromkeys(("part", "target", "scale", "term"), object)
    return {
        name: np.array([row[i] for row in rows], kinds.get(name, float))
        for i, name in enumerate(Estimate._fields)
    }


def _lines(model: Model, mixture: Mixture) -> Iterator[Estimate]:
    if model.options.kind == "ranking":
        yield from _choice_lines(model, mixture)
        return
    intercepts, slopes = mixture.lines()
    values, known = np.concatenate([intercepts[..., None], slopes], axis=2), mixture.uncertainty
    errors = np.full(values.shape, np.nan)
    small_sample = [(np.inf, 1.0)] * len(values)
    if known is not None:
        experts = mixture.experts
        errors = _errors(experts.mean.basis.to_units(), known.mean) * experts.scale.unit
        if experts.dispersed:
            small_sample = list(zip(known.spare, known.inflation, strict=True))
    names, noise = ["intercept", *model.encoder.names], mixture.experts.describe().noise
    scale = noise.scale if noise else "identity"
    # Thresholds take the place of the intercept.
    terms = [0] * (not has_thresholds(mixture.experts)) + [
        i + 1 for i in encoded(model.encoder, model.expert_inputs)
    ]
    for k, t in np.ndindex(intercepts.shape):
        for i in terms:
            about = "expert", k, model.roles.target[t], scale, names[i]
            yield Estimate(*about, values[k, t, i], errors[k, t, i], *small_sample[k])


def _choice_lines(model: Model, mixture: Mixture[Any]) -> Iterator[Estimate]:
    """A score has no intercept, and no slope for what is the same in all options of an item."""
    slopes = mixture.experts.slopes(mixture.uncertainty and mixture.uncertainty.mean)
    for k in range(mixture.n_domains):
        for i, (values, errors) in slopes.items():
            yield Estimate(
                "expert", k, model.roles.target[0], "logit", model.encoder.names[i], values[k], errors[k]
            )


def _further(model: Model, mixture: Mixture) -> Iterator[Estimate]:
    noise = mixture.experts.describe().noise
    for (part, term, values, positive), errors in quantities(model, mixture):
        for k, t in np.ndindex(values.shape):
            about = part, k, model.roles.target[t], noise.scale if noise else "identity", term
            yield Estimate(*about, float(values[k, t]), float(errors[k, t]), positive=positive)


def _gate(model: Model, mixture: Mixture) -> Iterator[Estimate]:
    """The log odds of each domain against domain 0, where they are straight lines."""
    gate, known = mixture.gate, mixture.uncertainty
    if gate.constant or any(len(term) > 1 or term[0][1] for term in gate.basis.terms[1:]):
        return
    to_units, names = gate.basis.to_units(), ["intercept", *model.encoder.names]
    for k in range(1, mixture.n_domains):
        values = to_units @ (gate.coef[0, k] - gate.coef[0, 0])
        errors = values * np.nan if known is None else _errors(to_units, known.gate[k, :, k])
        for i in np.flatnonzero(to_units.any(axis=1)):
            yield Estimate("gate", k, None, "logit", f"gate: {names[i]}", values[i], errors[i])


def _errors(to_units: Floats, covariance: Floats) -> Floats:
    """NaN for a column that the line does not use, such as a constant one."""
    size = np.abs(to_units).max(axis=1)  # taken out, since its square may overflow or vanish
    size[size == 0] = np.nan
    rows = to_units / size[:, None]
    return size * np.sqrt((rows @ covariance * rows).sum(axis=-1).clip(0))
