"""Domains that use the same labels: where to cut one in two, and whether two really disagree."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import expit

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.heads import labels_of
from deconfuse.experts.categorical.validation import PENALTY_STEP, CrossValidation, Trial
from deconfuse.search.labels import graph
from deconfuse.search.learner import Pair, Statistics

# A domain is cut by its labels alone, by the broad shape of its answers, and then by all columns.
CUT_WIDTHS = (1, 16)
CUT_ITERATIONS = 8  # where steps are costly: from the experts before the cut, so few show whether it gains
# A split also gains a little just by being tuned again. So it must gain this much for each held-out row, or
# this much for each row of its smallest domain.
LEAST_GAIN_OF_ALL, LEAST_GAIN_OF_SMALLEST = 0.02, 0.5
# Two experts conflict if they disagree as much as sure, opposite answers on this share of the inputs would.
# Two of twenty classes swapped is 10%. Raters who are only a little stricter or milder stay below it.
LEAST_CONTESTED = 0.035
# A domain gives up a label that it has less than this share of its due of.
LEAST_DUE = 0.15
NEGLIGIBLE = (
    0.01  # of the largest: labels with smaller errors are another domain's, and play no part in a cut
)
RAKINGS = 25  # sure answers move slowly


def splits(cv: CrossValidation, trial: Trial, forced: bool, rng: np.random.Generator) -> Iterator[Trial]:
    """For each domain, the best way found to cut it in two. Unless `forced`, only one that gains is tuned."""
    data, costly = cv.data, cv.costly(trial.uses)
    brief = replace(cv, max_iter=min(cv.max_iter, CUT_ITERATIONS)) if costly and cv.n_folds == 1 else cv
    proba = (trial.heads if costly else cv.refit(trial)).proba(data.x)
    for k, members in enumerate(trial.members):
        both = np.r_[: trial.n_domains, k]
        starts = []
        for width in sorted({*CUT_WIDTHS, data.x.shape[1]})[-1 if costly else 0 :]:
            side = _halves(data, members, proba[k], width, rng)
            if data.known is not None:  # known rows stay, and so does the side that has more of them
                stay = data.known == k
                side = np.where(stay, 0, 1 - side if stay.any() and side[stay].mean() > 0.5 else side)
            parts = trial.members[both]
            parts[[k, -1]] *= [1 - side, side]
            start = trial.heads.coef[both] if costly else None
            starts.append(brief.fit(trial.uses[both], parts, trial.penalty[both], False, start))
        best = max(starts, key=cv.score)
        yield trimmed(cv, best) if forced or cv.score(best) > cv.score(trial) else best


def gain(cv: CrossValidation, more: Trial, fewer: Trial, single: Trial) -> Statistics:
    """How much better a split predicts held-out rows, and how far it is from mere regions of the inputs."""
    found = gain_of(cv, more, fewer)
    retuned = (
        cv.sampled and more.n_domains == fewer.n_domains + 1 and (more.penalty[:-1] < fewer.penalty).any()
    )
    if retuned and found["effect"] > 0:
        # On the one fold of a sample, tuning can stop early. What the split gains by going on is not its own.
        again = gain_of(cv, more, cv.fit(fewer.uses, fewer.members, more.penalty[:-1], tune=False))
        found = {name: min(value, again[name]) for name, value in found.items()}
    # Regions of the inputs gain by having other labels. A gain on the same labels is a conflict.
    counts = np.array([np.bincount(cv.labels, weight, more.uses.shape[1]) for weight in cv.weights(more)])
    roots = np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + graph.TINY))
    shared = (roots @ roots.T - np.eye(len(roots))).max()  # Bhattacharyya's coefficient
    return found | {"hiddenness": _hiddenness(cv, more, single) + shared * max(found["effect"], 0)}


def gain_of(cv: CrossValidation, more: Trial, fewer: Trial) -> dict[str, float]:
    gains, rows = (more.scores - fewer.scores) * cv.data.weight, cv.weights(more).sum(axis=1)
    least = min(LEAST_GAIN_OF_ALL * rows.sum(), LEAST_GAIN_OF_SMALLEST * rows.min())
    # In a sample, a few groups with large weights would hide that all the others gain too.
    each = more.scores - fewer.scores if cv.sampled else gains
    # A long group's gain is a log-likelihood ratio of many rows, whose variance is about twice its size.
    variance = np.minimum((each - each.mean()) ** 2, 2 * np.abs(each)).sum()
    deviations = float(each.sum() / (np.sqrt(variance) + graph.TINY))
    return {"deviations": deviations, "effect": graph.log_ratio(gains.sum(), least)}


def _halves(data: Chunk, members: Floats, proba: Floats, width: int, rng: np.random.Generator) -> Floats:
    """(groups,) from 0 to 1: the side of each group when a domain is cut where its groups disagree most.

    The rows of a group pull the expert the same way if the group belongs to a hidden part of the domain. The
    cut is across the direction, among the first `width` columns, in which those pulls agree best.
    """
    errors = -proba
    errors[labels_of(data), np.arange(len(data))] += 1
    errors *= data.to_rows(np.sqrt(members * data.weight / data.mass)).astype(np.float32)
    sizes = np.linalg.norm(errors, axis=1)
    errors, x = errors[sizes >= NEGLIGIBLE * sizes.max()], data.x[:, :width]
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


def trimmed(cv: CrossValidation, trial: Trial) -> Trial:
    """The domains, tuned, without the labels that they have next to none of and cannot predict."""
    data = cv.data
    weights = data.to_rows(trial.members) * data.copies
    counts = np.array([np.bincount(labels_of(data), weight, trial.uses.shape[1]) for weight in weights])
    rates = counts / (counts.sum(axis=1, keepdims=True) + graph.TINY) * trial.uses
    kept = rates >= LEAST_DUE * rates.max(axis=0)
    if data.sizes is not None:  # a single row joins the domain that predicts it, which shows nothing
        votes = cv.weights(trial) * np.where(trial.proba.argmax(axis=1) == cv.labels, 1, -1)
        kept |= np.array([np.bincount(cv.labels, vote, trial.uses.shape[1]) for vote in votes]) > 1
    uses = trial.uses & kept
    uses = np.where(uses.any(axis=1, keepdims=True), uses, trial.uses)
    return cv.fit(uses, trial.members, trial.penalty * PENALTY_STEP)


def pairs(cv: CrossValidation, trial: Trial, leanings: bool) -> list[Pair]:
    """Where groups may have `leanings`, domains with the same labels must disagree in more than those."""
    weight, rows, found = cv.data.copies[cv.held], np.arange(len(cv.held)), []
    proba = np.array([_earned(*own, cv.labels) for own in zip(trial.proba, cv.weights(trial), strict=True)])
    for a, b in combinations(range(trial.n_domains), 2):
        both = proba[[a, b]]
        if leanings and (trial.uses[a] == trial.uses[b]).all():
            both = _equally_strict(both, weight)
        # By how much each prefers its own answer to that of the other.
        margins = both.max(axis=1) - both[[[0], [1]], both.argmax(axis=1)[::-1], rows]
        contested = np.average(margins.prod(axis=0), weights=weight)
        found.append(Pair(contested, a, b, {"disagreement": graph.log_ratio(contested, LEAST_CONTESTED)}))
    return [pair for pair in found if pair.b >= cv.data.n_known]


def _earned(proba: Floats, weight: Floats, labels: Ints) -> Floats:
    """Drawn towards their mean as far as held-out labels ask: an expert of spammers has no opinions."""
    mean = (proba @ weight / (weight.sum() + graph.TINY) + graph.TINY).astype(np.float32)
    centred = proba - mean[:, None]
    told = (centred[labels, np.arange(len(labels))] - mean @ centred) @ weight
    return (
        mean[:, None]
        + float(np.clip(told / ((centred**2).sum(axis=0) @ weight + graph.TINY), 0, 1)) * centred
    )


def _equally_strict(proba: Floats, weight: Floats) -> Floats:
    """Probabilities (2, classes, rows) with leanings that make each label as common under both (raking)."""
    wanted, weight = proba.mean(axis=0) @ weight, weight.astype(np.float32)
    for _ in range(RAKINGS):
        proba = proba * (wanted / (proba @ weight))[..., None].astype(np.float32) + graph.TINY
        proba /= proba.sum(axis=1, keepdims=True)
    return proba


def _hiddenness(cv: CrossValidation, trial: Trial, single: Trial) -> float:
    """Below 0 where the domains are merely regions of the inputs, as when each group holds a few classes."""
    data, held = cv.data, cv.held
    labels, weights, members = cv.labels, data.copies[held], data.to_rows(trial.members)[:, held]
    joint = trial.shares[:, None, None] * trial.proba
    forecast = (single.proba * joint / joint.sum(axis=0)).sum(axis=1)
    given = trial.proba[:, labels, np.arange(len(held))]
    entropy, left = np.sum(
        [graph.entropies(p, labels, weights * m) for p, m in zip(given, members, strict=True)], axis=0
    )
    skill = (entropy - left) / (entropy + graph.TINY)
    return graph.log_ratio(graph.MOST_FORETOLD["groups"] * skill, graph.foretold(forecast, members, weights))
