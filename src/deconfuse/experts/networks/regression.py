"""Training one network for each function: from a guide or from annealed starts, and then by EM."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from deconfuse.core.rows import Floats, Rows
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.conclusion import LEAST_SPREAD, spread_on
from deconfuse.experts.networks.experts import NetworkExperts
from deconfuse.experts.networks.online_em import MEMORY, OnlineEM
from deconfuse.experts.networks.trainer import LEAST_EPOCHS, Schedule, Trainer, epochs_for
from deconfuse.training import Recipe

# Twice the steps of OSL, since these networks must win on rows that they have not seen.
SCHEDULE = Schedule(steps=1_000, rate=0.01)
# Until this share of the steps, a network that the annealing left spare is given the worst episodes.
RESEEDING = 0.6


def train(
    rows: Rows, recipe: Recipe, count: int, length: float, guide: Floats | None
) -> tuple[OnlineEM, NetworkExperts]:
    """Networks that start from a guide (rows, domains), or else from stacked, annealed starts. Then EM."""
    epochs = length * (recipe.epochs or max(epochs_for(SCHEDULE.steps, rows), LEAST_EPOCHS))
    recipe = replace(recipe, n_domains=count, epochs=epochs)
    if guide is not None:
        recipe = replace(recipe, n_init=1, training=replace(recipe.training, anneal=0))
    trainer = Trainer(rows, recipe, None, SCHEDULE)
    em, noise = OnlineEM(trainer, count, guide), Noise(trainer.coding.n_outputs)
    for step in trainer.warm_up() if guide is None else ():
        trainer.train_on(step, trainer.choose(step))
    for step in trainer.steps():
        if step.sharpness is not None or trainer.n_starts > 1:
            trainer.train_on(step, trainer.choose(step))
            continue
        losses, sizes = trainer.losses(step)[0], step.send(step.episodes.mass)
        members = em.infer(step, noise.log_likelihood(losses, sizes))
        noise.update(members, losses, sizes)
        if trainer.retired and trainer.done < RESEEDING:
            _reseed(members, losses / sizes, trainer.retired, step)
        trainer.train_on(step, members)
    experts = NetworkExperts.of(trainer.trained())
    return em, replace(experts, spread=spread_on(experts, trainer.episodes, em.last))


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
