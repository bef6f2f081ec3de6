"""The figures of docs/benchmarks/time.md.

python benchmarks/sequences.py regimes [--seeds 20] [--only NAME]
python benchmarks/sequences.py single [--seeds 20] [--only NAME]
python benchmarks/sequences.py references DATA     (fedfunds.csv and Nile.csv in DATA/references)
python benchmarks/sequences.py turbine DATA        (wind_turbine.csv.gz in DATA/tables)
python benchmarks/sequences.py speed               (needs statsmodels)
python benchmarks/sequences.py long [--rows 10000000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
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


def awkward(transform):
    def make(rng):
        x = rng.normal(size=ROWS)
        return x, transform(rng, x, autoregression(rng, 0.95))

    return make


REGIMES = {make.__name__: make for make in (two_lines, two_narrow_lines, three_curves, labels)}
SINGLE = {
    **{f"correlation {value}": correlated(value) for value in (0, 0.5, 0.9, 0.99)},
    "random walks": walks,
    **{f"seasons of {period}": seasons(period, False) for period in (12, 365)},
    "seasons of 50, with time as an input": seasons(50, True),
    "skewed noise": awkward(lambda rng, x, slow: x + np.exp(0.7 * slow)),
    "calm and wild spells": awkward(lambda rng, x, slow: x + np.exp(slow) * rng.normal(size=ROWS)),
    "drift under white noise": awkward(lambda rng, x, slow: x + slow + rng.normal(size=ROWS)),
    "a floor": awkward(lambda rng, x, slow: np.maximum(0.5 * x + slow, 0)),
    "counts": awkward(lambda rng, x, slow: rng.poisson(np.exp(1 + 0.3 * x + 0.5 * slow))),
    "a faintly drifting slope": awkward(lambda rng, x, slow: (1 + 0.4 * slow) * x + rng.normal(size=ROWS)),
    "a drifting slope": awkward(lambda rng, x, slow: (1 + 0.4 * slow) * x + 0.5 * rng.normal(size=ROWS)),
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
                f"{name}: right K on {sum(right)} of {len(right)}; {np.mean(ours):.1%} of rows placed, "
                f"against {np.mean(best):.1%}, and at worst {np.subtract(best, ours).max():.1%} behind; "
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
    staying = model.transitions_.diagonal().round(3)
    print(f"fedfunds: log-likelihood {model.log_likelihood_:.4f}, staying {staying}, variances {variances}")
    for expert in ("auto", "linear"):
        model = MixtureRegressor(expert=expert, order_column="time").fit(nile[["time"]], nile["value"])
        print(
            f"Nile, {expert}: K = {model.n_domains_} ({model.confidence_:.0%}).", model.summary().remarks[0]
        )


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
        miss = (model.predict(log[["wind"]], domain=0) - power)[kinds["running"]].abs().median()
        print(f"seed {seed}: the curve misses running rows by a median of {miss:.0f} kW")
        homes = {kind: f"{own.max() / own.sum():.0%} in {own.argmax()}" for kind, own in counts.items()}
        print(
            f"seed {seed}: K = {model.n_domains_}, {homes}, {time.process_time() - start:.0f} s", flush=True
        )


def planes(n, seed=0):
    rng = np.random.default_rng(seed)
    x, state = rng.normal(size=(n, 3)), states(rng, n, 2)
    return x, np.choose(state, [x @ [1.2, 0.5, 0], x @ [-0.3, 0.5, 0.4] + 0.2]) + 0.7 * rng.normal(size=n)


def fastest(function, repeats):
    times = []
    for _ in range(repeats):
        start, result = time.process_time(), function()
        times.append(time.process_time() - start)
    return min(times), result


def speed(arguments):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    for seed in range(3):
        x, y = planes(20_000, seed)
        peer = MarkovRegression(y, 2, exog=x, switching_variance=True)
        # Without its standard errors. Ours are included.
        theirs, fit = fastest(partial(peer.fit, cov_type="none"), 1)
        print(f"seed {seed}: statsmodels {theirs:.2f} s, log-likelihood {fit.llf:.2f}")
        for family in ("gaussian", "auto"):
            model = MixtureRegressor(2, expert="linear", family=family, order_column="time")
            ours, _ = fastest(partial(model.fit, timed(x), y), 3)
            print(f"  family {family}: {ours:.3f} s ({theirs / ours:.0f} times), {model.log_likelihood_:.2f}")


def long(arguments):
    """The command on a Parquet file, from its start to its last file."""
    for n in (arguments.rows // 100, arguments.rows // 10, arguments.rows):
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child's peak memory counts its parent's.
            subprocess.run([sys.executable, __file__, "write", folder, "--rows", str(n)], check=True)
            command = "fit log.parquet --target y --order time --expert linear --format parquet --out run"
            words = [sys.executable, "-m", "deconfuse", *command.split()]
            child = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
            _, child.returncode, used = os.wait4(child.pid, 0)
            count = json.loads(Path(folder, "run/summary.json").read_text())["n_domains"]
        seconds, gigabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20
        print(f"{n:,} rows: K = {count}, {seconds:.1f} s of CPU, {gigabytes:.2f} GB", flush=True)


def write(arguments):
    x, y = planes(arguments.rows)
    timed(x).assign(y=y).to_parquet(arguments.data / "log.parquet", row_group_size=100_000)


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


RUNS = regimes, single, references, turbine, speed, long, write

if __name__ == "__main__":
    main()
