"""Domains that use the same labels: where to cut one in two, and whether two really disagree."""

from itertools import combinations

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import expit

from deconfuse.chunks import Chunk
from deconfuse.rows import Floats
from deconfuse.solvers.labels import graph
from deconfuse.solvers.labels.heads import labels_of
from deconfuse.solvers.labels.trials import Jury, Trial

# Two experts conflict if they disagree as much as sure, opposite answers on this share of the inputs would.
# Two of twenty classes swapped is 10%. Raters who are only a little stricter or milder stay below it.
LEAST_CONTESTED = 0.035
# A domain gives up a label that it has less than this share of its due of.
LEAST_DUE = 0.15


def halves(data: Chunk, members: Floats, proba: Floats, width: int, rng: np.random.Generator) -> Floats:
    """(groups,) from 0 to 1: the side of each group when a domain is cut where its groups disagree most.

    The rows of a group pull the expert the same way if the group belongs to a hidden part of the domain. The
    cut is across the direction, among the first `width` columns, in which those pulls agree best.
    """
    errors = -proba
    errors[labels_of(data), np.arange(len(data))] += 1
    errors *= data.to_rows(np.sqrt(members * data.weight / data.mass)).astype(np.float32)
    x = data.x[:, :width]
    # Halfway to equal variances: the leading axes are likelier to matter, but must not drown the rest.
    spreads = np.sqrt(np.mean(x**2, axis=0))
    x = x / np.sqrt(spreads * np.r_[1, np.full(len(spreads) - 1, spreads[1:].max(initial=0))])

    def pulls(direction: Floats) -> Floats:
        return np.einsum("ci,ci->i", errors, direction.reshape(len(errors), -1).astype(np.float32) @ x.T)

    def agreement(direction: Floats) -> Floats:
        own = pulls(direction)
        partners = own if data.sizes is None else data.to_rows(data.total(own)) - own
        return ((errors * data.weighted(partners)) @ x).ravel()

    size = len(errors) * x.shape[1]
    direction = rng.normal(size=size)
    if agreement(direction).any():
        operator = LinearOperator((size, size), agreement, dtype=float)
        direction = eigsh(operator, 1, which="LA", v0=direction, tol=0.01)[1]
    sides = data.total(pulls(direction)).astype(float)
    return expit(2 * sides / (np.sqrt(sides**2 @ members / (members.sum() + graph.TINY)) + graph.TINY))


def labels_in_use(data: Chunk, trial: Trial) -> np.ndarray:
    """(domains, classes): the trial's labels, less those that a domain has next to none of."""
    weights = data.to_rows(trial.members) * data.copies
    counts = np.array([np.bincount(labels_of(data), weight, trial.uses.shape[1]) for weight in weights])
    rates = counts / (counts.sum(axis=1, keepdims=True) + graph.TINY) * trial.uses
    uses = trial.uses & (rates >= LEAST_DUE * rates.max(axis=0))
    return np.where(uses.any(axis=1, keepdims=True), uses, trial.uses)


def agreeing(jury: Jury, trial: Trial) -> list[tuple[int, int]]:
    """The pairs of domains that do not conflict, the most alike first."""
    rows, tops = np.arange(trial.proba.shape[2]), trial.proba.argmax(axis=1)
    # [a, b]: by how much domain a prefers its own answer to that of b.
    margins = np.array([proba.max(axis=0) - proba[tops, rows] for proba in trial.proba])
    contested = np.average(margins * margins.swapaxes(0, 1), axis=2, weights=jury.data.copies[jury.held])
    pairs = sorted(combinations(range(trial.n_domains), 2), key=lambda pair: contested[pair])
    return [pair for pair in pairs if contested[pair] < LEAST_CONTESTED]


def follows_inputs(jury: Jury, trial: Trial, single: Trial) -> bool:
    """Whether the domains are merely regions of the inputs, as when each group holds only a few classes."""
    data, held = jury.data, jury.held
    labels, weights, members = jury.labels, data.copies[held], data.to_rows(trial.members)[:, held]
    joint = trial.shares[:, None, None] * trial.proba
    forecast = (single.proba * joint / joint.sum(axis=0)).sum(axis=1)
    given = trial.proba[:, labels, np.arange(len(held))]
    entropy, left = np.sum(
        [graph.entropies(p, labels, weights * m) for p, m in zip(given, members, strict=True)], axis=0
    )
    skill = (entropy - left) / (entropy + graph.TINY)
    return graph.foretold(forecast, members, weights) >= graph.MOST_FORETOLD["groups"] * skill
