import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score

from deconfuse import MixtureClassifier, load
from deconfuse.experts.categorical import subsampling


def embedded(n, seed=0):
    """Six hidden numbers, and 300 noisy columns that blend them."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n, 6))
    return hidden, hidden @ rng.normal(size=(6, 300)) + 0.3 * rng.normal(size=(n, 300))


def chessboard(hidden):
    return 1 * (hidden[:, 0] * hidden[:, 1] > 0)


def test_a_boundary_that_no_line_follows_is_learned_and_saved(tmp_path):
    hidden, X = embedded(2_000)
    y, wrong = chessboard(hidden), np.arange(1_500) % 10 == 0
    model = MixtureClassifier(1).fit(X[:1_500], given := y[:1_500] ^ wrong)
    assert np.mean(model.predict(X[1_500:]) == y[1_500:]) > 0.85
    assert average_precision_score(wrong, model.outlier_score(X[:1_500], given)) > 0.7
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_opposed_boundaries_that_no_line_follows_are_found():
    hidden, X = embedded(2_400)
    y, groups = chessboard(hidden), np.arange(2_000) // 4
    model = MixtureClassifier().fit(X[:2_000], y[:2_000] ^ groups % 2, groups)
    assert model.n_domains_ == 2
    assert_allclose(np.sort(np.mean(y[2_000:] == model.predict_all(X[2_000:]).T, axis=1)), [0, 1], atol=0.1)


def test_a_long_table_learns_from_more_than_its_sample(monkeypatch):
    monkeypatch.setattr(subsampling, "SEARCH_ROWS", 1_000)
    monkeypatch.setattr(subsampling, "ROWS_FOR_COLUMN", 1)
    hidden, X = embedded(6_000)
    y = chessboard(hidden)
    model = MixtureClassifier(1).fit(X[:5_000], y[:5_000])
    assert np.mean(model.predict(X[5_000:]) == y[5_000:]) > 0.94


def test_labels_learned_by_heart_do_not_make_raters_look_sure(monkeypatch):
    monkeypatch.setattr(subsampling, "SEARCH_ROWS", 2_000)
    monkeypatch.setattr(subsampling, "ROWS_FOR_COLUMN", 1)
    rng, (hidden, X) = np.random.default_rng(1), embedded(2_000)
    X, item = X + rng.normal(size=X.shape), np.arange(8_000) // 4
    rater, own = rng.integers(60, size=8_000), 2 * hidden[:, 0] * hidden[:, 1] + 2 * rng.normal(size=2_000)
    y = own[item] + rng.normal(size=60)[rater] + rng.logistic(size=8_000) > 0
    model = MixtureClassifier(1).fit(X[item[:4_800]], y[:4_800], rater[:4_800])
    proba = model.predict_proba(X[item[4_800:]])
    assert np.mean(proba.argmax(axis=1) == y[4_800:]) > proba.max(axis=1).mean() - 0.05


def test_waves_that_gain_nothing_are_left_out():
    hidden, X = embedded(600)
    y = hidden[:, 0] + np.random.default_rng(1).logistic(size=600) > 0
    assert MixtureClassifier(1).fit(X, y).model_.mixture.experts.describe().shape == ["line"]
