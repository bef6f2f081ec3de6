"""Each method really learns: on an easy problem it does what its kind of model can."""

import numpy as np
import pytest

pytest.importorskip("torch")

from deconfuse import Training
from deconfuse.experiments import measures, methods, splits
from deconfuse.experiments.baselines import meta, multilabel
from deconfuse.experiments.data import Examples
from deconfuse.experiments.description import Run
from deconfuse.experiments.methods import Budget

BUDGET = Budget(Training(hidden=(16,)), epochs=15)


def run(method, split, **options):
    return [Run(split, method(split, 0, **options).answer(split.test), 0, 0)]


@pytest.fixture(scope="module")
def two_tasks():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(800, 2))
    tasks = {"size": np.where(bits[:, 0], "large", "small"), "tone": np.where(bits[:, 1], "dark", "light")}
    return splits.deal(Examples(bits + 0.1 * rng.normal(size=bits.shape), tasks), 0, 2, n_train=600)


@pytest.mark.parametrize(
    "method",
    [
        *(multilabel.prob_con, multilabel.pseudo_label, multilabel.label_propagation),
        *(multilabel.smile, multilabel.full_labels),
    ],
)
def test_a_ranking_lists_both_labels_but_does_not_tell_the_tasks_apart(method, two_tasks):
    runs = run(method, two_tasks, budget=BUDGET)
    assert measures.MODEL_ERROR(runs).max() < 3
    assert "assigned" not in runs[0].arrays


@pytest.mark.parametrize("method", [methods.published, methods.full_tasks])
def test_experts_learn_a_task_each(method, two_tasks):
    runs = run(method, two_tasks, budget=BUDGET)
    assert measures.MAPPING_ACCURACY(runs).min() > 97
    assert measures.ASSIGNMENT_ACCURACY(runs).min() > 97


def test_one_network_learns_the_mean_of_the_curves():
    from_mean, from_nearest = measures.DISTANCES(run(methods.vanilla, splits.curves(0), budget=Budget()))
    assert from_mean < 0.2 < from_nearest


@pytest.mark.parametrize(("method", "steps"), [(meta.maml, 100), (meta.modular, 600)])
def test_meta_learning_helps_to_adapt(method, steps):
    split = splits.curves(0, group_size=meta.EPISODE_ROWS)
    before, after = (measures.SQUARED_ERROR(run(method, split, steps=n)).mean() for n in (0, steps))
    assert after < before / 2
