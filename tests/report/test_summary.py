import json
from dataclasses import replace

import numpy as np
import pytest

from deconfuse.analysis.fitting import fit
from deconfuse.experts.mixture import INTERRUPTED
from deconfuse.model.options import Options
from deconfuse.report.summary import summarise
from deconfuse.tables.roles import Roles

X = np.random.default_rng(0).uniform(-2, 2, 200)
NOISE = np.random.default_rng(1).normal(0, 0.1, 200)
ONE_LINE = 2 * X + 1 + NOISE
TWO_LINES = np.where(np.arange(200) < 140, ONE_LINE, 8 - X + NOISE)


def fitted(y, target="price", **options):
    return fit({"size": X, target: y}, Roles((target,), ("size",)), Options(**options)).model


@pytest.fixture(scope="module")
def model():
    return fitted(TWO_LINES)


def test_it_opens_with_the_finding(model):
    first = str(summarise(model)).splitlines()[0]
    assert first == "The 200 rows clearly follow 2 different functions for price, with shares of 70% and 30%."
    assert summarise(model).remarks == []


def test_the_chosen_number_is_marked_among_those_tried(model):
    tried = [
        {"n_domains": k, "log_likelihood": 1.0 * k, "entropy": 1 / k, "conflicting": k < 3} for k in (2, 3)
    ]
    text = str(
        summarise(replace(model, diagnostics=replace(model.diagnostics, selection=tried)), criteria=True)
    )
    assert [line.split() for line in text.splitlines()[-2:]] == [
        ["2", "2.0", "0.50", "yes", "chosen"],
        ["3", "3.0", "0.33", "no"],
    ]


def test_one_function_is_a_finding_too():
    assert "follow one function for price" in summarise(fitted(ONE_LINE)).finding


def test_the_dict_is_strict_json(model):
    found = json.loads(json.dumps(summarise(model).to_dict(), allow_nan=False))
    assert (found["n_domains"], found["n_rows"]) == (2, 200)
    assert found["shares"] == pytest.approx([0.7, 0.3], abs=0.01)
    assert found["log_likelihood"] == model.diagnostics.log_likelihood
    assert [domain["inputs"] for domain in found["domains"]] == [["size"], ["size"]]


def test_names_stay_text_in_a_notebook():
    html = summarise(fitted(ONE_LINE, target="<b>", n_domains=1))._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_a_constant_domain_is_described():
    remarks = summarise(fitted(np.where(np.arange(200) < 160, 0, ONE_LINE + 5))).remarks
    assert remarks[0].startswith("Domain 0 is constant: it gives about 0 for price")


def test_a_forced_domain_is_named_as_empty_or_duplicate():
    summary = summarise(fitted(ONE_LINE, n_domains=2))
    assert summary.finding.startswith("As asked")
    assert any("is empty" in remark or "are duplicates" in remark for remark in summary.remarks)


@pytest.mark.parametrize(
    ("tried", "at_edge"), [((1, 2), True), ((2, 3), True), ((1, 2, 3), False), (2, False)]
)
def test_a_best_number_at_the_edge_of_the_range_is_reported(model, tried, at_edge):
    assert ("at the edge" in str(summarise(replace(model, options=Options(tried))))) == at_edge


def test_running_out_of_iterations_is_reported(model):
    stopped = replace(model, diagnostics=replace(model.diagnostics, converged=False))
    assert "did not converge" in summarise(stopped).remarks[0]


def test_an_interruption_does_not_ask_for_more_iterations(model):
    stopped = replace(model.diagnostics, converged=False, notices=[INTERRUPTED], interrupted=True)
    summary = summarise(replace(model, diagnostics=stopped))
    assert summary.remarks == [INTERRUPTED]
    assert "not final" in summary.reason


def test_the_number_of_domains_comes_with_its_reason(model):
    assert "These 2 do. With 3, " in summarise(model).reason
    summary = summarise(fitted(TWO_LINES, expert="linear", family="gaussian", criterion="bic"))
    assert summary.reason.startswith("K = 2 has the lowest BIC")
    assert {"AIC", "BIC", "ICL", "entropy"} < set(summary.selection_table()[0])
    assert "starts agreed" in summarise(fitted(TWO_LINES, n_domains=2, expert="linear")).reason


def test_groups_that_fan_out_are_called_a_continuum():
    rng, group = np.random.default_rng(0), np.arange(900) // 6
    x, effects = rng.uniform(-2, 2, 900), rng.normal(0, [1.0, 0.5], (150, 2))[group]
    columns = {"x": x, "g": group, "y": effects[:, 0] + (2 + effects[:, 1]) * x + rng.normal(0, 0.2, 900)}
    summary = summarise(fit(columns, Roles(("y",), ("x",), "g"), Options()).model)
    assert len(summary.domains) == 1
    assert "a continuum, not classes" in summary.remarks[0]
    assert summary.form["random_slopes"] == ["x"]
    assert summary.form["group_spread"][0] == pytest.approx([1.0, 0.5], rel=0.2)


def test_a_column_that_already_switches_the_curve_is_named():
    columns = {"size": X, "late": np.arange(200) >= 140, "price": TWO_LINES}
    summary = summarise(fit(columns, Roles(("price",), ("size", "late")), Options()).model)
    assert summary.to_dict()["switching_column"] == "late"
    assert "'late' already switches" in summary.remarks[0]
