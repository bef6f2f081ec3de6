"""The figures by which numbers of domains are compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Rows
from deconfuse.core.sampling import whole
from deconfuse.experts.penalised.experts import Experts
from deconfuse.search.learner import Candidate, Final
from deconfuse.search.verdict import Finding

# Up to this many rows, the sizes and the entropy of a finished fit are those of all, and not of the sample.
ALL_ROWS = 30_000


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
    bic_groups: float  # BIC that counts groups, as lcmm and Mplus do
    adjusted_bic: float  # Sclove's
    entropy: float
    smallest_share: float  # of the groups, each at its likeliest domain
    least_mean_probability: float
    mean_probabilities: str  # of each domain among the groups assigned to it; text keeps the row flat
    conflicting: bool
    probability: float
    doubt: str  # the verdict's weakest condition; empty for one domain


def criteria(
    sample: Chunk,
    found: Finding[Any],
    probability: float,
    anchor: Candidate[Any],
    final: Final,
    given: Rows,
) -> Criteria:
    """For all rows, on which `anchor` became `final`. The candidate lies as far from it as on the sample."""
    candidate = found.candidate
    rows, proba = final.rows.sum(), candidate.responsibilities.astype(float)
    factor = rows / sample.copies.sum()
    if candidate is anchor and isinstance(final.mixture.experts, Experts) and given.order is None:
        sample = whole(given) if len(given.x) <= ALL_ROWS else sample
        proba = final.mixture.responsibilities(sample).astype(float)
    proba = proba[np.argsort(-sample.to_rows(proba) @ sample.copies, kind="stable")]
    assigned = (proba.argmax(axis=0) == np.arange(len(proba))[:, None]) * sample.weight
    groups = rows
    if given.group is not None and given.order is None:
        groups = np.count_nonzero(np.bincount(given.group))
        # The learner's rows may be a sample of a large table.
        groups *= rows / len(given.x) if given.weight is None else 1
    height, count = final.totals or (factor * anchor.log_likelihood, anchor.n_parameters)
    height += factor * (candidate.log_likelihood - anchor.log_likelihood)
    count += candidate.n_parameters - anchor.n_parameters
    doubt = entr(proba).sum(axis=0) @ sample.weight / sample.weight.sum()
    # As in flexmix, BIC counts rows, and ICL takes each group at its likeliest domain.
    bic = -2 * height + count * np.log(rows)
    sure = (assigned * proba).sum(axis=1) / (assigned.sum(axis=1) + 1e-300)
    return Criteria(
        n_domains=candidate.n_domains,
        log_likelihood=float(height),
        evidence=float(height + candidate.evidence - candidate.log_likelihood),
        n_parameters=float(round(count, 1)),
        aic=float(-2 * height + 2 * count),
        bic=float(bic),
        icl=float(bic - 2 * rows / sample.copies.sum() * np.log(proba.max(axis=0)) @ sample.weight),
        bic_groups=float(-2 * height + count * np.log(groups)),
        adjusted_bic=float(-2 * height + count * np.log((groups + 2) / 24)),
        entropy=float(1 - doubt / np.log(max(candidate.n_domains, 2))),
        smallest_share=float(assigned.sum(axis=1).min() / assigned.sum()),
        least_mean_probability=float(sure.min()),
        mean_probabilities=" ".join(f"{p:.3f}" for p in sure),
        conflicting=found.distinct,
        probability=probability,
        doubt=found.doubt,
    )
