"""EM with a borrowed regressor: its held-out answers become the inputs of linear experts.

So the noise, the gate, the groups' effects and the conflict test are those of the ordinary search.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import Settings
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised import noise
from deconfuse.experts.penalised.basis import Basis, Inputs
from deconfuse.experts.penalised.em import Run
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.fitter import Fitter
from deconfuse.experts.penalised.scale import Scale
from deconfuse.experts.penalised.start import gate_basis, with_gate
from deconfuse.experts.penalised.surface import Surface
from deconfuse.experts.scikit.cross_fitting import Folds
from deconfuse.experts.scikit.experts import CrossFit, with_answers
from deconfuse.search.penalised.choose import Rung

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


@dataclass(frozen=True, eq=False)
class Trial:
    cross_fit: CrossFit
    answers: Floats  # (domains, outputs, rows) held out, in the units of y
    rung: Rung  # of the linear experts
    converged: bool
    n_rounds: int

    @property
    def count(self) -> int:
        return self.rung.count

    @property
    def proba(self) -> Floats:
        return self.rung.run.proba[0]

    @property
    def score(self) -> float:
        return self.rung.run.score


@dataclass(frozen=True, eq=False)
class Trainer:
    folds: Folds
    sources: Ints
    settings: Settings
    scales: list[Scale]

    def trial(self, proba: Floats, rounds: int = ROUNDS) -> Trial:
        """Start from the probabilities (domains, groups)."""
        data, best = self.folds.data, None
        for done in range(1, min(rounds, self.settings.max_iter) + 1):  # noqa: B007
            cross_fit, answers = self.folds.fit(proba, self._tame.min(axis=0) > 0)
            fitter, run = self._weigh(answers, proba)
            gain = np.inf if best is None else run.score - best[0].score
            best = (run, fitter, cross_fit, answers) if best is None or gain > 0 else best
            if converged := at_rest(proba, run.proba[0]) or bool(gain < GAIN * data.copies.sum()):
                break
            proba = run.proba[0]
        assert best is not None
        run, fitter, cross_fit, answers = best
        fitter = fitter.enriched()
        run = noise.choose_tails(fitter, fitter.settle(with_gate(run.mixture, self.settings.gate), rounds=2))
        return Trial(
            cross_fit, answers, Rung.of(fitter, noise.choose_intercepts(fitter, run)), converged, done
        )

    @cached_property
    def _tame(self) -> Floats:
        """(outputs, rows) 0 where the target is wild on every scale, and else 1."""
        distances = [np.abs(scale.target(self.folds.data.y).z) for scale in self.scales]
        return (np.min(distances, axis=0) < WILD).astype(float)

    def _weigh(self, answers: Floats, proba: Floats) -> tuple[Fitter, Run]:
        """The best noise around the answers, on any of the scales."""
        price = noise.TRANSFORM_GAIN * self.folds.data.copies.sum()
        fits = [self._around(answers, proba, scale) for scale in self.scales]
        return max(fits, key=lambda fit: fit[1].score - price * (fit[0].scales[0].kind != "identity"))

    def _around(self, answers: Floats, proba: Floats, scale: Scale) -> tuple[Fitter, Run]:
        settings, plain = replace(self.settings, expert="linear"), self.folds.data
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
            mixture = fitter.restart(mixture, proba[None], self._tame)
        if settings.random_effects is not None and data.sizes is not None:
            slopes = settings.random_effects if isinstance(settings.random_effects, tuple) else ()
            level = np.exp(mixture.experts.log_variance.coef[..., None].mean(axis=1, keepdims=True))
            mixture = mixture.with_experts(
                slopes=slopes, between=FIRST_BETWEEN * level * np.eye(len(slopes) + 1)
            )
        return fitter, fitter.run(mixture, NOISE_STEPS)
