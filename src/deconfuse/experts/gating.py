"""A gate for experts that are already fitted, whatever their kind."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import Settings
from deconfuse.experts.irls.fitter import CLEAR
from deconfuse.experts.irls.m_step import LEAST_LOG_PRECISION
from deconfuse.experts.irls.start import gate_basis, with_gate
from deconfuse.experts.irls.terms import COLUMNS
from deconfuse.experts.membership import bayes
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import Surface, gram

STEPS, AT_REST = 200, 1e-7  # of EM, and the gain in log-likelihood for each group at which it stops
# An input stays in an automatic gate if the data determine this much of a coefficient of it.
DETERMINED = 0.8


def gated(mixture: Mixture[Any], data: Chunk, sources: Ints, settings: Settings) -> Mixture[Any]:
    """With lines in the columns that the user chose, or else in those that the evidence supports."""
    automatic = settings.gate == "auto"
    if (
        mixture.n_domains == 1
        or settings.gate == "constant"
        or (automatic and len(sources) > COLUMNS["gate"])
    ):
        return mixture
    scores = mixture.experts.evaluate(data).log_likelihood[None]
    plain = bayes(scores + mixture.log_prior(data), data)[1][0] @ data.weight
    level = Surface.zeros(gate_basis(data, sources, curved=False), (1, mixture.n_domains))
    start = replace(mixture, gate=level.shifted(mixture.gate.coef[..., 0]))
    start = with_gate(start, tuple(range(len(sources))) if automatic else settings.gate)
    if not automatic:
        return _fitted(start, scores, data)[0]
    gate = replace(start.gate, basis=replace(start.gate.basis, bounded=True))
    found, _, freedom = _fitted(replace(start, gate=gate), scores, data)
    kept = [
        term for term, free in zip(gate.basis.terms, freedom, strict=True) if free > DETERMINED or not term
    ]
    found, evidence, _ = _fitted(replace(found, gate=found.gate.on(tuple(kept))), scores, data)
    return found if evidence > plain + CLEAR + np.log1p(len(sources)) else mixture


def _fitted(mixture: Mixture[Any], scores: Floats, data: Chunk) -> tuple[Mixture[Any], float, Floats]:
    """Also the log evidence, and each term's effective number of coefficients in a domain."""
    columns, penalised = design(mixture.gate, data, by_group=True), mixture.gate.basis.bounded
    before = -np.inf
    for _ in range(STEPS):
        proba, totals = bayes(scores + (log_prior := mixture.log_prior(data)), data)
        prior, height = np.exp(log_prior), float(totals[0] @ data.weight)
        miss = proba - prior
        curvature = gram(columns, data.counted(prior * (1 - prior) + miss * miss + 1e-9))
        step = mixture.gate.step(
            curvature, data.counted(miss) @ columns, penalised, penalised, LEAST_LOG_PRECISION
        )
        mixture = replace(mixture, gate=step.surface)
        if abs(height - before) < AT_REST * data.weight.sum():
            break
        before = height
    cost = float(step.cost.sum()) * (1 - 1 / mixture.n_domains)
    return mixture, height - cost, step.freedom[0].max(axis=0)
