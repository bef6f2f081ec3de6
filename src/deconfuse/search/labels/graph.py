"""The label graph: which labels form a task, from any classifier's out-of-fold probabilities.

Labels of one task exclude each other at any input, while those of different tasks do not. And labels that
occur in one group belong to one task.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import MAX_DOMAINS

# A task is predictable: the inputs explain this share of the entropy of its labels.
LEAST_SKILL = 0.1
# The inputs barely tell a row's task: they explain less of it than this share of the skill. Groups are
# evidence of their own, and leave room for tasks whose inputs differ somewhat.
MOST_FORETOLD = {"rows": 0.1, "groups": 0.33}
# Without groups, no task's answers explain more than this share of another's: a noisy task cut in two would.
# Tasks that are far from noisy may be related more closely, up to this share of their skill.
MOST_DEPENDENCE, DEPENDENCE_BY_SKILL = 0.3, 0.6
# A label is shared with a task that it is less apart from than this. Wholly apart is 1, and one
# wrong label in ten brings that to 0.8 within groups.
APART = {"rows": 0.8, "groups": 0.6}
# Probabilities can be biased, so the labels themselves must confirm a sharing by this many standard errors.
SHARING_DEVIATIONS = 2.5
# A task with more of its rows than this in shared labels is only a few rare labels of another.
MOST_SHARED = 0.6
# A smaller cluster is a few rare labels, which are apart from everything.
LEAST_SHARE = 0.02
# Groups keep two tasks apart only if chance would have brought their labels together this often.
LEAST_PAIRS = 10
# Where different labels meet in groups less than this share as often as by chance, it is the group that has
# a label, as a patient has a diagnosis, and its rows show no task.
LEAST_MIXING = 0.2
SWEEPS = 3  # over all labels, in which each may change its task; few still move after that
TINY = 1e-12

# From the labels (tasks, classes) that tasks have to themselves: how near a label must be to join each.
Reach = Callable[[np.ndarray], Floats | float]


class Proposal(NamedTuple):
    """One way to divide the labels into tasks, and how it stands up."""

    uses: np.ndarray  # (tasks, classes) the labels of each task
    source: str  # "groups" or "rows": the evidence that it came from
    skill: float  # the share of the entropy within a task that the inputs explain
    foretold: float  # the share of the variance of a row's task that the inputs explain
    dependence: float  # the largest share of one task's answers that those of the others explain
    partition: np.ndarray | None = None  # as `uses`, with each label only in the task that it is nearest

    @property
    def margin(self) -> float:
        """The log of the factor by which it passes its weakest test."""
        related = max(MOST_DEPENDENCE, DEPENDENCE_BY_SKILL * self.skill)
        return min(
            log_ratio(self.skill, LEAST_SKILL),
            log_ratio(MOST_FORETOLD[self.source] * self.skill, self.foretold),
            np.inf if self.source == "groups" else log_ratio(related, self.dependence),
        )

    @property
    def accepted(self) -> bool:
        return self.margin > 0


@dataclass(frozen=True, eq=False)
class LabelGraph:
    """What `label_graph` finds.

    Attributes
    ----------
    affinity : (classes, classes)
        mean(p_a p_b) / (mean p_a mean p_b): low within a task, and near 1 across tasks.
    proposals : list of Proposal
        Every division that was tried, from the fewest tasks to the most.
    uses : (tasks, classes) bool
        The accepted division with the most tasks, or else one task with all labels.
    grouped : bool
        Whether there are groups that hold different labels, and so can show tasks.
    """

    affinity: Floats
    proposals: list[Proposal]
    uses: np.ndarray
    grouped: bool

    @property
    def tasks(self) -> list[list[int]]:
        """The class codes of each task."""
        return [np.flatnonzero(used).tolist() for used in self.uses]


def label_graph(
    proba: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None, weights: ArrayLike | None = None
) -> LabelGraph:
    """Find the tasks that use different labels. Tasks with the same labels are invisible to it.

    Parameters
    ----------
    proba : (n, classes)
        From one classifier of all labels, for rows that it was not trained on.
    labels : (n,)
        Each row's label, as a column number of `proba`.
    groups : (n,), optional
        Ids of rows that are known to share a task. Nested tasks, such as classes and superclasses, need them.
    weights : (n,), optional
    """
    rows = _Rows.checked(proba, labels, groups, weights)
    mean = rows.weights @ rows.proba + TINY
    affinity = (rows.proba.T * rows.weights) @ rows.proba / np.outer(mean, mean)
    pairs = rows.pairs()
    expected = np.outer(pairs.sum(axis=0), pairs.sum(axis=0)) / (pairs.sum() + TINY)
    grouped = bool(np.triu(pairs, 1).sum() > LEAST_MIXING * np.triu(expected, 1).sum())
    graphs = {"groups": 1 - pairs / (expected + TINY)} if grouped else {}
    mass = np.bincount(rows.labels, rows.weights, len(mean)).astype(float)
    proposals = [
        rows.judged(uses, source)._replace(partition=partition)
        for source, apart in (graphs | {"rows": affinity}).items()
        for uses, partition in _divisions(apart, mass, partial(rows.reach, source))
        if _groups_allow(uses, source, pairs, expected)
    ]
    proposals.sort(key=lambda proposal: (len(proposal.uses), proposal.source == "groups", -proposal.foretold))
    accepted = [proposal.uses for proposal in proposals if proposal.accepted]
    return LabelGraph(affinity, proposals, accepted[-1] if accepted else mass[None] > 0, grouped)


def log_ratio(value: float, limit: float) -> float:
    return float(np.log(max(value, TINY) / max(limit, TINY)))


def foretold(forecast: Floats, members: Floats, weights: Floats) -> float:
    """How well a forecast (tasks, rows) tells two tasks apart on their rows: the largest R² of any pair."""
    explained = []
    for a, b in combinations(range(len(members)), 2):
        sides = [either[a] / (either[a] + either[b] + TINY) for either in (forecast, members)]
        mass = weights * (members[a] + members[b]) + TINY
        (first, shared), (_, second) = np.cov(sides, aweights=mass, ddof=0)
        explained.append(max(shared, 0) ** 2 / (first * second + TINY))
    return float(max(explained))


def entropies(given: Floats, labels: Ints, weights: Floats) -> Floats:
    """Two totals: the entropy of the labels, and what is left of it when they have these probabilities."""
    counts = np.bincount(labels, weights)
    return -np.array([counts @ np.log(counts / (counts.sum() + TINY) + TINY), weights @ np.log(given + TINY)])


@dataclass(frozen=True, eq=False)
class _Rows:
    proba: Floats
    labels: Ints
    groups: Ints
    weights: Floats  # they sum to 1

    @classmethod
    def checked(
        cls, proba: ArrayLike, labels: ArrayLike, groups: ArrayLike | None, weights: ArrayLike | None
    ) -> "_Rows":
        proba, labels = np.asarray(proba, float), np.asarray(labels)
        if (
            proba.ndim != 2
            or not len(proba)
            or not (proba >= 0).all()
            or not np.allclose(proba.sum(axis=1), 1, atol=0.02)
        ):
            raise InputError(
                f"proba has shape {proba.shape}, and must hold a row of probabilities that sum to 1 for each "
                "example. If it holds logits, apply a softmax."
            )
        n, n_classes = proba.shape
        groups = np.arange(n) if groups is None else np.asarray(groups)
        weights = np.ones(n) if weights is None else np.asarray(weights, float)
        for name, values in {"labels": labels, "groups": groups, "weights": weights}.items():
            if values.shape != (n,):
                raise InputError(f"{name} has shape {values.shape} for {n} rows of proba. Give one per row.")
        if len(wrong := labels[~np.isin(labels, np.arange(n_classes))]):
            raise InputError(
                f"labels holds {wrong.tolist()[0]!r}. Give column numbers of proba, 0 to {n_classes - 1}."
            )
        if not ((weights >= 0).all() and weights.sum() > 0):
            raise InputError("weights must be 0 or more, and not all 0.")
        return cls(
            proba, labels.astype(np.intp), np.unique(groups, return_inverse=True)[1], weights / weights.sum()
        )

    def pairs(self) -> Floats:
        """(classes, classes): how often two labels meet in a group. Each row counts once in all."""
        partners = np.bincount(self.groups)[self.groups] - 1
        share = (partners > 0) / np.sqrt(partners.clip(1))
        counts = csr_array((share, (self.groups, self.labels)), (self.groups.max() + 1, self.proba.shape[1]))
        pairs = (counts.T @ counts).toarray() - np.diag(np.bincount(self.labels, share**2, counts.shape[1]))
        return pairs.round(6).clip(0)

    def reach(self, source: str, sets: np.ndarray) -> Floats | float:
        """Without groups, a task reaches only labels that make its own rarer where they are likely."""
        if source == "groups":
            return APART[source]
        covariance, variance = self._moments
        shares = sets @ np.bincount(self.labels, self.weights, len(variance))
        errors = np.sqrt(np.outer(shares * (1 - shares), variance).clip(0) * (self.weights @ self.weights))
        return np.where(sets @ covariance < -SHARING_DEVIATIONS * errors, APART[source], -np.inf)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """The covariance of having each label with each probability, and the variance of each probability."""
        centred = self.proba - self.weights @ self.proba
        has = csr_array((self.weights, (self.labels, np.arange(len(centred)))), centred.shape[::-1])
        return has @ centred, self.weights @ centred**2

    def judged(self, uses: np.ndarray, source: str) -> Proposal:
        shared = uses.sum(axis=0) > 1
        own = self.proba @ (uses & ~shared).T
        # A shared label's probability goes to the tasks whose own labels leave room for it.
        shares = self.weights @ self.proba @ (uses / uses.sum(axis=0).clip(1)).T
        room = (shares - own).clip(0) + 1e-3
        claims = room @ uses + TINY
        answers, totals, members, sums = [], [], [], []
        for used, task_room in zip(uses, room.T, strict=True):
            part = task_room[:, None] / claims[:, used]
            joint = self.proba[:, used] * part + TINY
            totals.append(joint.sum(axis=1))
            answers.append(joint / totals[-1][:, None])
            at = np.arange(len(joint)), (np.cumsum(used) - 1)[self.labels]
            members.append(part[at] * used[self.labels])
            sums.append(entropies(answers[-1][at], self.labels, self.weights * members[-1]))
        entropy, left = np.transpose(sums) if source == "rows" else np.sum(sums, axis=0)
        skill = np.min((entropy - left) / (entropy + TINY))
        told = foretold(np.array(totals), np.array(members), self.weights)
        own_answers = [answer[:, ~shared[used]] for answer, used in zip(answers, uses, strict=True)]
        return Proposal(uses, source, float(skill), told, _dependence(own_answers, self.weights))


def _dependence(answers: list[Floats], weights: Floats) -> float:
    """The largest share of the variance of one task's answers that a linear fit to the others' explains."""
    task = np.repeat(np.arange(len(answers)), [answer.shape[1] for answer in answers])
    covariance = np.cov(np.hstack(answers).T, aweights=weights, ddof=0)
    explained = []
    for own in task == np.arange(len(answers))[:, None]:
        between = covariance[~own][:, own]
        slopes = np.linalg.lstsq(covariance[~own][:, ~own], between, rcond=1e-6)[0]
        by_chance = min((~own).sum() / len(weights), 0.5)
        share = (slopes * between).sum() / (covariance.diagonal()[own].sum() + TINY)
        explained.append((share - by_chance) / (1 - by_chance))
    return float(max(explained))


def _groups_allow(uses: np.ndarray, source: str, pairs: Floats, expected: Floats) -> bool:
    """Groups must show a division that comes from them, and must not contradict any other."""
    own = uses & (uses.sum(axis=0) == 1)
    met, by_chance = ((own @ counts @ own.T)[np.triu_indices(len(uses), 1)] for counts in (pairs, expected))
    shown = by_chance >= LEAST_PAIRS
    return bool((met < by_chance / 2)[shown].all() and (source == "rows" or shown.all()))


def _divisions(apart: Floats, mass: Floats, reach: Reach) -> Iterator[tuple[np.ndarray, ...]]:
    """Label sets (tasks, classes) by clustering, with shared labels and without. Tasks are 1 apart."""
    present = np.flatnonzero(mass > 0)
    if len(present) < 3:
        return
    tree = linkage(squareform(apart[np.ix_(present, present)] - apart.min(), checks=False), "average")
    seen = set()
    for cut in cut_tree(tree, range(2, min(len(present), MAX_DOMAINS + 1))).T:
        large = np.flatnonzero(np.bincount(cut, mass[present]) >= LEAST_SHARE)
        if len(large) < 2:
            continue
        sets = np.zeros((len(large), len(mass)), bool)
        sets[:, present] = cut == large[:, None]
        uses = _with_shared(sets := _settled(sets, apart, mass), apart, mass, reach)
        if uses is not None and (key := frozenset(used.tobytes() for used in uses)) not in seen:
            seen.add(key)
            yield uses, sets


def _distances(sets: np.ndarray, apart: Floats, mass: Floats, labels: slice = slice(None)) -> Floats:
    """(tasks, labels): how far each label is from each task's other labels; infinite without any."""
    weights = sets * mass
    others = weights.sum(axis=1, keepdims=True) - weights[:, labels]
    totals = weights @ apart[:, labels] - weights[:, labels] * apart.diagonal()[labels]
    return np.where(others > TINY, totals / others.clip(TINY), np.inf)


def _settled(sets: np.ndarray, apart: Floats, mass: Floats) -> np.ndarray:
    """Move labels, one at a time, to the task that they are nearest. A task's only label stays."""
    sets = sets.copy()
    for _ in range(SWEEPS):
        nearest = _distances(sets, apart, mass).argmin(axis=0)
        for label in np.flatnonzero((mass > 0) & ~sets[nearest, np.arange(len(mass))]):
            distances = _distances(sets, apart, mass, slice(label, label + 1))[:, 0]
            if np.isfinite(distances[sets[:, label]]).all():
                sets[:, label] = np.arange(len(sets)) == distances.argmin()
    return sets


def _with_shared(sets: np.ndarray, apart: Floats, mass: Floats, reach: Reach) -> np.ndarray | None:
    """Give tasks the labels that they share with others, or None if they do not come apart that way."""
    own, uses = sets.copy(), sets.copy()
    while (own @ mass > (1 - MOST_SHARED) * (uses @ (mass / uses.sum(axis=0).clip(1)))).all():
        beyond = np.where(~uses & (mass > 0), _distances(own, apart, mass) - reach(own), np.inf)
        label = beyond.min(axis=0).argmin()
        takers = beyond[:, label] < 0
        if not takers.any():
            return uses if (uses.sum(axis=1) > 1).all() else None
        uses[takers, label], own[:, label] = True, False
    return None
