import numpy as np
import pytest
from scipy.special import logit

from deconfuse import MixtureClassifier, MixtureRegressor, load
from deconfuse.report import write_report
from deconfuse.search.verdict import SUREST, Finding, among, probabilities

RNG = np.random.default_rng(0)
X, NOISE, SECOND = RNG.uniform(1, 5, (300, 1)), RNG.normal(size=300), RNG.random(300) < 0.35
CURVE = 10 + 4 * np.sin(X[:, 0]) + 3 * X[:, 0]


def chances(distinct, allowed):
    return among(
        probabilities({k: Finding(None, 0, logit(p), "") for k, p in enumerate(distinct, 1)}), allowed
    )


def test_a_number_is_probable_if_it_is_distinct_and_no_larger_one_is():
    assert chances([1, 0.8, 0.25], [1, 2, 3]) == pytest.approx({1: 0.15, 2: 0.6, 3: 0.25}, abs=0.01)


def test_a_number_that_is_not_allowed_counts_for_the_next_below():
    assert chances([1, 0.8, 0.25], [1, 2]) == pytest.approx({1: 0.15, 2: 0.85}, abs=0.01)
    assert chances([1, 0.8, 0.25], [2]) == pytest.approx({2: 1})


def test_no_verdict_is_certain():
    assert chances([1, 1, 0], [1, 2, 3])[2] == pytest.approx(SUREST)


@pytest.fixture(scope="module")
def by_gap():
    return {
        gap: MixtureRegressor().fit(X, CURVE + gap * SECOND + NOISE) for gap in (0, 3, 3.25, 3.5, 3.75, 4, 8)
    }


def test_the_probability_of_two_domains_rises_with_their_gap(by_gap):
    two = [by_gap[gap].selection_[1]["probability"] for gap in (0, 3.5, 8)]
    assert two[0] < 0.05 < two[1] < two[2]
    assert two[2] > 0.9
    for model in by_gap.values():
        rows = {row["n_domains"]: row["probability"] for row in model.selection_}
        assert model.confidence_ == rows[model.n_domains_] == max(rows.values())
        assert sum(rows.values()) == pytest.approx(1, abs=0.02)


def test_a_plausible_runner_up_is_told_drawn_and_saved(by_gap, tmp_path):
    gap = min(by_gap, key=lambda gap: by_gap[gap].confidence_)
    model, y = by_gap[gap], CURVE + gap * SECOND + NOISE
    summary = model.summary()
    assert " perhaps " in summary.finding or " probably " in summary.finding
    assert f"n_domains={3 - model.n_domains_} " in summary.remarks[0]
    assert summary.remarks[0].endswith("would settle it.")
    model.save(tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert loaded.confidence_ == model.confidence_
    write_report(loaded, X, y, path=tmp_path / "report.html")
    assert f"Also plausible: K = {3 - model.n_domains_}" in (tmp_path / "report.html").read_text()
    assert "plausible" not in str(by_gap[8].summary())


@pytest.mark.parametrize(
    ("other", "words"), [(2.2 * CURVE, "is 2.2 times domain 0"), (CURVE - 4.1, "lies 4.1 below domain 0")]
)
def test_a_shared_shape_is_found_in_few_rows_and_named(other, words):
    model = MixtureRegressor().fit(X[:60], (np.where(SECOND, other, CURVE) + 0.02 * NOISE)[:60])
    assert (model.labels_ == SECOND[:60]).all()
    assert f"Domain 1 {words}." in " ".join(model.summary().remarks)


def test_unrelated_functions_get_no_relation():
    model = MixtureRegressor().fit(X, np.where(SECOND, 50 - 4 * X[:, 0], CURVE) + 0.3 * NOISE)
    assert (model.n_domains_, model.summary().to_dict()["relations"]) == (2, [])


def test_domains_that_keep_mostly_to_their_own_ranges_are_found():
    x = 39 + 8 * SECOND + RNG.normal(0, 3.5, 300)
    y = np.where(SECOND, 4.5 + 0.2 * x, 18.4) + 0.8 * NOISE
    model = MixtureRegressor().fit(x[:, None], y)
    assert (model.labels_ == SECOND).mean() > 0.95
    assert model.selection_[2]["log_likelihood"] > model.selection_[1]["log_likelihood"] - 3


def test_a_rare_function_that_crosses_the_common_one_is_found():
    rng, groups = np.random.default_rng(0), np.arange(4000) // 20
    x, rare = rng.uniform(-2, 2, (4000, 2)), groups < 4
    y = np.where(rare, -1, 1) * (np.sin(2 * x[:, 0]) + x[:, 1]) + rng.normal(0, 0.3, 4000)
    assert (MixtureRegressor().fit(x, y, groups).labels_ == rare).all()


def test_bic_is_cited_only_where_following_it_gives_that_number():
    y, options = CURVE + np.exp(0.7 * NOISE), {"family": "gaussian", "n_domains": range(1, 4)}
    taken = MixtureRegressor(criterion="bic", **options).fit(X, y).n_domains_
    assert f"BIC alone would take {taken};" in MixtureRegressor(**options).fit(X, y).summary().reason
    assert "BIC alone" not in MixtureRegressor(family="gaussian").fit(X, y).summary().reason


@pytest.mark.parametrize(("gap", "allowed"), [(8, [1, 3]), (0, [2, 3])])
def test_a_likelier_number_that_is_not_allowed_leaves_no_confidence(gap, allowed):
    model = MixtureRegressor(allowed).fit(X, CURVE + gap * SECOND + NOISE)
    assert model.confidence_ < 0.1
    assert "not allowed is likelier" in model.summary().reason
    assert "no conflicting" not in model.summary().finding


def test_known_domains_are_not_claimed_as_a_finding():
    known = np.where(np.arange(300) < 9, np.arange(300) % 3, -1)
    summary = MixtureRegressor().fit(X, CURVE + NOISE, known_domains=known).summary()
    assert "clearly follow" not in summary.finding
    assert "named as known" in summary.reason


def test_two_labels_without_groups_leave_the_number_open():
    with pytest.warns(UserWarning, match="two labels"):
        assert MixtureClassifier().fit(X, (X[:, 0] > 3) ^ SECOND).confidence_ == 0.5
