"""What the standard errors show, so that the summary's words agree with the table of coefficients."""

import numpy as np

from deconfuse.analysis.coefficients import coefficients
from deconfuse.core.errors import InputError
from deconfuse.experts.penalised.experts import Experts
from deconfuse.model.fitted import Model
from deconfuse.model.solving import origins
from deconfuse.tables.columns import Columns

LEVEL = 0.05
# A difference between coefficients, or a term of a curve, is clear at this many standard errors. The bar is
# high because curves have many terms, which were chosen on the same rows.
CLEARLY = 4.0


def gate_lines(model: Model) -> Columns | None:
    """The gate's coefficients, unless it is constant or curved."""
    try:
        return coefficients(model, part="gate")
    except InputError:
        return None


def idle_gate_inputs(model: Model) -> dict[str, float]:
    """The columns of a gate of lines whose every coefficient may be 0, each with its least p-value."""
    if model.mixture.gate.constant or (table := gate_lines(model)) is None:
        return {}
    column = {
        f"gate: {term}": name for term, name in zip(model.encoder.names, origins(model.encoder), strict=True)
    }
    least: dict[str, float] = {}
    for term, p in zip(table["term"], table["p_value"].tolist(), strict=True):
        if term in column and p == p:
            least[column[term]] = min(p, least.get(column[term], 1))
    return {name: p for name, p in least.items() if p >= LEVEL}


def shown_inputs(model: Model, by_size: list[list[int]]) -> list[list[int]]:
    """For each domain, the encoded columns that it depends on.

    For lines, those with a significant slope. For curves, those in `by_size` and any with a clear term.
    """
    experts, uncertainty = model.mixture.experts, model.mixture.uncertainty
    if not isinstance(experts, Experts) or uncertainty is None:
        return by_size
    if model.options.expert == "linear":
        table = coefficients(model, part="expert")
        place = {name: i for i, name in enumerate(model.encoder.names)}
        shown = (table["p_value"] < LEVEL) & np.isin(table["term"], list(place))
        return [
            sorted({place[t] for t in table["term"][shown & (table["domain"] == k)]})
            for k in range(len(by_size))
        ]
    basis, errors = experts.mean.basis, np.sqrt(uncertainty.mean.diagonal(0, -2, -1).clip(0))
    clear = experts.mean.by_term((np.abs(experts.mean.coef[0]) > CLEARLY * errors).any(axis=1))
    sources = [[source for i in np.flatnonzero(on) for source, _ in basis.terms[i]] for on in clear]
    return [
        sorted({*own, *np.flatnonzero(np.isin(basis.inputs.sources, more)).tolist()})
        for own, more in zip(by_size, sources, strict=True)
    ]


def errors_apart(model: Model, a: int, b: int) -> float:
    """The widest gap between two domains' coefficients, in standard errors, or 0 where there are none."""
    experts, uncertainty = model.mixture.experts, model.mixture.uncertainty
    if not isinstance(experts, Experts) or uncertainty is None:
        return 0.0
    variance = uncertainty.mean[[a, b]].diagonal(0, -2, -1).sum(axis=0)
    gaps = np.abs(experts.mean.coef[0, a] - experts.mean.coef[0, b])
    return float((gaps / np.sqrt(variance + 1e-300)).max())
