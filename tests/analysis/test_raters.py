"""Raters of the same items: their schools, leanings and errors, and what follows from them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss

from deconfuse import InputError, MixtureClassifier, load

COLUMNS = ["a", "b", "c"]


def export(leanings, errors=0.0, signs=1, items=400, each=6, seed=0, sharpness=3):
    """A row for each label, with the item's `truth` and the `chance` of a yes from this rater."""
    rng, count = np.random.default_rng(seed), len(leanings)
    things, item = rng.normal(size=(items, 3)), np.arange(items).repeat(each)
    rater = rng.random((items, count)).argsort(axis=1)[:, :each].ravel()
    score = sharpness * (things[item, 0] - 0.5 * things[item, 1])
    error, sign = (np.broadcast_to(values, count)[rater] for values in (errors, signs))
    chance = (1 - error) * expit(sign * score + np.asarray(leanings)[rater]) + error / 2
    labels = np.where(rng.random(len(item)) < chance, "yes", "no")
    rows = pd.DataFrame(things[item], columns=COLUMNS)
    return rows.assign(
        item=item, rater=[f"R{r}" for r in rater], label=labels, truth=score > 0, chance=chance
    )


def fit(rows, **options):
    return MixtureClassifier(**{"expert": "linear"} | options).fit(*given(rows))


def given(rows):
    return rows[COLUMNS], rows.label, rows.rater


def by_number(table):
    return table.set_index(table.group.str[1:].astype(int)).sort_index()


@pytest.fixture(scope="module")
def schools():
    rows = export(np.repeat([-1.5, 1.5], [12, 8]))
    return rows, fit(rows)


@pytest.mark.parametrize("expert", ["linear", RandomForestClassifier(20)], ids=["linear", "forest"])
def test_five_labels_for_each_item_do_not_make_noise_look_learnable(expert):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 100)).repeat(5, axis=0), rng.integers(2, size=400).repeat(5)
    y = np.where(rng.random(2000) < 0.1, 1 - y, y)
    model = MixtureClassifier(1, expert=expert).fit(X[:1000], y[:1000], np.arange(1000) % 5)
    assert -model.log_likelihood_ / 1000 > 0.6
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 0.74


def test_an_item_column_keeps_an_items_rows_together_where_their_inputs_differ():
    rng, item = np.random.default_rng(0), np.arange(1000) // 5
    X = pd.DataFrame(rng.normal(size=(200, 100))[item] + 0.01 * rng.normal(size=(1000, 100))).assign(
        item=item
    )
    model = MixtureClassifier(1, expert="linear", item_column="item").fit(X, rng.integers(2, size=200)[item])
    assert -model.log_likelihood_ / 1000 > 0.6
    assert "item" not in model.model_.roles.features
    with pytest.raises(InputError, match="'item' is not in"):
        model.consensus(X.drop(columns="item"), item % 2)


def test_leanings_that_bunch_are_schools(schools):
    rows, model = schools
    assert by_number(model.raters(*given(rows))).domain.tolist() == [0] * 12 + [1] * 8
    assert "schools that differ mainly in strictness" in " ".join(model.summary().remarks)


@pytest.mark.parametrize("seed", range(3))
def test_leanings_that_spread_evenly_are_a_continuum(seed):
    leanings = np.random.default_rng(seed).normal(0, 1.5, 40)
    rows = export(leanings, items=700, seed=seed)
    model = fit(rows)
    assert model.n_domains_ == 1
    assert "continuum" in " ".join(model.summary().remarks)
    assert np.corrcoef(by_number(model.raters(*given(rows))).leaning, leanings)[0, 1] > 0.95
    new = export(leanings, seed=9)
    proba = model.predict_proba(new[COLUMNS], groups=new.rater, context=given(rows))
    assert np.abs(proba[:, 1] - new.chance).mean() < 0.04


def test_spammers_are_named_and_outvoted():
    errors = np.r_[np.linspace(0, 0.4, 16), np.ones(4)]
    rows = export(np.zeros(20), errors, each=5, sharpness=30)
    model = fit(rows)
    table, consensus = by_number(model.raters(*given(rows))), model.consensus(*given(rows))
    assert model.n_domains_ == 1
    assert table.spammer.tolist() == (errors == 1).tolist()
    assert_allclose(table.error_rate, errors / 2, atol=0.1)
    assert "spammers" in str(model.summary())
    assert ((consensus.label == "yes") == rows.truth[consensus.row].to_numpy()).mean() > 0.98


def test_many_spammers_are_no_domain_and_those_who_always_agree_are_named_too():
    errors = 1.0 * (np.arange(40) < 10)
    assert fit(export(np.zeros(40), errors, items=600)).n_domains_ == 1
    rows = export(np.where(np.arange(20) < 4, 99, 0))
    assert by_number(fit(rows).raters(*given(rows))).spammer.tolist() == [True] * 4 + [False] * 16


def test_votes_outweigh_inputs_that_say_nothing():
    rows = export(np.zeros(10), 0.3, each=5, sharpness=30)
    rows[COLUMNS] = np.random.default_rng(1).normal(size=(400, 3))[rows.item]
    consensus = fit(rows).consensus(*given(rows))
    assert ((consensus.label == "yes") == rows.truth[consensus.row].to_numpy()).mean() > 0.95


def test_a_backwards_source_is_mapped_and_its_errors_are_found():
    rows = export(np.zeros(20), signs=np.repeat([1, -1], [12, 8]), each=3, sharpness=30)
    wrong = np.random.default_rng(1).random(len(rows)) < 0.05
    rows["label"] = np.where((rows.label == "yes") ^ wrong, "yes", "no")
    model = fit(rows)
    assert "two labels backwards: it says 'yes' for 'no', 'no' for 'yes'." in " ".join(
        model.summary().remarks
    )
    assert average_precision_score(wrong, model.outlier_score(*given(rows))) > 0.85
    labels = model.consensus(*given(rows)).pivot(index="item", columns="domain", values="label")
    assert (labels[0] != labels[1]).mean() > 0.97


def test_other_words_are_mapped_and_a_stray_one_keeps_some_probability():
    rows = export(np.zeros(20), each=3, sharpness=30)
    other = (rows.rater.str[1:].astype(int) >= 12) ^ (rows.index == 0)
    rows["label"] = rows.label.mask(other, rows.label.map({"yes": "oui", "no": "non"}))
    model = fit(rows)
    assert "it says 'non' for 'no', 'oui' for 'yes'" in " ".join(model.summary().remarks)
    proba = model.predict_proba(rows[COLUMNS], domain=model.labels_)
    assert proba[np.arange(len(rows)), model.classes_.searchsorted(rows.label)].min() > 0
    assert_allclose(proba.sum(axis=1), 1)


def test_probabilities_are_averaged_over_the_doubt_and_five_labels_help(schools):
    _, model = schools
    new = export(np.repeat([-1.5, 1.5], [60, 40]), items=500, seed=1)
    X, first = new[COLUMNS], new.groupby("rater").cumcount() < 5
    blend = sum(share * model.predict_proba(X, k) for k, share in enumerate(model.gate_proba(X)[0]))
    assert_allclose(model.predict_proba(X), blend)
    told = model.predict_proba(X[~first], groups=new.rater[~first], context=given(new[first]))
    assert log_loss(new.label[~first], told) < log_loss(new.label[~first], blend[~first]) - 0.02


def test_questions_are_where_the_schools_disagree(schools):
    rows, model = schools
    asked = model.questions(rows[COLUMNS], 5)
    assert rows.item[asked.row].nunique() == 5
    assert (asked.expected_0 == "no").all()
    assert (asked.expected_1 == "yes").all()
    assert asked.overlap.is_monotonic_decreasing


def test_a_kept_table_serves_raters_as_their_rows_do(tmp_path):
    rows = export(np.linspace(-2, 2, 12))
    model, X = fit(rows), rows[COLUMNS]
    model.save(tmp_path / "model")
    model.raters(*given(rows)).to_csv(tmp_path / "raters.csv", index=False)
    served, table = load(tmp_path / "model"), pd.read_csv(tmp_path / "raters.csv")
    expected = model.predict_proba(X, groups=rows.rater, context=given(rows))
    assert_allclose(served.predict_proba(X, groups=rows.rater, context=table), expected, atol=1e-5)
    assert b"R11" not in (tmp_path / "model").read_bytes()
    with pytest.warns(UserWarning, match="lacks the group of 1 row"):
        assert_allclose(
            served.predict_proba(X[:1], groups=["new"], context=table), model.predict_proba(X[:1])
        )
    with pytest.warns(UserWarning, match="have no effect"):
        served.predict(X, groups=rows.rater)
    with pytest.raises(InputError, match="this model did not write"):
        fit(rows[:999]).predict(X, groups=rows.rater, context=table)


def test_coefficients_are_those_of_a_logistic_regression():
    rows = export([0], items=3000, each=1, sharpness=1)
    X = rows[COLUMNS] * [1, 10, 1] + 3
    table = MixtureClassifier(1, expert="linear").fit(X, rows.label).coefficients(part="expert")
    peer = LogisticRegression(C=1e6, tol=1e-8).fit(X, rows.label)
    columns, variance = np.c_[np.ones(3000), X], peer.predict_proba(X).prod(axis=1)
    assert table.term.tolist() == ["intercept", *COLUMNS]
    assert_allclose(table.estimate, np.r_[peer.intercept_, peer.coef_[0]], rtol=0.03, atol=0.003)
    assert_allclose(
        table.std_error, np.linalg.inv(columns.T * variance @ columns).diagonal() ** 0.5, rtol=0.03
    )


@pytest.mark.parametrize("options", [{"gate_only": ["age"]}, {}], ids=["chosen", "automatic"])
def test_the_gate_reads_a_raters_own_column(options):
    rng = np.random.default_rng(0)
    age = rng.normal(size=200)
    rows = export(np.zeros(200), signs=np.where(rng.random(200) < expit(2 * age + 1), 1, -1))
    X = rows[COLUMNS].assign(age=age[rows.rater.str[1:].astype(int)])
    model = MixtureClassifier(expert="linear", **options).fit(X, rows.label, rows.rater)
    gate = model.coefficients(part="gate").set_index("term")
    assert gate.lower["gate: age"] < -2 < gate.upper["gate: age"] < -1
    assert model.summary().form["gate_inputs"] == ["age"]


def test_a_criterion_counts_the_parameters():
    model = fit(
        export(np.zeros(30), signs=np.repeat([1, -1], 15), items=200), criterion="bic", n_domains=range(1, 4)
    )
    assert model.n_domains_ == min(model.selection_, key=lambda row: row["bic"])["n_domains"] == 2
    assert model.selection_[1]["n_parameters"] == pytest.approx(9, abs=1)


@pytest.mark.parametrize("start", ["partial_fit", "fit"])
def test_a_stream_opens_a_task_with_new_labels_and_keeps_the_old_one(start):
    X = np.random.default_rng(0).normal(size=(1200, 2))
    old, new = np.where(X[:, 0] > 0, "big", "small"), np.where(X[:, 1] > 0, "red", "blue")
    model = getattr(MixtureClassifier(expert="linear"), start)(X[:300], old[:300], np.arange(300) // 5)
    for rows in np.arange(300, 1200).reshape(-1, 300):
        model.partial_fit(X[rows], new[rows], np.arange(300) // 5)
    assert (model.predict_all(X) == np.c_[old, new]).mean() > 0.97
    assert_allclose(model.shares_, [1 / 4, 3 / 4], atol=0.01)
