"""A rough measure of whether a target follows several functions, for a fiftieth of a search's time."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import betaln, entr, expit

from deconfuse.analysis.scanning.inputs import Column, inputs_of, residuals
from deconfuse.core.rows import Floats, Ints

SCREEN_ROWS = 1_500
EM_STEPS = 25
# The degrees of freedom of a mixture's noise: all but Gaussian, or with room for the rows that curves miss.
LIGHT_TAILS, HEAVY_TAILS = 100, 4
# The weight of the assignments' entropy against a mixture, as in ICL. It is high where one cloud is cut in
# two.
ENTROPY_PENALTY = 0.25
# This share of the rows at each end is left out, so that a few wild values do not pass for a domain.
TRIMMED = 0.002
# The fits are rough, so their log-likelihoods are divided by this.
ROUGHNESS = 3.0
LEAST_SPREAD = 0.2  # of its mean: a fitted spread may come out negative
# If either of two columns is about as good a target, to within this log-likelihood per row, the later one is
# taken, as is the custom.
TIE = 0.03
MOST_TOGETHER = 6  # targets in one fit: more add time, and seldom a class


@dataclass(frozen=True, eq=False)
class Lead:
    """A target and inputs that passed the screen, and may be worth a full search."""

    target: str
    inputs: tuple[str, ...]
    screen_gain: float  # in log-likelihood, of a mixture over one function
    omitted: tuple[str, ...]  # the target's other inputs, which were left out
    split: Ints  # a rough domain for each of the first rows, or -1
    joint: float = -np.inf  # the log-likelihood of a row's target and lone input together
    other_targets: tuple[str, ...] = ()  # that are fitted together with it

    def chance(self, n_tried: int) -> float:
        """The probability that the gain is real, with a prior of one mixture among the columns tried."""
        return float(expit(self.screen_gain / ROUGHNESS - np.log(n_tried)))


def leads(target: Column, others: list[Column], group: Ints | None) -> list[Lead]:
    """Screen a target with several sets of inputs. Rows must be in random order, with groups together."""
    inputs = inputs_of(target, others)
    if target.kind == "category":
        # Labels have no quick measure, so the search alone judges them.
        return (
            [Lead(target.name, tuple(c.name for c in inputs), np.inf, (), np.empty(0, int))] if inputs else []
        )
    numbers, flags = ([c for c in inputs if c.discrete == discrete] for discrete in (False, True))
    # Together the inputs may tell the domain, and so hide it.
    sets = [inputs, *[numbers] * bool(flags), *[flags] * bool(flags), *([c] for c in inputs), []]
    rows = np.flatnonzero(~np.isnan(target.values))[:SCREEN_ROWS]
    low, high = np.quantile(target.values[rows], [TRIMMED, 1 - TRIMMED], method="nearest")
    rows = rows[(low <= target.values[rows]) & (target.values[rows] <= high)]
    starts = None if group is None else np.flatnonzero(np.diff(group[rows], prepend=-1))
    found = []
    for names, own in {tuple(c.name for c in own): own for own in sets}.items():
        single, split = _fit_one(target, own, rows), np.full(len(target.values), -1)
        mixed, split[rows] = _fit_mixture(single, own, rows, starts)
        omitted = tuple(c.name for c in inputs if c.name not in names)
        joint = (mixed + _fit_one(own[0], [], rows).log_likelihood) / len(rows) if len(own) == 1 else -np.inf
        lead = Lead(target.name, names, mixed - single.log_likelihood, omitted, split[:SCREEN_ROWS], joint)
        if lead.screen_gain > 0 and not _inverts(target, own, rows, (single.log_likelihood + mixed) / 2):
            found.append(lead)
    return found


def right_way_round(queue: list[Lead], names: list[str]) -> list[Lead]:
    """Two crossing lines are a mixture with either column as the target. The likelier way comes first."""
    pairs = {(lead.target, *lead.inputs): lead for lead in queue if len(lead.inputs) == 1}
    for (target, other), own in pairs.items():
        if (
            target == queue[0].target
            and own.screen_gain > queue[0].screen_gain / 2
            and (other, target) in pairs
        ):
            back = pairs[other, target]
            if back.joint - own.joint > (-TIE if names.index(other) > names.index(target) else TIE):
                return [back, *(lead for lead in queue if lead is not back)]
    return queue


def joint_leads(found: list[Lead], columns: list[Column]) -> list[Lead]:
    """Where several measurements each hint at classes and tell the others', they are fitted as one target.

    Their inputs are one of the flags or categories that they depend on, or nothing.
    """
    discrete = {column.name for column in columns if column.discrete}
    hints = sorted((lead for lead in found if lead.omitted), key=lambda lead: -lead.screen_gain)
    related = [{lead.target, *lead.inputs, *lead.omitted} - discrete for lead in hints]
    hints = [lead for lead, own in zip(hints, related, strict=True) if own & related[0]]
    targets = list(dict.fromkeys(lead.target for lead in hints))[:MOST_TOGETHER]
    if len(targets) < 2:
        return []
    read = {
        (lead.target, name) for lead in hints for name in (*lead.inputs, *lead.omitted) if name in discrete
    }
    flags = [(name,) for name, _ in Counter(name for _, name in sorted(read)).most_common(2)]
    return [
        replace(hints[0], inputs=own, omitted=(), other_targets=tuple(targets[1:])) for own in (*flags, ())
    ]


def _inverts(target: Column, inputs: list[Column], rows: Ints, halfway: float) -> bool:
    """Whether half of a mixture's gain also comes with one input, or all, as functions of the target.

    A parabola has two inverses, and nothing is hidden.
    """

    def chain(effects: list[Column], causes: list[Column]) -> float:
        return sum(_fit_one(own, causes + effects[:i], rows).log_likelihood for i, own in enumerate(effects))

    numbers = [column for column in inputs if column.kind == "number"]
    for reversed_inputs in [[column] for column in numbers] + [numbers] * (len(numbers) > 1):
        rest = [column for column in inputs if not any(column is own for own in reversed_inputs)]
        if chain([target, *reversed_inputs], rest) > halfway + chain(reversed_inputs, rest):
            return True
    return False


class OneFunction(NamedTuple):
    log_likelihood: float  # less the number of coefficients
    scales: list[tuple[Floats, Floats, float]]  # the target, its residuals, and the log of the Jacobian


def _fit_one(target: Column, inputs: list[Column], rows: Ints) -> OneFunction:
    """One function, on the target or its log. Its noise has one mode, and a spread that may vary."""
    y = target.jittered[rows]
    design = np.hstack([np.ones((len(rows), 1)), *(column.basis[rows] for column in inputs)])
    scales, log_likelihoods = [], []
    for own, jacobian in [(y, 0.0), *([(np.log(y), -np.log(y).sum())] if y.min() > 0 else [])]:
        unit = own.std() or 1.0
        own, jacobian = (own - own.mean()) / unit, jacobian - len(y) * np.log(unit)
        residual = residuals(design, own)
        size = np.abs(residual)
        spread = (size - residuals(design, size)).clip(LEAST_SPREAD * size.mean() + 1e-8)
        varying = _noise(residual / spread) - np.log(spread).mean() - design.shape[1] / len(y)
        log_likelihoods.append(len(y) * max(_noise(residual), varying) + jacobian - design.shape[1])
        scales.append((own, residual, jacobian))
    return OneFunction(max(log_likelihoods), scales)


def _noise(residual: Floats) -> float:
    return max(-0.5 * (1 + np.log(2 * np.pi * (residual.var() + 1e-8))), _one_mode(residual))


def _one_mode(values: Floats) -> float:
    """The mean log-density of the best histogram that rises and then falls: Grenander's estimator."""
    count = round(len(values) ** 0.5)
    widths = np.diff(np.sort(values)[np.linspace(0, len(values) - 1, count + 1).astype(int)]) + 1e-5
    mode = 1 + int(np.convolve(widths, np.ones(3), "valid").argmin())
    sides = isotonic_regression(widths[:mode], increasing=False).x, isotonic_regression(widths[mode:]).x
    return float(-np.log(count * np.concatenate(sides)).mean())


def _fit_mixture(
    single: OneFunction, inputs: list[Column], rows: Ints, starts: Ints | None
) -> tuple[float, Ints]:
    """The penalised log-likelihood of a quick fit of two or three functions, and its domains."""
    fits = []
    lines = np.hstack([np.empty((len(rows), 0)), *(c.basis[rows, : 3 if c.discrete else 1] for c in inputs)])
    lines = lines / (lines.std(axis=0) + 1e-12)
    cost = sum(column.basis.shape[1] for column in inputs)
    for y, residual, jacobian in single.scales:
        # Each domain has its own lines, its own factor on the common curve, and a curve along one input.
        bends = [c.basis[rows, 1:] * len(c.basis) ** 0.5 for c in _most_spread(inputs, rows, residual)]
        design = np.column_stack([np.ones(len(y)), y - residual, lines, *bends])
        for resp in _starts(residual, lines):
            log_likelihood, split = _em(design, y, resp, starts, LIGHT_TAILS)
            fits.append((log_likelihood + jacobian - cost - (resp.shape[1] - 1) * design.shape[1], split))
        if len(inputs) > 1:  # then each domain gets all curves of its own
            split = max(fits, key=lambda fit: fit[0])[1]
            resp = (split == np.arange(max(split.max(), 1) + 1)[:, None]).astype(np.float32)
            curves = np.column_stack(
                [np.ones(len(y)), *(c.basis[rows] * len(c.basis) ** 0.5 for c in inputs)]
            )
            log_likelihood, split = _em(curves, y, resp[None], starts, HEAVY_TAILS)
            fits.append((log_likelihood + jacobian - len(resp) * curves.shape[1], split))
    return max(fits, key=lambda fit: fit[0])


def _most_spread(inputs: list[Column], rows: Ints, residual: Floats) -> list[Column]:
    """The number along which the residuals' size varies most, in a list that is empty if there is none."""
    size = np.abs(residual) - np.abs(residual).mean()
    numbers = (column for column in inputs if not column.discrete)
    return sorted(numbers, key=lambda column: -np.linalg.norm(size @ column.basis[rows]))[:1]


def _starts(residual: Floats, lines: Floats) -> list[Floats]:
    """Responsibilities (starts, domains, rows): layers, and lines that cross where the residuals fan out."""
    rank = residual.argsort().argsort() / len(residual)
    sides = [rank > 0.5, rank > 0.9, rank > 0.1]
    if lines.size:
        fan = np.linalg.eigh((lines.T * (residual**2 - residual.var())) @ lines)[1][:, -1]
        sides.append(residual * (lines @ fan) > 0)
    thirds = (3 * rank).astype(int) == np.arange(3)[:, None]
    return [
        np.stack([sides, np.logical_not(sides)], axis=1).astype(np.float32),
        thirds[None].astype(np.float32),
    ]


def _em(design: Floats, y: Floats, resp: Floats, starts: Ints | None, df: int) -> tuple[float, Ints]:
    """EM from all starts at once. The domains share their noise at first, or one would take all tails."""
    size, both = design.shape[1], np.column_stack([design, y]).astype(np.float32)
    products = (both[:, :size, None] * both[:, None]).reshape(len(y), -1)
    peak = np.float32(-betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(1 / df))
    weights: Floats = np.ones_like(resp)
    for step in range(EM_STEPS):
        sums = ((resp * weights).reshape(-1, len(y)) @ products).reshape(*resp.shape[:2], size, size + 1)
        coef = np.linalg.solve(sums[..., :size] + 1e-2 * np.eye(size), sums[..., size:])[..., 0]
        squares = (misses := both[:, size] - coef.astype(np.float32) @ both[:, :size].T) ** 2
        errors, counts = (values.sum(axis=2, keepdims=True) for values in (resp * weights * squares, resp))
        pooled = errors.sum(axis=1, keepdims=True) / len(y) + np.float32(1e-6)
        variance = pooled if step < EM_STEPS // 5 else (errors + size * pooled) / (counts + size)
        weights = (df + 1) / (df + squares / variance)
        densities = peak + (df + 1) / 2 * np.log(weights)
        joint = densities - 0.5 * np.log(variance)
        joint = joint if starts is None else np.add.reduceat(joint, starts, axis=2)
        joint += np.log(resp.mean(axis=2, keepdims=True) + np.float32(1e-6))
        top = joint.max(axis=1, keepdims=True)
        odds = np.exp((joint - top).clip(-30))
        total = odds.sum(axis=1, keepdims=True)
        shares = odds / total
        resp = shares if starts is None else shares.repeat(np.diff(starts, append=len(y)), axis=2)
    log_likelihoods = (top + np.log(total)).sum(axis=(1, 2)) - ENTROPY_PENALTY * entr(shares).sum(axis=(1, 2))
    best = log_likelihoods.argmax()
    # Allow the noise any unimodal shape, as for one function. Domains are sampled, since taking the likeliest
    # would cut off the tails.
    drawn = (resp[best, :-1].cumsum(axis=0) < np.random.default_rng(0).random(len(y))).sum(axis=0)
    standard = (misses[best] / np.sqrt(variance[best]))[drawn, np.arange(len(y))]
    shape = _noise(standard) - densities[best, drawn, np.arange(len(y))].mean()
    return float(log_likelihoods[best] + len(y) * shape), resp[best].argmax(axis=0)
