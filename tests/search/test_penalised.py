"""The findings of the search on problems with known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.datasets import CURVES, three_curves
from deconfuse.search.penalised import learner

TEXTBOOK = {"expert": "linear", "family": "gaussian", "gate": "constant", "random_effects": None}
EXPERTS = pytest.mark.parametrize("expert", ["smooth", "linear"])
GRID = np.linspace(-2, 2, 101)[:, None]


def solve(x, y, group=None, weight=None, **settings):
    rows = Rows(x.reshape(len(x), -1).astype(float), y.reshape(len(y), -1).astype(float), group, weight)
    found = learner.fit(rows, np.arange(rows.x.shape[1]), Settings(**settings))
    return found, found.mixture.posterior(rows)


def two_lines(seed, n=300, share=0.3, noise=0.1):
    rng = np.random.default_rng(seed)
    x, second = rng.uniform(-2, 2, n), rng.permutation(n) < share * n
    return x, np.where(second, 4 - x, 2 * x + 1) + noise * rng.normal(size=n), second


def assert_two_lines(found, atol=0.12):
    assert_allclose(found.mixture.predict_all(GRID)[..., 0], np.c_[2 * GRID + 1, 4 - GRID], atol=atol)


@pytest.mark.parametrize(
    ("n_groups", "size", "noise"), [(250, 2, 0), (250, 2, 0.2), (500, 1, 0), (500, 1, 0.1), (50, 2, 0)]
)
def test_the_three_curves_are_recovered(n_groups, size, noise):
    x, y, groups, _ = three_curves(n_groups, size, noise, seed=1)
    answers = solve(x, y, groups)[0].mixture.predict_all(GRID)[..., 0]
    assert answers.shape[1] == 3
    assert max(((answers - curve(GRID)) ** 2).mean(axis=0).min() for curve in CURVES) < 0.02


@pytest.mark.parametrize("size", [1, 4])
def test_interacting_inputs_are_found_among_idle_ones(size):
    rng = np.random.default_rng(0)
    x, group = rng.uniform(-2, 2, (1600, 5)), np.arange(1600) // size
    truth = np.c_[x[:, 1] * x[:, 3], np.sin(1.5 * x[:, 1]) - x[:, 3]]
    y = truth[np.arange(1600), (group % 3 == 0) * 1] + 0.1 * rng.normal(size=1600)
    mixture = solve(x, y, group)[0].mixture
    assert np.mean((mixture.predict_all(x)[..., 0] - truth) ** 2) < 0.002
    assert mixture.experts.describe().inputs == [[1, 3], [1, 3]]


ONE_FUNCTION = {
    "step": lambda rng, x, g: 3.0 * (x > 0.3) + 0.2 * rng.normal(size=600),
    "skewed": lambda rng, x, g: x + rng.exponential(size=600),
    "heavy": lambda rng, x, g: np.sin(2 * x) + 0.3 * rng.standard_t(2, 600),
    "uniform": lambda rng, x, g: x + rng.uniform(-1, 1, 600),
    "fanning": lambda rng, x, g: x + (x + 2.1) * rng.normal(size=600),
    "counts": lambda rng, x, g: rng.poisson(np.exp(x / 2)),
    "rounded": lambda rng, x, g: np.round(x + 0.5 * rng.normal(size=600)),
    "outliers": lambda rng, x, g: x + rng.normal(size=600) * np.where(rng.random(600) < 0.05, 6, 0.2),
    "group levels": lambda rng, x, g: x + rng.normal(size=100)[g] + 0.2 * rng.normal(size=600),
    "group slopes": lambda rng, x, g: x * rng.normal(size=100)[g] + 0.2 * rng.normal(size=600),
}


@pytest.mark.parametrize("name", ONE_FUNCTION)
def test_one_function_with_awkward_noise_is_one_domain(name):
    rng, group = np.random.default_rng(0), np.arange(600) // 6
    x = rng.uniform(-2, 2, 600)
    found, _ = solve(x, ONE_FUNCTION[name](rng, x, group), group if "group" in name else None)
    assert found.mixture.n_domains == 1
    assert [row["n_domains"] for row in found.selection] == [1, 2]


def test_a_rare_function_beside_a_dominant_awkward_one_is_kept_apart():
    rng = np.random.default_rng(0)
    x, idle = 3 * rng.weibull(2, 5000), rng.random(5000) < 0.05
    y = np.where(idle, 0, np.clip((x * rng.lognormal(0, 0.08, 5000)) ** 3 / 60 - 0.05, 0, 1))
    found, posterior = solve(x, y)
    labels = posterior.proba.argmax(axis=1)[x > 2]
    assert found.mixture.n_domains == 2
    assert np.mean(labels == idle[x > 2]) > 0.99


@EXPERTS
def test_seeds_change_neither_the_fit_nor_the_numbering(expert):
    x, y, _ = two_lines(0)
    fits = [solve(x, y, expert=expert, seed=seed)[0] for seed in range(8)]
    assert_two_lines(fits[0])
    assert np.ptp([found.mixture.predict_all(GRID) for found in fits], axis=0).max() < 0.02


@EXPERTS
@pytest.mark.parametrize("n_domains", [None, (2,)])
@pytest.mark.parametrize("seed", range(3))
def test_a_line_with_three_percent_of_the_rows_is_found(seed, n_domains, expert):
    x, y, _ = two_lines(seed, 600, 0.03)
    assert_two_lines(solve(x, y, expert=expert, n_domains=n_domains)[0], atol=0.3)


@EXPERTS
def test_one_wild_row_harms_nothing_and_is_flagged(expert):
    x, y, _ = two_lines(0)
    y[7] = 10_000
    found, posterior = solve(x, y, expert=expert)
    assert_two_lines(found)
    assert_array_equal(np.flatnonzero(posterior.fits_no_domain), [7])


@pytest.mark.parametrize("settings", [{}, TEXTBOOK])
def test_lines_without_noise_have_a_finite_likelihood(settings):
    found, posterior = solve(*two_lines(0, noise=0)[:2], **settings)
    assert_two_lines(found, atol=1e-3)
    assert np.isfinite(posterior.log_likelihood).all()
    assert not posterior.fits_no_domain.any()


@pytest.mark.parametrize("settings", [{}, TEXTBOOK | {"n_domains": (2,)}])
def test_duplicate_constant_and_too_many_columns_give_a_fit(settings):
    x, y, second = two_lines(0)
    _, posterior = solve(np.c_[x, x, np.ones(300)], y, **settings)
    assert np.mean(posterior.proba.argmax(axis=1) == second) > 0.95
    _, posterior = solve(np.random.default_rng(0).normal(size=(15, 40)), y[:15], **settings)
    assert np.isfinite(posterior.log_likelihood).all()


@pytest.mark.parametrize("settings", [{}, {"n_domains": (2,)}, TEXTBOOK | {"n_domains": (2,)}])
def test_two_rows_of_twenty_on_another_line_always_give_a_fit(settings):
    for seed in range(8):
        _, posterior = solve(*two_lines(seed, 20, 0.1)[:2], **settings)
        assert np.isfinite(posterior.log_likelihood).all()


@EXPERTS
def test_a_domain_of_zeros_is_described_as_constant(expert):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 80)
    found, posterior = solve(
        x, np.where(np.arange(80) < 64, 0, 5 + x + 0.3 * rng.normal(size=80)), expert=expert
    )
    assert found.mixture.experts.describe().shape == ["constant", "line"]
    assert np.isfinite(posterior.log_likelihood).all()


@pytest.mark.parametrize("settings", [{}, TEXTBOOK])
@pytest.mark.parametrize(("lines", "asked"), [(1, 2), (3, 8)])
def test_more_domains_than_there_are_come_back_as_duplicates(lines, asked, settings):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 300)
    y = x + 3 * rng.integers(lines, size=300) + 0.1 * rng.normal(size=300)
    found, posterior = solve(x, y, n_domains=(asked,), **settings)
    assert posterior.proba.shape == (300, asked)
    assert len({domain for pair in found.duplicates for domain in pair}) > asked - lines


def quadratics(seed):
    rng = np.random.default_rng(seed)
    age, domain = rng.uniform(45, 90, 450), rng.integers(3, size=450)
    y = np.choose(
        domain, [30 - 0.002 * (age - 45) ** 2, 28 - 0.01 * (age - 50) ** 2, 15 + 0.005 * (age - 70) ** 2]
    )
    return np.c_[age, age**2], y + 0.7 * rng.normal(size=450)


@pytest.mark.parametrize("seed", range(3))
def test_the_likelihood_of_lines_never_falls_as_domains_are_added(seed):
    x, y = quadratics(seed)
    apart = [solve(x, y, n_domains=(k,), **TEXTBOOK)[1].log_likelihood.sum() for k in range(1, 7)]
    found, _ = solve(x, y, n_domains=tuple(range(1, 7)), **TEXTBOOK)
    assert found.mixture.n_domains == 3
    assert np.diff(apart).min() > -1e-3
    assert np.diff([row["log_likelihood"] for row in found.selection]).min() > -1e-3


@pytest.mark.parametrize("criterion", ["aic", "bic", "icl"])
def test_a_criterion_picks_its_own_minimum(criterion):
    found, posterior = solve(*quadratics(0), criterion=criterion, **TEXTBOOK)
    best = min(found.selection, key=lambda row: row[criterion])
    assert found.mixture.n_domains == best["n_domains"] >= 3
    assert best["n_parameters"] == 5 * best["n_domains"] - 1
    assert best["bic"] == pytest.approx(
        -2 * posterior.log_likelihood.sum() + best["n_parameters"] * np.log(450), abs=0.01
    )


@EXPERTS
def test_units_and_single_precision_keep_the_partition(expert):
    x, y, _ = two_lines(0)
    plain = solve(x, y, expert=expert)[1].proba
    far = solve((1.7e9 + 1e7 * x).astype(np.float32), (y + 10_000).astype(np.float32), expert=expert)[1].proba
    assert_allclose(far, plain, atol=0.05)


@EXPERTS
@pytest.mark.parametrize("sizes", [[10_000] * 4, list(range(1, 500, 12))])
def test_long_groups_do_not_underflow(sizes, expert):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, second = rng.uniform(-2, 2, len(group)), group % 4 == 1
    found, posterior = solve(
        x, np.where(second, 4 - x, 2 * x + 1) + 0.1 * rng.normal(size=len(x)), group, expert=expert
    )
    assert_two_lines(found)
    assert_array_equal(posterior.proba.argmax(axis=1), second)


def test_both_branches_of_a_root_are_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 400)
    found, _ = solve(x, rng.choice([-1, 1], 400) * np.sqrt(x) + 0.03 * rng.normal(size=400))
    assert_allclose(
        np.sort(found.mixture.predict_all(np.array([[1.0], [2.25]]))[..., 0]),
        [[-1, 1], [-1.5, 1.5]],
        atol=0.05,
    )


def test_copies_of_rows_invent_no_domain():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 60)
    assert solve(x, x + rng.normal(size=60), weight=rng.integers(1, 30, 60) * 1.0)[0].mixture.n_domains == 1


def test_more_domains_than_the_first_limit_are_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 1100)
    y = x + 2 * rng.integers(11, size=1100) + 0.1 * rng.normal(size=1100)
    assert solve(x, y, expert="linear")[0].mixture.n_domains == 11


def test_the_gate_learns_where_each_domain_lives():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1500, 2))
    share = 1 / (1 + np.exp(1 - 1.5 * x[:, 1]))
    found, _ = solve(
        x, np.where(rng.random(1500) < share, 4 - x[:, 0], 2 * x[:, 0] + 1) + 0.1 * rng.normal(size=1500)
    )
    assert_allclose(found.mixture.gate_proba(x)[:, 1], share, atol=0.1)


def test_a_skewed_positive_target_is_modelled_on_its_log():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 600)
    mixture = solve(x, np.exp(x + 2 * (rng.random(600) < 0.3) + 0.2 * rng.normal(size=600)))[0].mixture
    assert mixture.experts.describe().noise.scale == "log"
    assert_allclose(mixture.predict_all(GRID)[..., 0], np.exp(GRID + np.array([0.02, 2.02])), rtol=0.12)


def test_many_rows_end_at_the_maximum_of_all_rows_whatever_their_order():
    rng = np.random.default_rng(0)
    x, y, _ = two_lines(0, 50_000, noise=0.5)
    rare = np.arange(50_000) < 4
    x, y, order = np.c_[x, rare], y + 0.5 * rare, rng.permutation(50_000)
    found, posterior = solve(x, y, n_domains=(2,), **TEXTBOOK)
    again, exact = solve(x[order], y[order], n_domains=(2,), tol=1e-12, **TEXTBOOK)
    assert posterior.log_likelihood.sum() == pytest.approx(exact.log_likelihood.sum(), abs=0.05)
    assert found.mixture.lines()[1][0, 0, 1] != 0
    assert_allclose(found.mixture.lines()[0], again.mixture.lines()[0], atol=1e-3)


def test_an_iteration_limit_reaches_every_stage_and_is_reported():
    found, _ = solve(*two_lines(0)[:2], max_iter=2)
    assert not found.converged
    assert found.n_iter <= 2


def test_an_interruption_gives_the_best_fit_so_far(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(learner.noise, "polish", interrupt)
    found, _ = solve(*two_lines(0)[:2])
    assert_two_lines(found)
    assert not found.converged
    assert found.notices[0].startswith("Interrupted")


@pytest.mark.parametrize("n_groups", [4, 6, 10])
def test_two_lines_are_found_in_a_few_long_groups(n_groups):
    rng, group = np.random.default_rng(0), np.arange(30 * n_groups) // 30
    x = rng.uniform(-2, 2, len(group))
    y = np.where(group % 2, 4 - x, 2 * x + 1) + 0.1 * rng.normal(size=len(x))
    assert solve(x, y, group)[0].mixture.n_domains == 2


def test_a_floor_is_no_domain_and_does_not_capture_the_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 600)
    mixture = solve(x, np.maximum(0, x + 0.6 * rng.normal(size=600)))[0].mixture
    assert_allclose(
        mixture.predict_all(np.array([[-1.5], [0], [1.5]]))[..., 0], [[0], [0.24], [1.5]], atol=0.1
    )


@pytest.mark.parametrize("transform", [np.log1p, np.sqrt])
def test_an_uneven_grid_of_values_is_no_domain(transform):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    assert solve(x, transform(rng.poisson(np.exp(x / 2))))[0].mixture.n_domains == 1


@pytest.mark.parametrize("seed", [2, 11, 18, 37])
@pytest.mark.parametrize("n_domains", [None, (3,)])
def test_lines_in_an_input_and_its_square_keep_to_their_branch_at_a_crossing(seed, n_domains):
    rng = np.random.default_rng(seed)
    x, domain = rng.uniform(-2, 2, 400), rng.integers(3, size=400)
    truth, x = 2 * rng.normal(size=(3, 3)), np.c_[x, x * x]
    y = truth[domain, 0] + (x * truth[domain, 1:]).sum(axis=1)
    y += rng.normal(size=400) * np.array([0.3, 0.6, 1])[domain]
    found, _ = solve(x, y, n_domains=n_domains, **TEXTBOOK)
    slopes = found.mixture.lines()[1][:, 0]
    assert len(slopes) == 3
    assert np.abs(slopes[:, None] - truth[:, 1:]).max(axis=-1).min(axis=0).max() < 0.4
