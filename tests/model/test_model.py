import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deconfuse import InputError
from deconfuse.experts.mixture import INTERRUPTED
from deconfuse.model.fitted import load
from deconfuse.model.fitting import fit
from deconfuse.model.options import Options
from deconfuse.model.storage import read_tree, write_tree
from deconfuse.report.summary import summarise
from deconfuse.tables.roles import Roles

TEXTBOOK = Options(2, expert="linear", family="gaussian", gate="constant", random_effects=None)
SINGLE = Roles(("y",), ("x",))
GROUPED = Roles(("y",), ("x",), group="subject")


@pytest.fixture
def table():
    """Two lines, 70/30, in groups of three."""
    rng = np.random.default_rng(0)
    group = np.arange(150) // 3
    x, truth = rng.uniform(-2, 2, 150), (group % 10 >= 7).astype(int)
    y = np.where(truth, 4 - x, 2 * x + 1) + rng.normal(0, 0.1, 150)
    return {"x": x, "y": y, "subject": np.array([f"secret-{g}" for g in group], object), "truth": truth}


def take(table, rows):
    return {name: values[rows] for name, values in table.items()}


def assert_same_fit(a, b, table):
    assert_allclose(a.predict_all(table)[0], b.predict_all(table)[0], atol=1e-4)
    assert_allclose(a.diagnostics.shares, b.diagnostics.shares, atol=1e-4)
    for criterion in ("log_likelihood", "evidence"):
        scores = [[row[criterion] for row in model.diagnostics.selection] for model in (a, b)]
        assert_allclose(*scores, atol=1e-2)
    assert a.diagnostics.log_likelihood == pytest.approx(b.diagnostics.log_likelihood, abs=1e-2)


@pytest.mark.parametrize("stopped", [False, True])
def test_a_file_keeps_an_interruption_whichever_release_wrote_it(table, tmp_path, stopped):
    model, path = fit(table, GROUPED, TEXTBOOK).model, tmp_path / "model.safetensors"
    replace(model, diagnostics=replace(model.diagnostics, interrupted=stopped)).save(path)
    assert load(path).diagnostics.interrupted is stopped

    state = read_tree(path)
    assert "interrupted" not in state["diagnostics"]  # release 0.1.0 could not read it
    del state["interrupted"]
    state["diagnostics"]["notices"] = [INTERRUPTED] * stopped
    write_tree(path, state)
    assert load(path).diagnostics.interrupted is stopped


def test_rows_keep_their_order(table):
    shuffled = take(table, np.random.default_rng(1).permutation(150))
    _, found = fit(shuffled, GROUPED, TEXTBOOK)
    assert_array_equal(found.domain, shuffled["truth"])
    assert_allclose(found.expected[:, 0], shuffled["y"], atol=0.4)


def test_a_row_without_a_target_is_left_out_counted_and_kept(table):
    kept = np.arange(150) % 6 > 0
    model, found = fit({**table, "y": np.where(kept, table["y"], np.nan)}, GROUPED, TEXTBOOK)

    assert_same_fit(model, fit(take(table, kept), GROUPED, TEXTBOOK).model, table)
    assert (model.diagnostics.n_rows, model.diagnostics.n_rows_without_target) == (125, 25)
    assert list(map(str, found.notices)) == ["Left out of the fit: 25 rows without a target."]
    assert_array_equal(found.domain, table["truth"])
    assert_allclose(found.expected[:, 0], table["y"], atol=0.4)
    assert_array_equal(np.isnan(found.log_likelihood), ~kept)


def test_a_group_without_targets_follows_the_gate(table):
    model, _ = fit(table, GROUPED, TEXTBOOK)
    found = model.assign({**table, "y": np.full(150, np.nan)})
    assert_allclose(found.probabilities, model.gate_proba(table)[0])
    assert not found.fits_no_domain.any()


def test_a_missing_input_is_filled_and_reported(table):
    table["x"][:3] = np.nan
    model, found = fit(table, GROUPED, TEXTBOOK)
    assert model.encoder.names == ("x", "x is missing")
    assert "3 gaps" in str(found.notices[0])
    assert_array_equal(found.domain[3:], table["truth"][3:])


def test_a_row_without_a_group_stands_alone(table):
    table["subject"][::3] = None
    model, found = fit(table, GROUPED, TEXTBOOK)
    assert model.diagnostics.n_groups == 100
    assert set(found.domain[::3]) == {0, 1}


@pytest.mark.parametrize("options", [TEXTBOOK, Options()], ids=["textbook", "default"])
@pytest.mark.parametrize("group", [None, "subject"])
def test_weights_count_as_copies(table, group, options):
    table["w"] = np.resize([3, 1, 0, 1], 150)
    weighted, found = fit(table, Roles(("y",), ("x",), group, weight="w"), options)
    copied, _ = fit(take(table, np.arange(150).repeat(table["w"])), Roles(("y",), ("x",), group), options)
    assert_same_fit(weighted, copied, table)
    assert np.mean((found.domain == table["truth"])[table["w"] == 0]) > 0.9


def test_fractional_weights_add_up(table):
    halves = {**take(table, np.arange(150).repeat(2)), "w": np.resize([0.25, 0.75], 300)}
    split, _ = fit(halves, Roles(("y",), ("x",), "subject", weight="w"), TEXTBOOK)
    assert_same_fit(split, fit(table, GROUPED, TEXTBOOK).model, table)


@pytest.mark.parametrize("options", [TEXTBOOK, Options()], ids=["textbook", "default"])
@pytest.mark.parametrize(("every", "swapped"), [(None, False), (20, True), (1, True)])
def test_known_domains_are_kept_and_number_the_rest(table, every, swapped, options):
    table["k"] = np.full(150, -1)
    if every:
        table["k"][::every] = 1 - table["truth"][::every]
    _, found = fit(table, Roles(("y",), ("x",), "subject", known="k"), options)
    assert_array_equal(found.domain, table["truth"] ^ swapped)


def test_a_known_domain_wins_over_the_rows_own_target(table):
    table["k"] = np.where(np.arange(150) == 0, 1, table["truth"])
    assert_array_equal(fit(table, Roles(("y",), ("x",), known="k"), TEXTBOOK).assignment.domain, table["k"])


def test_predict_never_reads_the_target(table):
    model, _ = fit(table, GROUPED, TEXTBOOK)
    assert_array_equal(model.predict(table).domain, 0)
    assert_allclose(model.predict(table).expected, model.predict_all(table)[0][:, 0])


def test_context_picks_the_domain_group_by_group(table):
    model, _ = fit(table, GROUPED, TEXTBOOK)
    found = model.predict(table, context=take(table, np.arange(146, 2, -1)))
    assert_array_equal(found.domain[:-3], table["truth"][:-3])
    assert_array_equal(found.domain[-3:], 0)
    assert list(map(str, found.notices)) == ["The context has no target for the group of 6 rows."]


def test_context_carries_the_level_of_its_group(table):
    table["y"] += np.random.default_rng(2).normal(0, 0.5, 50).repeat(3)
    model, _ = fit(table, GROUPED, Options(2, "linear", "gaussian", random_effects="intercept"))
    new, context = take(table, np.arange(150) % 3 == 0), take(table, np.arange(150) % 3 > 0)
    with_level = model.predict(new, domain=new["truth"], context=context).expected[:, 0]
    without = model.predict(new, domain=new["truth"]).expected[:, 0]
    assert np.std(with_level - new["y"]) < 0.2 < np.std(without - new["y"])


def test_a_saved_model_is_the_same_and_holds_no_ids(table, tmp_path):
    model, found = fit(table, GROUPED, Options())
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    assert summarise(loaded).to_dict() == summarise(model).to_dict()
    assert_array_equal(loaded.assign(table).probabilities, found.probabilities)
    assert_array_equal(loaded.assign(table).expected, found.expected)


def test_a_fresh_process_predicts_the_same_with_few_imports(table, tmp_path):
    table["site"] = np.resize(np.array(["north", "south"], object), 150)
    model, _ = fit(table, Roles(("y",), ("x", "site")), Options(2))
    model.save(tmp_path / "model")
    script = """
import sys, deconfuse
assert "numpy" not in sys.modules
import numpy as np
from deconfuse.experts.mixture import INTERRUPTED
from deconfuse.model.storage import read_tree, write_tree
from deconfuse.model.fitted import load
found = load(sys.argv[1]).predict({"site": np.array(["east"], object), "x": np.array([0.5])})
assert not {"sklearn", "scipy", "pandas", "deconfuse.search.penalised.learner"} & set(sys.modules)
print(found.expected.item(), *found.notices)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    here = model.predict({"x": np.array([0.5]), "site": np.array(["east"], object)})
    assert float(printed.split()[0]) == here.expected.item()
    assert "'east'" in printed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: take(t, slice(0)), "no rows"),
        (lambda t: take(t, slice(1)), "Only one row"),
        (lambda t: {**t, "y": t["y"] * np.nan}, "No row has a number for the target 'y'"),
        (lambda t: {**t, "y": t["y"] * 0 + 7}, "The target 'y' is 7 in every row"),
        (lambda t: {**t, "y": t["subject"]}, "A classifier cannot fit family='gaussian'"),
        (lambda t: {**t, "x": t["x"] * np.inf}, "'x' has an infinite value"),
        (lambda t: {"X": t["x"], "y": t["y"]}, "Column 'x' is not in the data. Did you mean 'X'"),
    ],
)
def test_data_that_cannot_be_fitted_are_refused_with_the_cause(table, change, message):
    with pytest.raises(InputError, match=message):
        fit(change(table), SINGLE, TEXTBOOK)


def test_a_column_has_one_role():
    with pytest.raises(InputError, match="'y' is listed as the target and as a feature"):
        Roles(("y",), ("x", "y"))
