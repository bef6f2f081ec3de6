"""Censoring, further families, quadrature and every parameter's error, against likelihoods written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import deconfuse
from deconfuse import MixtureRegressor
from deconfuse.core.rows import Rows
from deconfuse.experts.draws import simulate

LINES = {"expert": "linear", "gate": "constant"}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)


def counts(raw, p):
    mean, d = np.exp(raw), p.get("dispersion")
    return stats.poisson(mean) if d is None else stats.nbinom(1 / d, 1 / (1 + d * mean))


def inflated(t, raw, p):
    zeros = special.expit(p["log odds of an extra zero"])
    return np.log(zeros * (t.y == 0) + (1 - zeros) * counts(raw, p).pmf(t.y) + 1e-300)


def ordinal(t, raw, p):
    cuts = np.r_[-np.inf, [p[f"threshold: {i}|{i + 1}"] for i in range(3)], np.inf]
    return np.log(special.expit(cuts[t.y + 1] - raw) - special.expit(cuts[t.y] - raw) + 1e-300)


def censored(law, t):
    return np.where(t.side > 0, law.logsf(t.y), np.where(t.side < 0, law.logcdf(t.y), law.logpdf(t.y)))


# For each: its options, a way to draw y, and the log-density of a table's rows.
CASES = {
    "bounds": (
        {"family": "gaussian", "bounds": (0.5, 3)},
        lambda raw, rng: rng.normal(raw, 0.5).clip(0.5, 3),
        lambda t, raw, p: censored(stats.norm(raw, p["sd"]), t),
    ),
    "student": (
        {"family": "student", "censored_column": "side"},
        lambda raw, rng: raw + 0.3 * rng.standard_t(4, len(raw)),
        lambda t, raw, p: censored(stats.t(p["degrees of freedom"], raw, p["sd"]), t),
    ),
    "weibull": (
        {"family": "weibull", "censored_column": "side"},
        lambda raw, rng: np.exp(raw) * rng.weibull(2.5, len(raw)),
        lambda t, raw, p: censored(stats.weibull_min(1 / p["scale"], scale=np.exp(raw)), t),
    ),
    "capped counts": (
        {"family": "poisson", "bounds": (None, 14)},
        lambda raw, rng: rng.poisson(np.exp(raw)).clip(max=14),
        lambda t, raw, p: np.log(np.where(t.y < 14, counts(raw, p).pmf(t.y), counts(raw, p).sf(13)) + 1e-300),
    ),
    "inflated poisson": (
        {"family": "zero_inflated_poisson"},
        lambda raw, rng: rng.poisson(np.exp(raw)) * (rng.random(len(raw)) > 0.3),
        inflated,
    ),
    "inflated negative binomial": (
        {"family": "zero_inflated_negative_binomial"},
        lambda raw, rng: (
            rng.poisson(np.exp(raw) * rng.gamma(3, 1 / 3, len(raw))) * (rng.random(len(raw)) > 0.3)
        ),
        inflated,
    ),
    "ordinal": (
        {"family": "ordinal"},
        lambda raw, rng: np.searchsorted([2, 3.5, 5], 2 * raw + rng.logistic(size=len(raw))),
        ordinal,
    ),
    "binomial": (
        {"family": "binomial"},
        lambda raw, rng: 1 * (3 * raw - 4 > rng.logistic(size=len(raw))),
        lambda t, raw, p: special.log_expit((2 * t.y - 1) * raw),
    ),
}


def problem(case, domains, between=0.0, groups=80, size=5, **options):
    rng, group = np.random.default_rng(3), np.arange(groups * size) // size
    x, second = rng.uniform(-1, 1, len(group)), (group % 3 == 0) & (domains > 1)
    raw = np.where(second, 2.7 - 0.4 * x, 1 + 0.6 * x) + between * rng.normal(size=groups)[group]
    y, options = CASES[case][1](raw, rng), CASES[case][0] | options
    side = 1 * (y == 3) - (y == 0.5)
    if "censored_column" in options:
        low, high = np.quantile(y, rng.uniform([[0], [0.5]], [[0.15], [1]], (2, len(y))))
        side, y = 1 * (y > high) - (y < low), y.clip(low, high)
    table = pd.DataFrame({"x": x, "side": side, "y": y, "group": group})
    X = table[["x", "side"] if "censored_column" in options else ["x"]]
    model = MixtureRegressor(
        domains, random_effects="intercept" if between else None, n_init=2, **LINES, **options
    )
    return model.fit(X, y, group), X, table


def likelihood_of(case, model, table):
    """The estimates, but for the last share, and the log-likelihood as a function of them."""
    found, t = model.coefficients().iloc[:-1], table.to_records().view(np.recarray)
    names = list(zip(found.domain, found.term, strict=True))

    def log_likelihood(theta):
        joint = []
        for k in range(model.n_domains_):
            p = {term: value for (domain, term), value in zip(names, theta, strict=True) if domain == k}
            nodes, weights = (NODES, WEIGHTS) if "sd: intercept" in p else (np.zeros(1), np.ones(1))
            raw = p.get("intercept", 0) + p["x"] * t.x + p.get("sd: intercept", 0) * nodes[:, None]
            of_groups = CASES[case][2](t, raw, p).reshape(len(nodes), t.group.max() + 1, -1).sum(axis=-1)
            share = p.get("share", 1 - theta[-1] * k)
            joint.append(special.logsumexp(of_groups, 0, weights[:, None] / weights.sum() * share))
        return special.logsumexp(joint, axis=0).sum()

    return found, log_likelihood


def assert_maximum(found, log_likelihood, height):
    theta, errors = found.estimate.to_numpy(), found.std_error.to_numpy()
    assert log_likelihood(theta) == pytest.approx(height, abs=0.02)
    # In units of the errors, the gradient is 0 and the inverse of the curvature has ones on its diagonal.
    steps, middle = 0.002 * np.diag(errors), log_likelihood(theta)
    up, down = (np.array([log_likelihood(theta + sign * step) for step in steps]) for sign in (1, -1))
    assert np.abs(up - down).max() / 0.004 < 0.03
    curvature = np.diag(2 * middle - up - down)
    for i, j in zip(*np.triu_indices(len(theta), 1), strict=True):
        curvature[i, j] = curvature[j, i] = (
            up[i] + up[j] - middle - log_likelihood(theta + steps[i] + steps[j])
        )
    assert_allclose(np.diag(np.linalg.inv(curvature / 0.002**2)) ** 0.5, 1, rtol=0.04)


@pytest.mark.parametrize("case", CASES)
def test_random_effects_are_integrated_out_and_every_error_is_the_likelihoods(case):
    model, _, table = problem(case, 1, between=0.5, groups=50, size=4)
    assert_maximum(*likelihood_of(case, model, table), model.log_likelihood_)


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("ordinal", "binomial")])
def test_two_domains_are_at_the_maximum_and_every_error_is_the_likelihoods(case):
    model, _, table = problem(case, 2)
    assert_maximum(*likelihood_of(case, model, table), model.log_likelihood_)
    assert np.mean(model.labels_ == (table.group % 3 == 0)) > 0.9


@pytest.mark.parametrize("case", ["bounds", "weibull", "inflated negative binomial", "ordinal"])
def test_predictions_and_intervals_agree_with_draws_and_survive_saving(case, tmp_path):
    model, X, _ = problem(case, 1, between=0.4, groups=40)
    model.save(tmp_path / "model.safetensors")
    again, row = deconfuse.load(tmp_path / "model.safetensors"), X[:1] * 0
    assert again.coefficients().equals(model.coefficients())
    rows = Rows(np.zeros((20_000, X.shape[1])), np.ones((20_000, 1)), np.arange(20_000))
    y = simulate(again.model_.mixture, rows, np.random.default_rng(0)).y
    assert again.predict(row) == pytest.approx(y.mean(), rel=0.02)
    assert_allclose(again.predict_interval(row, level=0.8)[0], np.quantile(y, [0.1, 0.9]), rtol=0.06)


def test_drawn_rows_are_censored_as_often_as_the_given_ones():
    model, X, table = problem("weibull", 1, groups=400)
    drawn = simulate(
        model.model_.mixture, Rows(X.to_numpy(), table[["y"]].to_numpy()), np.random.default_rng(0)
    )
    assert_allclose(np.bincount(1 + drawn.x[:, 1].astype(int)), np.bincount(1 + table.side), rtol=0.15)


def test_two_effects_are_integrated_out():
    rng, group = np.random.default_rng(0), np.arange(300) // 5
    x, own = rng.uniform(0, 2, 300), rng.normal(0, [0.8, 0.6], (60, 2))[group]
    y = rng.poisson(np.exp(own[:, 0] + (own[:, 1] - 0.3) * x))
    model = MixtureRegressor(1, family="poisson", random_effects=[0], **LINES).fit(x[:, None], y, group)
    intercept, slope, first, second, both, _ = model.coefficients().estimate
    grid = np.array(np.meshgrid(NODES[15:-15], NODES[15:-15])).reshape(2, -1)
    weights = np.outer(WEIGHTS[15:-15], WEIGHTS[15:-15]).reshape(-1, 1) / (2 * np.pi)
    a, b = (np.linalg.cholesky([[first**2, both], [both, second**2]]) @ grid)[..., None]
    of_groups = (
        stats.poisson.logpmf(y, np.exp(intercept + a + (slope + b) * x)).reshape(-1, 60, 5).sum(axis=-1)
    )
    assert model.log_likelihood_ == pytest.approx(special.logsumexp(of_groups, 0, weights).sum(), abs=0.05)


@pytest.mark.parametrize(
    ("case", "term"), [("bounds", "sd"), ("inflated poisson", "log odds of an extra zero")]
)
def test_a_shared_noise_is_one_parameter(case, term):
    own, shared = (problem(case, 2, noise=noise)[0] for noise in ("auto", "shared"))
    apart, tied = (m.coefficients().query("term == @term", local_dict={"term": term}) for m in (own, shared))
    assert np.ptp(tied.estimate) < 1e-9
    assert apart.estimate.min() < tied.estimate.iloc[0] < apart.estimate.max()
    assert_allclose(tied.std_error, (apart.std_error**-2).sum() ** -0.5, rtol=0.1)
    assert own.selection_[0]["n_parameters"] - shared.selection_[0]["n_parameters"] == 1


def test_each_domain_may_have_its_own_covariance():
    rng, group = np.random.default_rng(0), np.arange(1200) // 4
    x, second, level = rng.uniform(-1, 1, (1200, 1)), group % 3 == 0, rng.normal(size=300)[group]
    y = np.where(second, 12 + 1.5 * level, x[:, 0] + 0.4 * level) + 0.3 * rng.normal(size=1200)
    model = MixtureRegressor(2, family="gaussian", random_effects="intercept", covariance="separate", **LINES)
    found = model.fit(x, y, group).coefficients(part="random")
    assert_allclose(found.estimate, [0.4 * level[~second].std(), 1.5 * level[second].std()], rtol=0.05)
    assert_allclose(found.std_error, found.estimate / np.sqrt([400, 200]), rtol=0.2)
