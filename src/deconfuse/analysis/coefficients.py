"""Every parameter of a model in the user's units, with its uncertainty."""

from collections.abc import Iterator

import numpy as np

from deconfuse.analysis.estimate import Estimate, as_table, linear_errors
from deconfuse.analysis.lines import lines
from deconfuse.analysis.noise import quantities
from deconfuse.core.checks import check_choice, probability
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import Experts
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns

PARTS = ("expert", "threshold", "noise", "random", "share", "gate")
ABSENT = {
    "gate": "The gate is constant or curved, so it has no coefficients. Fit with gate=[columns].",
    "threshold": "The model has no thresholds. They come with family='ordinal' and expert='linear'.",
    "random": "The model has no random effects. Fit with groups, and with random_effects='intercept'.",
}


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
    df, error = table.pop("df"), table["std_error"] * np.sqrt(table.pop("inflation"))
    half_width = np.array([[-1], [1]]) * stdtrit(df, tail) * error
    # On the log odds, a share's interval stays between 0 and 1.
    p = value.clip(1e-12, 1 - 1e-12)
    lower, upper = np.where(share, expit(logit(p) + half_width / (p * (1 - p))), value + half_width)
    if (positive := table.pop("positive")).any():
        with np.errstate(over="ignore"):  # nothing may be known of a parameter at its limit
            lower[positive], upper[positive] = value[positive] * np.exp(
                half_width[:, positive] / value[positive]
            )
    p_value = 2 * stdtr(df, -np.abs(value) / np.where(share | positive | (error == 0), np.nan, error))
    return table | {"lower": lower, "upper": upper, "p_value": p_value}


def estimates(model: Model, mixture: Mixture, shares: Floats) -> list[Estimate]:
    """Of a mixture on the model's columns: its own, or one fitted to other rows."""
    errors = np.full(len(shares), np.nan) if mixture.uncertainty is None else mixture.uncertainty.shares
    return [
        *lines(model, mixture),
        *(_noise_and_effects(model, mixture) if isinstance(mixture.experts, Experts) else ()),
        *(Estimate("share", k, None, "identity", "share", s, errors[k]) for k, s in enumerate(shares)),
        *_gate(model, mixture),
    ]


def _noise_and_effects(model: Model, mixture: Mixture) -> Iterator[Estimate]:
    noise = mixture.experts.describe().noise
    for (part, term, values, positive), errors in quantities(model, mixture):
        for k, t in np.ndindex(values.shape):
            about = part, k, model.roles.target[t], noise.scale if noise else "identity", term
            yield Estimate(*about, float(values[k, t]), float(errors[k, t]), positive=positive)


def _gate(model: Model, mixture: Mixture) -> Iterator[Estimate]:
    """The log odds of each domain against domain 0, where they are straight lines."""
    gate, uncertainty = mixture.gate, mixture.uncertainty
    if gate.constant or any(len(term) > 1 or term[0][1] for term in gate.basis.terms[1:]):
        return
    to_units, names = gate.basis.to_units(), ["intercept", *model.encoder.names]
    for k in range(1, mixture.n_domains):
        values = to_units @ (gate.coef[0, k] - gate.coef[0, 0])
        errors = (
            values * np.nan if uncertainty is None else linear_errors(to_units, uncertainty.gate[k, :, k])
        )
        for i in np.flatnonzero(to_units.any(axis=1)):
            yield Estimate("gate", k, None, "logit", f"gate: {names[i]}", values[i], errors[i])
