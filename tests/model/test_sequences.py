"""Rows in order, as users give them."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.linear_model import Ridge

from deconfuse import MixtureClassifier, MixtureRegressor, load
from deconfuse.core.errors import InputError


def regimes(n=900, seed=0, correlation=0.0):
    rng = np.random.default_rng(seed)
    x, state = rng.normal(size=n), np.cumsum(rng.random(n) < 0.02) % 2
    noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=n))
    return pd.DataFrame({"x": x, "t": np.arange(n)}), np.where(state, 1.2, -0.3) * x + 0.7 * noise, state


def placed(labels, state):
    return max(np.mean(labels == state), np.mean(labels != state))


def lines(*count, **options):
    return MixtureRegressor(*count, expert="linear", order_column="t", **options)


@pytest.fixture(scope="module")
def fitted():
    X, y, state = regimes(correlation=0.5)
    return MixtureRegressor(order_column="t").fit(X, y), X, y, state


def test_regimes_that_overlap_are_found_with_their_transitions_and_noise(fitted):
    model, X, y, state = fitted
    assert model.n_domains_ == 2
    assert placed(model.labels_, state) > 0.96
    assert model.transitions_.diagonal() == pytest.approx([0.98, 0.98], abs=0.015)
    assert model.durations_ == pytest.approx(1 / (1 - model.transitions_.diagonal()))
    assert np.ravel(model.summary().form["noise_correlation"]) == pytest.approx([0.5, 0.5], abs=0.1)
    assert model.log_likelihood_ == pytest.approx(model.selection_[1]["log_likelihood"], abs=1)
    spells = model.segments(X, y)
    assert (np.repeat(spells["domain"], spells["n_rows"]) == model.labels_).all()
    assert (spells["earliest_start"] <= spells["start"]).all()
    assert (spells["start"] <= spells["latest_start"]).all()


def test_the_order_of_the_table_plays_no_part_even_with_ties():
    X, y, state = regimes(500)
    X["t"] //= 2
    turn = np.random.default_rng(1).permutation(len(y))
    first, second = lines(2).fit(X, y), lines(2).fit(X.iloc[turn], y[turn])
    assert second.assign_proba(X, y) == pytest.approx(first.assign_proba(X, y), abs=1e-6)
    assert (first.labels_[::2] == first.labels_[1::2]).all()
    assert placed(first.labels_, state) > 0.93


def test_a_row_without_a_target_follows_its_neighbours_and_does_not_sway_them(fitted):
    model, X, y, state = fitted
    gone = np.arange(len(y)) % 4 == 0
    proba = model.assign_proba(X, np.where(gone, np.nan, y))
    assert proba[~gone] == pytest.approx(model.assign_proba(X[~gone], y[~gone]))
    assert placed(proba[gone].argmax(axis=1), state[gone]) > 0.93


def test_no_later_target_reaches_an_earlier_prediction(fitted):
    model, X, y, state = fitted
    changed = np.where(X["t"] < 400, y, -y)
    before, after = (model.predict(X, context=(X, own)) for own in (y, changed))
    assert (before[:401] == after[:401]).all()
    assert (before[401:] != after[401:]).mean() > 0.2
    assert placed((before != model.predict(X, domain=0)).astype(int), state) > 0.85
    # Nor does the end of the fit, which only later rows start from.
    assert (model.predict(X) == model.predict(X, domain=0)).all()


def test_a_saved_model_goes_on_from_where_its_rows_ended(tmp_path):
    X, y, _ = regimes(600)
    y[-40:] = 1.2 * X["x"][-40:]
    lines(2).fit(X, y).save(tmp_path / "a.safetensors")
    lines(2).fit(X, np.append(y[:-40], -0.3 * X["x"][-40:])).save(tmp_path / "b.safetensors")
    later = pd.DataFrame({"x": [1.0], "t": [600]})
    answers = [load(tmp_path / f"{name}.safetensors").predict(later)[0] for name in "ab"]
    assert answers == pytest.approx([1.2, -0.3], abs=0.2)


def test_a_monitor_follows_a_stream_and_looks_only_back(fitted):
    model, (X, y, state) = copy.deepcopy(fitted[0]), regimes(300, seed=3, correlation=0.5)
    X["t"] += 900
    twin, labels = copy.deepcopy(model), []
    for start in range(0, 300, 5):
        labels += model.partial_fit(X[start : start + 5], y[start : start + 5]).labels_.tolist()
    assert model.n_domains_ == 2
    assert placed(np.array(labels), state) > 0.88
    one, other = (copy.deepcopy(twin).partial_fit(X, own).labels_ for own in (y, np.append(y[:150], y[:150])))
    assert (one[:150] == other[:150]).all()


def test_a_stream_of_several_machines_opens_a_domain_and_keeps_each_one_s_state():
    rng, model = np.random.default_rng(0), lines(group_column="machine")
    for batch in range(8):
        X = pd.DataFrame(
            {"x": rng.normal(size=100), "t": np.arange(100) // 2 + 50 * batch, "machine": [*"ab"] * 50}
        )
        broken = (X["machine"] == "b") & (batch >= 3)
        model.partial_fit(X, np.where(broken, -3, 3) * X["x"] + 0.3 * rng.normal(size=100))
    assert model.n_domains_ == 2
    # Where the lines cross, only the past tells the domain.
    crossing = pd.DataFrame({"x": 0.0, "t": 400, "machine": [*"ba"]})
    assert model.partial_fit(crossing, [0.0, 0.0]).labels_.tolist() == [1, 0]


def test_each_group_is_a_sequence_whose_rows_may_have_known_domains():
    X, y, state = regimes()
    X["t"], groups = X["t"] % 300, X["t"] // 300
    model = lines().fit(X, y, groups, known_domains=np.where(np.arange(900) % 30 == 0, state, -1))
    assert np.mean(model.labels_ == state) > 0.96
    spells = model.segments(X, y, groups)
    assert spells["n_rows"].groupby(spells.iloc[:, 0]).sum().tolist() == [300] * 3


def test_domains_that_do_not_persist_give_the_fit_without_an_order():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-2, 2, 300), "t": np.arange(300)})
    y = np.where(rng.random(300) < 0.3, 2 * X["x"] + 1, 4 - X["x"]) + 0.1 * rng.normal(size=300)
    model, plain = lines().fit(X, y), MixtureRegressor(expert="linear").fit(X[["x"]], y)
    assert model.log_likelihood_ == plain.log_likelihood_
    assert model.transitions_ == pytest.approx(np.tile(plain.shares_, (2, 1)))
    assert "do not persist" in str(model.summary())
    assert not hasattr(plain, "transitions_")


@pytest.mark.parametrize("kind", ["walks", "seasons"])
def test_noise_that_wanders_is_one_function(kind):
    rng, t = np.random.default_rng(1), np.arange(500)
    x, y = np.cumsum(rng.normal(size=(2, 500)), axis=1)
    y = y if kind == "walks" else t / 200 + np.sin(t / 8) + 0.4 * rng.normal(size=500)
    assert lines().fit(pd.DataFrame({"x": x, "t": t}), y).n_domains_ == 1


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_errors_allow_for_correlated_noise(family):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "t": np.arange(3000)})
    noise = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=3000))
    y = noise if family == "gaussian" else rng.poisson(30 * np.exp(0.5 * noise))
    error = lines(1, family=family).fit(X, y).coefficients(part="expert")["std_error"][0]
    # The variance of the mean of an autoregression.
    assert error == pytest.approx(np.sqrt(19 / 3000) * (1 if family == "gaussian" else 0.52), rel=0.25)


def test_one_lasting_change_is_a_change_point_with_an_interval():
    days = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=200)})
    y = np.random.default_rng(0).normal(size=200) + 2.5 * (np.arange(200) >= 60)
    summary = MixtureRegressor(order_column="t").fit(days, y).summary()
    change = summary.to_dict()["history"]["change"]
    assert "2024-02-25" < change["earliest_start"] <= "2024-03-01" <= change["latest_start"] < "2024-03-06"
    assert f"one change point along t, after {change['after']}" in summary.remarks[0]


def test_counts_and_an_estimator_as_the_expert_persist_too():
    X, y, state = regimes(600)
    counts = np.random.default_rng(0).poisson(np.exp(1 + np.where(state, 0.7, -0.4) * X["x"]))
    assert placed(lines(family="poisson").fit(X, counts).labels_, state) > 0.95
    assert placed(MixtureRegressor(2, expert=Ridge(), order_column="t").fit(X, y).labels_, state) > 0.95


def test_a_curve_stays_on_its_rows_although_its_slow_input_is_measured_with_errors():
    rng = np.random.default_rng(0)
    x, drift = (lfilter([0.14], [1, -0.99], noise) for noise in rng.normal(size=(2, 4000)))
    X = pd.DataFrame({"x": x + 0.1 * rng.normal(size=4000), "t": np.arange(4000)})
    model = MixtureRegressor(1, order_column="t").fit(X, x + 0.02 * drift)
    assert np.std(model.predict(X) - x) < 0.12


def test_opposite_functions_and_a_change_beside_time_as_an_input():
    X, _, state = regimes(500)
    noise = np.random.default_rng(1).normal(size=500)
    mirrored = MixtureRegressor(order_column="t").fit(X, np.where(state, 1, -1) * X["x"] + noise)
    assert placed(mirrored.labels_, state) > 0.93
    stepped = MixtureRegressor(order_column="t").fit(X.assign(day=X["t"]), 4 * (X["t"] >= 150) + noise)
    assert stepped.summary().to_dict()["history"]["change"]["start"] == 150


@pytest.mark.parametrize(("slopes", "count"), [("switch", 2), ("drift", 1)])
def test_lines_that_overlap_widely_are_told_from_a_slope_that_drifts(slopes, count):
    X, _, state = regimes(1500, seed=2)
    rng = np.random.default_rng(0)
    slope = 0.9 * state if slopes == "switch" else lfilter([0.13], [1, -0.96], rng.normal(size=1500))
    assert lines().fit(X, slope * X["x"] + 0.7 * rng.normal(size=1500)).n_domains_ == count


def test_weights_that_sum_to_one_place_the_rows_as_well_as_none():
    X, y, state = regimes(500)
    weight = np.random.default_rng(0).uniform(1, 2, 500) / 750
    assert placed(lines(2).fit(X, y, sample_weight=weight).labels_, state) > 0.95


def test_labels_whose_rule_switches():
    X, _, state = regimes(1000)
    y = np.random.default_rng(0).random(1000) < expit(np.where(state, 3, -3) * X["x"])
    model = MixtureClassifier(expert="linear", order_column="t").fit(X, y)
    assert model.n_domains_ == 2
    assert placed(model.labels_, state) > 0.96
    assert np.mean(model.predict(X, context=(X, y)) == y) > 0.75
    # A run of labels that only one rule gives turns the monitor to that rule.
    answers = []
    for start, label in ((1000, True), (1010, False)):
        model.partial_fit(pd.DataFrame({"x": 2.0, "t": start + np.arange(8)}), [label] * 8)
        answers += model.predict(pd.DataFrame({"x": [2.0], "t": start + 8})).tolist()
    assert answers == [True, False]


def test_a_refit_keeps_the_chain_and_a_bootstrap_keeps_runs_of_rows():
    X, y, _ = regimes(600)
    model = lines(2, warm_start=True).fit(X, y)
    slopes = model.coefficients(part="expert")
    drawn = model.bootstrap(X, y, n_resamples=12).query("part == 'expert'")
    assert drawn["std_error"].to_numpy() == pytest.approx(slopes["std_error"].to_numpy(), rel=0.6)
    X, y, state = regimes(600, seed=5)
    assert placed(model.fit(X, y).labels_, state) > 0.95


def test_what_cannot_be_ordered_is_refused():
    X, y, _ = regimes(50)
    with pytest.raises(InputError, match="'t' has a gap in row 8"):
        lines().fit(X.assign(t=X["t"].where(X["t"] != 7)), y)
    with pytest.raises(InputError, match="cannot go with a gate on chosen columns"):
        lines(gate=["x"]).fit(X, y)
