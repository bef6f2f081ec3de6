import runpy
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, Training, load
from deconfuse.core.rows import Rows
from deconfuse.datasets import COLOURS, CURVES, coloured_digits, three_curves
from deconfuse.metrics import model_error, subjective_error
from deconfuse.model.options import Options

torch = pytest.importorskip("torch")

from deconfuse.experts.networks.blueprint import mlp  # noqa: E402
from deconfuse.experts.networks.trainer import Trainer  # noqa: E402
from deconfuse.solvers.osl import SCHEDULE  # noqa: E402

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/published.py"))
X, Y, GROUPS, DOMAINS = three_curves()
SOLVERS = pytest.mark.parametrize("solver", ["osl", "csl"])


def worst_error(model, shift=0):
    return BENCHMARK["worst_error"](model.predict_all(BENCHMARK["GRID"]) - shift)


def two_lines():
    second = GROUPS % 10 >= 7
    return np.where(second, 8 - X[:, 0], 2 * X[:, 0] + 1), second


@SOLVERS
def test_the_curves_are_recovered_and_survive_a_file(solver, tmp_path):
    model = MixtureRegressor(3, solver=solver).fit(X, Y, GROUPS)
    assert worst_error(model) < 0.02
    assert subjective_error(DOMAINS, model.labels_).max() < 0.02
    assert list(model.shares_) == sorted(model.shares_, reverse=True)
    assert "network" in str(model.summary())

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", device="cpu")
    assert loaded.solver == solver
    assert_array_equal(loaded.predict_all(X), model.predict_all(X))
    assert_array_equal(loaded.assign_proba(X, Y), model.assign_proba(X, Y))
    assert_allclose(loaded.predict(X[1::2], groups=GROUPS[1::2], context=(X, Y, GROUPS)), Y[1::2], atol=0.5)


def test_a_shift_of_the_target_changes_nothing():
    assert worst_error(MixtureRegressor(3, solver="osl").fit(X, Y + 1000, GROUPS), shift=1000) < 0.02


def test_a_spare_network_is_left_idle_and_too_few_fail():
    spare = MixtureRegressor(4, solver="osl").fit(X, Y, GROUPS)
    assert worst_error(spare) < 0.02
    assert spare.shares_[3] == 0
    assert "Domain 3 is empty" in str(spare.summary())
    assert 3 not in spare.assign(X, spare.predict(X, domain=3))
    assert worst_error(MixtureRegressor(2, solver="osl", n_init=1, tol=1).fit(X, Y, GROUPS)) > 0.2


@pytest.mark.parametrize("name", ["sgd", "adam"])
@pytest.mark.parametrize("tail", [[], [torch.nn.Flatten()]], ids=["together", "one by one"])
def test_one_episode_per_step_takes_the_steps_of_a_plain_loop(name, tail):
    torch.manual_seed(0)
    networks = [mlp([1, 8, 8, 1]).extend(tail) for _ in range(3)]
    copies = iter(deepcopy(networks * 3))
    training = Training(
        1, optimizer=name, learning_rate=0.01, weight_decay=0.01, cool_down=0, standardise=False
    )
    options = {
        "solver": "osl",
        "expert": lambda _: next(copies),
        "training": training,
        "max_iter": 2,
        "tol": 1,
    }
    x, y, groups = X[:60], Y[:60], GROUPS[:60]
    trainer = Trainer(
        Rows(x, y[:, None], groups), Options(3, **options).recipe(-1, None, None), None, SCHEDULE
    )
    episodes = [(step.x, step.y) for step in trainer.steps()]
    assert [len(inputs) for inputs, _ in episodes] == [2] * 60

    answers = MixtureRegressor(3, **options).fit(x, y, groups).predict_all(x)
    kind = partial(torch.optim.SGD, momentum=0.9) if name == "sgd" else torch.optim.Adam
    optimizers = [kind(network.parameters(), lr=0.01, weight_decay=0.01) for network in networks]
    BENCHMARK["plain_epoch"](networks, optimizers, episodes)
    plain = torch.hstack([network(torch.tensor(x).float()) for network in networks]).detach().numpy()
    assert_allclose(answers[:, answers[0].argsort()], plain[:, plain[0].argsort()], atol=1e-4)


def test_osl_assigns_by_the_least_raw_loss():
    model = MixtureRegressor(3, solver="osl", max_iter=20, tol=1).fit(X, Y, GROUPS)
    y = np.random.default_rng(0).uniform(-2, 2, len(X))
    losses = ((model.predict_all(X) - y[:, None]) ** 2).reshape(-1, 2, 3).sum(axis=1)
    assert_array_equal(model.assign_proba(X, y, GROUPS), np.eye(3)[losses.argmin(axis=1)][GROUPS])


def test_the_warm_up_numbers_the_domains_and_the_deconfusing_net_assigns():
    known = np.where(GROUPS < 15, DOMAINS, -1)
    model = MixtureRegressor(3, solver="csl", n_init=2).fit(X, Y, GROUPS, known_domains=known)
    assert ((model.predict_all(X) - np.hstack([curve(X) for curve in CURVES])) ** 2).mean(axis=0).max() < 0.02
    before = model.assign(X, Y, GROUPS)
    assert np.mean(before == DOMAINS) > 0.98
    model.model_.mixture.assigner.order.reverse()
    assert_array_equal(model.assign(X, Y, GROUPS), 2 - before)


def test_csl_as_published_separates_two_lines():
    y, second = two_lines()
    training = Training(anneal=0, deconfusing_loss="squared")
    model = MixtureRegressor(2, solver="csl", training=training, max_iter=30, n_init=1)
    model.fit(X, y, known_domains=np.where(GROUPS < 10, second, -1))
    assert_array_equal(model.labels_, second)


@SOLVERS
def test_digit_and_colour_are_told_apart_from_single_rows(solver):
    digits = load_digits()
    x, y, _, domains, truths = coloured_digits(digits.images * 15, digits.target)
    model = MixtureClassifier(2, solver=solver, max_iter=30).fit(x, y)
    assert {frozenset(labels) for labels in model.domain_classes_} == {
        frozenset("0123456789"),
        frozenset(COLOURS),
    }
    assert model_error(domains, y, model.predict_all(x), "zero_one").max() < 0.15
    assert np.mean(np.sort(model.predict_all(x)) == truths) > 0.85  # both labels, though each image had one


def test_linear_experts_have_coefficients_in_the_users_units():
    y, _ = two_lines()
    model = MixtureRegressor(2, solver="osl", expert="linear").fit(X, y, GROUPS)
    assert_allclose(model.coefficients().estimate, [1, 2, 8, -1], atol=0.05)


def test_long_groups_several_targets_and_weights():
    y, second = two_lines()
    weight = np.where(np.arange(len(y)) < 5, 0, 2.5)
    targets = np.column_stack([y, -y]) + 100 * (weight == 0)[:, None]
    model = MixtureRegressor(2, solver="osl").fit(X, targets, groups=second, sample_weight=weight)
    assert_allclose(model.predict_all([[1.0]]), [[[3, -3], [7, -7]]], atol=0.1)


def test_a_seed_fixes_the_fit_and_spares_the_callers_random_numbers():
    state = torch.get_rng_state()
    fits = [MixtureRegressor(2, solver="csl", max_iter=2, tol=1, random_state=s).fit(X, Y) for s in (1, 1, 2)]
    assert fits[0].log_likelihood_ == fits[1].log_likelihood_ != fits[2].log_likelihood_
    assert torch.equal(state, torch.get_rng_state())


def test_too_few_epochs_are_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not MixtureRegressor(3, solver="osl", max_iter=1).fit(X, Y, GROUPS).converged_


@SOLVERS
def test_a_diverging_loss_stops_with_its_cause(solver):
    model = MixtureRegressor(3, solver=solver, training=Training(optimizer="sgd", learning_rate=50))
    with pytest.raises(InputError, match=r"diverged.*learning rate, 50, is too high"):
        model.fit(X, Y, GROUPS)
    assert not hasattr(model, "model_")
