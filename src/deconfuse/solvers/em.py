"""The EM loop: statistics that add up over chunks, and the update that they give."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma, polygamma

from deconfuse.chunks import Chunk, map_sum
from deconfuse.experts.penalised import Experts, design
from deconfuse.experts.surface import Step, Surface, gram
from deconfuse.mixture import Expectation, Mixture
from deconfuse.rows import Floats

Statistics = dict[str, Any]
_log = logging.getLogger("deconfuse.search")

# Below 2 degrees of freedom one expert's tails can swallow a whole domain; above 100 they are Gaussian.
TAILS = (2.0, 100.0)
# The share of stray rows. More than a tenth would be a domain.
STRAY = (1e-6, 0.1)
# The groups' variance stays above this share of the noise's, from where it can still grow back.
LEAST_BETWEEN = 1e-4
# The widest prior on log variances and logits. A wider one lets them run off where a domain has no rows.
LEAST_LOG_PRECISION = 0.03
# Designs with more cells than this are rebuilt in each pass and not kept.
KEPT_CELLS = 30_000_000


@dataclass(frozen=True)
class Run:
    """Where EM stopped. Arrays have the starts as their first axis."""

    mixture: Mixture
    evidence: Floats  # log evidence by Laplace's approximation, in the units of y
    log_likelihood: Floats
    rows: Floats  # (starts, domains)
    cost: Floats  # (starts, domains) what each domain's parameters take off the evidence
    freedom: Floats  # (starts, domains) effective number of coefficients in each mean
    proba: Floats  # (starts, domains, groups), of the last chunk
    inlier: Floats  # (starts, outputs, rows), of the last chunk
    converged: bool
    n_iter: int

    def starts(self, which: Any) -> "Run":
        names = "evidence", "log_likelihood", "rows", "cost", "freedom", "proba", "inlier"
        arrays = {name: getattr(self, name)[which] for name in names}
        return replace(self, mixture=self.mixture.starts(which), **arrays)

    def best(self, count: int = 1) -> "Run":
        return self.starts(np.argsort(-self.evidence, kind="stable")[:count])

    @property
    def score(self) -> float:
        return float(self.evidence.max())

    def logged(self, move: str) -> "Run":
        if _log.isEnabledFor(logging.DEBUG):
            experts, rows = self.mixture.experts, self.rows[0].round()
            noise = np.exp(experts.log_variance.coef[0, :, 0, 0] / 2).round(3)
            columns = [surface.basis.size for surface in self.mixture.surfaces().values()]
            text = "%s: evidence %.0f, %s scale, columns %s, rows %s, noise %s"
            _log.debug(text, move, self.score, experts.scale.kind, columns, rows, noise)
        return self


def run(
    chunks: Sequence[Chunk],
    mixture: Mixture,
    steps: int,
    tol: float,
    penalised: bool = True,
    frozen: tuple[str, ...] = (),
) -> Run:
    """Iterate until no start's log-likelihood moves by more than `tol` per row."""
    last: list[Expectation] = []

    def collect(chunk: Chunk) -> Statistics:
        found = mixture.expect(chunk)
        if chunk.x is chunks[-1].x:
            last[:] = [found]
        return statistics(chunk, mixture, found)

    remember = sum(map(len, chunks)) * mixture.experts.mean.basis.size < KEPT_CELLS
    before, n_iter, converged = np.inf, 0, False
    while n_iter < steps and not converged:
        totals = map_sum(collect, chunks, remember)
        updated, cost, freedom = update(mixture, totals, tune=True, penalised=penalised)
        mixture = replace(updated, **{part: getattr(mixture, part) for part in frozen})
        log_likelihood = totals["log_likelihood"]
        converged = bool(np.abs(log_likelihood - before).max() < tol * totals["rows"][0].sum())
        before, n_iter = log_likelihood, n_iter + 1
    proba = last[0].proba
    inlier = (chunks[-1].to_rows(proba)[:, :, None] * last[0].residuals.inlier).sum(axis=1)
    evidence = log_likelihood - cost.sum(axis=1)
    rows = totals["rows"]
    return Run(mixture, evidence, log_likelihood, rows, cost, freedom, proba, inlier, converged, n_iter)


def restart(chunk: Chunk, mixture: Mixture, proba: Floats, trust: Floats) -> Mixture:
    """Refit to an assignment (starts, domains, groups), counting each row by its `trust`."""
    found = mixture.expect(chunk, trust.astype(chunk.dtype))
    if chunk.known is not None:
        proba = np.where(chunk.known >= 0, found.proba, proba)
    found = found._replace(proba=proba.astype(chunk.dtype))
    return update(mixture, statistics(chunk, mixture, found), tune=False, penalised=True)[0]


def slopes(name: str, chunk: Chunk, found: Expectation, rounding: Floats) -> tuple[Floats, Floats]:
    """The gradient and curvature of the expected log-likelihood in the values of one surface."""
    share, rows = found.proba * chunk.weight.astype(chunk.dtype), found.residuals
    if name == "gate":
        miss = found.proba - found.prior
        # Twice the binomial variance on average, since all logits move at once, and never near zero
        # where the gate is far off, which bounds the step.
        curvature = found.prior * (1 - found.prior) + miss * miss
        return miss * chunk.weight.astype(chunk.dtype), curvature * chunk.weight.astype(chunk.dtype)
    share = chunk.weighted(chunk.to_rows(share))[:, :, None]
    weight = share * rows.weight
    if name == "mean":
        return weight * rows.residual, weight
    squares = rows.residual * rows.residual + rounding
    if rows.offset_precision is not None:
        squares += chunk.to_rows(1 / rows.offset_precision)
    count = 0.5 * share * rows.inlier
    return 0.5 * weight * squares - count, np.broadcast_to(count, weight.shape)


def statistics(chunk: Chunk, mixture: Mixture, found: Expectation) -> Statistics:
    experts, rows = mixture.experts, found.residuals
    target, share = experts.target(chunk), found.proba * chunk.weight.astype(chunk.dtype)
    jacobian = chunk.remember(
        (experts.scale, "jacobian"), lambda: np.sum(target.log_slope * chunk.copies, dtype=float)
    )
    totals = {
        "log_likelihood": found.log_likelihood @ chunk.weight + jacobian,
        "groups": share.sum(axis=-1).astype(float),
        "rows": (share @ chunk.mass).astype(float),
    }
    for name, surface in mixture.surfaces().items():
        if name == "gate" and surface.constant:
            continue
        gradient, curvature = slopes(name, chunk, found, target.rounding)
        if surface.constant:
            totals[name, "gradient"] = gradient.sum(axis=-1, keepdims=True).astype(float)
            totals[name, "gram"] = curvature.sum(axis=-1)[..., None, None].astype(float)
        else:
            columns = design(surface, chunk, name == "gate")
            flat = gradient.reshape(-1, len(columns)) @ columns
            totals[name, "gradient"] = flat.reshape(*gradient.shape[:-1], -1).astype(float)
            totals[name, "gram"] = gram(columns, curvature)
    share = share[:, :, None]
    if experts.tails is not None:
        squares = (rows.residual * rows.residual + target.rounding) * rows.precision
        tails = experts.tails.astype(chunk.dtype)
        pull = (tails + 1) * squares / (tails + squares) / tails - np.log1p(squares / tails)
        totals["tails"] = (share * chunk.total(rows.inlier * pull)).sum(axis=-1, keepdims=True)
    if experts.between is not None:
        told = 1 - 1 / (experts.between * rows.offset_precision)
        totals["between"] = np.stack([share * rows.offset**2, share * told]).sum(axis=(2, 4), keepdims=True)
        totals["mean", "gram"] -= _absorbed(
            chunk, design(experts.mean, chunk), rows.weight, share / rows.offset_precision
        )
    return totals


def _absorbed(chunk: Chunk, columns: Floats, weight: Floats, by_group: Floats) -> Floats:
    """The part of the mean's curvature that the groups' intercepts take up."""
    flat, groups = chunk.weighted(weight).reshape(-1, len(chunk)), len(chunk.weight)
    ends = np.append((chunk.starts + len(chunk) * np.arange(len(flat))[:, None]).ravel(), flat.size)
    adder = csr_array((flat.ravel(), np.tile(np.arange(len(chunk)), len(flat)), ends))
    sums = (adder @ columns).reshape(*weight.shape[:-1], groups, -1) * np.sqrt(by_group)[..., None]
    return sums.swapaxes(-1, -2) @ sums


def update(
    mixture: Mixture, totals: Statistics, tune: bool, penalised: bool
) -> tuple[Mixture, Floats, Floats]:
    """The next mixture, and the `cost` and `freedom` of its domains, as in `Run`."""
    experts = mixture.experts
    mean = experts.mean.step(totals["mean", "gram"], totals["mean", "gradient"], tune, penalised)
    count = 2 * totals["log_variance", "gram"][..., 0, 0]
    spread = _update_spread(experts, totals, mean, tune, penalised)
    # Half a log of the sample size for each domain's share and for each further parameter of its noise.
    cost = (mean.cost + spread.cost).sum(axis=2) + 0.5 * np.log1p(totals["groups"])
    changes = {"mean": mean.surface, "log_variance": spread.surface}
    if experts.tails is not None:
        changes["tails"] = _update_tails(experts.tails, totals["tails"], count[..., None])
        cost += 0.5 * np.log1p(count).sum(axis=2)
    if experts.stray is not None:
        stray = 1 - count.mean(axis=2).sum(axis=1) / totals["rows"].sum(axis=1)
        changes["stray"] = stray.clip(*STRAY).reshape(-1, 1, 1, 1)
    if experts.between is not None:
        squares, told = totals["between"]
        least = LEAST_BETWEEN * np.exp(spread.surface.coef[..., :1].min(axis=1, keepdims=True))
        changes["between"] = np.maximum(squares / told.clip(1e-9), least)
        cost += 0.5 * np.log1p(totals["groups"].sum(axis=1, keepdims=True)) / mixture.n_domains
    if mixture.gate.constant:
        gate = replace(mixture.gate, coef=np.log(totals["groups"] + 1e-10)[..., None])
    else:
        gate, gate_cost, _ = mixture.gate.step(
            totals["gate", "gram"], totals["gate", "gradient"], tune, least=LEAST_LOG_PRECISION
        )
        cost += gate_cost * (1 - 1 / mixture.n_domains)
    return Mixture(replace(experts, **changes), gate), cost, mean.freedom.sum(axis=(2, 3))


def _update_spread(experts: Experts, totals: Statistics, mean: Step, tune: bool, penalised: bool) -> Step:
    """Set the level of the noise in closed form, and its dependence on x by a Newton step."""
    curvature, gradient = totals["log_variance", "gram"], totals["log_variance", "gradient"]
    count = 2 * curvature[..., 0, 0]
    squares = count + 2 * gradient[..., 0]
    ratio = ((squares + 1e-9) / (count + 1e-9))[..., None].clip(1e-3)
    step = experts.log_variance.step(
        curvature, (gradient + curvature[..., 0]) / ratio - curvature[..., 0], tune, least=LEAST_LOG_PRECISION
    )
    # What the new means gain over the old ones, at which the statistics were taken.
    gain = np.sum((mean.surface.coef - experts.mean.coef) * totals["mean", "gradient"], axis=-1)
    squares = np.maximum(squares - gain, 0.02 * squares)
    # A nearly empty expert borrows one row's worth of noise from the others, or it would collapse.
    level = experts.log_variance.coef[..., 0]
    pooled = np.sum(count * level, axis=1, keepdims=True) / (count.sum(axis=1, keepdims=True) + 1e-9)
    borrowed, freedom = (1.0, mean.freedom.sum(axis=-1)) if penalised else (1e-6, 0)
    borrowed *= np.clip(1 - (count - freedom) / 50, 1e-6, 1)
    factor = (squares + borrowed * np.exp(pooled - level)) / ((count - freedom).clip(0) + borrowed)
    return step._replace(surface=step.surface.shifted(np.log(factor.clip(1e-6))))


def _update_tails(tails: Floats, pull: Floats, count: Floats) -> Floats:
    """A step of Fisher scoring on the log of the degrees of freedom."""
    score = 0.5 * (pull + count * (digamma((tails + 1) / 2) - digamma(tails / 2) - 1 / tails))
    information = (polygamma(1, tails / 2) - polygamma(1, (tails + 1) / 2)) / 4
    information -= (tails + 5) / (2 * tails * (tails + 1) * (tails + 3))
    return (tails * np.exp((score / (tails * (count + 1) * information)).clip(-0.5, 0.5))).clip(*TAILS)
