"""What holds for every kind of expert, for numbers and for labels, through the public API alone."""

import io
import pickle
import re
import warnings
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, Training, load

N, K = 360, 3
RNG = np.random.default_rng(0)
GROUPS = np.arange(N) // 6
SHARES = [0.5, 0.3, 0.2]
# Neither the first rows nor the labels' alphabet are in the order of the shares.
DOMAINS = np.array([2, 0, 1, 0, 0, 1, 2, 0, 1, 0])[GROUPS % 10]
X = RNG.choice([-1, 1], (N, 2)) * RNG.uniform(0.6, 1, (N, 2))
A, B = X.T
NUMBERS = np.column_stack([A, 4 - A, B - 4]) / 2
LABELS = np.column_stack(
    [np.where(A > 0, "right", "left"), np.where(B > 0, "up", "down"), np.where(A > 0, "east", "west")]
)
NOISE = RNG.normal(0, 0.05, N)


def small_module(n_outputs):
    from torch import nn

    return nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, n_outputs))


BRIEF = {"max_iter": 40, "training": Training(learning_rate=0.02)}
ESTIMATORS = {
    "numbers-linear": MixtureRegressor(expert="linear"),
    "numbers-smooth": MixtureRegressor(expert="smooth"),
    "numbers-scikit": MixtureRegressor(expert=LinearRegression()),
    "numbers-network": MixtureRegressor(expert="network", **BRIEF),
    "numbers-factory": MixtureRegressor(expert=small_module, **BRIEF),
    "labels-linear": MixtureClassifier(expert="linear"),
    "labels-smooth": MixtureClassifier(expert="smooth"),
    "labels-scikit": MixtureClassifier(expert=LogisticRegression()),
    "labels-network": MixtureClassifier(expert="network", **BRIEF),
    "labels-factory": MixtureClassifier(expert=small_module, **BRIEF),
}


def truths(estimator):
    """(N, K) every domain's right answer."""
    return LABELS if is_classifier(estimator) else NUMBERS


def targets(estimator):
    own = truths(estimator)[np.arange(N), DOMAINS]
    return own if is_classifier(estimator) else own + NOISE


def fit(estimator, known_domains=None, **options):
    return clone(estimator).set_params(**options).fit(X, targets(estimator), GROUPS, None, known_domains)


def assert_answers(found, expected):
    if expected.dtype.kind == "f":
        assert_allclose(found, expected, atol=0.25)  # five deviations of the noise
    else:
        assert_array_equal(found, expected)


@pytest.fixture(scope="module", params=ESTIMATORS)
def estimator(request):
    estimator = ESTIMATORS[request.param]
    if estimator.training is not None and find_spec("torch") is None:
        pytest.skip("Networks need PyTorch.")
    return estimator


@pytest.fixture(scope="module")
def model(estimator):
    return fit(estimator)


@pytest.fixture(scope="module")
def selection_keys():
    return list(fit(ESTIMATORS["numbers-linear"]).selection_[0])


def test_fit_finds_the_domains_and_numbers_them_by_falling_share(model):
    assert model.n_domains_ == K
    assert model.converged_
    assert_array_equal(model.labels_, DOMAINS)
    assert_allclose(model.shares_, SHARES, atol=0.01)


def test_assign_and_the_scores_agree_with_the_fit(model):
    given = X, targets(model), GROUPS
    proba = model.assign_proba(*given)
    assert_array_equal(model.assign(*given), DOMAINS)
    assert_array_equal(proba.argmax(axis=1), DOMAINS)
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(proba.mean(axis=0), model.shares_)
    assert_allclose(model.gate_proba(X), [SHARES] * N, atol=0.02)
    assert model.score_samples(*given).sum() == pytest.approx(model.log_likelihood_)
    assert model.score(*given) == pytest.approx(model.log_likelihood_ / N)


def test_predict_answers_for_one_domain(model):
    answers, y = model.predict_all(X), targets(model)
    assert_answers(answers, truths(model))
    assert_array_equal(model.predict(X), answers[:, 0])
    assert_array_equal(model.predict(X, domain=1), answers[:, 1])
    assert_array_equal(model.predict(X, domain=DOMAINS), answers[np.arange(N), DOMAINS])
    in_context = model.predict(X[1::2], groups=GROUPS[1::2], context=(X[::2], y[::2], GROUPS[::2]))
    assert_answers(in_context, truths(model)[np.arange(N), DOMAINS][1::2])


def test_selection_has_the_documented_keys_and_the_same_for_every_expert(model, selection_keys):
    page = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    [meaning] = re.findall(r"^\| `selection_` \|(.*)", page, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", meaning)) <= set(selection_keys)
    assert K in [row["n_domains"] for row in model.selection_]
    for row in model.selection_:
        assert list(row) == selection_keys


def test_known_domains_keep_their_numbers(estimator):
    numbers = np.array([1, 2, 0])[DOMAINS]
    known = np.where(np.arange(N) % 18 == 0, numbers, -1)  # one row of every third group
    assert_array_equal(fit(estimator, known).labels_, numbers)


@pytest.mark.parametrize("order", [[2, 0, 1], [0, 2, 1], [0, 1, 2]], ids=["largest", "middle", "smallest"])
def test_domains_beside_a_known_one_are_numbered_by_falling_share(estimator, order):
    numbers = np.array(order)[DOMAINS]
    known = np.where((numbers == 2) & (GROUPS < 20), 2, -1)
    assert_array_equal(fit(estimator, known).labels_, numbers)


class CtrlC(io.StringIO):
    """Standard error of a user who presses Ctrl-C once, on reading that 60% or more is done."""

    pressed = False

    def write(self, text):
        done = re.match(r" *(\d+)%", text)
        if done and int(done[1]) >= 60 and not self.pressed:
            self.pressed = True
            raise KeyboardInterrupt
        return super().write(text)


def test_ctrl_c_leaves_the_domains_found_so_far_with_a_warning(estimator):
    with redirect_stderr(CtrlC()) as user, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = fit(estimator, verbose=1)
        except KeyboardInterrupt:  # it would end the whole run of the tests
            pytest.fail("Ctrl-C left no model.")
    assert user.pressed
    assert any("Interrupted" in str(warning.message) for warning in caught)
    assert not model.converged_
    assert_array_equal(model.labels_, DOMAINS)
    assert_array_equal(model.assign(X, targets(model), GROUPS), DOMAINS)


def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    path, given = tmp_path / "model.safetensors", (X, targets(model), GROUPS)
    if hasattr(model.expert, "fit"):
        with pytest.raises(InputError, match="holds no code"):
            model.save(path)
        loaded = pickle.loads(pickle.dumps(model))
    else:
        model.save(path)
        loaded = load(path, expert=model.expert if callable(model.expert) else None)
        assert loaded.get_params() == model.get_params()
    assert type(loaded) is type(model)
    assert_array_equal(loaded.predict_all(X), model.predict_all(X))
    assert_array_equal(loaded.assign_proba(*given), model.assign_proba(*given))
    if is_classifier(model):
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.shares_, model.shares_)
    np.testing.assert_equal(loaded.selection_, model.selection_)
    assert str(loaded.summary()) == str(model.summary())
