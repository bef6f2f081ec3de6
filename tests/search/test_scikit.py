import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn import config_context
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from deconfuse import MixtureClassifier, MixtureRegressor
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.experts.mixture import INTERRUPTED
from deconfuse.experts.scikit.cross_fitting import Folds, in_own_order
from deconfuse.search import scikit
from deconfuse.search.scikit import UNTRAINED

FOREST = ExtraTreesRegressor(8)  # it reproduces every training row exactly


def board(x):
    return np.sign(np.sin(4 * np.pi * x[:, 0]) * np.sin(4 * np.pi * x[:, 1]))


def lines(x):
    return [2 * x[:, 0], 4 - x[:, 1]]


def draw(functions, n, size, seed=0):
    rng, group = np.random.default_rng(seed), np.arange(n) // size
    x = rng.random((n, 2))
    answers = np.array(functions(x))
    truth = rng.integers(len(answers), size=n)[group]
    y = answers[truth, np.arange(n)] + 0.2 * rng.normal(size=n)
    return Rows(x, y[:, None], group if size > 1 else None), truth


def labels(mixture, rows):
    return mixture.posterior(rows).proba.argmax(axis=1)


def test_functions_that_only_trees_fit_are_found_and_scored_as_on_new_rows():
    (rows, truth), (fresh, _) = (draw(lambda x: [board(x), -board(x)], 1600, 8, seed) for seed in (0, 1))
    mixture = scikit.fit(rows, FOREST, Settings()).mixture
    assert mixture.n_domains == 2
    assert adjusted_rand_score(truth, labels(mixture, rows)) > 0.95
    own, new = (mixture.posterior(some).log_likelihood.mean() for some in (rows, fresh))
    assert own == pytest.approx(new, abs=0.15)


@pytest.mark.parametrize("size", [1, 6])
def test_one_function_with_steps_is_one_domain(size):
    rows, _ = draw(lambda x: [board(x / 2)], 600, size)
    assert scikit.fit(rows, FOREST, Settings()).mixture.n_domains == 1


@pytest.mark.parametrize("count", [1, 3])
def test_a_given_number_of_domains_is_kept(count):
    solution = scikit.fit(draw(lines, 200, 4)[0], LinearRegression(), Settings(n_domains=(count,)))
    assert solution.mixture.n_domains == count
    assert bool(solution.duplicates) == (count == 3)


def test_known_domains_give_the_numbers():
    rows, truth = draw(lines, 200, 4)
    for numbers in (truth, 1 - truth):
        known = replace(rows, known=np.where(rows.group < 8, numbers, -1))
        assert (labels(scikit.fit(known, LinearRegression(), Settings()).mixture, rows) == numbers).all()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "estimator", [make_pipeline(StandardScaler(), LinearRegression()), KNeighborsRegressor(60)]
)
def test_weights_count_whether_or_not_the_estimator_takes_them(estimator, routing):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(600, 1))
    rows = Rows(rng.random((600, 1)), y, weight=np.where(y[:, 0] > 0, 4.0, 1.0))
    with config_context(enable_metadata_routing=routing):
        mixture = scikit.fit(rows, estimator, Settings(n_domains=(1,))).mixture
    assert mixture.predict_all(rows.x).mean() == pytest.approx(
        np.average(y[:, 0], weights=rows.weight), abs=0.1
    )


def test_folds_hold_whole_groups():
    data = in_own_order(draw(lines, 400, 4)[0])
    fold = Folds.of(data, FOREST, Settings()).fold.reshape(-1, 4)
    assert (fold == fold[:, :1]).all()
    assert np.bincount(fold[:, 0]).min() > 12


def test_several_targets_and_a_wild_value():
    rows, truth = draw(lines, 300, 3)
    y = np.hstack([rows.y, 10 + rows.x[:, :1] + 0.1 * np.random.default_rng(1).normal(size=(300, 1))])
    y[0, 0] = 1e6
    mixture = scikit.fit(replace(rows, y=y), LinearRegression(), Settings()).mixture
    answers = np.sort(mixture.predict_all(np.full((1, 2), 0.5))[0], axis=0)
    assert answers == pytest.approx(np.array([[1, 10.5], [3.5, 10.5]]), abs=0.1)
    assert adjusted_rand_score(truth, labels(mixture, replace(rows, y=y))) > 0.95


def test_the_estimator_is_left_alone_and_the_model_pickles_but_is_not_saved(tmp_path):
    (rows, truth), tree = draw(lines, 300, 3), DecisionTreeRegressor()
    y, before = rows.y[:, 0], dict(vars(tree))
    model = MixtureRegressor(expert=tree).fit(rows.x, y, groups=rows.group)
    assert vars(tree) == before
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert (pickle.loads(pickle.dumps(model)).predict_all(rows.x) == model.predict_all(rows.x)).all()
    backwards = MixtureRegressor(expert=tree).fit(rows.x[::-1], y[::-1], groups=rows.group[::-1])
    assert backwards.predict_all(rows.x) == pytest.approx(model.predict_all(rows.x))
    with pytest.raises(InputError, match="joblib"):
        model.save(tmp_path / "model.safetensors")


def test_classifiers_learn_each_task():
    rng = np.random.default_rng(0)
    x, task = rng.normal(size=(600, 2)), rng.integers(2, size=600)
    y = np.where(task, np.where(x[:, 0] > 0, "right", "left"), np.where(x[:, 1] > 0, "up", "down"))
    model = MixtureClassifier(expert=RandomForestClassifier(8)).fit(x, y)
    assert adjusted_rand_score(task, model.labels_) == 1
    assert sorted(model.predict_all([[1.0, -1.0]])[0]) == ["down", "right"]


def stopping(kind, fits):
    """An estimator during whose training, after this many fits, the user presses Ctrl-C."""
    count = itertools.count()

    class Stopping(kind):
        def fit(self, X, y):
            if next(count) == fits:
                raise KeyboardInterrupt
            return super().fit(X, y)

    return Stopping(min_samples_leaf=5)


@pytest.mark.parametrize(("fits", "trained"), [(0, False), (14, True)])
def test_an_interruption_gives_the_functions_found_so_far(fits, trained):
    rows, truth = draw(lines, 600, 6)
    with pytest.warns(UserWarning, match="Interrupted|not been trained"):
        model = MixtureRegressor(expert=stopping(DecisionTreeRegressor, fits)).fit(rows.x, rows.y, rows.group)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert not model.converged_
    assert (UNTRAINED not in str(model.summary().remarks)) == trained


@pytest.mark.parametrize(("fits", "notices"), [(0, (INTERRUPTED, UNTRAINED)), (8, (INTERRUPTED,))])
def test_an_interruption_gives_the_tasks_found_so_far(fits, notices, monkeypatch):
    monkeypatch.setattr(scikit, "at_rest", lambda before, after: False)
    rows, truth = draw(lambda x: [x[:, 0] > 0.5, 2 + (x[:, 1] > 0.5)], 600, 1)
    rows = replace(rows, y=np.where(truth, 2 + (rows.x[:, 1] > 0.5), rows.x[:, 0] > 0.5)[:, None] * 1.0)
    solution = scikit.fit(rows, stopping(DecisionTreeClassifier, fits), Settings(), n_classes=4)
    assert (solution.notices, solution.converged) == (notices, False)
    assert adjusted_rand_score(truth, labels(solution.mixture, rows)) == 1


@pytest.mark.parametrize(
    ("estimator", "settings", "n_classes", "message"),
    [
        (SVC(), Settings(), 2, "no predict_proba"),
        (SVC(), Settings(), None, "no regressor"),
        (FOREST, Settings(family="poisson"), None, "family='poisson'"),
        (FOREST, Settings(criterion="bic"), None, "need coefficients"),
    ],
)
def test_what_an_estimator_cannot_do_is_refused(estimator, settings, n_classes, message):
    with pytest.raises(InputError, match=message):
        scikit.fit(draw(lines, 20, 1)[0], estimator, settings, None, n_classes)


def test_steps_that_a_forest_blurs_are_no_conflict():
    rows, _ = draw(lambda x: [board(x)], 2400, 1)
    assert scikit.fit(rows, ExtraTreesRegressor(16), Settings()).mixture.n_domains == 1
