"""The learner of any regressor: its held-out answers become the inputs of linear experts.

So the noise, the gate, the groups' effects and the verdict are those of linear experts.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import discounted, sample
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import CLEAR, Fitter, one_hot
from deconfuse.experts.irls.start import gate_basis, with_gate
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Basis, Inputs
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.scale import Scale
from deconfuse.experts.penalised.surface import Surface
from deconfuse.experts.stacked import Regressors, StackedExperts, with_answers
from deconfuse.search import separation
from deconfuse.search.bisection import halves
from deconfuse.search.learner import Candidate, Final, Learner, Pair

# Domains are sought on about this many rows, since every round fits the regressors afresh.
SAMPLE_ROWS = 8000
LAST_ROUNDS = 2  # on all rows, which start from the sample's experts
# Rounds stop once this share of the groups change domain, or the held-out score gains less than this per row.
MOVED, GAIN = 0.01, 0.01
ROUNDS = 8
# Estimators do not see targets this many spreads from the middle, whose squares would drown the rest.
WILD = 15.0
# The noise around the answers starts with this share of stray rows, and this share of it between groups.
FIRST_STRAY, FIRST_BETWEEN = 0.01, 0.1
NOISE_STEPS = 8  # of EM in a round: the answers are fixed, so it has little to learn


def at_rest(before: Floats, after: Floats) -> bool:
    """Whether few groups have changed domain between two sets of probabilities (domains, groups)."""
    return bool(np.abs(after - before).sum(axis=0).mean() / 2 < MOVED)


class Stacked(NamedTuple):
    regressors: Regressors
    answers: Floats  # (domains, outputs, rows) held out, in the units of y
    run: Run  # of the linear experts
    converged: bool
    n_rounds: int

    @property
    def mixture(self) -> Mixture[StackedExperts]:
        linear, order = self.run.mixture, np.arange(len(self.answers))[None]
        return Mixture(StackedExperts(self.regressors, linear.experts, order), linear.gate)


class StackedLearner(Learner[Stacked]):
    def __init__(self, rows: Rows, sources: Ints, settings: Settings, table: Chunk | None = None) -> None:
        super().__init__(rows, settings)
        self.table = table or Chunk.grouped(rows)
        some = sample(discounted(self.table), SAMPLE_ROWS, np.random.default_rng(settings.seed))
        self.data = replace(some, dtype=np.float64)
        self.stack = Stack(self.data, sources, settings, noise.possible_scales(self.table.y, settings.family))

    @abstractmethod
    def train(self, data: Chunk, responsibilities: Floats, usable: np.ndarray) -> tuple[Regressors, Floats]:
        """Regressors fitted to the usable rows, and their held-out answers (domains, outputs, rows)."""

    def fit(self, responsibilities: Floats) -> Candidate[Stacked]:
        found, pairs = self._alternate(self.stack, responsibilities, ROUNDS)
        run = found.run
        figures = float(run.log_likelihood[0]), run.score, float(run.n_parameters[0])
        return Candidate(found, run.proba[0], *figures, pairs)

    def split(self, candidate: Candidate[Stacked]) -> Candidate[Stacked]:
        """Cut the domain whose rows lie farthest from their expert."""
        data, scale = self.data, candidate.fit.run.mixture.experts.scale
        of_rows = data.to_rows(label := candidate.responsibilities.argmax(axis=0))
        answers = candidate.fit.answers[of_rows, :, np.arange(len(data))].T
        residual = scale.target(data.y).z - scale.target(answers).z
        widest = int(np.bincount(of_rows, np.abs(residual).clip(max=1).sum(axis=0) ** 2).argmax())
        residual = residual[:, of_rows == widest]
        own = np.flatnonzero(label == widest)
        side = halves(data.take(own), residual[np.abs(residual).mean(axis=1).argmax()], self.settings.seed)
        if data.known is not None and (pinned := data.known[own] >= 0).any():
            side = (side ^ (side[pinned].mean() > 0.5)) & ~pinned
        label[own[side]] = candidate.n_domains
        return self.fit(one_hot(label, candidate.n_domains + 1))

    def patient(self, more: Candidate[Stacked], fewer: Candidate[Stacked]) -> bool:
        """Two experts may gain on three functions and not yet conflict."""
        return more.evidence > fewer.evidence + CLEAR

    def finish(self, candidate: Candidate[Stacked], report: Progress) -> Final:
        found, table = candidate.fit, self.table
        if len(self.data) < len(table):
            start = found.mixture.responsibilities(table)
            found = self._alternate(replace(self.stack, data=discounted(table)), start, LAST_ROUNDS)[0]
        rows = found.run.rows[0] * table.copies.sum() / found.run.rows.sum()
        return Final(found.mixture, rows, candidate.fit.converged, candidate.fit.n_rounds)

    def so_far(self, candidate: Candidate[Stacked] | None) -> Final | None:
        return Final(candidate.fit.mixture, candidate.fit.run.rows[0]) if candidate else None

    def _alternate(self, stack: "Stack", proba: Floats, rounds: int) -> tuple[Stacked, list[Pair]]:
        """EM: fit the regressors to the responsibilities, and the noise around their answers."""
        data, best = stack.data, None
        for done in range(1, min(rounds, self.settings.max_iter) + 1):  # noqa: B007
            regressors, answers = self.train(data, proba, stack.tame.min(axis=0) > 0)
            fitter, run = stack.weigh(answers, proba)
            gain = np.inf if best is None else run.score - best[0].score
            # Regressors that learned from their own final rows are right without the stack's correction.
            settled = at_rest(proba, run.proba[0])
            best = (run, fitter, regressors, answers) if best is None or gain > 0 or settled else best
            if converged := settled or bool(gain < GAIN * data.copies.sum()):
                break
            proba = run.proba[0]
        assert best is not None
        run, fitter, regressors, answers = best
        run = stack.enriched(fitter, run)
        return Stacked(regressors, answers, run, converged, done), separation.pairs(fitter, run)


@dataclass(frozen=True, eq=False)
class Stack:
    """Fits of the noise and the gate around given answers."""

    data: Chunk
    sources: Ints
    settings: Settings
    scales: list[Scale]

    @cached_property
    def tame(self) -> Floats:
        """(outputs, rows) 0 where the target is wild on every scale, and else 1."""
        distances = [np.abs(scale.target(self.data.y).z) for scale in self.scales]
        return (np.min(distances, axis=0) < WILD).astype(float)

    def weigh(self, answers: Floats, proba: Floats) -> tuple[Fitter, Run]:
        """The best plain noise, on any of the scales."""
        price = noise.TRANSFORM_GAIN * self.data.copies.sum()
        fits = [self._around(answers, proba, scale) for scale in self.scales]
        return max(fits, key=lambda fit: fit[1].score - price * (fit[0].scales[0].kind != "identity"))

    def enriched(self, fitter: Fitter, run: Run) -> Run:
        fitter = fitter.enriched()
        run = fitter.settle(with_gate(run.mixture, self.settings.gate), rounds=2)
        return noise.choose_intercepts(fitter, noise.choose_tails(fitter, run))

    def _around(self, answers: Floats, proba: Floats, scale: Scale) -> tuple[Fitter, Run]:
        settings, plain = replace(self.settings, expert="linear"), self.data
        data, shape = with_answers(plain, answers, scale), (1, *answers.shape[:2])
        added = self.sources.max(initial=0) + 1 + np.arange(np.prod(shape))
        inputs = Inputs.fit(data.x, data.copies, np.concatenate([self.sources, added]), curved=True)
        lines = ((), *(((source, 0),) for source in added.tolist() if source in inputs.columns))
        experts = Experts(
            scale,
            mean=Surface.zeros(Basis(inputs, lines), shape),
            log_variance=Surface.zeros(Basis(inputs, bounded=True), shape),
            tails=None if settings.family == "gaussian" else np.full((*shape, 1), noise.FIRST_TAILS),
            stray=np.full((1, 1, 1, 1), FIRST_STRAY) if settings.family == "auto" else None,
        )
        gate = Surface.zeros(gate_basis(plain, self.sources, settings.gate == "auto"), shape[:2])
        fitter = Fitter(data, settings, np.random.default_rng(settings.seed), (), [scale], [scale])
        mixture = Mixture(experts, gate)
        for _ in range(2):  # the first pass only sets the noise
            mixture = fitter.restart(mixture, proba[None], self.tame)
        if settings.random_effects is not None and data.sizes is not None:
            slopes = settings.random_effects if isinstance(settings.random_effects, tuple) else ()
            level = np.exp(mixture.experts.log_variance.coef[..., None].mean(axis=1, keepdims=True))
            mixture = mixture.with_experts(
                slopes=slopes, between=FIRST_BETWEEN * level * np.eye(len(slopes) + 1)
            )
        return fitter, fitter.run(mixture, NOISE_STEPS)
