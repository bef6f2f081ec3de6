"""The search for latent classes of a conditional logit.

A domain is split along the directions in which its groups' choices deviate together. Random coefficients
compete with the split, so that a continuum of tastes is not taken for classes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from deconfuse.core.chunks import Chunk
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints, Rows, first_rows
from deconfuse.core.sampling import weight_unit
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.choices.axes import WIDE, Axes
from deconfuse.experts.choices.experts import ChoiceExperts
from deconfuse.experts.choices.fitting import FIRST_VARIANCE, ROUND, Fitted, Fitter, Tastes
from deconfuse.experts.choices.information import uncertainty
from deconfuse.experts.choices.likelihood import PRIMES, Comparisons
from deconfuse.experts.membership import bayes, pinned
from deconfuse.experts.mixture import Mixture, Solution
from deconfuse.experts.penalised.basis import Basis, Inputs
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search import verdict
from deconfuse.search.driver import search
from deconfuse.search.learner import Candidate, Final, Learner, Pair, Statistics

# The search looks at about this many rows, in whole groups, or at this many for each column if that is more.
SEARCH_ROWS, ROWS_PER_COLUMN = 24_000, 100
LEAST_GROUPS = 100  # however long they are: a taste with a share of 5% is then seldom missed
# Gains in log-likelihood for each choice at which fits stop.
SEARCH_TOLERANCE, FINAL_TOLERANCE = 2e-4, 1e-7
# Two tastes conflict if they would choose differently this often, at the least.
DISAGREEMENT = 0.08
# The log evidence that a further domain, or a gate, must bring to be as likely as not.
NEEDED = 2.0
# The evidence is approximate, by about this much times the root of the number of parameters.
ROUGHNESS = 0.5

ALONE = (
    "Each choice stands alone, and single choices barely tell tastes apart. "
    "Give the column that says who chose, as the groups."
)


class Trial(NamedTuple):
    best: Fitted
    plain: Fitted  # without random factors, which would hide the next split


def fit(rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None) -> Solution:
    return search(ChoiceLearner(rows, sources, settings), progress)


class ChoiceLearner(Learner[Trial]):
    def __init__(self, rows: Rows, sources: Ints, settings: Settings) -> None:
        super().__init__(rows.take(rows.y[:, 0] == 1), settings)  # criteria count choices
        self.table = _table(rows)
        self.rng = np.random.default_rng(settings.seed)
        self.sources = sources
        self.sample = _sample(self.table, max(SEARCH_ROWS, ROWS_PER_COLUMN * len(sources)), self.rng)
        self.data, self.tabulates = _choices(self.sample), self.compares
        axes = Axes.fit(self.sample, sources, settings)
        if not axes.straight.any():
            raise InputError(
                "No feature differs between the options of an item, so nothing can explain the choices. "
                "Give a column that describes each option, or names it."
            )
        self.textbook = settings.expert == "linear" and self.compares
        self.grouped = len(self.data) > len(self.data.weight)
        if not self.grouped:
            self.surest = 0.5
        asked = isinstance(settings.random_effects, tuple)
        self.varies = asked or (settings.random_effects == "auto" and self.grouped and not self.textbook)
        gate = self._gate(settings.gate if isinstance(settings.gate, tuple) else ())
        self.penalised = settings.expert != "linear" or len(axes) > WIDE  # the final fit
        penalised = self.penalised or not self.textbook
        self.fitter = Fitter.of(replace(self.sample, dtype=np.float32), axes, gate, penalised, asked)

    def fit(self, responsibilities: Floats) -> Candidate[Trial]:
        return self._candidate(self._settled(self.fitter.start(responsibilities)))

    def split(self, candidate: Candidate[Trial]) -> Candidate[Trial]:
        starts = (self.fitter.start(resp) for resp in self._splits(candidate.fit.plain))
        steps = min(ROUND * (4 if self.textbook else 1), self.settings.max_iter)
        tried = (self.fitter.fit(tastes, steps, SEARCH_TOLERANCE) for tastes in starts)
        return self._candidate(self._settled(max(tried, key=self.fitter.objective).tastes))

    def gain(self, more: Candidate[Trial], fewer: Candidate[Trial]) -> Statistics:
        """As the verdict's statistic for labels, scaled so that its log odds are the evidence gained."""
        weights = verdict.LABELS["small gain"]
        log_odds = more.evidence - fewer.evidence - NEEDED - ROUGHNESS * np.sqrt(more.n_parameters)
        return verdict.AMPLE | {"deviations": (log_odds - weights["constant"]) / weights["deviations"]}

    def patient(self, more: Candidate[Trial], fewer: Candidate[Trial]) -> bool:
        return more.fit.plain.evidence > fewer.fit.plain.evidence + NEEDED

    def finish(self, candidate: Candidate[Trial], report: Progress) -> Final:
        settings, (gate, tastes) = self.settings, self._with_gate(candidate.fit.best)
        fitter = Fitter.of(self.table, self.fitter.axes, gate, self.penalised, self.fitter.keeps_factors)
        exact = not (fitter.penalised or len(tastes.loadings))
        tol = settings.tol if settings.tol is not None else FINAL_TOLERANCE if exact else SEARCH_TOLERANCE / 4
        fitted = fitter.fit(tastes, settings.max_iter, tol)
        mixture = replace(_mixture(fitter, fitted.tastes), uncertainty=uncertainty(fitter, fitted))
        notices = (ALONE,) * (not self.grouped and max(self.allowed) > 1)
        # By the finer integrals of the fitted model, so that the criteria agree with its log-likelihood.
        logliks = (
            bayes(mixture.experts.evaluate(c).log_likelihood + mixture.log_prior(c), c)[1][0] @ c.weight
            for c in map(replace, self.table.split())
        )
        totals = float(sum(logliks)), fitted.n_parameters
        return Final(mixture, _counts(fitted, self.table), fitted.converged, fitted.n_iter, notices, totals)

    def so_far(self, candidate: Candidate[Trial] | None) -> Final | None:
        if candidate is None:
            return None
        best = candidate.fit.best
        return Final(_mixture(self.fitter, best.tastes), _counts(best, self.sample))

    def _settled(self, tastes: Tastes) -> Fitted:
        return self.fitter.fit(tastes, self.settings.max_iter, SEARCH_TOLERANCE)

    def _candidate(self, plain: Fitted) -> Candidate[Trial]:
        best = plain
        if self.varies and (start := self._with_factors(plain)):
            varied = self._settled(start)
            best = varied if self.fitter.keeps_factors or varied.evidence > plain.evidence else plain
        pairs = [
            Pair(differ, a, b, {"disagreement": np.log(differ / DISAGREEMENT + 1e-9)})
            for (a, b), differ in _disagreements(self.fitter, best.tastes).items()
            if b >= self.n_known
        ]
        return Candidate(
            Trial(best, plain), best.resp, best.log_likelihood, best.evidence, best.n_parameters, pairs
        )

    def _splits(self, fitted: Fitted) -> Iterator[Floats]:
        """Responsibilities with one more domain: from the score test's directions, or at random."""
        resp, axes = fitted.resp, self.fitter.axes
        cuts = []
        for k in range(len(resp)):
            strength, _, places = _score_test(fitted, [k], np.flatnonzero(~axes.shared))
            cuts += [(size, k, place) for size, place in zip(strength[:2], places, strict=False) if size > 0]
        cuts.sort(key=lambda cut: -cut[0])
        count = self.settings.n_init if self.compares else max(self.settings.n_init // 2, 1)
        for _, k, place in cuts[:count]:
            side = expit(4 * place / (np.sqrt(resp[k] @ place**2 / resp[k].sum()) + 1e-30))
            more = np.vstack([resp, resp[k] * side])
            more[k] -= more[-1]
            yield self._pinned(more)
        for _ in range(count if self.compares or not cuts else 0):
            yield self._pinned(self.rng.dirichlet(np.full(len(resp) + 1, 0.3), resp.shape[1]).T)

    def _pinned(self, resp: Floats) -> Floats:
        resp = np.exp(pinned(np.log(resp.clip(1e-9)), self.data))
        return resp / resp.sum(axis=0)

    def _with_factors(self, plain: Fitted) -> Tastes | None:
        """Add a random factor for each direction in which groups vary by more than chance."""
        tastes, random = plain.tastes, self.fitter.axes.random
        strength, directions, _ = _score_test(plain, range(tastes.n_domains), np.flatnonzero(random))
        # Under the null the statistics are about symmetric, so the most negative one shows the size of
        # chance.
        clear = self.fitter.keeps_factors | (strength > max(-strength.min(initial=0), 1))
        loadings = directions[clear][: len(PRIMES)]
        variance = np.vstack([tastes.variance, *[FIRST_VARIANCE * random] * len(loadings)])
        return Tastes(np.vstack([tastes.theta, loadings]), variance, tastes.gate) if len(loadings) else None

    def _gate(self, columns: tuple[int, ...] | Ints) -> Basis:
        sources = np.where(np.isin(np.arange(len(self.sources)), columns), self.sources, -1)
        inputs = Inputs.fit(self.sample.group_x, self.sample.weight, sources, curved=False)
        return Basis(inputs, ((), *(((source, 0),) for source in inputs.columns)))

    def _with_gate(self, best: Fitted) -> tuple[Basis, Tastes]:
        """An automatic gate reads the columns that describe the chooser, if that raises the evidence."""
        data, tastes = self.sample, best.tastes
        differs = self.sources[(data.x != data.to_rows(data.x[data.starts].T).T).any(axis=0)]
        gate = self._gate(np.flatnonzero(~np.isin(self.sources, differs)))
        if (
            self.settings.gate == "auto"
            and not self.textbook
            and tastes.n_domains > 1
            and 1 < gate.size <= WIDE
        ):
            fitter = Fitter.of(data, self.fitter.axes, gate, self.fitter.penalised, self.fitter.keeps_factors)
            start = replace(tastes, gate=np.pad(tastes.gate, [(0, 0), (0, gate.size - 1)]))
            gated = fitter.fit(start, self.settings.max_iter, SEARCH_TOLERANCE)
            if gated.evidence > best.evidence + NEEDED:
                return gate, gated.tastes
        return self.fitter.gate, tastes


def _score_test(fitted: Fitted, domains: range | list[int], axes: Ints) -> tuple[Floats, Floats, Floats]:
    """The score test for random coefficients: the directions in which a group's choices deviate together.

    Returns, the strongest first, their z statistics, their loadings (directions, all axes), and each group's
    score (2, groups) along the first two.
    """
    products, parts = np.zeros((len(axes), len(axes))), []
    for found in fitted.found:
        pairs = found.piece.pairs
        for k in domains:
            of_items, own = found.item_scores(k)[:, axes], found.copies[:, k].astype(np.float32)
            of_groups = pairs.by_group(of_items)
            products += (of_groups.T * own) @ of_groups - (of_items.T * (own @ pairs.to_groups**2)) @ of_items
            parts.append((of_groups, found.information(k)[:, axes], own))
    scores, information, weight = (np.concatenate(own, dtype=float) for own in zip(*parts, strict=True))
    # Axes that the choices hardly show are not whitened in full, since they hold mostly noise.
    total = weight @ information
    unit = 1 / np.sqrt(total + total.sum() / max(len(axes), 1) + 1e-9)
    excess, rotation = np.linalg.eigh(products * np.outer(unit, unit))
    excess, directions = excess[::-1], rotation.T[::-1] * unit
    squares = weight @ (information @ directions.T**2) ** 2 + 1e-30
    loadings = np.zeros((len(axes), fitted.tastes.theta.shape[1]))
    loadings[:, axes] = directions * np.sqrt(np.abs(excess) / squares)[:, None]
    return excess / np.sqrt(2 * squares), loadings, directions[:2] @ scores.T


def _disagreements(fitter: Fitter, tastes: Tastes) -> dict[tuple[int, int], float]:
    """For each pair of domains, the mean total variation between their probabilities for an item."""
    totals = dict.fromkeys(combinations(range(tastes.n_domains), 2), 0.0)
    for piece in fitter.pieces:
        pairs = piece.pairs
        proba = pairs.logit(piece.scores(tastes)[0])[1]
        for a, b in totals:
            gap = proba[:, a] - proba[:, b]
            moved = pairs.by_item(np.abs(gap)) + np.abs(pairs.by_item(gap))
            totals[a, b] += float(pairs.by_group(moved) @ piece.chunk.weight) / 2 / fitter.n_choices
    return totals


def _mixture(fitter: Fitter, tastes: Tastes) -> Mixture[ChoiceExperts]:
    axes, shape = fitter.axes, (1, tastes.n_domains)
    mean = replace(Surface.zeros(axes.basis, shape), coef=(tastes.coef @ axes.rotation.T)[None])
    used = np.count_nonzero(axes.rotation[:, tastes.variance.any(axis=0)], axis=1) > 0
    gate = replace(Surface.zeros(fitter.gate, shape), coef=tastes.gate[None])
    experts = ChoiceExperts(mean, tastes.loadings @ axes.rotation.T, used)
    return Mixture(experts, gate)


def _counts(fitted: Fitted, data: Chunk) -> Floats:
    """(domains,) choices."""
    return fitted.resp @ (data.total(data.y[0]) * data.weight)


def _table(rows: Rows) -> Chunk:
    table = Chunk.of(rows, canonical_order(rows))
    weight = None if table.row_weight is None else table.row_weight / weight_unit(table.row_weight)
    return replace(table, row_weight=weight, weight=table.weight / weight_unit(table.weight))


def canonical_order(rows: Rows) -> Ints:
    """Groups, items and options in an order that follows from their content, and not from the table's."""
    assert rows.group is not None
    assert rows.item is not None
    key = np.sin(np.einsum("ij,j->i", rows.x, np.sqrt(np.arange(2.0, rows.x.shape[1] + 2))) + rows.y[:, 0])
    # Whole numbers add up to the same in any order.
    key = (key * 2**30).round()
    of_item, of_group = (np.bincount(codes, key)[codes] for codes in (rows.item, rows.group))
    return np.lexsort((key, rows.item, of_item, rows.group, of_group))


def _sample(table: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """Whole groups, those of known domains first, and enough of them to show how groups differ."""
    if len(table) <= size or table.sizes is None:
        return table
    order = rng.permutation(len(table.weight))
    if table.known is not None:
        first = order[first_rows(table.known[order])]
        order = np.r_[first, order[~np.isin(order, first)]]
    return table.take(np.sort(order[: max(np.searchsorted(table.sizes[order].cumsum(), size), LEAST_GROUPS)]))


def _choices(data: Chunk) -> Chunk:
    """One row for each choice, which is what criteria count."""
    pairs = Comparisons.of(data)
    rows, sizes = pairs.answers, np.diff(pairs.to_groups.indptr)
    weight = None if data.row_weight is None else data.row_weight[rows]
    return Chunk(data.x[rows, :0], data.y[:, rows], sizes, weight, data.weight, data.known)
