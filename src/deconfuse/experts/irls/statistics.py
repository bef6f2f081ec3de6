"""What one pass over some rows tells about a mixture, as sums that add up over chunks."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from deconfuse.core.chunks import Chunk, add_up
from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised.effects import Effects, Groups, is_even
from deconfuse.experts.penalised.experts import design, full
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.experts.penalised.surface import gram, pair_products, pairs_pay, product


class _Additive:
    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(None if ours is None else ours + theirs for ours, theirs in pairs))


@dataclass(frozen=True)
class Derivatives(_Additive):
    """Of the expected log-likelihood in the coefficients of one surface: what a step of IRLS needs."""

    gram: Floats  # (starts, domains, ..., size, size)
    gradient: Floats  # (starts, domains, ..., size)


@dataclass(frozen=True)
class Statistics(_Additive):
    """A part that the mixture lacks, or does not fit, has None."""

    log_likelihood: Floats  # (starts,)
    groups: Floats  # (starts, domains)
    rows: Floats  # (starts, domains)
    mean: Derivatives
    log_variance: Derivatives | None
    gate: Derivatives | None
    tails: Floats | None  # (starts, domains, outputs, 1) the gradient in the log of the degrees of freedom
    between: Floats | None  # (2, starts, domains, outputs, effects, effects) their squares and variances
    shape: Derivatives | None = None  # in the log of a family's dispersion, and in its shape
    lacking: float = 0  # the rows that lack a target, on average over the outputs


def collect(mixture: Mixture, chunk: Chunk, curved: bool = True) -> Statistics:
    return statistics(chunk, mixture, mixture.expect(chunk), curved)


def statistics(chunk: Chunk, mixture: Mixture, found: Expectation, curved: bool = True) -> Statistics:
    """Without `curved`, the gram of the means is its first entry alone."""
    experts, rows = mixture.experts, found.residuals
    target, counted = experts.target(chunk), chunk.counted(found.proba)
    jacobian = chunk.remember(
        (experts.scale, "jacobian"), lambda: np.sum(target.log_slope * chunk.copies, dtype=float)
    )
    mean, share = _derivatives("mean", chunk, mixture, found, curved), counted[:, :, None]
    pulls = between = None
    if experts.tails is not None:
        pulls = (share * chunk.total(experts.tail_slopes(chunk, rows))).sum(axis=-1, keepdims=True)
    if (groups := experts.groups(chunk)) is not None and rows.effects is not None:
        effect, covariance = rows.effects
        moments = np.stack([effect[..., None, :] * effect[..., None, :, :], covariance])
        between = (moments * share[..., None, None, :]).sum(axis=-1, dtype=float)
        # The difference below can lose nearly all digits, so it is damped more than a plain sum.
        damped = mean.gram * (1 + 1e3 * np.finfo(chunk.dtype).eps * np.eye(experts.mean.basis.size))
        # After quadrature, Laplace's covariance still gives a curvature that is positive, and a safe step.
        effects = rows.effects if rows.slopes is None else groups.step(rows.weight, rows.residual)[0]
        absorbed = _absorbed(groups, effects, design(experts.mean, chunk), rows.weight, share)
        mean = Derivatives(damped - absorbed, mean.gradient)
    linked = isinstance(experts, GeneralisedExperts)
    return Statistics(
        found.log_likelihood @ chunk.weight + jacobian,
        counted.sum(axis=-1).astype(float),
        (counted @ chunk.mass).astype(float),
        mean,
        None if linked else _derivatives("log_variance", chunk, mixture, found),
        None if mixture.gate.constant else _derivatives("gate", chunk, mixture, found),
        pulls,
        between,
        _of_shape(chunk, mixture, found) if linked else None,
        0 if target.present is None else (1 - target.present.mean(axis=0)) @ chunk.copies,
    )


def _of_shape(chunk: Chunk, mixture: Mixture, found: Expectation) -> Derivatives | None:
    """The products of the gradients stand in for the curvature."""
    rows = found.residuals
    if not (each := mixture.experts.noise_slopes(chunk, rows)):
        return None
    share = chunk.weighted(chunk.to_rows(chunk.counted(found.proba)))[:, :, None, None]
    slopes = np.stack(np.broadcast_arrays(*each, rows.weight)[:-1], axis=-2)
    weighted = share * slopes
    products, own = (weighted @ slopes.mT).astype(float), np.arange(len(each))
    if rows.slopes is not None:
        products[..., own, own] = (share * np.stack(rows.slopes[1], axis=-2)).sum(axis=-1)
    return Derivatives(products, weighted.sum(axis=-1, dtype=float))


def _derivatives(
    name: str, chunk: Chunk, mixture: Mixture, found: Expectation, curved: bool = True
) -> Derivatives:
    surface, (gradient, curvature) = mixture.surfaces()[name], slopes(name, chunk, mixture, found)
    if surface.constant:
        return Derivatives(_first_entry(curvature), gradient.sum(axis=-1, keepdims=True).astype(float))
    columns = design(surface, chunk, name == "gate")
    flat = product(gradient.reshape(-1, len(columns)), columns)
    gradient, products = flat.reshape(*gradient.shape[:-1], -1).astype(float), None
    if not curved:
        return Derivatives(_first_entry(curvature), gradient)
    if pairs_pay(columns, len(flat)):
        products = chunk.remember((surface.basis, name, "pairs"), partial(pair_products, columns))
    return Derivatives(gram(columns, curvature, products), gradient)


def slopes(name: str, chunk: Chunk, mixture: Mixture, found: Expectation) -> tuple[Floats, Floats]:
    """The gradient and curvature of the expected log-likelihood in the values of one surface."""
    rows = found.residuals
    if name == "gate":
        miss = found.proba - found.prior
        # Twice the binomial variance on average, since all logits move at once, and never near zero
        # where the gate is far off, which bounds the step.
        return chunk.counted(miss), chunk.counted(found.prior * (1 - found.prior) + miss * miss)
    share = chunk.weighted(chunk.to_rows(chunk.counted(found.proba)))[:, :, None]
    if name == "mean":
        weight = share * rows.weight
        return weight * rows.residual, weight
    gradient, curvature = mixture.experts.spread_slopes(chunk, rows)
    return share * gradient, full(share * curvature, rows.weight.shape)


def _first_entry(curvature: Floats) -> Floats:
    return curvature.sum(axis=-1)[..., None, None].astype(float)


def _absorbed(groups: Groups, effects: Effects, columns: Floats, weight: Floats, share: Floats) -> Floats:
    """The part of the mean's curvature that the groups' effects take up."""
    if is_even(weight):
        sums = groups.chunk.total(groups.carriers[:, None] * columns.T).mT
        inner = (effects.covariance * share[..., None, None, :] * weight[..., None, None, :1] ** 2)[..., None]
        return add_up(
            sums[i].T @ (inner[..., i, j, :, :] * sums[j]) for i, j in np.ndindex(inner.shape[-4:-2])
        )
    weight = weight * groups.chunk.to_rows(share > 0)  # most groups are of one domain, and zeros cost nothing
    sums = np.stack(
        [groups.chunk.products(weight * carrier, columns) for carrier in groups.carriers], axis=-3
    )
    covariance = effects.covariance * share[..., None, None, :]
    spread = sum(covariance[..., i, :, None] * sums[..., i : i + 1, :, :] for i in range(sums.shape[-3]))
    flat = (*weight.shape[:-1], -1, columns.shape[1])
    return sums.reshape(flat).swapaxes(-1, -2) @ np.reshape(spread, flat)
