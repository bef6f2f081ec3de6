"""Find the functions in mixed numbers with a borrowed regressor for each.

Smooth experts make the first proposal. Domains are then merged and split, judged on held-out answers.
"""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from deconfuse.core.numbering import pairs_in
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import sample
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.mixture import INTERRUPTED, Mixture, Solution
from deconfuse.experts.penalised import noise
from deconfuse.experts.penalised.finish import numbering
from deconfuse.experts.penalised.fitter import CLEAR, one_hot
from deconfuse.experts.scikit.cross_fitting import Folds, in_own_order
from deconfuse.experts.scikit.experts import ScikitRegressors
from deconfuse.search.conflict import SEPARATIONS
from deconfuse.search.penalised import learner
from deconfuse.search.scikit.bisection import halves
from deconfuse.search.scikit.guide import instead, members
from deconfuse.search.scikit.stacking import Trainer, Trial

# Domains are sought on about this many rows, since every round fits the estimator several times.
SAMPLE_ROWS = 8000
LAST_ROUNDS = 2  # on all rows, which start from the sample's experts
# Two experts are one function if one expert for both picks the wrong one on less than this share of the
# smaller one's rows. Trees miss some rows beside every step, so it is above the search's own `OVERLAP`.
MISPLACED = 0.3
# Trees also part beside every step, by putting it in two places. So experts whose conflict smooth ones do
# not see must lie clearly apart on this share of the rows.
BROAD = 0.4
# Two experts may gain on three functions and not yet conflict, so growth goes on past this many such.
PATIENCE = 1
HOPE = 3  # further splits are not expected to gain more than this many times what the last one did


def fit(rows: Rows, sources: Ints, estimator: Any, settings: Settings, report: Progress) -> Solution:
    report("Fitting smooth experts", 0.0)
    smooth = learner.fit(rows, sources, replace(settings, expert="smooth"))
    if INTERRUPTED in smooth.notices:
        return instead(smooth)
    data = in_own_order(rows)
    some = replace(sample(data, SAMPLE_ROWS, np.random.default_rng(settings.seed)), dtype=np.float64)
    scales = noise.possible_scales(data.y, settings.family)
    trainer = Trainer(Folds.of(some, estimator, settings), sources, settings, scales)
    n_known = data.n_known
    allowed = settings.allowed(n_known)
    ladder = Ladder(trainer, allowed, n_known, members(smooth.mixture, some))
    try:
        report("Comparing numbers of functions", 0.2)
        chosen = final = ladder.climb()
        if len(some) < len(data):
            report("Fitting all rows", 0.8)
            trainer = replace(trainer, folds=Folds.of(data, estimator, settings))
            final = trainer.trial(members(_mixture(chosen), data), LAST_ROUNDS)
    except KeyboardInterrupt:
        if all(trial.count != len(ladder.guide) for trial in ladder.tried):
            return instead(smooth)
        best = ladder.choice()
        return Solution(
            _mixture(best).domains(numbering(best.rung.run, n_known)), False, 0, notices=(INTERRUPTED,)
        )
    order = numbering(final.rung.run, n_known)
    return Solution(
        _mixture(final).domains(order),
        chosen.converged,
        chosen.n_rounds,
        selection=ladder.selection(chosen, data.copies.sum() / some.copies.sum()),
        duplicates=pairs_in(order, ladder.agreeing(chosen)),
    )


def _mixture(trial: Trial) -> Mixture[Any]:
    linear = trial.rung.run.mixture
    return Mixture(
        ScikitRegressors(trial.cross_fit, linear.experts, np.arange(trial.count)[None]), linear.gate
    )


@dataclass
class Ladder:
    """The trials that have been made."""

    trainer: Trainer
    allowed: tuple[int, ...]
    n_known: int
    guide: Floats  # (domains, groups) the smooth experts' probabilities
    tried: list[Trial] = field(default_factory=list)

    def climb(self) -> Trial:
        data, guide = self.trainer.folds.data, self.guide
        if not self.n_known:
            single = self._try(np.ones((1, len(data.weight))))
        guided = self._try(guide) if len(guide) > 1 or self.n_known else single
        while guided.count > max(min(self.allowed), 2) and self.agreeing(guided):
            guided = self._try(_merged(guided.proba, *self.agreeing(guided)[0]))
        # The guide may have cut one rough function into several flat ones, so one function grows as well.
        if not self.n_known and guided is not single:
            self._grow(single, most=guided.count, rival=guided.score)
        self._grow(self._best(self.tried) or guided, max(self.allowed))
        return self.choice()

    def choice(self) -> Trial:
        """The best trial whose domains all conflict, or else the best of the least count that is allowed."""
        fitting = [trial for trial in self.tried if trial.count in self.allowed] or self.tried[-1:]
        return self._best(fitting) or max(fitting, key=lambda trial: (-trial.count, trial.score))

    def agreeing(self, trial: Trial) -> list[tuple[int, int]]:
        """The pairs of domains that do not conflict."""
        pairs = [(pair.a, pair.b) for pair in trial.rung.agreeing]
        others = [p for p in combinations(range(trial.count), 2) if p[1] >= self.n_known and p not in pairs]
        return pairs + [p for p in others if self._narrow(trial, *p) or self._inputs_tell(trial, *p)]

    def selection(self, chosen: Trial, factor: float) -> list[dict[str, Any]]:
        by_count = {trial.count: trial for trial in [*sorted(self.tried, key=lambda t: t.score), chosen]}
        return [
            {
                "n_domains": count,
                "held_out_log_likelihood": float(factor * trial.rung.run.log_likelihood[0]),
                "conflicting": not self.agreeing(trial),
            }
            for count, trial in sorted(by_count.items())
        ]

    def _try(self, proba: Floats) -> Trial:
        self.tried.append(self.trainer.trial(proba))
        return self.tried[-1]

    def _best(self, trials: list[Trial]) -> Trial | None:
        sound = [trial for trial in trials if not self.agreeing(trial)]
        return max(sound, key=lambda trial: trial.score - CLEAR * trial.count, default=None)

    def _grow(self, trial: Trial, most: int, rival: float = -np.inf) -> None:
        """Split while that gains. Against a rival, go on only while the gains could reach its score."""
        failures = 0
        while trial.count < most:
            before, trial = trial, self._try(self._split(trial))
            gain = trial.score - before.score
            failures = failures + 1 if self.agreeing(trial) else 0
            hopeless = gain < CLEAR or trial.score + HOPE * gain * (most - trial.count) < rival
            if trial.count >= min(self.allowed) and (hopeless or failures > PATIENCE):
                break

    def _split(self, trial: Trial) -> Floats:
        """Probabilities with one more domain, cut from the one whose rows lie farthest from their expert."""
        data, scale = self.trainer.folds.data, trial.rung.run.mixture.experts.scale
        label = trial.proba.argmax(axis=0)
        of_rows = data.to_rows(label)
        residual = scale.target(data.y).z - scale.target(trial.answers[of_rows, :, np.arange(len(data))].T).z
        widest = int(np.bincount(of_rows, np.abs(residual).clip(max=1).sum(axis=0) ** 2).argmax())
        residual = residual[:, of_rows == widest]
        residual = residual[np.abs(residual).mean(axis=1).argmax()]
        own = np.flatnonzero(label == widest)
        side = halves(data.take(own), residual, self.trainer.settings.seed)
        if data.known is not None and (pinned := data.known[own] >= 0).any():
            side = (side ^ (side[pinned].mean() > 0.5)) & ~pinned
        label[own[side]] = trial.count
        return one_hot(label, trial.count + 1)

    def _narrow(self, trial: Trial, a: int, b: int) -> bool:
        data, spread = self.trainer.folds.data, trial.rung.run.mixture.experts.spread()[[a, b]].mean(axis=0)
        gap = (np.abs(trial.answers[b] - trial.answers[a]) / spread).max(axis=0)
        apart = gap * np.sqrt(data.to_rows(data.mass)) > SEPARATIONS[0]
        return trial.count > len(self.guide) and bool(apart.mean() < BROAD)

    def _inputs_tell(self, trial: Trial, a: int, b: int) -> bool:
        """Whether a coarser trial has one expert for both, which knows from x which of them applies."""
        data, (first, second) = self.trainer.folds.data, trial.answers[[a, b]]
        share = data.to_rows(trial.proba[[a, b]]) * data.copies * np.abs(second - first).sum(axis=0)
        for coarser in (other for other in self.tried if other.count < trial.count):
            home, other_home = (trial.proba[[a, b]] @ coarser.proba.T).argmax(axis=1)
            leaning = ((coarser.answers[home] - (first + second) / 2) * (second - first)).sum(axis=0)
            misplaced = np.where(leaning > 0, *share).sum()
            if home == other_home and misplaced < MISPLACED * share.sum(axis=1).min():
                return True
        return False


def _merged(proba: Floats, a: int, b: int) -> Floats:
    return np.delete(proba + np.outer(np.arange(len(proba)) == a, proba[b]), b, axis=0)
