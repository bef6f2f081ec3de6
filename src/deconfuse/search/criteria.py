"""The figures by which numbers of domains are compared."""

from typing import Any

import numpy as np
from scipy.special import entr

from deconfuse.core.chunks import Chunk
from deconfuse.search.penalised.choose import Rung


def criteria(
    sample: Chunk, rung: Rung, log_likelihood: float, n_parameters: float, rows: float
) -> dict[str, Any]:
    """`rung` was fitted on `sample`, and the other figures are of all rows."""
    proba = rung.run.proba[0].astype(float)
    weight = sample.weight * rows / sample.copies.sum()
    doubt = entr(proba).sum(axis=0) @ weight / weight.sum()
    # As in flexmix, BIC counts rows, and ICL takes each group at its likeliest domain.
    bic = -2 * log_likelihood + n_parameters * np.log(rows)
    figures = {
        "log_likelihood": log_likelihood,
        "evidence": log_likelihood - rung.run.cost.sum(),
        "n_parameters": round(n_parameters, 1),
        "aic": -2 * log_likelihood + 2 * n_parameters,
        "bic": bic,
        "icl": bic - 2 * np.log(proba.max(axis=0)) @ weight,
        "entropy": 1 - doubt / np.log(max(rung.count, 2)),
    }
    plain = {name: float(value) for name, value in figures.items()}
    return {"n_domains": rung.count, **plain, "conflicting": not rung.agreeing}
