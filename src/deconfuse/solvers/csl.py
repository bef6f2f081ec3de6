"""CSL-Net, of "Task Understanding from Confusing Multi-task Data": nets that teach each other in turn."""

from dataclasses import replace
from itertools import chain

from torch import Tensor

from deconfuse.mixture import Solution
from deconfuse.networks.assigners import DeconfusingNet, task_logits
from deconfuse.networks.devices import seeded
from deconfuse.networks.learner import Learner
from deconfuse.networks.stack import Stack
from deconfuse.rows import Rows
from deconfuse.settings import Progress
from deconfuse.solvers.conclusion import conclude
from deconfuse.solvers.course import Course, Pace
from deconfuse.solvers.steps import Step
from deconfuse.training import Recipe

# The deconfusing net trails the mapping nets, and keeps up only if they move more slowly than in OSL.
PACE = Pace(steps=1_500, rate=0.01 / 3)


def fit(rows: Rows, recipe: Recipe, progress: Progress | None = None) -> Solution:
    with seeded(recipe.seed, recipe.device):
        course = Course(rows, recipe, progress, PACE)
        blueprint = replace(course.built_in, n_outputs=recipe.n_domains * (course.coding.n_outputs + 1))
        deconfuser = course.enrol(Stack.new(blueprint, course.n_starts))
        with course.until_interrupted():
            for step in chain(course.warm_up(), course.steps()):
                shares = course.choose(step)
                _teach_deconfuser(deconfuser, step, shares)
                # While the domains are still taking shape, the net's lag blurs them, so it only listens.
                if step.sharpness is None:
                    shares = course.share(_log_odds(course, deconfuser, step), step)
                course.teach(step, shares)
        net = DeconfusingNet(course.trained(deconfuser, blueprint), list(range(recipe.n_domains)))
        return conclude(course, net)


def _teach_deconfuser(deconfuser: Learner, step: Step, shares: Tensor) -> None:
    """One step towards the mapping nets' own choice (starts, domains, episodes)."""
    wanted = step.to_rows(shares).float().mT

    def loss(outputs: Tensor) -> Tensor:
        logits = task_logits(outputs, step.y)
        if deconfuser.training.deconfusing_loss == "squared":
            return (logits.softmax(dim=-1) - wanted).square().sum(dim=-1)
        return -(logits.log_softmax(dim=-1) * wanted).sum(dim=-1)

    deconfuser.learn(step.x, loss, step.row_weight.expand(len(shares), -1), step.rate)


def _log_odds(course: Course, deconfuser: Learner, step: Step) -> Tensor:
    """(starts, domains, episodes)"""
    logits = task_logits(deconfuser.look(step.x), step.y).mT
    course.watch(logits)
    return step.total(logits)
