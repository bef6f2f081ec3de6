"""The figures by which numbers of domains are compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.search.learner import Candidate, Final
from deconfuse.search.verdict import Finding


@dataclass(frozen=True)
class Criteria:
    """One row of `selection_`."""

    n_domains: int
    log_likelihood: float
    evidence: float
    n_parameters: float
    aic: float
    bic: float
    icl: float
    entropy: float
    conflicting: bool
    probability: float
    doubt: str  # the verdict's weakest condition; empty for one domain


def criteria(
    sample: Chunk, found: Finding[Any], probability: float, anchor: Candidate[Any], final: Final
) -> Criteria:
    """For all rows, on which `anchor` became `final`. The candidate lies as far from it as on the sample."""
    candidate = found.candidate
    rows, proba = final.rows.sum(), candidate.responsibilities.astype(float)
    factor = rows / sample.copies.sum()
    height, count = final.totals or (factor * anchor.log_likelihood, anchor.n_parameters)
    height += factor * (candidate.log_likelihood - anchor.log_likelihood)
    count += candidate.n_parameters - anchor.n_parameters
    doubt = found.entropy / sample.weight.sum()
    # As in flexmix, BIC counts rows, and ICL takes each group at its likeliest domain.
    bic = -2 * height + count * np.log(rows)
    return Criteria(
        n_domains=candidate.n_domains,
        log_likelihood=float(height),
        evidence=float(height + candidate.evidence - candidate.log_likelihood),
        n_parameters=float(round(count, 1)),
        aic=float(-2 * height + 2 * count),
        bic=float(bic),
        icl=float(bic - 2 * factor * np.log(proba.max(axis=0)) @ sample.weight),
        entropy=float(1 - doubt / np.log(max(candidate.n_domains, 2))),
        conflicting=found.distinct,
        probability=probability,
        doubt=found.doubt,
    )
