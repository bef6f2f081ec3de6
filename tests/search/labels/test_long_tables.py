from dataclasses import replace

import numpy as np
import pytest

from deconfuse.core.rows import Rows
from deconfuse.core.sampling import canonical
from deconfuse.core.settings import Settings
from deconfuse.experts.categorical import long_tables, subsampling
from deconfuse.metrics import mapping_accuracy
from deconfuse.search.labels.learner import fit

X = np.random.default_rng(0).normal(size=(30_000, 4))
SEPARATE = [1 * (X[:, 0] > 0), 2 + (X[:, 1] > 0)]
RATERS = [1 * (X[:, 0] > 0), 1 * (X[:, 1] > 0)]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(subsampling, "SEARCH_ROWS", 2_500)
    monkeypatch.setattr(long_tables, "FEATURES", 0)


def mixed(tasks, size=1, shares=(0.3, 0.7)):
    group = np.arange(len(X)) // size
    task = np.random.default_rng(1).choice(len(tasks), len(X), p=shares)[group]
    return Rows(X, np.choose(task, tasks)[:, None] * 1.0, group if size > 1 else None), task


def solve(rows, **settings):
    return fit(
        rows, np.arange(4), Settings(**{"expert": "linear"} | settings), n_classes=int(rows.y.max()) + 1
    )


def accuracy(solution, tasks):
    answers = solution.mixture.predict_all(X).argmax(axis=2)
    return mapping_accuracy(np.column_stack(tasks), answers, "zero_one").min()


@pytest.mark.parametrize(("tasks", "size"), [(SEPARATE, 1), (SEPARATE, 4), (RATERS, 3), (RATERS, 500)])
def test_the_tasks_and_their_shares_are_found(tasks, size):
    rows, task = mixed(tasks, size)
    solution = solve(rows)
    assert (solution.mixture.n_domains, solution.converged) == (2, True)
    assert accuracy(solution, tasks) > 0.995
    assert solution.mixture.gate_proba(X[:1])[0, 0] == pytest.approx(task.mean(), abs=0.03)


def test_curves_learn_from_rows_beyond_the_sample():
    ring = 1 * (np.hypot(X[:, 0], X[:, 1]) > 1.2)
    noisy = np.where(np.arange(len(X)) % 5, ring, 1 - ring)[:, None] * 1.0
    few, many = (solve(Rows(X[:n], noisy[:n]), expert="smooth") for n in (2_500, len(X)))
    assert 1 - accuracy(many, [ring]) < 0.7 * (1 - accuracy(few, [ring]))


def test_a_rare_rater_is_found(monkeypatch):
    monkeypatch.setattr(subsampling, "SEARCH_ROWS", 5_000)
    assert accuracy(solve(mixed(RATERS, 10, (0.98, 0.02))[0]), RATERS) > 0.95


def test_a_rare_known_domain_keeps_its_number():
    rows, task = mixed(SEPARATE)
    solution = solve(replace(rows, known=np.where((task == 0) & (np.arange(len(X)) < 10), 0, -1)))
    assert solution.mixture.experts.describe().classes == [[0, 1], [2, 3]]


@pytest.mark.parametrize("size", [1, 4, 500])
def test_the_order_of_the_rows_changes_nothing(size):
    rows, order = mixed(SEPARATE, size)[0], np.random.default_rng(2).permutation(len(X))
    shuffled = Rows(X[order], rows.y[order], None if size == 1 else rows.group.max() - rows.group[order])
    first, second = (solve(r).mixture.predict_all(X) for r in (rows, shuffled))
    np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("size", [1, 4, 500])
def test_a_sample_has_every_label_and_weights_that_restore_their_shares(size):
    labels = np.digitize(np.arange(len(X)), [1, 100, 6_000])
    rows = replace(mixed(SEPARATE, size)[0], y=np.random.default_rng(3).permutation(labels)[:, None] * 1.0)
    sample = subsampling.fair(canonical(rows), 5_000, np.random.default_rng(0))
    drawn = sample.y[0].astype(int)
    assert len(sample) == pytest.approx(5_000, rel=0.25)
    assert (np.bincount(drawn)[:2] >= [1, 20]).all()
    assert np.bincount(drawn, sample.copies) / sample.copies.sum() == pytest.approx(
        [0, 0, 0.2, 0.8], abs=0.03
    )
