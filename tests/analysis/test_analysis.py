"""Families, named columns, errors, the bootstrap and refits, through the estimator."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, load, report
from deconfuse.analysis import bootstrap
from deconfuse.core.rows import Rows
from deconfuse.model.arguments import target_table, training_table
from deconfuse.report.curves import BAND, curves
from deconfuse.report.study import Study

TEXTBOOK = {"expert": "linear", "family": "gaussian", "gate": "constant", "random_effects": None}
N = 900
RNG = np.random.default_rng(0)
GROUPS = np.arange(N) // 3
X = pd.DataFrame({"dose": RNG.uniform(10, 30, N), "age": RNG.normal(50, 10, N)[GROUPS]})
SECOND = RNG.random(N)[GROUPS] < expit(0.1 * X.age - 5.7)
Y = np.where(SECOND, 60 - X.dose, 2 * X.dose + 1) + RNG.normal(0, 1, N)
OFFSET, TRIALS = RNG.uniform(0, 2, N), RNG.integers(20, 40, N)
RAW = np.where(SECOND, 3 - 0.05 * X.dose, 0.04 * X.dose - 1)
COUNTS, SUCCESSES = RNG.poisson(np.exp(RAW + OFFSET)), RNG.binomial(TRIALS, expit(RAW))
EXPOSED = pytest.mark.parametrize(
    ("family", "y", "given"),
    [("poisson", COUNTS, {"offset": OFFSET}), ("binomial", SUCCESSES, {"trials": TRIALS})],
)


def lines(n_domains=2, **options):
    return MixtureRegressor(n_domains, **TEXTBOOK | options)


@EXPOSED
def test_a_family_recovers_its_lines_and_survives_a_file(family, y, given, tmp_path):
    model = lines(family=family, gate="auto", gate_only=["age"]).fit(X, y, GROUPS, **given)
    table = model.coefficients()
    assert table.term.tolist() == [*["intercept", "dose"] * 2, *["share"] * 2, "gate: intercept", "gate: age"]
    truth = [-1, 0.04, 3, -0.05, 1 - SECOND.mean(), SECOND.mean(), -5.7, 0.1]
    assert (np.abs(table.estimate - truth) < 3 * table.std_error).all()
    assert model.score(X, y, GROUPS, **given) * N == pytest.approx(model.log_likelihood_)
    assert family in str(model.summary())
    assert model.summary().domains[1].mean == pytest.approx([model.predict(X[SECOND], 1).mean()], rel=0.02)

    model.save(tmp_path / "model.safetensors")
    again = load(tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(again.coefficients(), table)
    exposure = np.exp(OFFSET) if family == "poisson" else TRIALS
    assert_allclose(again.predict(X, **given), model.predict(X) * exposure)
    context = X, y, GROUPS, given.get("offset"), given.get("trials")
    assert_allclose(again.predict(X, groups=GROUPS, context=context), model.predict(X, model.labels_))
    with pytest.raises(InputError, match=f"Give {next(iter(given))}="):
        again.assign(X, y)


def test_an_offset_named_in_x_is_no_feature_and_survives_cross_validation():
    table, model = X[["dose"]].assign(log_days=OFFSET), lines(family="poisson")
    scores = cross_val_score(model, table, COUNTS, cv=2, params={"offset": "log_days"}, error_score="raise")
    plain = lines(family="poisson").fit(X[["dose"]], COUNTS, offset=OFFSET)
    assert scores.mean() == pytest.approx(plain.log_likelihood_ / N, abs=0.05)
    model.fit(table, COUNTS, offset=table.log_days)
    pd.testing.assert_frame_equal(model.coefficients(), plain.coefficients())


@pytest.mark.parametrize(
    ("family", "value", "given", "message"),
    [
        ("poisson", -3, {}, "has -3 in row 8. With family='poisson' it takes whole numbers"),
        ("negative_binomial", 2.5, {}, "has 2.5 in row 8"),
        ("gamma", 0, {}, "has 0 in row 8.*above 0"),
        ("binomial", 2, {}, "has 2 in row 8.*0 or 1, unless"),
        ("binomial", 6, {"trials": 5}, "has 6 in row 8.*the row's trials"),
        ("binomial", 0, {"trials": 1.5}, "'trials' has 1.5 in row 1"),
        ("poisson", 0, {"offset": np.r_[np.nan, OFFSET[1:]]}, "has a gap in row 1"),
        ("poisson", 0, {"offset": 365}, "has 365 in row 1.*log of the exposure"),
        ("poisson", 0, {"trials": TRIALS}, "Trials are for family='binomial'"),
        ("auto", 0, {"offset": OFFSET}, "An offset needs a family with a link"),
    ],
)
def test_what_a_family_cannot_have_is_refused_with_its_row(family, value, given, message):
    with pytest.raises(InputError, match=message):
        lines(family=family).fit(X, np.where(np.arange(N) == 7, value, 1), **given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": ["agee"]}, "'agee' is not in the features.*Did you mean 'age'"),
        ({"shared": [5]}, "'5' is not in the features"),
        ({"gate": "auto", "gate_only": ["age"], "shared": ["age"]}, "hides it from the experts"),
        ({"gate": "auto", "gate_only": ["age", "dose"]}, "the experts see none"),
        ({"random_effects": ["dose"]}, "there are no groups"),
    ],
)
def test_columns_that_cannot_serve_are_named(options, message):
    with pytest.raises(InputError, match=message):
        lines(**options).fit(X, Y)


def test_one_line_has_the_errors_and_intervals_of_least_squares():
    from scipy.stats import linregress, t

    rows = np.flatnonzero(~SECOND)[:12]
    ours, exact = lines(1).fit(X[["dose"]].iloc[rows], Y[rows]), linregress(X.dose[rows], Y[rows])
    table = ours.coefficients(level=0.9, part="expert")
    assert_allclose(table.estimate, [exact.intercept, exact.slope], rtol=1e-5)
    reach = t.ppf(0.95, 10) * np.array([exact.intercept_stderr, exact.stderr])
    assert_allclose(table.upper - table.estimate, reach, rtol=1e-3)
    assert table.p_value[1] == pytest.approx(exact.pvalue, rel=0.02)


def test_a_shared_category_has_one_effect_and_positions_name_columns():
    table = X.assign(arm=np.array(["a", "b", "c"])[np.arange(N) % 3])
    model = lines(shared=[2]).fit(table, Y + 4 * (table.arm == "c"), GROUPS)
    effects = model.coefficients().query("term == 'arm=c'")
    assert effects.estimate.nunique() == 1
    assert effects.lower.iloc[0] < 4 < effects.upper.iloc[0]


def test_smooth_experts_have_errors_for_their_shares_and_intervals_that_hold():
    model = MixtureRegressor(gate="constant").fit(X[["dose"]], Y, GROUPS)
    share = SECOND.mean()
    expected = np.sqrt(share * (1 - share) / (N / 3))
    assert_allclose(model.coefficients(part="share").std_error, expected, rtol=0.1)
    lower, upper = model.predict_interval(X, domain=SECOND * 1, level=0.9).T
    assert np.mean((lower < Y) & (upper > Y)) == pytest.approx(0.9, abs=0.03)
    with pytest.raises(InputError, match="level cannot be 95"):
        model.predict_interval(X, level=95)


def test_the_ranges_of_inputs_are_each_domains_own_and_skip_gaps():
    dose = np.where(np.arange(N) % 50 == 0, np.nan, X.dose + 100 * SECOND)
    with pytest.warns(UserWarning, match="gaps filled"):
        model = lines().fit({"dose": dose}, Y, known_domains=SECOND * 1)
    own = [dose[~SECOND], dose[SECOND]]
    assert_allclose(model.input_ranges()[["low", "high"]], [[np.nanmin(d), np.nanmax(d)] for d in own])


def test_a_resample_draws_whole_groups_and_keeps_repeats_apart():
    group = np.array([2, 0, 1, 2, 1, 2, 3, 3])
    rows = Rows(np.arange(8.0)[:, None], group[:, None] * 1.0, group)
    drawn = bootstrap.resample(rows, np.random.default_rng(0))
    members = [drawn.x[drawn.group == g, 0].tolist() for g in range(4)]
    assert all(own in [[1], [2, 4], [0, 3, 5], [6, 7]] for own in members)
    assert len({tuple(own) for own in members}) < 4


def test_a_bootstrap_of_equal_domains_matches_them_and_counts_groups(monkeypatch):
    second = GROUPS % 2 == 1
    y = np.where(second, 60 - X.dose, 2 * X.dose + 1) + np.random.default_rng(1).normal(0, 1, N)
    model, solve, turns = lines().fit(X[["dose"]], y, GROUPS), bootstrap.solve_again, iter(range(999))

    def trading_places(*given):
        found = solve(*given)
        return replace(found, mixture=found.mixture.domains([1, 0] if next(turns) % 2 else [0, 1]))

    monkeypatch.setattr(bootstrap, "solve_again", trading_places)
    table = model.bootstrap(X, y, GROUPS, n_resamples=100)
    assert_allclose(table.estimate, model.coefficients().estimate)
    # Drawing rows would give the shares an error smaller by the root of 3.
    assert_allclose(table.std_error, model.coefficients().std_error, rtol=0.25)
    draws = model.bootstrap(X, y, GROUPS, n_resamples=5, draws=True)
    assert draws.groupby(["domain", "term"])["resample"].nunique().tolist() == [5] * 8


def test_a_gate_on_a_new_column_is_fitted_with_the_experts_frozen(tmp_path):
    model = lines(family="poisson").fit(X[["dose"]], COUNTS, GROUPS, offset=OFFSET)
    before = model.predict_all(X, offset=OFFSET)
    model.fit_gate(X, COUNTS, GROUPS, columns=["age"], offset=OFFSET).save(tmp_path / "model.safetensors")
    model = load(tmp_path / "model.safetensors")
    assert_array_equal(model.predict_all(X, offset=OFFSET), before)
    assert_allclose(model.gate_proba(X)[:, 1], expit(0.1 * X.age - 5.7), atol=0.1)
    assert model.coefficients(part="gate").term.tolist() == ["gate: intercept", "gate: age"]
    assert len(model.bootstrap(X, COUNTS, GROUPS, offset=OFFSET, n_resamples=2)) == 8


def test_an_arrays_new_gate_columns_come_last():
    model = lines().fit(X.values[:, :1], Y).fit_gate(X.values, Y, columns=[1])
    assert model.n_features_in_ == 2
    assert model.coefficients().estimate.iloc[-1] == pytest.approx(0.1, abs=0.03)


def test_a_warm_start_keeps_the_numbers_when_the_shares_turn():
    model = lines(warm_start=True).fit(X, Y)
    rows = SECOND | (np.arange(N) < 150)
    assert model.fit(X[rows], Y[rows]).shares_[0] < 0.4
    assert np.mean(model.labels_ == SECOND[rows]) > 0.9
    with pytest.raises(InputError, match="keeps the model's family='gaussian'"):
        model.set_params(family="student").fit(X, Y)


def test_a_classifier_keeps_its_numbers_too():
    things = np.random.default_rng(0).normal(size=(N, 2))
    size, colour = np.where(things[:, 0] > 0, "big", "small"), np.where(things[:, 1] > 0, "red", "blue")
    model = MixtureClassifier(2, expert="linear", warm_start=True)
    model.fit(things, np.where(SECOND, colour, size), GROUPS)
    model.fit(things, np.where(SECOND, size, colour), GROUPS)
    assert model.domain_classes_[0].tolist() == ["big", "small"]
    assert model.shares_[0] < 0.5


def test_a_scikit_learn_expert_pickles_and_is_refused_a_model_file(tmp_path):
    model = MixtureRegressor(2, expert=Ridge(), gate_only=["age"]).fit(X, Y, GROUPS)
    assert np.mean(model.labels_ == SECOND) > 0.95
    assert "The shares depend on age" in str(model.summary())
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_all(X), model.predict_all(X))
    with pytest.raises(InputError, match="joblib"):
        model.save(tmp_path / "model.safetensors")


@pytest.mark.parametrize("reloaded", [False, True])
def test_batches_add_up_and_a_new_function_gets_the_next_number(reloaded, tmp_path):
    model, doses = lines("auto").partial_fit(X[["dose"]][:300], Y[:300]), X[["dose"]]
    if reloaded:
        model.save(tmp_path / "model.safetensors")
        model = load(tmp_path / "model.safetensors")
    third = (np.arange(N) >= 450) & (np.arange(N) % 3 == 0)
    y = np.where(third, 100 + X.dose + np.random.default_rng(2).normal(0, 1, N), Y)
    for rows in np.split(np.arange(300, N), 6):
        model.partial_fit(doses.iloc[rows], y[rows])
    assert_allclose(model.coefficients(part="expert").estimate[1::2], [2, -1, 1], atol=0.06)
    assert np.mean(model.labels_ == np.where(third, 2, SECOND)[-100:]) > 0.9
    assert sum(domain.n_rows for domain in model.summary().domains) == N
    assert model.shares_.sum() == pytest.approx(1)


def test_a_flat_list_of_texts_is_one_column_and_one_of_numbers_is_not():
    texts = [f"the {i}th review says little" for i in range(30)]
    columns, roles, _ = training_table(texts, np.arange(30), None, None, None, None, None, None, {})
    assert columns[roles.features[0]].tolist() == texts
    with pytest.raises(InputError, match="X is flat"):
        lines().fit(list(range(30)), np.arange(30))


def test_explain_names_the_column_behind_the_domains(tmp_path):
    model = lines().fit(X[["dose"]], Y, GROUPS)
    others = {"noise": OFFSET, "clinic": np.where(SECOND, "north", "south")}
    ranked = model.explain(others)
    assert ranked.column.tolist() == ["clinic", "noise"]
    assert ranked.telling.tolist() == [True, False]
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="holds no rows"):
        load(tmp_path / "model.safetensors").explain(others)
    pd.testing.assert_frame_equal(load(tmp_path / "model.safetensors").explain(others, X, Y, GROUPS), ranked)


@EXPOSED
def test_plots_show_rates_and_pass_over_gate_columns(family, y, given):
    model = lines(family=family, gate="auto", gate_only=["age"]).fit(X, y, GROUPS, **given)
    x, middle = report.plot_domains(model, X, y, GROUPS, **given).lines[0].get_data()
    rate = model.predict({"dose": x, "age": 0 * x}, domain=0)
    assert_allclose(middle[~np.isnan(middle)], rate[~np.isnan(middle)])
    average = report.plot_one_model(model, X, y, GROUPS, **given).lines[0].get_ydata()
    exposure = np.exp(OFFSET) if family == "poisson" else TRIALS
    assert average.mean() == pytest.approx(np.mean(y / exposure), rel=0.1)


def test_the_band_of_a_lone_input_is_the_models_interval():
    estimator = lines().fit(X[["dose"]], Y)
    model, columns = target_table(estimator, X, Y)
    study = Study(model, columns, model.assign(columns))
    found = curves(study, study.inputs()[0], 0)
    bounds = estimator.predict_interval({"dose": found.x[20:-20]}, domain=1, level=BAND)
    assert_allclose(found.band[1, :, 20:-20].T, bounds)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("seed", [10, 26, 30])
def test_bic_takes_no_domain_of_a_few_rows_that_happen_to_lie_in_a_line(family, seed):
    rng = np.random.default_rng(seed)
    x, second = rng.uniform(-2, 2, (60, 2)), rng.random(60) < 0.3
    y = np.where(second, 3 - x[:, 0], 2 * x[:, 0]) + 0.2 * rng.normal(size=60)
    model = MixtureRegressor(expert="linear", family=family, gate="constant", criterion="bic")
    assert model.fit(x, y if family == "gaussian" else np.exp(y / 2)).n_domains_ == 2
