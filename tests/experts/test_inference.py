"""Families, shared coefficients, gates, random slopes and standard errors, against direct computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from deconfuse.core.rows import Rows
from deconfuse.core.sampling import canonical
from deconfuse.core.settings import Settings
from deconfuse.experts.irls import em
from deconfuse.experts.mixture import Mixture
from deconfuse.search.penalised import learner
from deconfuse.solvers import refit

LAWS = {
    "gaussian": lambda raw, n, d: stats.norm(raw, np.sqrt(d)),
    "poisson": lambda raw, n, d: stats.poisson(np.exp(raw)),
    "negative_binomial": lambda raw, n, d: stats.nbinom(1 / d, 1 / (1 + d * np.exp(raw))),
    "gamma": lambda raw, n, d: stats.gamma(1 / d, scale=d * np.exp(raw)),
    "binomial": lambda raw, n, d: stats.binom(n.astype(int), special.expit(raw)),
}
FAMILIES = pytest.mark.parametrize("family", LAWS)


def draw(family, n=500, size=1, seed=0, between=(0, 0), domains=2):
    """Columns: an input, one with the same effect everywhere, one that sways the gate, offset, trials."""
    rng, group = np.random.default_rng(seed), np.arange(n) // size
    x = np.c_[
        rng.uniform(-1, 1, (n, 2)), rng.normal(size=n)[group], rng.uniform(0, 1, n), rng.integers(20, 40, n)
    ]
    second = (rng.random(n)[group] < special.expit(x[:, 2] - 0.7)) & (domains > 1)
    raw = np.where(second, 2.5 - x[:, 0], 1 + 0.8 * x[:, 0]) + 0.5 * x[:, 1] - 1.5 * (family == "binomial")
    raw += (rng.normal(size=(n, 2))[group] * between * np.c_[np.ones(n), x[:, 0]]).sum(axis=1)
    y = LAWS[family](raw + x[:, 3] * (family != "gaussian"), x[:, 4], 0.08).rvs(random_state=rng)
    return Rows(x[:, : 3 if family == "gaussian" else 5], y[:, None] * 1.0, group if size > 1 else None)


def solve(rows, family, **changes):
    given = {} if family == "gaussian" else {"offset": 3, "trials": 4}
    settings = {"n_domains": (2,), "expert": "linear", "gate": "constant", "random_effects": None, **given}
    return learner.fit(
        rows, np.arange(rows.x.shape[1]), Settings(family=family, gate_only=(2,), **settings | changes)
    )


def log_likelihood(theta, rows, family):
    """Of two intercepts, two slopes, the shared slope, the gate's line, and two log dispersions."""
    x, y, group = rows.x, rows.y[:, 0], np.arange(len(rows.x)) if rows.group is None else rows.group
    joint = []
    for k in (0, 1):
        raw = (
            theta[k] + theta[2 + k] * x[:, 0] + theta[4] * x[:, 1] + (0 if family == "gaussian" else x[:, 3])
        )
        law = LAWS[family](raw, x[:, -1], np.exp(theta[7 + k]) if len(theta) > 7 else 1)
        logit = (2 * k - 1) * (theta[5] + theta[6] * np.bincount(group, x[:, 2]) / np.bincount(group))
        density = law.logpdf(y) if hasattr(law, "pdf") else law.logpmf(y)
        joint.append(np.bincount(group, density) + special.log_expit(logit))
    return special.logsumexp(joint, axis=0).sum()


@FAMILIES
@pytest.mark.parametrize("size", [1, 3])
def test_the_fit_and_its_errors_are_those_of_the_likelihood_itself(family, size):
    rows = draw(family, size=size)
    mixture = solve(rows, family, shared=(1,), gate=(2,)).mixture
    experts, known, gate = mixture.experts, mixture.uncertainty, mixture.gate
    (intercepts, slopes), unit = mixture.lines(), experts.scale.unit.item()
    assert slopes[0, 0, 1] == slopes[1, 0, 1]
    assert not slopes[..., 2:].any()
    logits = (gate.coef[0, 1] - gate.coef[0, 0]) / [1, gate.basis.inputs.unit[2]]
    theta = np.r_[
        intercepts[:, 0],
        slopes[:, 0, 0],
        slopes[0, 0, 1],
        logits[0] - logits[1] * gate.basis.inputs.center[2],
        logits[1],
    ]
    if experts.dispersed:
        theta = np.r_[theta, experts.log_variance.coef[0, :, 0, 0] + 2 * np.log(unit)]

    def loss(theta):
        return -log_likelihood(theta, rows, family)

    assert mixture.posterior(rows).log_likelihood.sum() == pytest.approx(-loss(theta), abs=1e-3)
    assert_allclose(theta, optimize.minimize(loss, theta).x, atol=5e-3)
    steps = 1e-3 * np.eye(len(theta))
    hessian = [
        [loss(theta + a + b) - loss(theta + a - b) - loss(theta - a + b) + loss(theta - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-6)))
    basis = experts.mean.basis
    places = [basis.terms.index(((basis.inputs.sources[column], 0),)) for column in (0, 0, 1)]
    ours = (
        np.sqrt(known.mean[[0, 1, 0], 0, places, places]) * unit / experts.mean.basis.inputs.unit[[0, 0, 1]]
    )
    assert_allclose(ours, errors[2:5], rtol=0.03)
    assert np.sqrt(known.gate[1, 1, 1, 1]) / gate.basis.inputs.unit[2] == pytest.approx(errors[6], rel=0.03)


@FAMILIES
@pytest.mark.parametrize("expert", ["linear", "smooth"])
@pytest.mark.parametrize("domains", [1, 2])
def test_each_family_finds_its_number_of_domains(family, expert, domains):
    rows = draw(family, 800, size=4, domains=domains)
    found = solve(rows, family, n_domains=None, expert=expert, gate="auto", random_effects="auto")
    assert found.mixture.n_domains == domains


@FAMILIES
@pytest.mark.parametrize("between", [(0, 0), (0.4, 0)])
def test_intervals_hold_their_share_of_new_rows(family, between):
    rows, new = (draw(family, 3000, 5, seed, between, domains=1) for seed in (0, 1))
    mixture = solve(rows, family, n_domains=(1,), random_effects="auto").mixture
    low, high = mixture.intervals(new.x, 0.9)[:, 0, 0].T
    # Whole numbers cannot hit a level exactly: it lies between the shares without and with the bounds.
    assert np.mean((low < new.y[:, 0]) & (new.y[:, 0] < high)) < 0.92
    assert np.mean((low <= new.y[:, 0]) & (new.y[:, 0] <= high)) > 0.88


def test_the_likelihood_rises_at_every_step():
    rows = draw("gaussian")
    mixture = solve(rows, "gaussian", max_iter=1).mixture
    data, heights = canonical(rows), []
    for _ in range(15):
        run = em.run(data, mixture, 1, 0, penalised=False)
        mixture, heights = run.mixture, [*heights, run.log_likelihood[0]]
    assert np.diff(heights).min() > -1e-9
    assert heights[-1] > heights[0]


def test_random_slopes_are_integrated_out_exactly():
    rows = draw("gaussian", 1200, 6, between=(0.5, 0.7), domains=1)
    mixture = solve(rows, "gaussian", n_domains=(1,), random_effects=(0,)).mixture
    experts, inputs = mixture.experts, mixture.experts.mean.basis.inputs
    between = experts.between[0, 0, 0] * experts.scale.unit**2
    assert_allclose(np.sqrt(np.diag(between)) / [1, inputs.unit[0]], [0.5, 0.7], rtol=0.15)
    residuals = (rows.y - mixture.predict_all(rows.x)[:, 0]).reshape(-1, 6)
    carriers = np.c_[np.ones(1200), (rows.x[:, 0] - inputs.center[0]) / inputs.unit[0]].reshape(-1, 6, 2)
    covariances = carriers @ between @ carriers.mT + experts.spread().item() ** 2 * np.eye(6)
    exact = sum(
        stats.multivariate_normal(cov=c).logpdf(r) for c, r in zip(covariances, residuals, strict=True)
    )
    assert mixture.posterior(rows).log_likelihood.sum() == pytest.approx(exact, abs=1e-2)


@pytest.mark.parametrize("domains", [1, 2])
@pytest.mark.parametrize("random_effects", ["auto", (0,)])
def test_groups_that_fan_out_are_no_domains(domains, random_effects):
    rows = draw("gaussian", 1200, 6, between=(0.3, 0.4), domains=domains)
    mixture = solve(rows, "gaussian", n_domains=None, expert="smooth", random_effects=random_effects).mixture
    assert (mixture.n_domains, mixture.experts.describe().noise.random_slopes) == (domains, (0,))


def test_a_gate_on_a_new_column_leaves_the_experts_alone():
    rows = draw("gaussian", 2000)
    settings = Settings((2,), expert="linear", family="gaussian", gate="constant")
    before = learner.fit(Rows(rows.x[:, :2], rows.y), np.arange(2), settings).mixture
    after = refit.fit_gate(
        rows, np.arange(3), before, Settings((2,), expert="linear", family="gaussian", gate=(2,))
    ).mixture
    assert_allclose(after.predict_all(rows.x), before.predict_all(rows.x[:, :2]), rtol=0, atol=0)
    assert_allclose(after.gate_proba(rows.x)[:, 1], special.expit(rows.x[:, 2] - 0.7), atol=0.06)


def test_a_refit_keeps_the_numbering():
    rows = draw("poisson")
    swapped = solve(rows, "poisson").mixture.domains([1, 0])
    again = refit.refit(draw("poisson", seed=1), swapped, Settings(expert="linear", family="poisson")).mixture
    assert_allclose(again.lines()[0], swapped.lines()[0], atol=0.15)


@FAMILIES
def test_a_mixture_survives_its_state(family):
    rows = draw(family, 300, 5, between=(0.3, 0.3))
    mixture = solve(rows, family, shared=(1,), gate=(2,), random_effects=(0,)).mixture
    again = Mixture.from_state(mixture.state())
    assert_allclose(again.posterior(rows).proba, mixture.posterior(rows).proba, rtol=0, atol=0)
    assert_allclose(again.intervals(rows.x[:9], 0.9), mixture.intervals(rows.x[:9], 0.9), rtol=0, atol=0)


def test_one_wide_function_has_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 330))
    rows = Rows(x, x[:, :1] + rng.normal(size=(2000, 1)))
    mixture = learner.fit(
        rows, np.arange(330), Settings((1,), expert="linear", family="gaussian", gate="constant")
    ).mixture
    variances = mixture.uncertainty.mean[0, 0].diagonal() * mixture.uncertainty.inflation
    errors = np.sqrt(variances[1:]) * mixture.experts.scale.unit.item()
    assert_allclose(errors.mean(), np.sqrt(1 / (2000 - 331)), rtol=0.05)
