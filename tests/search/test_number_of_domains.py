"""Problems on which the number of domains is easily missed, with default settings unless stated."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor


def panel(rng, subjects, times, shares):
    """Each row's time, subject and domain, and a way to draw one number for each subject."""
    subject = np.repeat(np.arange(subjects), times)
    domain = rng.choice(len(shares), subjects, p=shares)[subject]
    return (
        np.tile(np.arange(times), subjects),
        subject,
        domain,
        lambda sd: rng.normal(0, sd, subjects)[subject],
    )


def trajectories(seed, subjects=150):
    rng = np.random.default_rng(seed)
    t, subject, domain, own = panel(rng, subjects, 6, [0.5, 0.3, 0.2])
    y = np.choose(domain, [10 + 0 * t, 6 + 1.2 * t, 14 - 1.5 * t]) + own(1) + own(0.25) * t
    return t[:, None], y + rng.normal(size=len(t)), subject, domain


def patients(seed):
    """A patient's rows stop once y is very low or very high."""
    rng = np.random.default_rng(seed)
    t, subject, domain, own = panel(rng, 400, 28, [0.5, 0.3, 0.2])
    y = np.choose(domain, [9 - 0.9 * t, 9 + 0 * t, 10 + 0.8 * t]) + own(1.5) + own(0.07) * t
    y = np.round(y + rng.normal(size=len(t)))
    ended = ((y <= 2) | (y >= 19)).reshape(400, 28)
    kept = (ended.cumsum(axis=1) - ended == 0).ravel()
    return t[kept, None], y[kept], subject[kept], domain[kept]


def binary(seed):
    rng = np.random.default_rng(seed)
    t, subject, domain, _ = panel(rng, 600, 21, [0.5, 0.3, 0.2])
    log_odds = np.choose(domain, [2.5 - 0.7 * t, 2 + 0 * t, 0.3 * t - 3])
    return t[:, None], 1.0 * (rng.logistic(size=len(t)) < log_odds), subject, domain


def counts(seed):
    rng = np.random.default_rng(seed)
    t, subject, domain, _ = panel(rng, 400, 10, [0.5, 0.3, 0.2])
    mean = np.choose(domain, [0.7 + 0 * t, np.exp(0.3 + 0.22 * t), np.exp(2.4 - 0.2 * t)])
    return t[:, None], rng.poisson(mean) * (rng.random(len(t)) > 0.25), subject, domain


def whole_numbers(seed, n):
    rng = np.random.default_rng(seed)
    x, domain = rng.integers(10, size=n), rng.integers(2, size=n)
    return x[:, None], np.round(np.where(domain, x + 5, 30 - x) + rng.normal(size=n)), None, domain


def parallel(seed, count, size):
    rng, group = np.random.default_rng(seed), np.arange(200 * count) // size
    x, domain = rng.uniform(-2, 2, len(group)), np.arange(len(group)) // 200
    return x[:, None], x + 1.5 * domain + 0.1 * rng.normal(size=len(x)), group if size > 1 else None, domain


def levels(seed, count):
    rng = np.random.default_rng(seed)
    x, level, domain = rng.uniform(-2, 2, 2000), rng.integers(count, size=2000), rng.integers(2, size=2000)
    y = 3 * domain + 2 * x + rng.normal(0, 2, count)[level] + 0.2 * rng.normal(size=2000)
    return pd.DataFrame({"x": x, "level": np.array(list("abcdefghij"))[level]}), y, None, domain


def rare(seed, n=1_000_000):
    rng = np.random.default_rng(seed)
    x, domain = rng.uniform(-2, 2, n), 1 * (rng.random(n) < 0.001)
    return x[:, None], np.where(domain, 4 - x, 2 * x + 1) + 0.1 * rng.normal(size=n), None, domain


# The problem, its arguments after the seed, the options, and the least adjusted Rand index.
CASES = {
    "150 trajectories": (trajectories, (), {}, 0.85),
    "600 trajectories": (trajectories, (600,), {}, 0.85),
    "3,000 trajectories": (trajectories, (3000,), {}, 0.85),
    "patients who drop out": (patients, (), {}, 0.9),
    "0/1 over time": (binary, (), {"family": "binomial"}, 0.9),
    "counts with extra zeros": (counts, (), {}, 0.85),
    "the same, with the family named": (counts, (), {"family": "zero_inflated_poisson"}, 0.85),
    "30,000 rows that repeat": (whole_numbers, (30_000,), {}, 0.95),
    "100,000 rows that repeat": (whole_numbers, (100_000,), {}, 0.95),
    "300,000 rows that repeat": (whole_numbers, (300_000,), {}, 0.95),
    "16 parallel lines": (parallel, (16, 1), {}, 0.99),
    "24 parallel lines in groups": (parallel, (24, 5), {}, 0.99),
    "32 parallel lines": (parallel, (32, 1), {}, 0.99),
    "32 parallel lines in groups": (parallel, (32, 5), {}, 0.99),
    "a category of 5 levels": (levels, (5,), {}, 0.95),
    "a category of 10 levels": (levels, (10,), {}, 0.95),
    "one row in a thousand": (rare, (), {}, 0.8),
}


@pytest.mark.parametrize(("problem", "arguments", "options", "least"), CASES.values(), ids=CASES)
def test_the_domains_are_found(problem, arguments, options, least):
    X, y, groups, domain = problem(0, *arguments)
    model = MixtureRegressor(**options).fit(X, y, groups)
    assert model.n_domains_ == domain.max() + 1
    assert adjusted_rand_score(domain, model.labels_) >= least
