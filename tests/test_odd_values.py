"""Sentinels, bounds, extreme sizes, gaps and uneven noise."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, load
from deconfuse.cli import main
from deconfuse.tables.encoding.sentinels import sentinels

pytestmark = pytest.mark.filterwarnings("ignore:Column .* filled with", "ignore:With two labels")

GRID = np.linspace(-2, 2, 9)[:, None]
FAR = "far from all its other values"


def two_lines(n=600, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x, first = rng.uniform(-2, 2, n), rng.random(n) < 0.6
    return x[:, None], np.where(first, 2 * x + 1, 4 - x) + noise * rng.normal(size=n), first


def spoiled(values, value, count=3):
    values = values.copy()
    values[:count] = value
    return values


def assert_two_lines(model):
    assert_allclose(model.predict_all(GRID), np.c_[2 * GRID + 1, 4 - GRID], atol=0.06)


@pytest.mark.parametrize("options", [{}, {"expert": "linear", "family": "gaussian"}])
@pytest.mark.parametrize(
    ("column", "value"),
    [("y", -9999), ("y", -99), ("y", 32767), ("x0", 999999), ("x0", -999.9), ("x0", -np.finfo(float).max)],
)
def test_rows_with_a_sentinel_are_left_out_named_and_listed(column, value, options, tmp_path):
    x, y, _ = two_lines()
    clean = MixtureRegressor(**options).fit(x[3:], y[3:])
    x, y = (x, spoiled(y, value)) if column == "y" else (spoiled(x, value), y)
    with pytest.warns(UserWarning, match=f"{FAR}|filled with"):
        MixtureRegressor(**options).fit(x, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_allclose(model.predict_all(GRID), clean.predict_all(GRID), atol=1e-6)
    assert sorted(model.misfits(x, y).row) == [0, 1, 2]
    assert np.isfinite(model.score(x, y))
    named, counted = model.summary().remarks
    assert named.startswith(f"Column {column!r} has {value:.15g}, {FAR}")
    assert counted == "Fitting no domain: 3 rows."


@pytest.mark.filterwarnings(f"ignore:.*{FAR}")
class TestSentinels:
    def test_in_a_third_of_the_targets_they_are_no_domain(self):
        x, y, _ = two_lines()
        assert_two_lines(MixtureRegressor().fit(x, spoiled(y, -9999, 200)))

    def test_in_many_rows_of_an_input_they_are_marked_gaps(self):
        x, y, _ = two_lines()
        other = np.random.default_rng(1).normal(size=600)
        model = MixtureRegressor().fit(np.c_[x, spoiled(other, -999, 200)], y)
        with_gaps = MixtureRegressor().fit(np.c_[x, spoiled(other, np.nan, 200)], y)
        assert model.log_likelihood_ == pytest.approx(with_gaps.log_likelihood_)
        assert model.summary().remarks == [f"Column 'x1' has -999, {FAR}. It is read as a gap."]

    def test_they_do_not_sway_their_group(self):
        x, y, first = two_lines()
        groups, y = np.arange(600) // 20 * 2 + first, spoiled(y, 9999)
        model = MixtureRegressor(family="gaussian", random_effects="intercept").fit(x, y, groups)
        assert_array_equal(model.labels_, ~first)
        found = model.predict(x, groups=groups, context=(x, y, groups))
        assert_allclose(found[3:], y[3:], atol=0.5)

    def test_a_refit_finds_new_ones(self):
        model, (x, y, _) = MixtureRegressor(warm_start=True).fit(*two_lines()[:2]), two_lines(seed=1)
        assert_two_lines(model.fit(spoiled(x, 999999), spoiled(y[::-1], -9999)[::-1]))
        assert "Fitting no domain: 6 rows." in model.summary().remarks

    @pytest.mark.parametrize("size", [1, 100])
    def test_a_stream_opens_no_domain_for_them(self, size):
        model, (x, y, _) = MixtureRegressor().partial_fit(*two_lines()[:2]), two_lines(200, seed=1)
        x[1::10], y[::4] = 999999, -9999
        for start in range(0, 200, size):
            model.partial_fit(x[start : start + size], y[start : start + size])
        assert_two_lines(model)
        assert "has -9999" in str(model.summary())

    def test_a_classifier_sets_them_aside(self):
        x = two_lines()[0]
        labels = x[:, 0] > 0
        model = MixtureClassifier().fit(spoiled(x, 1e9), labels)
        assert (model.predict(x) == labels).mean() > 0.98


def test_honest_columns_have_no_sentinel():
    rng = np.random.default_rng(0)
    columns = [
        *rng.lognormal(10, 2, (30, 500)).round(),
        *rng.pareto(1, (30, 500)),
        *rng.negative_binomial(0.05, 0.005, (30, 500)),
        np.arange(500) < 2,
        999.0 * (np.arange(500) < 2),
        rng.choice([199, 299, 999], 500),
        rng.choice([0, 1, 2, 5, 1000], 500),
        np.arange(1000),
    ]
    for values in columns:
        assert not sentinels(values.astype(float), np.ones(len(values)), target=False)


def test_codes_beside_a_short_scale_are_sentinels():
    assert sentinels(np.r_[np.arange(200) % 5 + 1, 98.0, 99, 99], np.ones(203), target=False) == [98, 99]


@pytest.mark.parametrize("rare", [lambda y: y + 1000, lambda y: 0 * y - 500], ids=["shifted", "stopped"])
def test_a_rare_domain_far_away_is_a_domain(rare):
    x = two_lines()[0]
    y = 2 * x[:, 0] + np.random.default_rng(1).normal(5, 0.1, 600)
    model = MixtureRegressor().fit(x, 500 + np.r_[rare(y[:20]), y[20:]])
    assert_array_equal(model.labels_, np.arange(600) < 20)


@pytest.mark.parametrize("options", [{}, {"expert": "linear"}, {"family": "poisson"}])
def test_counts_are_never_predicted_below_zero(options, tmp_path):
    rng = np.random.default_rng(0)
    x, beyond = rng.uniform(0, 10, (600, 1)), np.array([[10], [12], [15], [30]])
    MixtureRegressor(**options).fit(x, rng.poisson(20 - 1.9 * x[:, 0])).save(tmp_path / "model")
    model = load(tmp_path / "model")
    (low, high), answers = model.predict_interval(beyond).T, model.predict(beyond)
    assert ((low >= 0) & (low <= answers) & (answers < high)).all()
    assert model.partial_fit(x[:50], rng.poisson(20 - 1.9 * x[:50, 0])).predict(beyond).min() >= 0


def test_shares_stay_between_zero_and_one_until_a_stream_crosses_them():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (600, 1))
    y = (x[:, 0] + 0.05 * rng.normal(size=600)).clip(0, 1)
    model = MixtureRegressor(expert="linear").partial_fit(x, y)
    assert model.predict([[-1], [2]]).tolist() == [0, 1]
    assert model.partial_fit(x[:20] + 1, y[:20] + 1).predict([[2]]) > 1.5


@pytest.mark.parametrize(("noise", "level"), [(0, 0), (0.1, 5)])
def test_a_line_that_is_only_positive_so_far_goes_on(noise, level):
    x = np.arange(100.0)[:, None]
    y = level + x[:, 0] + noise * np.random.default_rng(0).normal(size=100)
    assert MixtureRegressor().fit(x, y).predict([[-20]]) == pytest.approx(level - 20, abs=0.2)


@pytest.mark.parametrize("curve", [np.sin, lambda x: np.tanh(x - 5), lambda x: np.log1p(x) - 1])
def test_intervals_widen_as_the_data_recede_and_hold_the_curve(curve):
    rng = np.random.default_rng(0)
    x, beyond = rng.uniform(0, 10, 400), np.array([5, 11, 12, 15, 20, 100])
    model = MixtureRegressor().fit(x[:, None], curve(x) + 0.1 * rng.normal(size=400))
    low, high = model.predict_interval(beyond[:, None]).T
    assert high[0] - low[0] == pytest.approx(0.4, abs=0.05)
    assert (np.diff(high - low) > 0).all()
    assert ((low < curve(beyond)) & (curve(beyond) < high)).all()


@pytest.mark.parametrize("expert", ["linear", "smooth"])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_an_interval_keeps_a_width_where_the_mean_runs_away(family, expert):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (300, 1))
    model = MixtureRegressor(1, family=family, expert=expert).fit(x, 1 + rng.poisson(np.exp(x[:, 0])))
    low, high = model.predict_interval([[20], [1e3], [1e200]]).T
    assert ((low >= 0) & (low < high)).all()


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e200, 1), (1e-200, 1), (1, 1e200), (1, 1e-200)])
def test_values_of_any_size_give_the_same_fit(x_unit, y_unit, tmp_path):
    x, y, _ = two_lines()
    for expert in ("smooth", "linear"):
        plain, model = (
            MixtureRegressor(expert=expert).fit(x * a, y * b) for a, b in [(1, 1), (x_unit, y_unit)]
        )
        assert_allclose(
            model.predict_interval(GRID * x_unit) / y_unit, plain.predict_interval(GRID), atol=1e-3
        )
    slopes = [m.coefficients().loc[1, ["estimate", "std_error"]].to_numpy(float) for m in (plain, model)]
    assert_allclose(slopes[1] * x_unit / y_unit, slopes[0], rtol=1e-3)
    assert (
        MixtureClassifier().fit(x * x_unit, x[:, 0] > 0).predict(x * x_unit) == (x[:, 0] > 0)
    ).mean() > 0.98
    pd.DataFrame({"x": x[:, 0] * x_unit, "z": x[::-1, 0], "y": y * y_unit}).to_csv(
        tmp_path / "d.csv", index=False
    )
    words = ["fit", str(tmp_path / "d.csv"), "--target", "y", "--out", str(tmp_path / "run")]
    assert "2 different functions" in CliRunner().invoke(main, words, catch_exceptions=False).output


@pytest.mark.parametrize("noise", [0.1, 0.002])
@pytest.mark.parametrize("column", ["x", "shop", "day"])
def test_a_gap_makes_no_misfit_and_hides_no_gross_error(column, noise):
    rng = np.random.default_rng(0)
    x, shop, day = rng.uniform(-2, 2, 600), rng.integers(3, size=600), rng.integers(300, size=600)
    X = pd.DataFrame({"x": x, "shop": np.array(list("abc"))[shop], "day": np.datetime64("2020-01-01") + day})
    y = 2 * x + 3 * shop + day / 50 + noise * rng.normal(size=600)
    model = MixtureRegressor().fit(X, y)
    X.loc[:49, column] = None
    assert model.misfits(X, spoiled(y, 40, 1)).row.tolist() == [0]


def test_a_gap_makes_no_misfit_in_the_fit_itself():
    x, y, _ = two_lines()
    other = np.r_[-2, 2, -1, 1, np.random.default_rng(1).normal(size=596)]
    model = MixtureRegressor(2, expert="linear").fit(np.c_[x, spoiled(other, np.nan, 4)], y + 5 * other)
    assert model.summary().remarks == []


@pytest.mark.parametrize("seed", [0, 1])  # y itself is modelled, and its root
def test_under_uneven_noise_a_gross_error_outranks_a_slight_one_in_the_quiet_range(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 20, 3000)
    y = 3000 / (1 + np.exp(9 - x)) + (1 + 150 * np.exp(-(((x - 9.5) / 2.5) ** 2))) * rng.normal(size=3000)
    model = MixtureRegressor().fit(x[:, None], y.clip(0) if seed else y)
    listed = model.misfits([[1], [18], [9], [10]], [15, 2985, 0, 0])
    assert listed.row.tolist() == [3, 2]


def test_too_many_targets_are_refused_at_once():
    with pytest.raises(InputError, match="201 targets, and the limit is 200"):
        MixtureRegressor().fit(GRID, np.arange(9.0)[:, None] + np.arange(201))


def test_many_targets_let_in_no_terms_by_chance():
    rng = np.random.default_rng(0)
    x, second, slopes = rng.uniform(-2, 2, (600, 3)), rng.random((600, 1)) < 0.4, rng.normal(size=(2, 3, 50))
    y = np.where(second, x @ slopes[1] + 1, x @ slopes[0]) + 0.2 * rng.normal(size=(600, 50))
    model = MixtureRegressor().fit(x, y)
    assert_array_equal(model.labels_, second[:, 0])
    assert model.model_.mixture.experts.mean.basis.size == 4
