"""Algorithm 1 of "Subjective Learning for Open-Ended Data": an episode trains the network that fits it."""

from itertools import chain

from deconfuse.core.devices import seeded
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Progress
from deconfuse.experts.mixture import Solution
from deconfuse.experts.networks.assigners import LeastLoss
from deconfuse.experts.networks.conclusion import conclude
from deconfuse.experts.networks.trainer import Schedule, Trainer
from deconfuse.training import Recipe

# With 300 steps the three curves were recovered on seven seeds in ten; with these, on nine.
SCHEDULE = Schedule(steps=500, rate=0.01)


def fit(rows: Rows, recipe: Recipe, progress: Progress | None = None) -> Solution:
    with seeded(recipe.seed, recipe.device):
        trainer = Trainer(rows, recipe, progress, SCHEDULE)
        with trainer.until_interrupted():
            for step in chain(trainer.warm_up(), trainer.steps()):
                trainer.train_on(step, trainer.choose(step))
        return conclude(trainer, LeastLoss())
