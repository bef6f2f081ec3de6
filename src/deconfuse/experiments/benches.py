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

QUICK_IMAGES = 600
# On a backbone's vectors a step costs mostly the optimiser's update, so large steps are nearly free.
STEP_ROWS = 256
# For networks that must agree on a split of the labels. Adam on centred vectors lets each region of the
# inputs split its own way; plain steps on the vectors as they are learn first what all inputs share.
PARTING = Training(optimizer="sgd", learning_rate=0.01, standardise=False)


@dataclass(frozen=True)
class Bench:
    """All networks train for the same epochs, each method with the optimiser that suits it."""

    split: Callable[[int], Split]
    budget: Budget  # of the baselines and the oracles
    parting: Budget  # of OSL and CSL
    default_epochs: int | None = None  # where the default solver trains networks

    def row(self, label: str, method: Callable[..., Fitted], **options: Any) -> Row:
        return Row(label, self.split, partial(method, **{"budget": self.budget} | options))

    def solver(self, label: str, solver: str, shots: int = 0, **changes: Any) -> Row:
        budget = replace(self.parting, training=replace(self.parting.training, **changes))
        return self.row(label, methods.published, budget=budget, solver=solver, shots=shots)

    @property
    def default(self) -> Row:
        return Row(DEFAULT, self.split, partial(methods.default, epochs=self.default_epochs))


def colored_mnist(setup: Setup) -> Bench:
    digits = splits.some(data.MNIST.load(setup.data, setup.notify), setup.size(None, QUICK_IMAGES))
    # The solvers' own number of epochs for 60,000 images.
    budget = Budget(epochs=3)
    return Bench(partial(splits.deal, splits.coloured(digits)), budget, budget, default_epochs=3)


def fashion(setup: Setup) -> Bench:
    return _on_vectors(setup, partial(splits.deal_fashion, _vectors(data.FASHION, setup)), 1)


def concept_shift(setup: Setup, group_size: int) -> Bench:
    examples = splits.shifted(_vectors(data.FASHION, setup))
    bench = _on_vectors(setup, partial(splits.deal_fashion, examples, group_size=group_size), group_size)
    return replace(bench, parting=bench.budget)  # the groups hold the split together, and Adam fits better


def cifar100(setup: Setup, group_size: int) -> Bench:
    split = partial(splits.deal, _vectors(data.CIFAR100, setup), group_size=group_size)
    return _on_vectors(setup, split, group_size)


def _vectors(source: data.Source[data.Examples], setup: Setup) -> data.Examples:
    images = splits.some(source.load(setup.data, setup.notify), setup.size(None, QUICK_IMAGES))
    vectors, notices = splits.embedded(images, setup.backbone)
    for notice in notices:
        setup.notify(notice)
    return vectors


def _on_vectors(setup: Setup, split: Callable[[int], Split], group_size: int) -> Bench:
    # After ten epochs the single networks begin to learn each image's one label by heart.
    steps, epochs = STEP_ROWS // group_size, setup.size(10, 3)
    parting = replace(PARTING, episodes_per_step=steps)
    return Bench(split, Budget(Training(episodes_per_step=steps), epochs), Budget(parting, epochs))
