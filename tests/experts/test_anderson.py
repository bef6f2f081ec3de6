import numpy as np
import pytest
from numpy.testing import assert_allclose

from deconfuse import MixtureRegressor
from deconfuse.core.rows import Rows
from deconfuse.core.sampling import canonical
from deconfuse.core.settings import Settings
from deconfuse.experts.irls import em
from deconfuse.experts.irls.anderson import accelerated_em
from deconfuse.experts.irls.start import fit_one
from deconfuse.search.penalised.random_starts import best_start


def started(family, size=1, known=False, noise=0.8, max_iter=3):
    rng, group = np.random.default_rng(0), np.arange(900) // size
    x, domain = rng.normal(size=(900, 2)), rng.integers(2, size=900)[group]
    raw = np.where(domain, 1 + x[:, 0], 0.5 * x[:, 1])
    y = rng.poisson(np.exp(0.7 * raw)) if family == "poisson" else raw + noise * rng.standard_t(6, 900)
    told = np.where(group < 10, domain, -1) if known else None
    data = canonical(Rows(x, y[:, None] * 1.0, group if size > 1 else None, known=told))
    settings = Settings(
        (2,), expert="linear", family=family, gate="constant", random_effects=None, max_iter=max_iter
    )
    fitter, single = fit_one(data, np.arange(2), settings)
    return data, fitter, best_start(fitter, single, 2).mixture


@pytest.mark.parametrize("family", ["gaussian", "student", "poisson"])
def test_jumps_reach_the_maximum_of_plain_em_in_fewer_steps(family):
    data, _, start = started(family)
    plain, quick = em.run(data, start, 2000, 1e-11, penalised=False), accelerated_em(data, start, 2000, 1e-11)
    assert plain.converged
    assert quick.converged
    assert quick.n_iter < plain.n_iter / 2
    assert_allclose(quick.mixture.lines()[1], plain.mixture.lines()[1], atol=1e-3)


def test_em_gives_up_only_on_a_goal_that_is_out_of_reach():
    data, _, start = started("student")
    plain = em.run(data, start, 30, 1e-9)
    assert em.run(data, start, 30, 1e-9, goal=plain.score + 100).n_iter < plain.n_iter / 3
    assert em.run(data, start, 30, 1e-9, goal=plain.score - 3).score == plain.score


def test_a_jump_that_lowers_the_likelihood_is_taken_back(monkeypatch):
    data, _, start = started("gaussian")
    best = accelerated_em(data, start, 500, 1e-10)
    far = start.with_experts(mean=start.experts.mean.shifted(5))
    monkeypatch.setattr(
        "deconfuse.experts.irls.anderson._Trail.onward", lambda trail, at: far if trail.steps else at
    )
    heights = [accelerated_em(data, start, steps, 1e-10).log_likelihood[0] for steps in (*range(1, 10), 2000)]
    assert np.diff(heights).min() >= 0
    assert heights[-1] == pytest.approx(best.log_likelihood[0], abs=1e-3)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("known", [False, True])
def test_random_starts_of_plain_lines_agree_and_end_near_a_maximum(size, known):
    data, fitter, start = started("gaussian", size, known, noise=0.3, max_iter=500)
    first, last = (accelerated_em(data, start, steps, 1e-9).log_likelihood[0] for steps in (1, 500))
    assert last - first < 1
    assert fitter.agreement(2)[0] >= 3
    if known:
        assert start.lines()[1][1, 0] == pytest.approx([1, 0], abs=0.1)


@pytest.mark.parametrize("seed", [3, 7, 8])
def test_overlapping_lines_in_a_long_table_reach_the_maximum_near_the_truth(seed):
    rng = np.random.default_rng(seed)
    x, second = rng.normal(size=(40_000, 3)), rng.random(40_000) < 0.4
    y = 0.3 * x[:, 0] + 0.5 * second * (x[:, 1] + 1) + rng.normal(size=40_000)
    textbook = {"expert": "linear", "family": "gaussian", "gate": "constant"}
    model = MixtureRegressor(2, **textbook).fit(x, y)
    told = MixtureRegressor(2, **textbook, warm_start=True, tol=1e-11).fit(x, y, known_domains=1 * second)
    assert model.log_likelihood_ > told.fit(x, y).log_likelihood_ - 0.2


def test_shared_curvature_and_a_foreseen_end_change_neither_estimates_nor_errors():
    rng = np.random.default_rng(0)
    x, lines = rng.normal(size=(60_000, 4)), rng.normal(size=(3, 4))
    y = (x * lines[rng.integers(3, size=60_000)]).sum(axis=1) + 0.3 * rng.normal(size=60_000)
    model = MixtureRegressor(3, expert="linear", family="gaussian", gate="constant", warm_start=True).fit(
        x, y
    )
    assert model.n_iter_ <= 5
    assert model.selection_[0]["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=0.2)
    quick, exact = model.coefficients(), model.set_params(tol=1e-13).fit(x, y).coefficients()
    assert (abs(quick.estimate - exact.estimate) < 0.1 * exact.std_error).all()
    assert_allclose(quick.std_error, exact.std_error, rtol=0.02)
