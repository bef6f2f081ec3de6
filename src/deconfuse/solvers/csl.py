"""CSL-Net, of "Task Understanding from Confusing Multi-task Data": nets that teach each other in turn."""

from dataclasses import replace
from itertools import chain

import numpy as np

from deconfuse.mixture import Solution
from deconfuse.networks.assigners import DeconfusingNet, task_logits
from deconfuse.networks.devices import find_device, seeded
from deconfuse.networks.learner import Learner, Tensor
from deconfuse.networks.stack import Stack
from deconfuse.rows import Floats, Rows
from deconfuse.settings import Progress
from deconfuse.solvers.conclusion import conclude
from deconfuse.solvers.course import Course, Pace, Step
from deconfuse.training import Recipe

# The deconfusing net trails the mapping nets, and keeps up only if they move more slowly than in OSL.
PACE = Pace(steps=1_500, rate=0.01 / 3)


def fit(rows: Rows, recipe: Recipe, progress: Progress | None = None) -> Solution:
    with seeded(recipe.seed, find_device(recipe.device)):
        course = Course(rows, recipe, progress, PACE)
        blueprint = replace(course.built_in, n_outputs=recipe.n_domains * (course.coding.n_outputs + 1))
        deconfuser = course.enrol(Stack.new(blueprint, course.n_starts))
        for step in chain(course.warm_up(), course.steps()):
            shares = course.choose(step)
            _teach_deconfuser(deconfuser, step, shares)
            # While the domains are still taking shape, the net's lag blurs them, so it only listens.
            if step.sharpness is None:
                shares = course.share(_log_odds(course, deconfuser, step), step)
            course.teach(step, shares)
        net = DeconfusingNet(course.at_rest(deconfuser, blueprint), list(range(recipe.n_domains)))
        return conclude(course, net)


def _teach_deconfuser(deconfuser: Learner, step: Step, shares: Floats) -> None:
    """One step towards the mapping nets' own choice (starts, domains, episodes)."""
    wanted = step.x.new_tensor(step.episodes.to_rows(shares)).mT

    def loss(outputs: Tensor) -> Tensor:
        logits = task_logits(outputs, step.y)
        if deconfuser.training.deconfusing_loss == "squared":
            return (logits.softmax(dim=-1) - wanted).square().sum(dim=-1)
        return -(logits.log_softmax(dim=-1) * wanted).sum(dim=-1)

    deconfuser.learn(step.x, loss, np.tile(step.row_weight, (len(shares), 1)), step.rate)


def _log_odds(course: Course, deconfuser: Learner, step: Step) -> Floats:
    """(starts, domains, episodes)"""
    logits = task_logits(deconfuser.look(step.x), step.y).mT.cpu().numpy().astype(float)
    course.check(logits)
    return step.episodes.total(logits)
