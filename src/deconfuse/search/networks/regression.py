"""Find the functions in mixed numbers with one network for each.

Smooth experts make the first proposal. Annealed networks challenge it on held-out groups, with as many
domains, fewer and more. The winner's domains are then learned from all rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import seeded
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.mixture import INTERRUPTED, Mixture, Solution, constant_gate
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.conclusion import (
    IDLE_SHARE,
    LEAST_SPREAD,
    numbering,
    spread_of,
    uninterrupted,
)
from deconfuse.experts.networks.experts import NetworkExperts
from deconfuse.experts.networks.holdout import deal, long_enough, part
from deconfuse.experts.networks.online_em import MEMORY, ROUNDS, Membership, posterior
from deconfuse.experts.networks.trainer import LEAST_EPOCHS, Schedule, Trainer, epochs_for
from deconfuse.search.penalised import learner
from deconfuse.training import Recipe

# Twice the steps of OSL, since these networks must win on rows that they have not seen.
SCHEDULE = Schedule(steps=1_000, rate=0.01)
# A challenger must gain this many standard errors on the held-out groups, being the best of several.
LEAST_DEVIATIONS = 3.0
# Two networks may gain nothing on three functions, so the search goes on past this many failures.
PATIENCE = 1
# Until this share of the steps, a network that the annealing left spare is given the worst episodes.
RESEEDING = 0.6


@dataclass(frozen=True, eq=False)
class Trial:
    """Networks, with the shares and the noise that they have on the held-out groups."""

    mixture: Mixture[NetworkExperts]
    scores: Floats  # (held-out groups,) log-likelihoods, times their weights

    @property
    def count(self) -> int:
        return self.mixture.n_domains

    @property
    def score(self) -> float:
        return float(self.scores.sum())

    def beats(self, other: "Trial") -> bool:
        gains = self.scores - other.scores
        return bool(gains.sum() > LEAST_DEVIATIONS * gains.std() * np.sqrt(len(gains)))


def fit(rows: Rows, sources: Ints, settings: Settings, progress: Progress | None, recipe: Recipe) -> Solution:
    report = progress or (lambda stage, done: None)
    n_known = Chunk.of(rows, slice(None)).n_known
    allowed = settings.allowed(n_known)
    report("Fitting smooth experts", 0.0)
    smooth, guide = None, None
    if recipe.image_shape is None:
        smooth = uninterrupted(learner.fit(rows, sources, settings))
        seen = smooth.mixture.posterior(rows)
        tame = _tame(rows.y, seen.fits_no_domain)
        rows, guide = part(rows, tame), seen.proba[tame]

    with seeded(recipe.seed, recipe.device):
        report("Comparing networks", 0.2)
        held = deal(rows, recipe) == 0
        bench = Bench(part(rows, ~held), part(rows, held), recipe, settings.seed)
        count, start = (min(allowed), None) if guide is None else (guide.shape[1], guide[~held])
        first, length = long_enough(lambda length: bench.trial(count, length, start), lambda t: t.score)
        chosen, tried = first, {first.count: first}
        try:
            for winner in _challenge(bench, first, allowed, guide is not None, tried):
                chosen = winner
            if chosen is not first or guide is None:
                guide = chosen.mixture.posterior(rows).proba
            report("Fitting all rows", 0.8)
            membership, experts = _train(rows, recipe, chosen.count, length if chosen is first else 1, guide)
        except KeyboardInterrupt:
            return Solution(bench.numbered(chosen), False, 0, notices=(INTERRUPTED,))
    selection = [{"n_domains": k, "held_out_log_likelihood": tried[k].score} for k in sorted(tried)]
    duplicates = smooth.duplicates if smooth and chosen is first else []
    found = Solution(chosen.mixture, True, 0, selection, duplicates)
    # A network's own rows understate its noise.
    return membership.conclude(experts, found, least_spread=chosen.mixture.experts.spread)


@dataclass(frozen=True, eq=False)
class Bench:
    learning: Rows
    held: Rows
    recipe: Recipe
    seed: int

    def trial(self, count: int, length: float = 1, guide: Floats | None = None) -> Trial:
        membership, experts = _train(self.learning, self.recipe, count, length, guide)
        groups, shares = _groups(self.held), membership.counts
        for _ in range(ROUNDS):
            members, scores = posterior(experts.evaluate(groups).log_likelihood, shares, groups)
            # A spread never falls below that on the training rows, or it could close in on one held-out row.
            experts = replace(experts, spread=np.maximum(experts.spread, _spread(experts, groups, members)))
        gate = constant_gate(shares.clip(IDLE_SHARE) / shares.sum())
        return Trial(Mixture(experts, gate), scores * groups.weight)

    def conflicts(self, trial: Trial) -> bool:
        """Whether the search counts as many domains on the held-out groups, given the networks' answers.

        Likelihood alone would spend networks on skewed noise, or on groups that fan out.
        """
        answers = trial.mixture.predict_all(self.held.x).reshape(len(self.held.x), -1)
        settings = Settings(expert="linear", seed=self.seed)
        found = learner.fit(replace(self.held, x=answers), np.arange(answers.shape[1]), settings)
        return uninterrupted(found).mixture.n_domains >= trial.count

    def numbered(self, trial: Trial) -> Mixture[NetworkExperts]:
        groups, mixture = _groups(self.learning), trial.mixture
        shares = mixture.gate_proba(groups.x[:1])[0]
        return mixture.domains(numbering(shares, mixture.experts.predict(groups)[0], groups))


def _groups(rows: Rows) -> Chunk:
    return Chunk.of(rows, rows.order_by_group())


def _challenge(
    bench: Bench, first: Trial, allowed: tuple[int, ...], guided: bool, tried: dict[int, Trial]
) -> Iterator[Trial]:
    """Each trial that takes the lead. `tried` is given the best for each number of domains."""
    best = first
    if guided and first.count > 1 and (rival := bench.trial(first.count)).beats(first):
        best = tried[first.count] = rival
        yield best
    for count in reversed([k for k in allowed if k < first.count]):
        trial = tried[count] = bench.trial(count)
        if not trial.beats(best):
            break
        yield (best := trial)
    failures = 0
    for count in (k for k in allowed if k > first.count):
        trial = tried[count] = bench.trial(count)
        if trial.beats(best):
            best, failures = trial, 0
            if bench.conflicts(trial):
                yield trial
        elif (failures := failures + 1) > PATIENCE:
            break


def _train(
    rows: Rows, recipe: Recipe, count: int, length: float, guide: Floats | None
) -> tuple[Membership, NetworkExperts]:
    """Networks that start from a guide (rows, domains), or else from stacked, annealed starts. Then EM."""
    epochs = length * (recipe.epochs or max(epochs_for(SCHEDULE.steps, rows), LEAST_EPOCHS))
    recipe = replace(recipe, n_domains=count, epochs=epochs)
    if guide is not None:
        recipe = replace(recipe, n_init=1, training=replace(recipe.training, anneal=0))
    trainer = Trainer(rows, recipe, None, SCHEDULE)
    membership, noise = Membership(trainer, count, guide), Noise(trainer.coding.n_outputs)
    for step in trainer.warm_up() if guide is None else ():
        trainer.train_on(step, trainer.choose(step))
    for step in trainer.steps():
        if step.sharpness is not None or trainer.n_starts > 1:
            trainer.train_on(step, trainer.choose(step))
            continue
        losses, sizes = trainer.losses(step)[0], step.send(step.episodes.mass)
        members = membership.infer(step, noise.log_likelihood(losses, sizes))
        noise.update(members, losses, sizes)
        if trainer.retired and trainer.done < RESEEDING:
            _reseed(members, losses / sizes, trainer.retired, step)
        trainer.train_on(step, members)
    experts = NetworkExperts.of(trainer.trained())
    return membership, replace(experts, spread=_spread(experts, trainer.episodes, membership.last))


class Noise:
    """Each domain's variance of late, from losses (domains, episodes) and sizes (episodes,)."""

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.totals: tuple[Tensor, Tensor] | None = None  # (domains,) of squares and of rows

    def log_likelihood(self, losses: Tensor, sizes: Tensor) -> Tensor:
        if self.totals is None:
            variance = losses.amin(dim=0).sum() / sizes.sum()
        else:  # with one row's worth of the pooled variance, for a domain that has had none
            squares, mass = self.totals
            variance = ((squares + squares.sum() / mass.sum()) / (mass + 1))[:, None]
        variance = variance.clamp(min=LEAST_SPREAD**2)
        return (losses / variance).addcmul_(sizes, variance.log()).mul_(-self.n_outputs / 2)

    def update(self, members: Tensor, losses: Tensor, sizes: Tensor) -> None:
        squares, mass = (members * losses).sum(dim=1), members @ sizes
        if self.totals is not None:
            squares, mass = (
                squares.add_(self.totals[0], alpha=MEMORY),
                mass.add_(self.totals[1], alpha=MEMORY),
            )
        self.totals = squares, mass


def _reseed(members: Tensor, losses: Tensor, spare: list[int], step: Batch) -> None:
    """Give the first spare network half its due of the episodes: those that the others fit worst."""
    known, live = step.episodes.known, np.setdiff1d(range(len(members)), spare)
    free = step.send(np.arange(len(step.index)) if known is None else np.flatnonzero(known < 0))
    misfit = losses[step.send(live)].amin(dim=0)[free]
    worst = free[misfit.topk(-(-len(free) // (2 * len(members)))).indices]
    members.index_fill_(1, worst, 0)[spare[0]].zero_().index_fill_(0, worst, 1)


def _spread(experts: NetworkExperts, groups: Chunk, members: Floats) -> Floats:
    return spread_of(experts, groups, groups.to_rows(members) * groups.copies)


def _tame(y: Floats, stray: np.ndarray) -> np.ndarray:
    """All rows but the strays that lie far outside the range of the rest, whose squares would drown them."""
    if stray.all():
        return stray
    low, high = y[~stray].min(axis=0), y[~stray].max(axis=0)
    return ((2 * low - high <= y) & (y <= 2 * high - low) | (low == high)).all(axis=1)
