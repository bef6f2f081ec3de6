import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from deconfuse import InputError, MixtureClassifier, load
from deconfuse.cli import main

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.choice([-1, 1], (400, 2)) * RNG.uniform(0.3, 1, (400, 2)), columns=["width", "hue"])
TRUTHS = np.column_stack([np.where(X.width > 0, "big", "small"), np.where(X.hue > 0, "red", "blue")])
GROUPS = np.arange(400) // 2
TASKS = (GROUPS % 5 >= 3).astype(int)
Y = TRUTHS[np.arange(400), TASKS]

NEEDS_Y = "It calls score_samples(X), but ours is the likelihood of y."
EXCEPTIONS = {"check_methods_sample_order_invariance": NEEDS_Y, "check_methods_subset_invariance": NEEDS_Y}


def one_task():
    return MixtureClassifier(1, expert="linear")


@pytest.fixture(scope="module")
def model():
    return MixtureClassifier(expert="linear").fit(X, Y, GROUPS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([one_task()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_each_task_has_its_labels_and_its_answer(model):
    assert list(model.classes_) == ["big", "blue", "red", "small"]
    assert [list(labels) for labels in model.domain_classes_] == [["big", "small"], ["blue", "red"]]
    assert_array_equal(model.labels_, TASKS)
    assert_array_equal(model.predict_all(X), TRUTHS)
    assert_array_equal(model.predict(X), TRUTHS[:, 0])
    assert_array_equal(model.predict(X, context=(X[TASKS == 1][:1], Y[TASKS == 1][:1])), TRUTHS[:, 1])


def test_probabilities_are_those_of_one_domain(model):
    proba = model.predict_proba(X, domain=TASKS)
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(model.classes_[proba.argmax(axis=1)], Y)
    assert model.score(X, Y, GROUPS) == pytest.approx(model.log_likelihood_ / 400)


def test_the_summary_lists_each_domains_labels(model):
    assert "'blue', 'red'" in str(model.summary())
    assert json.loads(json.dumps(model.summary().to_dict()))["domains"][0]["classes"] == ["big", "small"]


@pytest.mark.parametrize("labels", [["no", "yes"], [2, 10], [False, True], [-1.0, 1.0], ["1", "2"]])
@pytest.mark.parametrize("form", [np.array, pd.Series, lambda y: pd.Series(y, dtype="category")])
def test_labels_keep_their_type_through_a_file(labels, form, tmp_path):
    y = [labels[int(width > 0)] for width in X.width]
    one_task().fit(X, form(y)).save(tmp_path / "model")
    answers = load(tmp_path / "model").predict(X).tolist()
    assert answers == y
    assert type(answers[0]) is type(y[0])


@pytest.mark.parametrize("option", [{"gate": "constant"}, {"random_effects": None}, {"n_init": 1}])
def test_the_options_documented_to_have_no_effect_have_none(model, option):
    other = MixtureClassifier(expert="linear", **option).fit(X, Y, GROUPS)
    assert_array_equal(other.assign_proba(X, Y), model.assign_proba(X, Y))


@pytest.mark.parametrize(
    ("option", "argument"),
    [
        ({"random_effects": ["hue"]}, {}),
        ({}, {"offset": 1}),
        ({}, {"trials": 2}),
    ],
)
def test_what_only_a_regressor_can_use_is_refused(option, argument):
    [name] = option | argument
    with pytest.raises(InputError, match=f"(?i){name}"):
        MixtureClassifier(**option).fit(X, Y, GROUPS, **argument)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_warning_of_the_fit_points_at_the_caller(method):
    with pytest.warns(UserWarning, match="1 row without a target") as caught:
        getattr(one_task(), method)(X, [None, *TRUTHS[1:, 0]])
    assert {warning.filename for warning in caught} == {__file__}


def test_a_gap_or_a_new_label_follows_its_group(model):
    y = np.array([None, Y[1], "huge", *Y[3:]], object)
    with pytest.warns(UserWarning, match="'huge' did not occur in training"):
        assert_array_equal(model.assign(X, y, GROUPS), TASKS)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["big"] * 400, "one class, 'big', in every row"),
        (X.width * 2, "continuous value"),
        (TRUTHS, "one target"),
        ([None] * 400, "No row has a label"),
    ],
)
def test_unusable_labels_are_refused_with_the_cause(y, message):
    with pytest.raises(InputError, match=message):
        one_task().fit(X, y)


@pytest.mark.parametrize(
    ("y", "kind"), [(Y, "auto"), (np.unique(Y, return_inverse=True)[1], "classification")]
)
def test_the_command_classifies(y, kind, tmp_path):
    X.assign(label=y, pair=GROUPS, copy=[f"{label}!" for label in y]).to_csv(tmp_path / "a.csv", index=False)
    options = f"--target label --group pair --expert linear --kind {kind} --out".split()
    fitted = CliRunner().invoke(main, ["fit", str(tmp_path / "a.csv"), *options, str(tmp_path)])
    assert "left out (copy of label): copy" in fitted.output
    rows = pd.read_csv(tmp_path / "assignments.csv")
    assert_array_equal(rows.expected, y)
    assert rows.expected_probability.min() > 0.5
    assert_array_equal(load(tmp_path / "model.safetensors").predict(X, domain=TASKS), y)
    every = CliRunner().invoke(main, ["predict", str(tmp_path), str(tmp_path / "a.csv"), "--all"])
    assert "expected_0,expected_probability_0,expected_1" in every.stdout
