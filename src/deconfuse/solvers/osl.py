"""Algorithm 1 of "Subjective Learning for Open-Ended Data": an episode trains the network that fits it."""

from itertools import chain

from deconfuse.mixture import Solution
from deconfuse.networks.assigners import LeastLoss
from deconfuse.networks.devices import find_device, seeded
from deconfuse.rows import Rows
from deconfuse.settings import Progress
from deconfuse.solvers.conclusion import conclude
from deconfuse.solvers.course import Course, Pace
from deconfuse.training import Recipe

# A small MLP's step costs mostly overhead, so few large ones are quickest. These recovered the three curves
# on 37 seeds of 40. With 500 steps of 64 rows it was 39, in a third more time.
PACE = Pace(steps=340, rate=0.01, rows=128, anneal=0.3)


def fit(rows: Rows, recipe: Recipe, progress: Progress | None = None) -> Solution:
    with seeded(recipe.seed, find_device(recipe.device)):
        course = Course(rows, recipe, progress, PACE)
        for step in chain(course.warm_up(), course.steps()):
            course.teach(step, course.choose(step))
        return conclude(course, LeastLoss())
