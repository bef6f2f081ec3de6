"""What the targets and weights of a regressor may be, and what an automatic family makes of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

from deconfuse import InputError, MixtureRegressor
from deconfuse.core.settings import LINKED_FAMILIES
from deconfuse.experts.families import FAMILIES

LINE = {"n_domains": 1, "expert": "linear"}
RNG = np.random.default_rng(0)
X, NOISE = pd.DataFrame({"x": RNG.uniform(-1, 1, 400)}), RNG.normal(size=400)
LEVEL = np.searchsorted([-1, 1], 2 * X.x + RNG.logistic(size=400))


@pytest.mark.parametrize(
    ("y", "family"),
    [
        (1 * (LEVEL > 0), "binomial"),
        (RNG.poisson(np.exp(X.x)), "poisson"),
        (RNG.poisson(np.exp(X.x + 0.5) * RNG.gamma(1, 1, 400)), "negative_binomial"),
        (RNG.poisson(np.exp(X.x + 1.5)) * (RNG.random(400) > 0.3), "zero_inflated_poisson"),
        (np.round(5 + 4 * X.x + 0.3 * NOISE), "gaussian"),
    ],
)
def test_an_automatic_family_is_the_one_that_the_target_has(y, family):
    assert MixtureRegressor(**LINE).fit(X, y).summary().form["noise"] == family


def test_a_target_that_the_chosen_family_cannot_have_fits_no_domain():
    model = MixtureRegressor(**LINE).fit(X, 1 * (LEVEL > 0))
    assert (model.outlier_score(X[:4], [0, 1, 7, -0.5]) > 4).tolist() == [False, False, True, True]


def test_every_family_can_be_named():
    assert tuple(FAMILIES) == LINKED_FAMILIES


def test_a_floor_and_a_cap_are_found_and_the_line_behind_them():
    y = (2 * X.x + 0.5 * NOISE).clip(-1, 1.5)
    model = MixtureRegressor(**LINE).fit(X, y)
    assert model.model_.mixture.experts.bounds.ravel().tolist() == [-1, 1.5]
    assert_allclose(model.coefficients(part="expert").estimate, [0, 2], atol=0.1)
    assert MixtureRegressor(bounds=None, **LINE).fit(X, y).model_.mixture.experts.bounds is None


@pytest.mark.parametrize(
    ("y", "family"),
    [
        (np.array(["Low", "Medium", "High"])[LEVEL], "ordinal"),
        (np.array(["strongly disagree", "neutral", "agree"])[LEVEL], "ordinal"),
        (np.array(["2 - weekly", "9 - daily", "10 - hourly"])[LEVEL], "ordinal"),
        (pd.Categorical.from_codes(LEVEL, ["tin", "silver", "gold"], ordered=True), "auto"),
    ],
)
def test_ordered_text_is_fitted_as_its_places(y, family):
    model = MixtureRegressor(family=family, **LINE).fit(X, y)
    assert_allclose(model.predict(X), MixtureRegressor(family="ordinal", **LINE).fit(X, LEVEL + 1).predict(X))
    low, middle = (y[np.argmax(level == LEVEL)] for level in (0, 1))
    assert model.coefficients(part="threshold").term[0] == f"threshold: {low}|{middle}"
    with pytest.raises(InputError, match=r"has other in row 2\. The levels are"):
        model.assign(X[:2], [low, "other"])


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"family": "ordinal"}, ["tin", "gold", "tin"], "'gold', 'tin', whose order is unknown"),
        ({"family": "weibull"}, [1, 0, 2], r"has 0 in row 2\. .* above 0"),
        ({"family": "zero_inflated_poisson"}, [1, 0, 2.5], r"has 2\.5 in row 3\. .* whole numbers"),
        ({"bounds": (0, None)}, [1, -3, 2], r"has -3 in row 2\. With bounds"),
        ({"censored_column": "status"}, [1, 3, 2], r"'status' has 2 in row 2\. Give 1 where"),
        (
            {"group_weight_column": "status", "group_column": "id"},
            [1, 3, 2],
            r"has 2 in row 2\. A group has one",
        ),
        ({"family": "ordinal", "bounds": (1, 3)}, [1, 3, 2], "Leave out bounds"),
    ],
)
def test_what_cannot_be_is_refused(options, y, message):
    with pytest.raises(InputError, match=message):
        MixtureRegressor(**options).fit(
            pd.DataFrame({"x": [0, 1, 2], "status": [1, 2, 1], "id": [0, 0, 1]}), y
        )


def test_a_row_that_lacks_one_target_keeps_the_other():
    second = np.arange(400) % 3 == 0
    y = pd.DataFrame({"a": X.x + 4 * second + 0.3 * NOISE, "b": 2 * X.x - 5 * second + 0.3 * NOISE[::-1]})
    y.loc[:119, "a"] = y.loc[200:, "b"] = np.nan
    model = MixtureRegressor(2, expert="linear", family="gaussian", gate="constant").fit(X, y)
    assert (model.labels_ == second).all()
    lines = model.coefficients(part="expert").query("domain == 0 and target == 'a'")
    own = ~second & y.a.notna()
    assert_allclose(lines.estimate, np.polyfit(X.x[own], y.a[own], 1)[::-1], atol=1e-4)
    automatic = MixtureRegressor().fit(X, y)
    assert (automatic.labels_ == second).all()
    assert automatic.outlier_score(X, y).max() < 4


def test_answers_without_inputs_are_latent_classes():
    rng, second = np.random.default_rng(0), np.arange(1000) % 4 == 0
    y = 1 * (rng.random((1000, 5)) < np.where(second, 0.85, 0.1)[:, None])
    model = MixtureRegressor(range(1, 3), expert="linear", criterion="bic").fit(None, y)
    assert_allclose(model.shares_, [0.75, 0.25], atol=0.02)
    lines = model.coefficients(part="expert")
    assert_allclose(special.expit(lines.estimate), np.repeat([0.1, 0.85], 5), atol=0.06)
    assert_allclose(lines.std_error[:5], (750 * 0.09) ** -0.5, rtol=0.2)


def test_weights_of_groups_set_all_shares_and_their_scale_moves_no_error():
    group = np.arange(400) // 4
    y, weight = X.x + 5 * (group % 2) + 0.3 * NOISE, np.where(group % 2, 1.0, 4.0)
    options = {"expert": "linear", "family": "gaussian", "gate": "constant", "random_effects": None}
    model = MixtureRegressor(2, **options).fit(X, y, group, weight)
    named = MixtureRegressor(2, group_weight_column="w", **options).fit(X.assign(w=weight * 1e-3), y, group)
    for shares in model.shares_, model.coefficients(part="share").estimate, model.gate_proba(X)[0]:
        assert_allclose(shares, [0.8, 0.2], atol=1e-6)
    assert_allclose(named.coefficients().std_error, model.coefficients().std_error, rtol=1e-6)
    # The design-based error of a weighted proportion.
    each = weight[::4] / weight[::4].sum() * (np.arange(100) % 2 - 0.2)
    assert_allclose(model.coefficients(part="share").std_error, np.sqrt(each @ each * 100 / 99), rtol=1e-4)


def test_a_table_of_counts_has_the_errors_of_all_its_rows():
    cells, freq = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1]}), np.array([30, 12, 18, 42])
    model = MixtureRegressor(family="binomial", **LINE)
    for table, weight in (cells, freq), (cells.loc[cells.index.repeat(freq)], None):
        error = model.fit(table[["x"]], table.y, sample_weight=weight).coefficients().std_error[1]
        assert error == pytest.approx(np.sqrt((1 / freq).sum()), rel=1e-3)


def test_the_likelihood_ratio_test_tells_two_lines_from_one():
    model = MixtureRegressor(2, expert="linear", family="gaussian", gate="constant", n_init=3)
    x, one = X[-100:], (X.x + NOISE)[-100:]
    two = one + 6 * (np.arange(100) % 2)
    assert model.fit(x, two).likelihood_ratio_test(x, two, n_resamples=9) == 0.1
    assert model.fit(x, one).likelihood_ratio_test(x, one, n_resamples=9) > 0.2
    with pytest.raises(InputError, match="Fit with n_domains=2"):
        MixtureRegressor(**LINE).fit(x, one).likelihood_ratio_test(x, one)


def test_the_page_on_families_finds_both_lives(follow):
    lines = follow("docs/families.md")["model"].coefficients(part="expert")
    assert (np.abs(lines.estimate - [4, -0.5, 2, -0.2]) < 3 * lines.std_error).all()
