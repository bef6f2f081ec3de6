"""From the statistics of a pass to the next parameters."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import polygamma

from deconfuse.core.rows import Floats
from deconfuse.experts.irls import shape
from deconfuse.experts.irls.statistics import Derivatives, Statistics
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised import parameters
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.experts.penalised.surface import INTERCEPT_PRECISION, Step, Surface

# Below 2 degrees of freedom one expert's tails can swallow a whole domain; above 100 they are Gaussian.
TAILS = (2.0, 100.0)
# The share of stray rows. More than a tenth would be a domain.
STRAY = (1e-6, 0.1)
# The groups' variance stays above this share of the noise's, from where it can still grow back.
LEAST_BETWEEN = 1e-4
# It also stays under this many times the variance of the whole target.
MOST_BETWEEN = 100.0
# The widest prior on log variances and logits. A wider one lets them run off where a domain has no rows.
LEAST_LOG_PRECISION = 0.03
# The curvature in a log variance is only expected, and with the full step the fit can swing for ever.
CAUTION = 1.5
# One wild row can ask a log variance for an unbounded Newton step, and gets this much.
LONGEST_LOG_STEP = 2.0
# An expert with this many spare rows knows its own noise.
ENOUGH_ROWS = 50
# With up to this many spare rows, its variance is at least this share of the usual one. The bound then falls
# away fast, since many rows do not lie close by chance.
FEW_SPARE, LEAST_VARIANCE = 8, 0.15
# The log of a family's dispersion. At the lower end a negative binomial is a Poisson.
LOG_DISPERSION = (-12.0, 6.0)


class Update(NamedTuple):
    mixture: Mixture
    cost: Floats  # (starts, domains) what each domain's parameters take off the evidence
    freedom: Floats  # (starts, domains) effective number of coefficients in each mean
    n_parameters: Floats  # (starts,) effective number in all


def update(mixture: Mixture, totals: Statistics, tune: bool, penalised: bool) -> Update:
    experts, domains = mixture.experts, mixture.n_domains
    if experts.mean.proportional and penalised:
        mean = shape.step(experts.mean, totals.mean, tune)
    else:
        mean = experts.mean.step(totals.mean.gram, totals.mean.gradient, tune, penalised)
    if np.isfinite(experts.LONGEST_STEP):
        mean = _bounded(mean, experts.mean, experts.LONGEST_STEP)
    freedom, outputs = mean.freedom.sum(axis=(2, 3)), mean.cost.shape[2]
    # Half a log of the sample size for each domain's share and for each further parameter of its noise.
    cost, count = mean.cost.sum(axis=2) + 0.5 * np.log1p(totals.groups), freedom.sum(axis=1)
    changes: dict[str, Any] = {"mean": mean.surface}
    one_noise = experts.one_noise or (penalised and experts.log_variance.proportional)
    if isinstance(experts, GeneralisedExperts) and totals.shape is not None:
        common = one_noise or experts.common_shape
        of_shape, own_cost = _shape(experts, totals.shape, totals.rows, mean, common)
        changes, cost = changes | of_shape, cost + own_cost
        count = count + totals.shape.gradient[0, 0].size * (1 if common else domains)
    if (noise := totals.log_variance) is not None:
        spread = _spread(experts, noise, totals.mean, mean, tune, penalised)
        changes["log_variance"], cost = spread.surface, cost + spread.cost.sum(axis=2)
        count = count + outputs * (1 if one_noise else domains) + spread.freedom[..., 1:].sum(axis=(1, 2, 3))
        inliers = 2 * noise.gram[..., 0, 0]
        if not spread.surface.constant:
            sums = noise.gram[..., 0, :]
            changes["usual"] = (sums * spread.surface.coef).sum(axis=-1, keepdims=True) / (
                sums[..., :1] + 1e-9
            )
    if experts.tails is not None and totals.tails is not None:
        pull, counted = (_pooled(a, experts.one_noise) for a in (totals.tails, inliers[..., None]))
        changes["tails"], parts = _tails(experts.tails, pull, counted), pull.shape[1]
        cost, count = (
            cost + 0.5 * np.log1p(counted).sum(axis=(2, 3)) * parts / domains,
            count + parts * outputs,
        )
    if experts.stray is not None:
        stray = 1 - inliers.sum(axis=(1, 2)) / outputs / (totals.rows.sum(axis=1) - totals.lacking)
        changes["stray"], count = stray.clip(*STRAY).reshape(-1, 1, 1, 1), count + 1
    if experts.between is not None and totals.between is not None:
        common, size = not experts.own_between, experts.between.shape[-1]
        groups, squares, doubts = (_pooled(a, common) for a in (totals.groups, *totals.between))
        old = experts.between.mean(axis=1, keepdims=True) if common else experts.between
        least = LEAST_BETWEEN * np.exp(experts.level.min(axis=1, keepdims=True))
        changes["between"] = _between(old, squares, doubts, groups[..., None, None, None] + 1e-9, least)
        entries = outputs * groups.shape[1] * size * (size + 1) / 2
        cost, count = cost + 0.5 * entries * np.log1p(groups) / domains, count + entries
    if totals.gate is None:
        logits = np.log(totals.groups + 1e-10)[..., None]
        gate, count = Surface(mixture.gate.basis, logits, mixture.gate.precision), count + domains - 1
    else:
        # A gate on the user's own columns is the textbook's, without a penalty.
        gate, gate_cost, gate_freedom = mixture.gate.step(
            totals.gate.gram, totals.gate.gradient, tune, mixture.gate.basis.bounded, LEAST_LOG_PRECISION
        )
        cost = cost + gate_cost * (1 - 1 / domains)
        count = count + gate_freedom.sum(axis=(1, 2)) * (1 - 1 / domains)
    return Update(Mixture(replace(experts, **changes), gate), cost, freedom, count)


def _bounded(step: Step, old: Surface, longest: float, caution: float = 1) -> Step:
    """Divide a step by `caution`, or by more if it moves the values further than `longest` on average."""
    move = step.surface.coef - old.coef
    length = np.linalg.norm(move, axis=-1, keepdims=True) / longest
    length = length.max(axis=1, keepdims=True) if old.basis.shared else length
    return step._replace(surface=replace(step.surface, coef=old.coef + move / length.clip(caution)))


def _spread(
    experts: Experts, noise: Derivatives, of_mean: Derivatives, mean: Step, tune: bool, penalised: bool
) -> Step:
    """Set the level of the noise in closed form, and its dependence on x by a Newton step."""
    curvature, gradient = noise.gram, noise.gradient
    count = 2 * curvature[..., 0, 0]
    squares = count + 2 * gradient[..., 0]
    if experts.log_variance.constant:
        step = Step(
            experts.log_variance, 0.5 * np.log1p(count / (2 * INTERCEPT_PRECISION)), curvature[..., 0]
        )
    else:
        ratio = ((squares + 1e-9) / (count + 1e-9))[..., None].clip(1e-3)
        gradient = (gradient + curvature[..., 0]) / ratio - curvature[..., 0]
        step = experts.log_variance.step(curvature, gradient, tune, least=LEAST_LOG_PRECISION)
        step = _bounded(step, experts.log_variance, LONGEST_LOG_STEP, CAUTION)
    # What the new means gain over the old ones, at which the statistics were taken.
    gain = np.vecdot(mean.surface.coef - experts.mean.coef, of_mean.gradient)
    squares = np.maximum(squares - gain, 0.02 * squares)
    level, spare = experts.level[..., 0], np.maximum(count - mean.freedom.sum(axis=-1), 0)
    usual = _usual(level, count)
    if experts.one_noise or (penalised and experts.log_variance.proportional):
        total, rows = (_pooled(a + 1e-9) for a in (squares * np.exp(level), spare if penalised else count))
        shift = (np.log(total / rows.clip(1)) - level).clip(np.log(1e-6))
        step = step._replace(
            cost=step.cost - 0.5 * np.log1p(count / (2 * INTERCEPT_PRECISION)) * (1 - 1 / count.shape[1])
        )
    elif penalised:
        # A nearly empty expert borrows one row's worth of noise from the others, or it would collapse.
        borrowed = np.maximum(1 - spare / ENOUGH_ROWS, 1e-6)
        shift = np.log(np.maximum((squares + borrowed * np.exp(usual - level)) / (spare + borrowed), 1e-6))
    else:
        shift = np.log(np.maximum((squares + 1e-9) / (count + 1e-9), 1e-6))
        shift = np.maximum(shift, _least(usual, spare) - level)
    return Step(step.surface.shifted(shift), step.cost, step.freedom)


def _shape(
    experts: GeneralisedExperts, found: Derivatives, rows: Floats, mean: Step, common: bool
) -> tuple[dict[str, Any], Floats]:
    """A Newton step on the log of a family's dispersion and on its shape, and their cost."""
    law, rows, changes = experts.law, rows[..., None, None] + 1e-9, dict[str, Any]()
    gram, gradient = _pooled(found.gram, common), _pooled(found.gradient, common)
    old = parameters.packed(replace(experts, between=None))
    # This damping keeps each move under about 1, so that one which runs off to a limit spoils no other.
    damped = gram + (np.abs(gradient) + 1e-9)[..., None] * np.eye(old.shape[-1])
    move = np.linalg.solve(damped, gradient[..., None])[..., 0].clip(-1, 1)
    new = np.broadcast_to((_usual(old, rows) if common else old) + move, old.shape)
    if law.dispersed:
        level = new[..., :1].clip(*LOG_DISPERSION)
        if not law.whole and not common:
            spare = rows - mean.freedom.sum(axis=-1, keepdims=True)
            level = np.maximum(level, _least(_usual(old[..., :1], rows), spare))
        changes["log_variance"] = replace(experts.log_variance, coef=level)
    if experts.shape is not None:
        changes["shape"] = new[..., int(law.dispersed) :].clip(*law.shape_range)
    cost = 0.5 * np.log1p(10 * gram.diagonal(0, -2, -1)).sum(axis=(2, 3))
    return changes, cost * gram.shape[1] / old.shape[1]


def _pooled(sums: Floats, common: bool = True) -> Floats:
    """Over the domains, where they have the parameter in common."""
    return sums.sum(axis=1, keepdims=True) if common else sums


def _usual(level: Floats, rows: Floats) -> Floats:
    return (rows * level).sum(axis=1, keepdims=True) / (rows.sum(axis=1, keepdims=True) + 1e-9)


def _least(usual: Floats, spare: Floats) -> Floats:
    """Of a log variance: the likelihood has no bound where an expert closes in on a few rows in a line."""
    return usual + np.log(LEAST_VARIANCE) * np.maximum(spare / FEW_SPARE, 1) ** 2


def _between(old: Floats, squares: Floats, doubts: Floats, groups: Floats, least: Floats) -> Floats:
    """MacKay's update for a covariance. It has EM's fixed point, and does not crawl towards a small one."""
    root = np.linalg.cholesky(old)
    whiten = np.linalg.inv(root)
    told, axes = np.linalg.eigh(groups * np.eye(old.shape[-1]) - whiten @ doubts @ whiten.mT)
    stretch = root @ (axes / np.sqrt(told.clip(1e-4 * groups[..., 0]))[..., None, :]) @ axes.mT @ whiten
    variances, axes = np.linalg.eigh(stretch @ squares @ stretch.mT)
    variances = variances.clip(max=MOST_BETWEEN)
    floor = np.maximum(least.clip(max=MOST_BETWEEN), LEAST_BETWEEN * variances[..., -1:])
    return (axes * np.maximum(variances, floor)[..., None, :]) @ axes.mT


def _tails(tails: Floats, gradient: Floats, count: Floats) -> Floats:
    """A step of Fisher scoring on the log of the degrees of freedom."""
    information = (polygamma(1, tails / 2) - polygamma(1, (tails + 1) / 2)) / 4
    information -= (tails + 5) / (2 * tails * (tails + 1) * (tails + 3))
    return (tails * np.exp((gradient / (tails**2 * (count + 1) * information)).clip(-0.5, 0.5))).clip(*TAILS)
