import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning, UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from deconfuse import InputError, MixtureRegressor, load
from deconfuse.model import fitted as models
from deconfuse.model import fitting
from deconfuse.tables.columns import as_columns

TEXTBOOK = {"expert": "linear", "family": "gaussian", "gate": "constant", "random_effects": None}

RNG = np.random.default_rng(0)
GROUPS = np.arange(150) // 3
TRUTH = (GROUPS % 10 >= 7).astype(int)
X = pd.DataFrame({"dose": RNG.uniform(-2, 2, 150), "age": RNG.uniform(40, 90, 150)})
Y = pd.Series(np.where(TRUTH, 8 - X.dose, 2 * X.dose + 1) + RNG.normal(0, 0.1, 150), name="effect")
WITH_IDS = X.assign(patient=[f"secret-{g}" for g in GROUPS])

NEEDS_Y = "It calls score_samples(X), but ours is the likelihood of y. The rest of it is tested below."
EXCEPTIONS = {"check_methods_sample_order_invariance": NEEDS_Y, "check_methods_subset_invariance": NEEDS_Y}


def two_lines(**options):
    return MixtureRegressor(2, **TEXTBOOK, **options)


@pytest.fixture(scope="module")
def model():
    return two_lines().fit(X, Y, groups=GROUPS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [MixtureRegressor(range(1, 3), n_init=2, **TEXTBOOK)], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rows", [[7], np.arange(150)[::-1]])
def test_a_rows_result_does_not_depend_on_the_other_rows(model, rows):
    assert_allclose(model.predict(X.iloc[rows]), model.predict(X)[rows])
    assert_allclose(model.score_samples(X.iloc[rows], Y.iloc[rows]), model.score_samples(X, Y)[rows])


def test_the_outlier_score_is_highest_for_the_wrong_row(model):
    assert model.outlier_score(X, Y + 50 * (np.arange(150) == 9)).argmax() == 9


def test_a_context_without_groups_picks_the_domain_of_all_rows(model):
    assert_allclose(
        model.predict(X, context=(X[TRUTH == 1][:2], Y[TRUTH == 1][:2])), model.predict_all(X)[:, 1]
    )


def test_ids_link_rows_to_the_context_and_never_to_the_fit(model):
    with pytest.warns(UserWarning, match="have no effect"):
        assert_allclose(model.predict(X, groups=GROUPS), model.predict(X, domain=0))
    context = X[::3], Y[::3], GROUPS[::3].astype(float)
    assert_allclose(model.predict(X, groups=GROUPS, context=context), Y, atol=0.4)


def test_groups_can_be_given_to_a_model_fitted_without():
    model = two_lines().fit(X, Y)
    assert_allclose(model.predict(X, groups=GROUPS, context=(X[::3], Y[::3], GROUPS[::3])), Y, atol=0.4)


def test_score_skips_rows_without_a_target_and_takes_weights(model):
    assert model.score(X, Y.mask(X.index < 30)) == pytest.approx(model.score(X[30:], Y[30:]))
    assert model.score(X, Y, sample_weight=2 * (X.index >= 30)) == pytest.approx(model.score(X[30:], Y[30:]))


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.to_numpy, pl.from_pandas, pa.table, lambda t: t[["age", "dose"]]]
)
def test_any_form_of_the_table_gives_the_same_answers(model, convert):
    assert_allclose(model.predict_all(convert(X)), model.predict_all(X))
    assert two_lines().fit(convert(X), Y, GROUPS).log_likelihood_ == pytest.approx(model.log_likelihood_)


def test_several_targets_are_found_by_name():
    targets = pd.DataFrame({"effect": Y, "cost": X.age + RNG.normal(0, 0.1, 150)})
    model = two_lines().fit(X, targets)
    assert model.predict_all(X).shape == (150, 2, 2)
    assert_allclose(model.predict(X, domain=TRUTH), targets, atol=0.4)
    assert model.score(X, targets[["cost", "effect"]]) == model.score(X, targets.to_numpy())


def test_a_feature_may_share_the_name_of_the_target(model):
    renamed = X.rename(columns={"age": "effect"})
    assert two_lines().fit(renamed, Y).score(renamed, Y) == pytest.approx(model.score(X, Y), abs=1e-3)


def test_coefficients_are_in_the_users_units(model):
    table = model.coefficients().pivot(index="domain", columns="term", values="estimate")
    assert_allclose(table[["intercept", "dose", "age"]], [[1, 2, 0], [8, -1, 0]], atol=0.15)
    assert_allclose(table.intercept.values + X.values @ table[X.columns].values.T, model.predict_all(X))


def test_smooth_experts_have_no_coefficients():
    with pytest.raises(InputError, match="Fit with expert='linear'"):
        MixtureRegressor(1).fit(X, Y).coefficients()


def test_a_group_column_survives_a_pipeline_and_a_search(model):
    pipeline = make_pipeline(two_lines(group_column="patient"))
    search = GridSearchCV(pipeline, {"mixtureregressor__n_domains": [1, 2]}, cv=GroupKFold(2))
    search.fit(WITH_IDS, Y, groups=GROUPS)
    assert search.score(WITH_IDS, Y) == pytest.approx(model.score(X, Y, GROUPS))


def test_a_group_column_by_position(model):
    array = np.column_stack([GROUPS, X])
    assert two_lines(group_column=0).fit(array, Y).score(array, Y) == pytest.approx(model.score(X, Y, GROUPS))


@pytest.mark.parametrize("groups", [WITH_IDS.patient, WITH_IDS.patient.tolist()])
def test_ids_left_in_x_do_not_become_a_feature(groups, tmp_path):
    two_lines().fit(WITH_IDS, Y, groups).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize(("inputs", "group_column"), [(WITH_IDS, "patient"), (X.to_numpy(), None)])
def test_save_and_load_change_nothing(inputs, group_column, tmp_path):
    model = MixtureRegressor((1, 2, 3), group_column=group_column).fit(inputs, Y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert str(loaded.summary()) == str(model.summary())
    assert_array_equal(loaded.assign_proba(inputs, Y), model.assign_proba(inputs, Y))
    assert_array_equal(loaded.predict_all(inputs[:1]), model.predict_all(inputs[:1]))


def test_the_command_and_python_read_each_others_models(tmp_path):
    columns = as_columns(WITH_IDS.assign(effect=Y))
    roles = models.Roles(("effect",), ("dose", "age"), "patient")
    saved, found = fitting.fit(columns, roles, models.Options(2, **TEXTBOOK))
    saved.save(tmp_path / "command")
    assert_array_equal(load(tmp_path / "command").score_samples(WITH_IDS, Y), found.log_likelihood)

    two_lines().fit(X, Y, WITH_IDS.patient).save(tmp_path / "python")
    assert_allclose(models.load(tmp_path / "python").assign(columns).log_likelihood, found.log_likelihood)


def test_rows_left_out_are_reported():
    with pytest.warns(UserWarning, match="2 rows without a target"):
        assert len(two_lines().fit(X, Y.mask(X.index < 2)).labels_) == 150


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not MixtureRegressor(max_iter=2).fit(X, Y).converged_


def test_verbose_prints_to_standard_error_only(capsys):
    two_lines(verbose=1).fit(X, Y)
    printed = capsys.readouterr()
    assert "%" in printed.err
    assert not printed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X.assign(effect=Y)}, "'effect' is listed as the target and as a feature"),
        ({"X": X.assign(copy=Y), "y": Y.to_numpy()}, "'copy' is listed as the target and as a feature"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"y": Y[1:]}, "y has 149 rows, but X has 150"),
        ({"y": "effect"}, "y is the single value 'effect'"),
        ({"groups": GROUPS[:5]}, "groups has 5 rows, but X has 150"),
        ({"sample_weight": [1, 2]}, "sample_weight has 2 rows"),
        ({"sample_weight": -np.ones(150)}, "'sample_weight' has -1 in row 1"),
        ({"known_domains": TRUTH * 2}, "Domain 2 is among the known domains"),
        ({"known_domains": np.arange(150) % 2, "groups": GROUPS}, "Group '0' has rows known to be in"),
    ],
)
def test_bad_arguments_to_fit_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        two_lines().fit(**{"X": X, "y": Y, **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X.rename(columns={"dose": "Dose"})}, "'dose' is not in X. Did you mean 'Dose'"),
        ({"domain": 2}, "There is no domain 2"),
        ({"domain": -1}, "There is no domain -1"),
        ({"domain": [0, 1]}, "Give one number, or one per row"),
        ({"context": X}, r"context must be \(X, y\)"),
        ({"context": (X, Y), "groups": GROUPS}, "in only one of the data and the context"),
        ({"context": (X, Y, GROUPS)}, "in only one of the data and the context"),
    ],
)
def test_bad_arguments_to_predict_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.predict(**{"X": X, **arguments})


def test_misfits_lists_the_wrong_rows_worst_first():
    x = np.linspace(-2, 2, 200)[:, None]
    y = 2 * x[:, 0] + np.random.default_rng(0).uniform(-0.1, 0.1, 200)
    model = MixtureRegressor(1, expert="linear").fit(x, y)
    assert model.misfits(x, y).empty
    y[[5, 50, 9]] += [3, -8, np.nan]
    listed = model.misfits(x, y)
    assert listed["row"].tolist() == [50, 5]
    assert listed["given"].tolist() == y[[50, 5]].tolist()
    assert listed["expected"].tolist() == pytest.approx(2 * x[[50, 5], 0], abs=0.05)
    assert model.misfits(x, y, top=3)["fits_no_domain"].tolist() == [True, True, False]
    assert 9 not in model.misfits(x, y, top=500)["row"].tolist()


def test_a_search_scores_alike_with_metadata_routing_and_never_drops_the_groups_in_silence():
    def scores(model, inputs):
        search = GridSearchCV(model, {"n_domains": [1, 2]}, cv=GroupKFold(2), error_score="raise")
        return search.fit(inputs, Y, groups=WITH_IDS.patient).cv_results_["mean_test_score"]

    by_column, by_argument = (MixtureRegressor(group_column=name, **TEXTBOOK) for name in ("patient", None))
    expected = scores(by_column, WITH_IDS)
    with config_context(enable_metadata_routing=True):
        assert_array_equal(scores(by_column, WITH_IDS), expected)
        with pytest.raises(UnsetMetadataPassedError, match="set_fit_request"):
            scores(by_argument, X)
        by_argument.set_fit_request(groups=True).set_score_request(groups=True)
        assert_allclose(scores(by_argument, X), expected)
