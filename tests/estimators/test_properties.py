"""What must not change a fit, on seeded tables with two inputs and two conflicting functions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from deconfuse import MixtureClassifier, MixtureRegressor

N = 300

cases = pytest.mark.parametrize(("seed", "grouped"), [(0, True), (1, False), (2, False)])


@cache
def fitted(seed, grouped):
    rng = np.random.default_rng(seed)
    groups = np.arange(N) // 3
    domain = (rng.random(N) < 0.35)[groups]
    a, b = rng.uniform(-2, 2, (2, N))
    y = np.where(domain, np.sin(2 * a) - b, a + 0.5 * b + 1) + rng.normal(0, 0.15, N)
    X, groups = pd.DataFrame({"a": a, "b": b}), groups if grouped else None
    model = MixtureRegressor().fit(X, y, groups)
    assert model.n_domains_ == 2
    return X, y, groups, model


def assert_same(model, other, X, other_X, rows=slice(None), scale=1.0, shift=0.0):
    np.testing.assert_array_equal(other.labels_, model.labels_[rows])
    np.testing.assert_allclose((other.predict_all(other_X) - shift) / scale, model.predict_all(X), atol=1e-3)
    assert other.log_likelihood_ + N * np.log(scale) == pytest.approx(model.log_likelihood_, abs=0.01)


@cases
def test_row_order(seed, grouped):
    X, y, groups, model = fitted(seed, grouped)
    rows = np.random.default_rng(seed).permutation(N)
    other = MixtureRegressor().fit(X.iloc[rows], y[rows], groups[rows] if grouped else None)
    assert_same(model, other, X, X, rows)


@cases
def test_column_order(seed, grouped):
    X, y, groups, model = fitted(seed, grouped)
    assert_same(model, MixtureRegressor().fit(X[["b", "a"]], y, groups), X, X)


@cases
def test_units_of_x(seed, grouped):
    X, y, groups, model = fitted(seed, grouped)
    converted = X * [1000.0, 0.01] + [5e4, -3.0]
    assert_same(model, MixtureRegressor().fit(converted, y, groups), X, converted)


@cases
@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0.0), (1.8, 32.0)])
def test_units_of_y(seed, grouped, scale, shift):
    X, y, groups, model = fitted(seed, grouped)
    assert_same(model, MixtureRegressor().fit(X, y * scale + shift, groups), X, X, scale=scale, shift=shift)


@pytest.mark.parametrize("seed", [0, 3])
def test_group_names(seed):
    X, y, groups, model = fitted(seed, True)
    names = np.array([f"site {code}" for code in np.random.default_rng(seed).permutation(N)])
    assert_same(model, MixtureRegressor().fit(X, y, names[groups]), X, X)


@cases
def test_probabilities_sum_to_one_even_far_from_the_data(seed, grouped):
    X, y, groups, model = fitted(seed, grouped)
    for far in (1, 1e6):
        for proba in (model.assign_proba(X * far, y * -far, groups), model.gate_proba(X * far)):
            assert proba.min() >= 0
            np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert model.shares_.sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_classifier_has_the_same_properties(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 2))
    y = np.where(
        rng.random(400) < 0.4, np.where(X[:, 0] > 0, "up", "down"), np.where(X[:, 1] > 0, "on", "off")
    )
    model, rows = MixtureClassifier().fit(X, y), rng.permutation(400)
    other_X = X[rows, ::-1] * 100 + 7
    other = MixtureClassifier().fit(other_X, y[rows])
    assert model.n_domains_ == 2
    np.testing.assert_array_equal(other.labels_, model.labels_[rows])
    # The classifier climbs in single precision, and stops a little short of the top.
    np.testing.assert_allclose(other.predict_proba(other_X, 0), model.predict_proba(X[rows], 0), atol=5e-3)
    np.testing.assert_allclose(other.predict_proba(other_X), model.predict_proba(X[rows]), atol=0.02)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-6)
