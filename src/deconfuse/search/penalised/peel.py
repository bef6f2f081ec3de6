"""Peeling: follow one function at a time through the rows of the others.

From a random start, EM sorts crossing functions into layers, top to bottom. Here a function is first
found in a small ball, where it is simple, and then followed outwards only as far as its own uncertainty
allows, so that it goes straight on where another crosses it.
"""

from dataclasses import replace
from itertools import combinations, product
from math import comb
from typing import NamedTuple

import numpy as np

from deconfuse.core.numbering import matching
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, pooled, positions, strong_inputs
from deconfuse.experts.membership import odds
from deconfuse.experts.penalised.basis import Basis, Inputs, Term
from deconfuse.experts.penalised.experts import factors
from deconfuse.experts.penalised.splines import BANDS
from deconfuse.experts.penalised.surface import gram, inverse_root, pair_products
from deconfuse.search.penalised.rethread import ungrouped

# With more inputs than this, no ball is both small and well filled.
MOST_INPUTS = 4
# The columns of a function, and how many of their directions a ball can show.
COLUMNS, SEED_COLUMNS = 125, 30
# Each ball tries its own smoothness (the fall in prior variance per degree) and its own noise (as a
# share of the spread of the rows that are left), from these ranges. Fewer inputs allow rougher functions.
DECAY, NOISE = (0.1, 0.35), (0.06, 0.25)
BALLS, GUESSES, SEED_STEPS, STEPS = 12, 96, 8, 20
# A ball holds this many rows of a function for each coefficient of a quadratic.
ROWS_PER_COEFFICIENT = 10
# Under this many such balls of rows, there is nowhere to follow a function to.
ROOM = 3
# Peeling ends when a function is no likelier than this, in logs, against the rest taken as noise.
LEAST_GAIN = 8.0
# The first function must gain this much more for each row: a thread through mere noise gains up to 0.03, and
# one of six functions over 0.1.
FIRST_GAIN = 0.03
# It also ends when less than this share of the rows is left.
LEAST_LEFT = 0.03
# A function takes rows where its own variance is below the noise's, times a factor that rises to this.
# A fixed factor either leaps to another function early or stalls at a sparse stretch.
REACH = 12


def peel(fitter: Fitter, run: Run, kept: list[int], most: int) -> Run:
    """Keep some domains, and find the functions in the other rows afresh."""
    experts, data = run.mixture.experts, ungrouped(fitter.data)
    inputs = experts.mean.basis.inputs
    sources = strong_inputs(experts.mean)[:MOST_INPUTS]
    if not sources or len(data) < ROOM * ROWS_PER_COEFFICIENT * comb(len(sources) + 2, 2):
        return run
    basis = Basis(inputs, _smoothest_terms(inputs, sources))
    columns, points = basis.design(factors(inputs, data)), positions(data, inputs, sources)
    degrees = np.repeat([_degree(term) for term in basis.terms], basis.widths)
    z = experts.target(data).z[0]
    plain = run.mixture.domains(kept or [0]).with_experts(stray=None, between=None)
    found = list(plain.experts.residuals(data).log_likelihood[0, : len(kept)])
    member = _shared_out([*found, _scatter(columns, z, degrees, np.arange(len(z)))[1]])
    while len(found) < most:
        rows = np.flatnonzero(member[-1] > fitter.rng.random(len(z)))
        if len(rows) < max(LEAST_LEFT * len(z), 12):
            break
        spread, others = _scatter(columns, z, degrees, rows)
        share = 1 / np.clip(run.mixture.n_domains - len(found), 2, 6)
        gain, function = _follow(
            columns[rows], z[rows], points[rows], others[rows], spread, degrees, share, fitter.rng
        )
        if gain < LEAST_GAIN + (0 if found else FIRST_GAIN * len(rows)):
            break
        found.append(function.log_density(columns, z))
        member = _shared_out([*found, others])
    if len(found) == len(kept):
        return run
    if member[-1].mean() < LEAST_LEFT or len(found) == most:
        member = member[:-1]
    member = np.pad(member, ((0, max(fitter.n_known - len(member), 0)), (0, 0)), constant_values=0.01)
    return _mixture_of(fitter, run, basis, member)


def _shared_out(log_densities: list[Floats]) -> Floats:
    """Each row's probability under each of some fixed densities, whose shares are fitted."""
    densities = odds(log_densities - np.max(log_densities, axis=0)) + 1e-10
    member = densities
    for _ in range(10):
        member = densities * member.mean(axis=1, keepdims=True)
        member /= member.sum(axis=0)
    return member


def _scatter(columns: Floats, z: Floats, degrees: Floats, rows: Ints) -> tuple[float, Floats]:
    """Take some rows as noise around one smooth function: their spread, and the log-density of all rows."""
    hessian = columns[rows].T @ columns[rows] + np.diag(np.mean(DECAY) ** -degrees)
    around = z - columns @ np.linalg.solve(hessian, z[rows].clip(-8, 8) @ columns[rows]).astype(z.dtype)
    spread = float(1.25 * np.abs(around[rows]).clip(max=8).mean() + 1e-3)
    return spread, np.logaddexp(_log_normal(around, spread**2), _log_normal(around, 100 * spread**2) - 4)


class _Function(NamedTuple):
    coef: Floats
    root: Floats  # of the covariance of the coefficients
    variance: Floats

    def log_density(self, columns: Floats, z: Floats) -> Floats:
        return _log_normal(
            z - columns @ self.coef, self.variance + ((columns @ self.root.T) ** 2).sum(axis=1)
        )


def _mixture_of(fitter: Fitter, run: Run, basis: Basis, member: Floats) -> Run:
    if fitter.data.known is not None:
        known = fitter.data.to_rows(fitter.data.known) == np.arange(len(member))[:, None]
        member = member[matching(known @ member.T)]
    mixture = pooled(run.mixture).domains([0] * len(member)).with_experts(between=None)
    mean = mixture.experts.mean
    terms = tuple(dict.fromkeys(basis.terms + mean.basis.terms))
    smooth = np.array([np.mean(DECAY) ** -_degree(term) for term in terms])
    mean = mean.on(terms, smooth)
    mixture = mixture.with_experts(mean=replace(mean, precision=np.minimum(mean.precision, smooth)))
    rows = replace(fitter, data=ungrouped(fitter.data))
    for _ in range(2):  # the first pass only sets the noise, by which the second weighs the prior
        mixture = rows.restart(mixture, member[None], np.ones(1))
    return fitter.note(
        fitter.alive(fitter.settle(mixture.with_experts(between=run.mixture.experts.between))), "peel"
    )


def _degree(term: Term) -> float:
    return sum((BANDS[band - 1] + BANDS[band] + 3) / 2 if band else 1 for _, band in term)


def _smoothest_terms(inputs: Inputs, sources: list[int]) -> tuple[Term, ...]:
    terms = [
        tuple(zip(some, bands, strict=True))
        for size in range(4)
        for some in combinations(sorted(sources), size)
        for bands in product(range(5), repeat=size)
    ]
    terms = sorted(filter(inputs.width, terms), key=_degree)
    return tuple(terms[: np.searchsorted(np.cumsum(list(map(inputs.width, terms))), COLUMNS, side="right")])


def _follow(
    columns: Floats,
    z: Floats,
    points: Floats,
    others: Floats,
    spread: float,
    degrees: Floats,
    share: float,
    rng: np.random.Generator,
) -> tuple[float, _Function]:
    """The best function that grows from a few balls, and its gain over taking all rows as `others`."""
    diagonal = np.arange(len(degrees))
    prior = rng.uniform(DECAY[0], DECAY[1] ** min(points.shape[1] / 3, 1), (BALLS, 1)) ** degrees
    noise = (spread * NOISE[0] * (NOISE[1] / NOISE[0]) ** rng.random((BALLS, 1))).astype(z.dtype) ** 2
    size = min(len(z), int(ROWS_PER_COEFFICIENT * comb(min(points.shape[1], MOST_INPUTS) + 2, 2) / share))
    member, gain = np.zeros((BALLS, len(z)), z.dtype), np.zeros(BALLS)
    for i, center in enumerate(0.7 * points[rng.integers(len(z), size=BALLS)]):
        ball = np.argpartition(((points - center) ** 2).sum(axis=1), size - 1)[:size]
        local = columns[ball] * np.sqrt(prior[i] / noise[i]).astype(z.dtype)
        gain[i], member[i, ball] = _seed(local, z[ball], others[ball], noise[i], share, points.shape[1], rng)
    variance, shares = noise.copy(), np.full_like(noise, share)
    for step in range(STEPS):
        if step % 6 == 0:
            best = np.argsort(-gain)[: max(len(gain) * 3 // 5, 1)]
            member, prior, noise = member[best], prior[best], noise[best]
            variance, shares = variance[best], shares[best]
        weight = member / variance
        hessian = gram(columns, weight)
        hessian[:, diagonal, diagonal] += 1 / prior
        root = inverse_root(hessian).astype(z.dtype)
        coef = ((root @ (weight * z @ columns)[..., None]).swapaxes(1, 2) @ root)[:, 0]
        whitened = (root.reshape(-1, len(degrees)) @ columns.T).reshape(len(root), len(degrees), -1)
        doubt = np.einsum("spn,spn->sn", whitened, whitened)
        # Each row is judged by the fit without it, or a flexible function would keep any row it touched.
        free = 1 - np.minimum(doubt * weight, 0.9)
        miss, total = (z - coef @ columns.T) / free, variance + doubt / free
        ratio = odds(np.log(shares / (1 - shares)) + _log_normal(miss, total) - others)
        gain = (np.log1p(ratio) + np.log1p(-shares)).sum(axis=1)
        reached = doubt < variance * (1 + REACH * step / STEPS)
        member = reached * ratio / (1 + ratio)
        count = member.sum(axis=1, keepdims=True)
        shares = (
            ((count + 20 * share) / (reached.sum(axis=1, keepdims=True) + 20))
            .clip(0.03, 0.97)
            .astype(z.dtype)
        )
        squares = (member * miss * miss * variance / total).sum(axis=1, keepdims=True)
        variance = np.minimum((squares + 30 * noise) / (count + 30), 2 * noise)
    return float(gain.max()), _Function(*(a[gain.argmax()] for a in (coef, root, variance)))


def _seed(
    columns: Floats,
    z: Floats,
    others: Floats,
    noise: Floats,
    share: float,
    inputs: int,
    rng: np.random.Generator,
) -> tuple[float, Floats]:
    """The best function in one ball, from guesses through a few rows. Prior and noise have unit variance."""
    columns, z = columns.astype(float), z / np.sqrt(noise)
    strengths, directions = np.linalg.eigh(columns.T @ columns)
    columns = columns @ directions[:, strengths >= min(0.5, strengths[-1])][:, -SEED_COLUMNS:]
    picks = rng.integers(len(z), size=(GUESSES, inputs + 1))
    few = columns[picks].swapaxes(1, 2)
    coef = (few @ np.linalg.solve(few.swapaxes(1, 2) @ few + np.eye(inputs + 1), z[picks][..., None]))[..., 0]
    base = (np.log(share / (1 - share)) - others - 0.5 * np.log(noise)).astype(z.dtype)
    columns, prior = columns.astype(z.dtype), np.eye(columns.shape[1])
    products, pulls = pair_products(columns), z[:, None] * columns
    for step in range(SEED_STEPS + 1):
        variance = max(1.5 - 0.15 * step, 1) ** 2
        ratio = odds(base + _log_normal(z - coef.astype(z.dtype) @ columns.T, variance))
        gain = np.log1p(ratio).sum(axis=1) - 0.5 * np.vecdot(coef, coef)
        ratio = ratio[(-gain).argsort()[: GUESSES >> 2 + step // 2]]
        member = ratio / (1 + ratio)
        if step < SEED_STEPS:
            hessian = gram(columns, member, products) + variance * prior
            coef = np.linalg.solve(hessian, (member @ pulls)[..., None])[..., 0]
    return float(gain.max()), member[0]


def _log_normal(residual: Floats, variance: Floats | float) -> Floats:
    return -0.5 * (residual * residual / variance + np.log(2 * np.pi * variance, dtype=residual.dtype))
