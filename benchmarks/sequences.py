"""The figures of docs/time.md.

python benchmarks/sequences.py regimes [--seeds 20] [--only NAME]
python benchmarks/sequences.py single [--seeds 20] [--only NAME]
python benchmarks/sequences.py references DATA     (fedfunds.csv and Nile.csv in DATA/references)
python benchmarks/sequences.py turbine DATA        (wind_turbine.csv.gz in DATA/tables)
python benchmarks/sequences.py speed               (needs statsmodels)
python benchmarks/sequences.py long [--rows 10000000]
"""

import argparse
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import norm

from deconfuse import MixtureClassifier, MixtureRegressor

ROWS, SWITCH = 1500, 0.02


def states(rng, n, k):
    return (rng.integers(k) + np.cumsum((rng.random(n) < SWITCH) * rng.integers(1, k, n))) % k


def smoother(likelihood):
    """The textbook's forward-backward pass with the true transitions, on likelihoods (rows, domains)."""
    n, k = likelihood.shape
    moves = np.where(np.eye(k), 1 - SWITCH, SWITCH / (k - 1))
    forward, backward = likelihood.copy(), np.ones((n, k))
    for t in range(1, n):
        forward[t] *= forward[t - 1] @ moves
        forward[t] /= forward[t].sum()
        backward[-t - 1] = moves @ (likelihood[-t] * backward[-t])
        backward[-t - 1] /= backward[-t - 1].sum()
    return (forward * backward).argmax(axis=1)


def accuracy(found, truth):
    table = pd.crosstab(found, truth).to_numpy()
    return table[linear_sum_assignment(-table)].sum() / len(truth)


def numbers(rng, x, means, noise):
    state = states(rng, len(x), len(means))
    y = np.choose(state, means) + noise * rng.normal(size=len(x))
    return MixtureRegressor, x, y, state, norm.pdf(y, means, noise).T


def two_lines(rng):
    x = rng.normal(size=ROWS)
    return numbers(rng, x, [1.2 * x, -0.3 * x], 0.7)


def two_narrow_lines(rng):
    x = rng.uniform(-1, 1, ROWS)
    return numbers(rng, x, [1.2 * x, -0.3 * x], 0.7)


def three_curves(rng):
    x = rng.uniform(-2, 2, ROWS)
    return numbers(rng, x, [np.sin(2 * x), 0.5 * x**2 - 1, -0.7 * x], 0.5)


def labels(rng):
    x, state = rng.normal(size=(ROWS, 2)), states(rng, ROWS, 2)
    chance = expit(3 * x.T)
    y = rng.random(ROWS) < np.choose(state, chance)
    return MixtureClassifier, x, y.astype(int), state, np.where(y, chance, 1 - chance).T


def autoregression(rng, correlation, n=ROWS):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=n + 2000))[-n:]


def correlated(correlation):
    def make(rng):
        x = rng.normal(size=ROWS)
        return x, 1.2 * x + autoregression(rng, correlation)

    return make


def walks(rng):
    return np.cumsum(rng.normal(size=(2, ROWS)), axis=1)


def seasons(period, with_time):
    def make(rng):
        t, x = np.arange(ROWS), rng.normal(size=ROWS)
        y = x + 3 * t / ROWS + np.sin(2 * np.pi * t / period) + 0.4 * rng.normal(size=ROWS)
        return np.column_stack([x, t]) if with_time else x, y

    return make


REGIMES = {make.__name__: make for make in (two_lines, two_narrow_lines, three_curves, labels)}
SINGLE = {
    **{f"correlation {value}": correlated(value) for value in (0, 0.5, 0.9, 0.99)},
    "random walks": walks,
    **{f"seasons of {period}": seasons(period, False) for period in (12, 365)},
    "seasons of 50, with time as an input": seasons(50, True),
}


def timed(x):
    return pd.DataFrame(x).add_prefix("x").assign(time=np.arange(len(x)))


def regimes(arguments):
    for name, make in REGIMES.items():
        if arguments.only in name:
            right, ours, best, start = [], [], [], time.process_time()
            for seed in range(arguments.seeds):
                estimator, x, y, state, likelihood = make(np.random.default_rng(seed))
                model = estimator(order_column="time").fit(timed(x), y)
                right.append(model.n_domains_ == likelihood.shape[1])
                ours.append(accuracy(model.labels_, state))
                best.append(accuracy(smoother(likelihood), state))
            print(
                f"{name}: right K on {sum(right)} of {len(right)}; {np.mean(ours):.1%} of rows placed, against "
                f"{np.mean(best):.1%} (at worst {100 * np.subtract(best, ours).max():.1f} points behind); "
                f"{(time.process_time() - start) / len(right):.1f} s a fit"
            )


def single(arguments):
    for name, make in SINGLE.items():
        if arguments.only in name:
            start, found = time.process_time(), Counter()
            for seed in range(arguments.seeds):
                x, y = make(np.random.default_rng(seed))
                found[MixtureRegressor(order_column="time").fit(timed(x), y).n_domains_] += 1
            each = (time.process_time() - start) / arguments.seeds
            print(f"{name}: K = 1 on {found[1]} of {arguments.seeds}; {each:.1f} s a fit")


def references(arguments):
    rates, nile = (pd.read_csv(arguments.data / "references" / name) for name in ("fedfunds.csv", "Nile.csv"))
    model = MixtureRegressor(2, expert="linear", family="gaussian", order_column="period")
    model.fit(rates[["period", "previous"]], rates["value"])
    variances = [round(domain.spread[0] ** 2, 4) for domain in model.summary().domains]
    print(
        f"fedfunds: {model.log_likelihood_:.4f}, staying {model.transitions_.diagonal()}, variances {variances}"
    )
    for expert in ("auto", "linear"):
        model = MixtureRegressor(expert=expert, order_column="time").fit(nile[["time"]], nile["value"])
        print(f"Nile, {expert}:", model.summary())


def turbine(arguments):
    log = pd.read_csv(arguments.data / "tables/wind_turbine.csv.gz").iloc[:, :3]
    log.columns = "time", "power", "wind"
    log["time"] = pd.to_datetime(log["time"], format="%d %m %Y %H:%M")
    power, wind = (pd.to_numeric(log[name], errors="coerce") for name in ("power", "wind"))
    kinds = {
        "running": (wind > 14) & (power > 3550) | wind.between(6, 10) & (power > 0.8 * 2.9 * wind**3),
        "stopped": (wind > 6) & (power <= 0),
        "capped": (wind > 14) & power.between(3440, 3480),
    }
    for seed in range(arguments.seeds):
        start = time.process_time()
        model = MixtureRegressor(order_column="time", random_state=seed).fit(log[["time", "wind"]], power)
        counts = {kind: np.bincount(model.labels_[rows]) for kind, rows in kinds.items()}
        homes = {kind: f"{own.max() / own.sum():.0%} in {own.argmax()}" for kind, own in counts.items()}
        print(
            f"seed {seed}: K = {model.n_domains_}, {homes}, {time.process_time() - start:.0f} s", flush=True
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=[run.__name__ for run in RUNS])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="")
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    globals()[arguments.what](arguments)


RUNS = regimes, single, references, turbine

if __name__ == "__main__":
    main()
