"""Inputs that break this kind of tool, given to the command."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from deconfuse.cli import main
from deconfuse.datasets import three_curves

TEXTBOOK = "--expert linear --family gaussian --gate constant --random-effects none"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def two_lines(n=300, share=0.3, noise=0.1, group=None):
    rng = np.random.default_rng(0)
    x, second = rng.uniform(-2, 2, n), np.arange(n) < share * n
    data = pd.DataFrame({"x": x, "y": np.where(second, 4 - x, 2 * x + 1) + rng.normal(0, noise, n)})
    return data if group is None else data.assign(g=group)


def run(command, data, status=0):
    result = CliRunner().invoke(main, shlex.split(command), data.to_csv(index=False), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def fit(data, options="", status=0, report=False):
    flag = "--report" if report else "--no-report"
    result = run(f"fit - --target y --out run --overwrite {flag} {options}", data, status)
    assert status or Path("run/report.html").exists() == report, result.output
    return result.output


def summary():
    return json.loads(Path("run/summary.json").read_text())


def rows():
    return pd.read_csv("run/assignments.csv")


def predicted(data, options=""):
    return pd.read_csv(io.StringIO(run(f"predict run - {options}", data).stdout))


def assert_two_lines(**others):
    found = predicted(pd.DataFrame({"x": [-1.5, 0.0], **others}), "--all").filter(like="expected")
    np.testing.assert_allclose(found, [[-2, 5.5], [1, 4]], atol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_seeds_give_the_same_fit_and_numbering(seed):
    fit(two_lines(), f"--seed {seed}")
    assert_two_lines()


@pytest.mark.parametrize("given", [{"n": 600, "share": 0.03}, {"noise": 0}])
def test_a_rare_line_and_lines_without_noise_are_found(given):
    fit(two_lines(**given))
    assert_two_lines()
    assert np.isfinite(summary()["log_likelihood"])


def test_wild_rows_harm_nothing_and_are_listed_worst_first():
    data = two_lines()
    data.loc[[5, 200], "y"] = 60, 10_000
    assert "misfits.csv):\n  row 201: y is 10000" in fit(data)
    assert_two_lines()
    assert rows().fits_no_domain[[5, 200]].all()
    assert rows().fits_no_domain.mean() < 0.02
    assert pd.read_csv("run/misfits.csv").row_number.tolist()[:2] == [201, 6]


def test_duplicated_and_constant_columns():
    data = two_lines()
    fit(data.assign(again=data.x, same=1), "--features x,again,same")
    assert_two_lines(again=[-1.5, 0.0], same=1)


def test_more_columns_than_rows():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 20))).add_prefix("c")
    fit(wide.assign(y=wide.c0 + wide.c1**2))
    assert np.isfinite(rows().expected).all()


@pytest.mark.parametrize("seed", range(3))
def test_18_rows_on_one_line_and_2_on_another(seed):
    fit(two_lines(20, 0.1), f"--seed {seed} --n-domains 2")
    assert np.isfinite(rows().expected).all()


def test_a_mass_of_zeros_is_a_constant_domain():
    data = two_lines(80, share=1)
    data.loc[16:, "y"] = 0
    assert "Domain 0 is constant: it gives about 0" in fit(data, report=True)
    assert np.isfinite(summary()["log_likelihood"])


@pytest.mark.parametrize(("n_lines", "asked"), [(1, 2), (3, 8)])
def test_spare_domains_are_kept_and_named(n_lines, asked):
    data = two_lines(share=0)
    printed = fit(data.assign(y=data.y + 3 * (data.index % n_lines)), f"--n-domains {asked} --expert linear")
    assert "duplicates" in printed or "is empty" in printed
    assert predicted(data[["x"]], "--all").filter(like="expected").shape == (300, asked)


def test_likelihood_rises_with_k_and_the_edge_of_a_range_is_reported():
    rng = np.random.default_rng(0)
    age, kind = rng.uniform(45, 90, 300), np.arange(300) % 3
    y = 10 * kind + (kind - 0.5) * (age - 60) ** 2 / 100 + rng.normal(0, 0.5, 300)
    data, scores = pd.DataFrame({"age": age, "square": age**2, "y": y}), []
    for k in range(1, 7):
        fit(data, f"{TEXTBOOK} --n-domains {k}")
        scores.append(summary()["log_likelihood"])
    assert np.diff(scores).min() > -1e-4  # an idle domain gains nothing, to within the tolerance of EM
    assert "at the edge of the range" in fit(data, f"{TEXTBOOK} --n-domains 1-2")


def test_single_precision_and_large_offsets_give_the_same_partition():
    data = two_lines()
    fit(data)
    plain = rows().domain
    fit((data * [1e7, 1] + [1.7e9, 1e4]).astype("float32"))
    assert rows().domain.equals(plain)


def test_networks_are_unmoved_by_a_shift():
    pytest.importorskip("torch")
    x, y, groups, _ = three_curves(100)
    found = []
    for shift in (0, 1000):
        data = pd.DataFrame({"x": x[:, 0], "y": y + shift, "g": groups})
        fit(data, "--group g --solver osl --expert network --n-domains 3 --n-init 2 --max-iter 40")
        found.append(rows().domain)
    assert found[0].equals(found[1])
    assert found[0].nunique() == 3


@pytest.mark.parametrize("sizes", [[10_000, 10_000, 10_000], [500, 1, 99, 700, 1, 2, 497, 200]])
def test_large_and_uneven_groups_keep_their_order(sizes):
    names = np.repeat([f"site {i}" for i in range(len(sizes))], sizes)
    second = np.isin(names, ["site 0", "site 1"] if len(sizes) > 3 else ["site 0"])
    data = two_lines(len(names), (second.sum() - 0.5) / len(names), group=names).sample(
        frac=1, random_state=0
    )
    fit(data, "--group g --n-domains 2 --expert linear")
    assert rows().g.tolist() == data.g.tolist()
    assert rows().domain.tolist() == second[data.index].astype(int).tolist()


def test_predict_lies_on_a_branch():
    data = two_lines(share=0.4)
    x = data.x + 2
    fit(pd.DataFrame({"x": x, "y": np.where(data.index < 120, -1, 1) * np.sqrt(x)}))
    new = pd.DataFrame({"x": [2.25]})
    assert predicted(new).expected[0] == pytest.approx(1.5, abs=0.05)
    np.testing.assert_allclose(predicted(new, "--all").filter(like="expected"), [[1.5, -1.5]], atol=0.05)


def test_gaps_in_inputs_targets_and_groups():
    data = two_lines(group=[f"p{i // 2}" for i in range(300)])
    data.loc[0, "x"] = data.loc[2, "y"] = data.loc[[4, 299], "g"] = np.nan
    printed = fit(data, "--group g", report=True)
    assert "1 gap filled with the training average and marked" in printed
    assert "1 row without a target" in printed
    assert (summary()["n_rows"], summary()["n_groups"], len(rows())) == (299, 152, 300)
    assert rows().domain[[2, 4, 299]].tolist() == [1, 1, 0]


@pytest.mark.parametrize("weight", [3, 0])
def test_a_weight_is_a_number_of_copies(weight):
    data = two_lines()
    weights = np.where(data.index % 5 == 0, weight, 1)
    fit(data.assign(w=weights), "--weight w")
    weighted = summary()
    fit(data.loc[data.index.repeat(weights)])
    assert weighted["log_likelihood"] == pytest.approx(summary()["log_likelihood"], abs=1e-3)
    assert weighted["selection"] == [pytest.approx(row, abs=1e-3) for row in summary()["selection"]]


def test_fractional_weights_fit_and_negative_ones_are_refused():
    fit(two_lines().assign(w=np.tile([0.5, 1.25], 150)), "--weight w")
    assert_two_lines()
    assert "has -1 in row 1" in fit(two_lines().assign(w=-1), "--weight w", status=2)


@pytest.mark.parametrize("every", [20, 1])
def test_known_domains_are_kept(every):
    data = two_lines()
    known = np.where(data.index % every == 0, data.index >= 90, -1)
    fit(data.assign(k=known), "--known-domains k")
    assert rows().domain[known >= 0].tolist() == known[known >= 0].tolist()
    assert summary()["shares"] == pytest.approx([0.3, 0.7], abs=0.03)


def test_a_clash_of_known_domains_is_named():
    data = two_lines(group=np.arange(300) // 2).assign(k=[0, 1] + [-1] * 298)
    assert "Group '0' has rows known to be in" in fit(data, "--group g --known-domains k", status=2)


def test_a_saved_model_takes_other_orders_new_categories_and_one_row():
    data = two_lines().assign(shop=np.tile(["a", "b"], 150))
    fit(data, "--expert linear")
    whole = predicted(data[["x", "shop"]]).expected
    assert predicted(data[["shop", "x"]][:1]).expected[0] == pytest.approx(whole[0])
    assert "'c' did not occur in training" in run("predict run -", data[:1].assign(shop="c")).stderr


def test_an_iteration_limit_is_reported():
    assert "did not converge in 2 iterations" in fit(two_lines(), "--max-iter 2 --n-init 3")
    assert not summary()["converged"]


def test_ids_and_leaks_are_left_out_unless_named():
    data = two_lines()
    part = np.random.default_rng(1).normal(size=300)
    data = data.assign(user_id=data.index // 2, n=data.index, cents=data.y * 100, a=part, b=data.y - part)
    assert "left out (add up to y): a, b" in fit(data)
    assert set(summary()["left_out"]) == {"user_id", "n", "cents", "a", "b"}
    assert [found["column"] for found in summary()["explanations"]] == ["user_id"]
    fit(data, "--features x,cents --n-domains 1")
    assert summary()["features"] == ["x", "cents"]


def test_one_bad_cell_is_named_and_the_column_stays_numeric():
    data = two_lines().astype(object)
    data.loc[9, "x"] = "0.5o"
    printed = fit(data)
    assert "'0.5o' in row 10" in printed
    assert "feature (number): x" in printed


def test_dates_are_read_as_in_training():
    days = pd.date_range("2024-01-01", periods=60)
    y = np.arange(60) + np.random.default_rng(0).normal(0, 0.1, 60)
    fit(pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": y}), "--expert linear --n-domains 1")
    assert predicted(pd.DataFrame({"day": ["02/03/2024"]})).expected[0] == pytest.approx(61, abs=0.5)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (two_lines().assign(y="cat"), "", "one class"),
        (two_lines().assign(y=np.r_[np.inf, 1:300]), "", "infinite"),
        (two_lines(1001).assign(c=[f"c{i}" for i in range(1001)]), "--features c", "the limit is 1,000"),
        (two_lines(1001).assign(y=[f"c{i}" for i in range(1001)]), "", "the limit is 1,000"),
        (
            pd.DataFrame(np.diag([0.5, 1.5, 2.5]) @ np.ones((3, 5001))).add_prefix("c").assign(y=[1, 5, 2]),
            "",
            "the limit is 5,000",
        ),
        (pd.DataFrame(np.eye(2, 20_001)).add_prefix("c"), "", "the limit is 20,000"),
    ],
)
def test_impossible_targets_and_tables_past_a_limit_are_refused(data, options, message):
    assert message in fit(data, options, status=2)
    assert not Path("run").exists()


def test_the_column_behind_the_domains_is_named_whether_or_not_it_is_an_input():
    data = two_lines().assign(shift=np.where(np.arange(300) < 90, "night", "day"))
    assert "'shift' predicts the domain" in fit(data, "--features x")
    assert summary()["explanations"][0]["column"] == "shift"
    assert "'shift' already switches" in fit(data, report=True)
    assert "already switches" in Path("run/report.html").read_text("utf-8")
    assert (summary()["n_domains"], summary()["switching_column"]) == (1, "shift")
