from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.metrics import mapping_accuracy
from deconfuse.search.labels.learner import fit

X = np.random.default_rng(0).normal(size=(1200, 6))


def sectors(count, plane):
    """A task whose labels are equal slices of one of three planes."""
    angle = np.arctan2(X[:, 2 * plane], X[:, 2 * plane + 1])
    return (angle / (2 * np.pi) % 1 * count).astype(int)


def mixed(tasks, size=1, shares=None):
    group = np.arange(len(X)) // size
    task = np.random.default_rng(1).choice(len(tasks), len(X), p=shares)[group]
    y = np.choose(task, tasks)
    return Rows(X, y[:, None].astype(float), group if size > 1 else None), task


def solve(rows, **settings):
    settings = Settings(**{"expert": "linear"} | settings)
    return fit(rows, np.arange(rows.x.shape[1]), settings, n_classes=int(rows.y.max()) + 1)


def one_task(x, y, group=None):
    return Rows(x, np.asarray(y, float)[:, None], group)


def accuracy(solution, tasks):
    answers = solution.mixture.predict_all(X).argmax(axis=2)
    return mapping_accuracy(np.column_stack(tasks), answers, "zero_one").min()


def label_sets(solution):
    return solution.mixture.experts.describe().classes


SEPARATE = [sectors(3, 0), 3 + sectors(4, 1)]
FLIPPED = [sectors(2, 0), 1 - sectors(2, 0)]
FINDABLE = {
    "three label sets from single rows": ([sectors(2, 0), 2 + sectors(3, 1), 5 + sectors(3, 2)], 1),
    "a shared label from single rows": ([sectors(3, 0), 2 + sectors(3, 1)], 1),
    "shared labels from groups": ([sectors(5, 0), 3 + sectors(5, 1)], 4),
    "a hierarchy from pairs": ([sectors(8, 0), 8 + sectors(4, 0)], 2),
    "opposite raters from pairs": (FLIPPED, 2),
    "three raters": ([sectors(3, plane) for plane in range(3)], 4),
    "two classes swapped by a few raters": (
        [sectors(6, 0), np.array([3, 1, 2, 0, 4, 5])[sectors(6, 0)]],
        150,
    ),
    "raters beside another task": ([*FLIPPED, 2 + sectors(3, 1)], 4),
}


@pytest.mark.parametrize(("tasks", "size"), FINDABLE.values(), ids=FINDABLE)
def test_the_tasks_are_found(tasks, size):
    solution = solve(mixed(tasks, size)[0])
    assert sorted(label_sets(solution)) == sorted(np.unique(task).tolist() for task in tasks)
    assert accuracy(solution, tasks) > 0.9
    assert (solution.converged, solution.duplicates, solution.notices) == (True, [], ())


def test_smooth_experts_find_tasks_that_no_line_can_learn():
    tasks = [1 * (X[:, 0] * X[:, 1] > 0), 2 + (np.hypot(X[:, 2], X[:, 3]) > 1.2)]
    solution = solve(mixed(tasks)[0], expert="smooth")
    assert accuracy(solution, tasks) > 0.88
    assert solution.mixture.experts.describe().shape == ["curve", "curve"]


def single_tasks():
    rng, n = np.random.default_rng(2), len(X)
    noisy = np.where(rng.random(n) < 0.4, rng.integers(6, size=n), sectors(6, 0))
    order, fours = np.argsort(noisy), np.arange(n) // 4
    strictness = rng.normal(0, 0.3, n)[fours]
    return {
        "noisy": one_task(X, noisy),
        "noisy, in groups": one_task(X, noisy, fours),
        "ordinal": one_task(X, np.digitize(X[:, 0] + rng.normal(size=n), [-2, -1, 0, 1, 2])),
        "unpredictable": one_task(X, rng.integers(4, size=n), fours),
        "one label for each group": one_task(X[order], noisy[order], fours),
        "groups of neighbours": one_task(X[(near := np.argsort(sectors(2, 0)))], sectors(6, 0)[near], fours),
        "raters a little apart": one_task(
            X, np.digitize(2 * X[:, 0] + rng.normal(size=n) + strictness, [-1, 1]), fours
        ),
    }


@pytest.mark.parametrize("name", single_tasks())
def test_one_task_stays_one(name):
    assert solve(single_tasks()[name]).mixture.n_domains == 1


def test_two_labels_without_groups_say_what_would_help():
    solution = solve(mixed(FLIPPED)[0])
    assert solution.mixture.n_domains == 1
    assert "two labels" in solution.notices[0]
    assert "groups" in solution.notices[0]


def test_wrong_labels_rank_first_and_right_ones_are_not_flagged():
    x, digit = load_digits(return_X_y=True)
    wrong = np.arange(len(x)) % 20 == 0
    rows = one_task(x, (digit + wrong * np.random.default_rng(0).integers(1, 10, len(x))) % 10)
    posterior = solve(rows).mixture.posterior(rows)
    assert wrong[np.argsort(-posterior.outlier_score)[: wrong.sum()]].mean() > 0.85
    assert posterior.fits_no_domain[wrong].mean() > 0.2
    assert posterior.fits_no_domain[~wrong].mean() < 0.002


def test_domains_are_numbered_by_falling_share_whatever_the_seed_and_the_order():
    rows, _ = mixed(SEPARATE, shares=[0.3, 0.7])
    for seed, order in enumerate([slice(None), slice(None, None, -1)]):
        solution = solve(Rows(rows.x[order], rows.y[order]), seed=seed)
        assert label_sets(solution) == [[3, 4, 5, 6], [0, 1, 2]]
        assert solution.mixture.gate_proba(X[:1])[0] == pytest.approx([0.7, 0.3], abs=0.03)


def test_a_weight_counts_as_copies():
    rows, _ = mixed(SEPARATE)
    weight = 1 + np.arange(len(X)) % 3
    copies = Rows(X.repeat(weight, axis=0), rows.y.repeat(weight, axis=0))
    first, second = (solve(r).mixture.predict_all(X) for r in (replace(rows, weight=weight * 1.0), copies))
    assert first == pytest.approx(second, abs=1e-4)


@pytest.mark.parametrize("tasks", [SEPARATE, FLIPPED], ids=["separate", "flipped"])
@pytest.mark.parametrize("every", [1, 20])
def test_known_domains_keep_their_numbers(tasks, every):
    rows, task = mixed(tasks, shares=[0.35, 0.65])
    solution = solve(replace(rows, known=np.where(np.arange(len(X)) % every == 0, task, -1)))
    assert np.mean(solution.mixture.predict_all(X).argmax(axis=2) == np.column_stack(tasks)) > 0.9


def test_a_domain_is_found_beside_the_only_known_one():
    rows, task = mixed(SEPARATE, shares=[0.3, 0.7])
    solution = solve(replace(rows, known=np.where((task == 0) & (np.arange(len(X)) < 100), 0, -1)))
    assert label_sets(solution) == [[0, 1, 2], [3, 4, 5, 6]]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(("asked", "found"), [((1,), 1), ((3,), 3), ((1, 2, 3), 2), ((3, 4), 3), ((1, 4), 1)])
def test_the_number_of_domains_is_one_of_those_asked_for(asked, found, size):
    solution = solve(mixed(SEPARATE, size)[0], n_domains=asked)
    assert solution.mixture.predict_all(X).shape == (len(X), found, 7)
    assert found in [entry["n_domains"] for entry in solution.selection]
    if found == 3:
        assert len(solution.duplicates) == 1
        assert accuracy(solution, SEPARATE) > 0.9


def test_an_iteration_limit_is_reported():
    solution = solve(mixed(FLIPPED, 4)[0], max_iter=2)
    assert (solution.converged, solution.n_iter) == (False, 2)


AWKWARD = {
    "two rows": one_task(X[:2], [0, 1]),
    "three rows in one group": one_task(X[:3], [0, 1, 2], np.zeros(3, int)),
    "constant inputs": one_task(np.ones((40, 2)), np.arange(40) % 4, np.arange(40) // 5),
    "more columns than rows": one_task(np.tile(X[:12], 5), np.arange(12) % 4, np.arange(12) // 3),
    "a label for each row": one_task(X[:30], np.arange(30)),
    "a code without rows": one_task(X[:60], 2 * sectors(3, 0)[:60]),
}


@pytest.mark.parametrize("n_domains", [None, (3,)])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_give_a_finite_fit(name, n_domains):
    rows = AWKWARD[name]
    mixture = solve(rows, expert="smooth", n_domains=n_domains).mixture
    assert mixture.n_domains == (3 if n_domains else 1)
    assert np.isfinite(mixture.posterior(rows).log_likelihood).all()
    assert mixture.predict_all(rows.x).sum(axis=2) == pytest.approx(1)


def test_units_and_offsets_change_nothing():
    rows, _ = mixed(SEPARATE)
    moved = replace(rows, x=X * 1000 + 1.7e9)
    first, second = (solve(r).mixture.predict_all(r.x) for r in (rows, moved))
    assert np.mean(first.argmax(axis=2) == second.argmax(axis=2)) > 0.995


def test_wrong_labels_are_not_learned_by_heart_from_many_columns():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=400)
    x = 0.4 * rng.normal(size=(3, 300))[truth] + rng.normal(size=(400, 300))
    rows = one_task(x, np.where(np.arange(400) < 5, (truth + 1) % 3, truth))
    assert np.flatnonzero(solve(rows).mixture.posterior(rows).fits_no_domain).tolist() == [0, 1, 2, 3, 4]


def test_an_interruption_gives_the_tasks_found_so_far():
    def interrupt(stage, done):
        if stage == "Fitting all rows":
            raise KeyboardInterrupt

    solution = fit(mixed(SEPARATE)[0], np.arange(6), Settings(), interrupt, n_classes=7)
    assert accuracy(solution, SEPARATE) > 0.85
    assert not solution.converged
    assert solution.notices[0].startswith("Interrupted")


@pytest.mark.parametrize("own_topics", [False, True])
def test_one_of_three_vendors_with_its_labels_backwards_is_set_apart(own_topics):
    rng = np.random.default_rng(2)
    vendor = np.digitize(X[:, 5], [-0.43, 0.43]) if own_topics else rng.integers(3, size=len(X))
    rows = one_task(X, (X[:, 0] + X[:, 1] > 0) ^ (vendor == 1) ^ (rng.random(len(X)) < 0.1), vendor)
    assert (solve(rows).mixture.posterior(rows).domain == (vendor == 1)).all()


def test_a_label_that_is_rare_in_one_domain_and_common_in_the_other_stays_in_both():
    task = np.digitize(X[:, 0], [-1.5, 0.8])
    rows, _ = mixed([task, np.where(task < 2, 1 - task, task)], size=10)
    assert solve(rows).mixture.experts.uses[0].tolist() == [[True] * 3] * 2
