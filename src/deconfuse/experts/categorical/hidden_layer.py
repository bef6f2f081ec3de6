"""Waves that are learned, as the hidden layer of a small network, for inputs too wide for random ones.

Among hundreds of columns, such as an embedding's, a random wave seldom runs along a direction that matters.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.axes import Axes
from deconfuse.experts.categorical.calibration import LEAST_GAIN, Calibration, calibrate, log_likelihood
from deconfuse.experts.categorical.experts import Features
from deconfuse.experts.categorical.heads import Heads, labels_of
from deconfuse.experts.categorical.validation import CrossValidation, Trial

WIDE = 256  # columns, above which waves are learned
# A network reads this many principal axes into this many waves. More of either gained little on images.
AXES, WAVES = 384, 128
# Each item is seen this often, up to so many rows in all. Twice as many passes gained nothing on images.
EPOCHS, MOST_SEEN, STEP_ROWS = 10, 150_000, 128
# Few rows make smaller steps, so that the waves can still move, and many make larger ones, which cost less.
STEPS = (200, 800)
# Adam's rate for the waves, whose inputs have a variance of 1 in all, and for the heads; and its two betas.
RATES, BETAS = (0.06, 0.003), (0.9, 0.99)


class Network(NamedTuple):
    frequency: Floats  # (1 + axes, waves), with the phases first. The first wave is constant: the intercept
    heads: Heads  # on the waves
    n_rows: int  # that it learned from

    def proba(self, x: Floats) -> Floats:
        return self.heads.proba(np.cos(x @ self.frequency))


def is_wide(data: Chunk) -> bool:
    return data.x.shape[1] > WIDE


def cross_validated(
    cv: CrossValidation, trial: Trial, ridge: Calibration, rng: np.random.Generator
) -> tuple[list[Network], Calibration] | None:
    """A network for each fold, and how to blend them with the ridge fit, if that gains on held-out rows."""
    data, proba, networks = cv.data, np.empty_like(trial.proba), []
    for fold in range(cv.n_folds):
        networks.append(train(data, np.flatnonzero(cv.fold != fold), trial, trial.members, ridge.strays, rng))
        proba[..., cv.fold[cv.held] == fold] = networks[-1].proba(data.x[cv.fold == fold])
    blend = calibrate(cv, replace(trial, proba=softmax(ridge.logits, axis=1)), replace(trial, proba=proba))
    gain = log_likelihood(cv, trial, blend) - log_likelihood(cv, trial, ridge)
    return (networks, blend) if gain > LEAST_GAIN else None


def averaged(networks: list[Network], axes: Axes) -> tuple[Floats, Floats]:
    """As one network on the lines' design, in which each counts by its rows: its frequency and its heads."""
    frequency, total = np.hstack([one.frequency for one in networks]), sum(one.n_rows for one in networks)
    coef = np.dstack([one.heads.coef * one.n_rows / total for one in networks])
    return (axes.basis[:, : len(frequency)] @ frequency).astype(np.float32), coef


def blended(
    features: Features, heads: Heads, frequency: Floats, coef: Floats, blend: Calibration
) -> tuple[Features, Heads]:
    """The features with the learned waves after their own, and the blend of both heads on those."""
    joined = replace(
        features,
        frequency=np.hstack([features.frequency, frequency[1:]]),
        phase=np.r_[features.phase, frequency[0]],
    )
    lines, waves = np.split(heads.coef, [1 + len(features.center)], axis=2)
    own = np.dstack([lines, waves * features.amplitude / joined.amplitude])
    parts = np.dstack([own, 0 * coef]), np.dstack([0 * own, coef / joined.amplitude])
    return joined, blend.applied([replace(heads, coef=part) for part in parts])


def train(
    data: Chunk, rows: Ints, trial: Trial, members: Floats, strays: Floats, rng: np.random.Generator
) -> Network:
    """By Adam, on some rows of data on their axes. The domains share the waves, and so help each other."""
    x, labels, uses = data.x, labels_of(data), trial.uses
    weights = (data.to_rows(members) * data.copies * uses[:, labels]).astype(np.float32)
    places = (uses.cumsum(axis=1) - 1)[:, labels]
    network = Network(_random_waves(x, rng), Heads.blank(uses, trial.penalty, WAVES), len(rows))
    frequency, heads = network.frequency, network.heads
    batches = _batches(rows, data.n_items(rows), rng)
    optimisers = [_Adam(part, rate) for part, rate in zip((frequency, heads.coef), RATES, strict=True)]
    for step, batch in enumerate(batches, 1):
        inputs, slopes = x[batch], np.zeros_like(heads.coef)
        waves = np.cos(angles := inputs @ frequency)
        pull = np.zeros_like(waves)
        for k, (used, stray) in enumerate(zip(uses, strays.tolist(), strict=True)):
            error, at = heads.softmax(k, waves), (places[k, batch], np.arange(len(batch)))
            meant = (1 - stray) * error[at]
            error[at] -= 1
            error *= weights[k, batch] * meant / (meant + stray / len(error))
            slopes[k, used] = error @ waves
            pull -= error.T @ heads.coef[k, used]
        for optimiser, gradient in zip(optimisers, (inputs.T @ (pull * np.sin(angles)), slopes), strict=True):
            optimiser.step(gradient, step, len(batches))
    return network


def _random_waves(x: Floats, rng: np.random.Generator) -> Floats:
    # An axis may point either way, depending on the order of the columns. Its skew tells which.
    signs = np.sign(np.einsum("ij,ij,ij->j", x, x, x))
    frequency = rng.standard_normal((x.shape[1], WAVES), np.float32) * signs[:, None]
    frequency[0], frequency[:, 0] = rng.uniform(0, 2 * np.pi, WAVES), 0
    return frequency


def _batches(rows: Ints, n_items: int, rng: np.random.Generator) -> list[Ints]:
    seen = min(EPOCHS * n_items, MOST_SEEN)
    order = np.concatenate([rng.permutation(rows) for _ in range(0, seen, len(rows))])[:seen]
    return np.array_split(order, min(np.clip(seen // STEP_ROWS, *STEPS), seen))


class _Adam:
    """Moves the weights in place, at a rate that falls to 0 over the second half of the steps."""

    def __init__(self, weights: Floats, rate: float) -> None:
        self.weights, self.rate = weights, rate
        self.velocity, self.squares = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: Floats, step: int, n_steps: int) -> None:
        first, second = BETAS
        self.velocity += (1 - first) * (gradient - self.velocity)
        self.squares += (1 - second) * (gradient * gradient - self.squares)
        rate = self.rate * min(1, 2 - 2 * step / n_steps) * (1 - second**step) ** 0.5 / (1 - first**step)
        self.weights -= rate * self.velocity / (np.sqrt(self.squares) + 1e-6)
