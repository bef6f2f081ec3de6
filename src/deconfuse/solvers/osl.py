"""Algorithm 1 of "Subjective Learning for Open-Ended Data": an episode trains the network that fits it."""

from itertools import chain

from deconfuse.mixture import Solution
from deconfuse.networks.assigners import LeastLoss
from deconfuse.networks.devices import seeded
from deconfuse.rows import Rows
from deconfuse.settings import Progress
from deconfuse.solvers.conclusion import conclude
from deconfuse.solvers.course import Course, Pace
from deconfuse.training import Recipe

# With 300 steps the three curves were recovered on seven seeds in ten; with these, on nine.
PACE = Pace(steps=500, rate=0.01)


def fit(rows: Rows, recipe: Recipe, progress: Progress | None = None) -> Solution:
    with seeded(recipe.seed, recipe.device):
        course = Course(rows, recipe, progress, PACE)
        with course.until_interrupted():
            for step in chain(course.warm_up(), course.steps()):
                course.teach(step, course.choose(step))
        return conclude(course, LeastLoss())
