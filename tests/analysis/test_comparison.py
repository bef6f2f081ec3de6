"""What a paper on trajectories needs beside the fit: the comparison, the table of K, and words that agree."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from deconfuse import InputError, MixtureRegressor
from deconfuse.analysis.comparison import compare
from deconfuse.analysis.memberships import Memberships
from deconfuse.report import plot_means, write_report

TEXTBOOK = {"expert": "linear", "family": "gaussian", "gate": "constant", "random_effects": None}


def overlapping(n, rng):
    """A third of the rows are in domain 1, and one in six is likelier to be in the wrong one."""
    domain = rng.random(n) < 1 / 3
    second = expit(1.8 * rng.normal(1.8 * domain) - 1.8**2 / 2 - np.log(2))
    return domain, Memberships(second > 0.5, None, np.ones(n, bool), np.c_[1 - second, second])


def test_means_and_shares_are_corrected_for_wrong_assignments():
    domain, found = overlapping(20_000, rng := np.random.default_rng(0))
    colour = np.where(rng.random(len(domain)) < np.where(domain, 0.8, 0.2), "red", "blue").astype(object)
    others = {"later": rng.normal(10 * domain), "colour": colour, "id": np.arange(len(domain))}
    table = pd.DataFrame(compare(others, found))
    assert others["later"][found.domain].mean() < 8.5
    assert_allclose(table.estimate[:2], [0, 10], atol=0.25)
    assert_allclose(table.estimate[2:], [0.8, 0.2, 0.2, 0.8], atol=0.02)
    assert table.level[2:].tolist() == ["blue", "blue", "red", "red"]
    assert table.p_value.max() < 1e-9


def test_intervals_cover_and_the_test_keeps_its_size():
    rng, covered, rejected = np.random.default_rng(0), [], []
    for _ in range(500):
        domain, found = overlapping(300, rng)
        table = compare({"later": rng.normal(2 * domain), "idle": rng.normal(size=300)}, found)
        covered.append((table["lower"][:2] < [0, 2]) & (table["upper"][:2] > [0, 2]))
        rejected.append(table["p_value"][2] < 0.05)
    assert 0.93 < np.mean(covered) < 0.97
    assert 0.03 < np.mean(rejected) < 0.07


@pytest.fixture(scope="module")
def visits():
    """Three in four subjects decline. The others have three times as many visits."""
    rng, steady = np.random.default_rng(0), np.arange(400) % 4 == 0
    subject = np.arange(400).repeat(np.where(steady, 12, 4))
    rows = pd.DataFrame({"subject": subject, "time": rng.integers(6, size=len(subject)).astype(float)})
    rows = rows.assign(
        dose=rng.normal(size=len(rows)), age=rng.normal(size=400)[subject], steady=steady[subject]
    )
    return rows.assign(
        y=np.where(rows.steady, 8, 8 - rows.time) + 0.11 * rows.dose + rng.normal(size=len(rows))
    )


def test_the_words_agree_with_the_figures(visits):
    X = visits[["time", "dose", "age"]]
    model = MixtureRegressor(2, **TEXTBOOK | {"gate": "auto"}, gate_only=["age"]).fit(
        X, visits.y, visits.subject
    )
    summary, lines = model.summary(), model.coefficients(part="expert")
    assert_allclose(model.shares_, 0.5, atol=0.01)
    assert summary.finding.endswith("26% and 74% of the groups.")
    assert "no clear effect of age (p = 0." in " ".join(str(summary).split())
    assert "shares depend" not in str(summary)
    for domain in summary.domains:
        shown = lines[(lines.domain == domain.domain) & (lines.p_value < 0.05)].term[1:]
        assert domain.inputs == shown.tolist()
        assert "dose" in domain.inputs


def test_slices_of_a_continuum_are_not_called_duplicates():
    rng, group = np.random.default_rng(0), np.arange(3000) // 6
    x = rng.normal(size=(3000, 1))
    y = x[:, 0] * rng.normal(1, 0.3, 500)[group] + rng.normal(size=3000)
    remarks = " ".join(MixtureRegressor(2, **TEXTBOOK).fit(x, y, group).summary().remarks)
    assert "standard errors apart" in remarks
    assert "duplicates" not in remarks


def test_each_number_of_domains_has_the_figures_that_journals_ask_for(visits):
    given = visits[["time", "dose"]], visits.y, visits.subject
    model = MixtureRegressor([1, 2], **TEXTBOOK).fit(*given)
    row, proba = model.selection_[1], pd.DataFrame(model.assign_proba(*given)).groupby(visits.subject).first()
    assert row["bic_groups"] == pytest.approx(-2 * model.log_likelihood_ + 9 * np.log(400), abs=0.01)
    assert row["adjusted_bic"] == pytest.approx(-2 * model.log_likelihood_ + 9 * np.log(402 / 24), abs=0.01)
    assert row["smallest_share"] == pytest.approx(proba.idxmax(axis=1).value_counts(normalize=True).min())
    assert_allclose(
        np.array(row["mean_probabilities"].split(), float),
        proba.max(axis=1).groupby(proba.idxmax(axis=1)).mean(),
        atol=1e-3,
    )


def test_subjects_count_once_in_the_comparison_and_the_report_shows_it(visits, tmp_path):
    given, others = (visits[["time", "age"]], visits.y, visits.subject), visits[["steady"]]
    model = MixtureRegressor(2, expert="linear", gate_only=["age"]).fit(*given)
    table = model.compare(others)
    assert sorted(table.n) == pytest.approx([100, 300], abs=5)
    assert_allclose(sorted(table.estimate), [0, 1], atol=0.04)
    pd.testing.assert_frame_equal(table, model.compare(others, *given))
    with pytest.raises(InputError, match="has 5 rows"):
        model.compare(others[:5])
    write_report(model, *given, path=tmp_path / "page.html", other_columns=others)
    for heading in ("mean curve", "Coefficients", "odds ratio", "How the domains compare"):
        assert heading in (tmp_path / "page.html").read_text()
    lines = plot_means(model, *given).lines
    assert_allclose(sorted(line.get_ydata()[-1] for line in lines), [3, 3, 8, 8], atol=0.25)
