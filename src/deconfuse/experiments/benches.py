"""The image data sets with the budgets of their methods. Both papers use them, and so share their runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from deconfuse.experiments import data, methods, splits
from deconfuse.experiments.description import Fitted, Row, Setup
from deconfuse.experiments.methods import Budget
from deconfuse.experiments.splits import Split
from deconfuse.training import Training

DEFAULT = "deconfuse, K not given"

QUICK_IMAGES, QUICK_EPOCHS = 600, 3
MNIST_EPOCHS = 3  # the solvers' own number for 60,000 images
# ProbCon stops gaining by about then. On CIFAR-100 it needs a decay, or it learns each one label by heart.
FASHION_EPOCHS, CIFAR_EPOCHS, CIFAR_DECAY = 10, 6, 0.003
# On a backbone's vectors a step costs mostly the optimiser's update, so large steps are nearly free.
STEP_ROWS = 256
# For networks that must divide the labels among themselves without groups. With Adam or centred vectors they
# mostly fail to. Plain SGD on the raw vectors first learns what all inputs share.
PLAIN_SGD = Training(optimizer="sgd", learning_rate=0.01, standardise=False)


@dataclass(frozen=True)
class Bench:
    """All networks train for the same epochs, each method with the optimiser that suits it."""

    split: Callable[[int], Split]
    budget: Budget  # of the baselines and the oracles
    solver_budget: Budget  # of OSL and CSL
    default_epochs: int | None = None  # where the default solver trains networks

    def row(self, label: str, method: Callable[..., Fitted], **options: Any) -> Row:
        return Row(label, self.split, partial(method, **{"budget": self.budget} | options))

    def solver(self, label: str, solver: str, shots: int = 0, **changes: Any) -> Row:
        budget = replace(self.solver_budget, training=replace(self.solver_budget.training, **changes))
        return self.row(label, methods.published, budget=budget, solver=solver, shots=shots)

    @property
    def default(self) -> Row:
        return Row(DEFAULT, self.split, partial(methods.default, epochs=self.default_epochs))


def colored_mnist(setup: Setup) -> Bench:
    digits = splits.some(data.MNIST.load(setup.data, setup.notify), setup.size(None, QUICK_IMAGES))
    budget = Budget(epochs=MNIST_EPOCHS)
    return Bench(partial(splits.deal, splits.coloured(digits)), budget, budget, MNIST_EPOCHS)


def fashion(setup: Setup) -> Bench:
    budget = Budget(Training(episodes_per_step=STEP_ROWS), setup.size(FASHION_EPOCHS, QUICK_EPOCHS))
    solver_budget = replace(budget, training=replace(PLAIN_SGD, episodes_per_step=STEP_ROWS))
    return Bench(partial(splits.deal_fashion, _vectors(data.FASHION, setup)), budget, solver_budget)


def concept_shift(setup: Setup, group_size: int) -> Bench:
    examples = splits.shifted(_vectors(data.FASHION, setup))
    training = Training(episodes_per_step=STEP_ROWS // group_size)
    budget = Budget(training, setup.size(FASHION_EPOCHS, QUICK_EPOCHS))
    return Bench(partial(splits.deal_fashion, examples, group_size=group_size), budget, budget)


def cifar100(setup: Setup, group_size: int) -> Bench:
    training = Training(episodes_per_step=STEP_ROWS // group_size, weight_decay=CIFAR_DECAY)
    budget = Budget(training, setup.size(CIFAR_EPOCHS, QUICK_EPOCHS))
    return Bench(partial(splits.deal, _vectors(data.CIFAR100, setup), group_size=group_size), budget, budget)


def _vectors(source: data.Source[data.Examples], setup: Setup) -> data.Examples:
    images = splits.some(source.load(setup.data, setup.notify), setup.size(None, QUICK_IMAGES))
    vectors, notices = splits.embedded(images, setup.backbone)
    for notice in notices:
        setup.notify(notice)
    return vectors
