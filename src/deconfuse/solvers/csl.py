"""CSL-Net, of "Task Understanding from Confusing Multi-task Data": nets that teach each other in turn."""

from dataclasses import replace
from itertools import chain

from torch import Tensor

from deconfuse.core.devices import seeded
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Progress
from deconfuse.experts.mixture import Solution
from deconfuse.experts.networks.assigners import DeconfusingNet, task_logits
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.conclusion import conclude
from deconfuse.experts.networks.optimiser import Optimiser
from deconfuse.experts.networks.stack import Stack
from deconfuse.experts.networks.trainer import Schedule, Trainer
from deconfuse.training import Recipe

# The deconfusing net trails the mapping nets, and keeps up only if they move more slowly than in OSL.
SCHEDULE = Schedule(steps=1_500, rate=0.01 / 3)


def fit(rows: Rows, recipe: Recipe, progress: Progress | None = None) -> Solution:
    with seeded(recipe.seed, recipe.device):
        trainer = Trainer(rows, recipe, progress, SCHEDULE)
        blueprint = replace(trainer.built_in, n_outputs=recipe.n_domains * (trainer.coding.n_outputs + 1))
        deconfuser = trainer.add(Stack.new(blueprint, trainer.n_starts))
        with trainer.until_interrupted():
            for step in chain(trainer.warm_up(), trainer.steps()):
                shares = trainer.choose(step)
                _train_deconfuser(deconfuser, step, shares)
                # While the domains are still taking shape, the net's lag blurs them, so it is not followed.
                if step.sharpness is None:
                    logits = task_logits(deconfuser.forward(step.x), step.y).mT
                    trainer.watch(logits)
                    shares = trainer.share(step.total(logits), step)
                trainer.train_on(step, shares)
        net = DeconfusingNet(trainer.trained(deconfuser, blueprint), list(range(recipe.n_domains)))
        return conclude(trainer, net)


def _train_deconfuser(deconfuser: Optimiser, step: Batch, shares: Tensor) -> None:
    """One step towards the mapping nets' own choice (starts, domains, episodes)."""
    wanted = step.to_rows(shares).float().mT

    def loss(outputs: Tensor) -> Tensor:
        logits = task_logits(outputs, step.y)
        if deconfuser.training.deconfusing_loss == "squared":
            return (logits.softmax(dim=-1) - wanted).square().sum(dim=-1)
        return -(logits.log_softmax(dim=-1) * wanted).sum(dim=-1)

    deconfuser.learn(step.x, loss, step.row_weight.expand(len(shares), -1), step.rate)
