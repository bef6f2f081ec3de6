"""The first domains: the tasks of the label graph, squared with the domains that are known or asked for."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.folds import random_folds
from deconfuse.core.numbering import matching
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical.heads import LEAST_STRAY, infer, labels_of
from deconfuse.experts.categorical.lbfgs import fit_heads
from deconfuse.experts.categorical.validation import PENALTY_STEP, CrossValidation, Trial
from deconfuse.search.labels.graph import SHARING_DEVIATIONS, LabelGraph, label_graph
from deconfuse.search.labels.splits import gain_of, trimmed

DOUBT = 0.5  # the share of each row that is spread over all domains, so that a misplaced label can move
ONWARD_ITERATIONS = 20  # on more rows, from the fit to fewer


def survey(cv: CrossValidation, n_classes: int, more: Chunk | None = None) -> tuple[Trial, LabelGraph]:
    """One classifier of all labels, and its label graph. A known domain is as good as a group.

    The graph of many labels needs `more` rows than the search. Each half is judged by the other's
    fit.
    """
    blind, data = cv.blind(), more or cv.data
    labels = labels_of(data)
    present = np.bincount(labels, minlength=n_classes)[None] > 0
    single = blind.fit(present, np.ones((1, len(cv.data.weight))))
    proba = single.proba[0]
    if len(cv.held) < len(data) and data.sizes is not None and cv.costly(present):
        proba = single.heads.proba(data.x)[0]  # groups are the evidence, and few rows are learned by heart
    elif more is not None:
        heads, half = single.heads, random_folds(more, 1, cv.seed) % 2 == 0
        heads, proba = replace(heads, penalty=heads.penalty / PENALTY_STEP), np.empty((n_classes, len(more)))
        for held in (half, ~half):
            others = replace(more, known=None).take(np.flatnonzero(~held))
            found = fit_heads(heads, others, np.ones(len(others), bool), ONWARD_ITERATIONS, cv.tol)
            proba[:, held] = found.proba(more.x[held])[0]
    elif len(cv.held) < len(data):
        proba = blind.on_every_fold(single)[1].proba[0]
    groups = np.arange(len(data.weight))
    if data.known is not None:
        groups = np.where(data.known < 0, groups, -1 - data.known)
    return single, label_graph(proba.T * present, labels, data.to_rows(groups), data.copies)


def first_domains(cv: CrossValidation, single: Trial, graph: LabelGraph, allowed: tuple[int, ...]) -> Trial:
    uses = _with_known(cv.data, _label_sets(graph, allowed), max(allowed))
    if len(uses) == 1:
        return single
    penalty = np.repeat(single.penalty, len(uses)) * PENALTY_STEP
    if graph.uses.sum(axis=0).max() == 1:
        return cv.fit(uses, members_of(cv.data, uses), penalty)
    # A classifier's own errors also make labels look shared, so sharing must predict better.
    own = next((p.partition for p in graph.proposals if np.array_equal(p.uses, uses)), None)
    apart = None if own is None or cv.data.n_known else cv.fit(own, members_of(cv.data, own), penalty)
    trial = cv.fit(uses, members_of(cv.data, uses), apart.penalty if apart else penalty, tune=not apart)
    if apart and gain_of(cv, trial, apart)["deviations"] < SHARING_DEVIATIONS:
        return apart
    return max(trial, _relabelled(cv, trial), key=cv.score)


def _label_sets(graph: LabelGraph, allowed: tuple[int, ...]) -> np.ndarray:
    """The graph's own finding where that is allowed, or else the nearest that it has."""
    uses = graph.uses
    if len(uses) < min(allowed):
        # Too few tasks that are sound are split further. Where none are, the least unsound division will do.
        asked = [p for p in graph.proposals if len(p.uses) == min(allowed) and p.skill > p.foretold]
        return max(asked, key=lambda p: p.skill - p.foretold).uses if asked and len(uses) == 1 else uses
    kept = max(count for count in allowed if count <= len(uses))
    return np.vstack([uses[: kept - 1], uses[kept - 1 :].any(axis=0)])


def _with_known(data: Chunk, uses: np.ndarray, most: int) -> np.ndarray:
    """Label sets whose first are those of the known domains, in their order."""
    if data.known is None:
        return uses
    known, labels = data.to_rows(data.known), labels_of(data)
    counts = np.array(
        [np.bincount(labels, data.copies * (known == k), uses.shape[1]) for k in range(known.max() + 1)]
    )
    cover = (counts + LEAST_STRAY) @ uses.T
    # Where they fit equally, known domains take different sets.
    matched = matching(cover)
    fits = (2 * cover[np.arange(len(cover)), matched] > cover.max(axis=1)) | ~counts.any(axis=1)
    sets = np.where(fits & (matched >= 0), matched, cover.argmax(axis=1))
    joined = np.vstack([uses[sets] | (counts > 0), np.delete(uses, sets, axis=0)])
    return joined[:most] | joined[most:].any(axis=0)


def members_of(data: Chunk, uses: np.ndarray) -> Floats:
    """(domains, groups) by the labels alone."""
    return infer(data, np.log(np.where(uses, 1, LEAST_STRAY))[:, labels_of(data)], np.ones(len(uses)))[0]


def _relabelled(cv: CrossValidation, trial: Trial) -> Trial:
    """Let every domain try every label. The graph is unsure of its edges where tasks share some."""
    everything = np.broadcast_to(trial.uses.any(axis=0), trial.uses.shape)
    members = (1 - DOUBT) * trial.members + DOUBT / trial.n_domains
    return trimmed(cv, cv.fit(everything, members, trial.penalty, tune=False))
