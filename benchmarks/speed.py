"""Every speed figure of docs/benchmarks.md. Run it on an idle machine, with R's flexmix and mixtools.

python benchmarks/speed.py DATA_FOLDER [peers] [million] [commands] [features] [growth]
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import flexmix
import numpy as np
import pandas as pd
from real import BIKE_FEATURES, FIRST_SEED, TEXTBOOK
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from deconfuse import MixtureClassifier, MixtureRegressor, load
from deconfuse.datasets import three_curves
from deconfuse.report import write_report

COMMAND = Path(sys.executable).with_name("deconfuse")
BIKE_FORMULA = (
    "log(cnt) ~ bs(hr, df=12) + yr + factor(season) + bs(temp, df=4) + hum + weathersit + windspeed"
)
SHAPES = {"small": (500, 3, 1), "large": (200_000, 10, 1), "wide": (5_000, 100, 1), "groups": (100_000, 3, 4)}


def seconds(call, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def planes(rows, columns=10, domains=4, size=1, seed=FIRST_SEED):
    rng = np.random.default_rng(seed)
    x, slopes = rng.normal(size=(rows, columns)), rng.normal(size=(domains, columns + 1))
    groups = np.arange(rows) // size
    own = slopes[rng.integers(domains, size=rows)[groups]]
    return (
        x,
        own[:, 0] + (x * own[:, 1:]).sum(axis=1) + 0.5 * rng.normal(size=rows),
        groups if size > 1 else None,
    )


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def against(name, ours, fit, runs):
    """The peer gets its median time and its best likelihood."""
    theirs = median(time for time, _, _ in runs)
    _, k, best = max(runs, key=lambda run: run[2])
    print(
        f"{name}: {ours:.4f} s ({fit}); R {theirs:.3f} s (K {k:.0f}, {best:.2f}); {theirs / ours:.1f} times"
    )


def lines_against_flexmix(rows, repeats):
    x, y, _ = planes(rows)
    model = MixtureRegressor(4, **TEXTBOOK)
    ours = seconds(lambda: model.fit(x, y), max(repeats, 5))
    runs = flexmix.run(frame(x, y), "flexmix(y ~ ., data=d, k=4)", repeats)
    against(f"4 planes, {rows:,} rows", ours, f"{model.log_likelihood_:.2f}", runs)
    return x, y, ours, model, runs


def peers(data):
    x, y, ours, model, _ = lines_against_flexmix(1_000, 9)
    runs = flexmix.run(frame(x, y), "mixtools::regmixEM(d$y, as.matrix(d[-11]), k=4)", 3)
    against("the same, against mixtools", ours, f"{model.log_likelihood_:.2f}", runs)
    lines_against_flexmix(100_000, 3)

    x, y, groups, _ = three_curves(noise=0.1, seed=FIRST_SEED)
    model, steps = MixtureRegressor(), "data=d, k=1:5, nrep=3, verbose=FALSE)"
    ours = seconds(lambda: model.fit(x, y, groups), 5)
    runs = flexmix.run(frame(x, y).assign(g=groups), f"stepFlexmix(y ~ bs(x0, df=12) | g, {steps}", 5)
    against("three curves", ours, f"K {model.n_domains_}, {model.log_likelihood_:.2f}", runs)

    bike = pd.read_csv(data / "tables/bike_hour.csv")
    ours = seconds(lambda: model.fit(bike[BIKE_FEATURES], bike.cnt, bike.dteday), 3)
    runs = flexmix.run(bike, f"stepFlexmix({BIKE_FORMULA} | dteday, {steps}", 2)
    runs = [(time, k, height - np.log(bike.cnt).sum()) for time, k, height in runs]
    rand = adjusted_rand_score(bike.workingday, model.labels_)
    against("bike hires", ours, f"K {model.n_domains_}, {model.log_likelihood_:.2f}, Rand {rand:.3f}", runs)


def million(data):
    x, y, _, _, runs = lines_against_flexmix(1_000_000, 1)
    model = MixtureRegressor()
    ours = seconds(lambda: model.fit(x, y))
    against("the same, default settings", ours, f"K {model.n_domains_}, {model.log_likelihood_:.2f}", runs)


def command(*words):
    return partial(subprocess.run, words, check=True, capture_output=True)


def commands(data):
    x, y, _ = planes(5_000)
    frame(x, y).to_csv("all.csv", index=False)
    frame(x, y).head(100).drop(columns="y").to_csv("few.csv", index=False)
    command(COMMAND, "fit", "all.csv", "--target", "y", "--out", "run", "--overwrite")()
    theirs = seconds(command(sys.executable, "-c", "import sklearn.base"), 7)
    for words in (["--help"], ["predict", "run/model.safetensors", "few.csv"]):
        ours = seconds(command(COMMAND, *words), 7)
        print(f"{words[0]}: {ours:.3f} s; importing sklearn.base {theirs:.3f} s; {theirs / ours:.1f} times")
    for table in (x, frame(x, y).drop(columns="y")):
        models = MixtureRegressor(), make_pipeline(StandardScaler(), Ridge())
        ours, theirs = (
            1e6 * seconds(partial(m.fit(table, y + np.sin(2 * x[:, 0])).predict, table[:1]), 501)
            for m in models
        )
        print(f"one row of a {type(table).__name__}: {ours:.0f} us; scaler and ridge {theirs:.0f} us")


def variants(x, y, groups, rng):
    """Each kind of fit, with a target that suits it."""
    raw = y / y.std()
    yield "linear", MixtureRegressor(expert="linear"), y
    yield "smooth", MixtureRegressor(), y
    yield "student", MixtureRegressor(2, expert="linear", family="student"), y
    for family in ("poisson", "negative_binomial"):
        yield family, MixtureRegressor(2, expert="linear", family=family), rng.poisson(np.exp(1 + raw))
    yield "gamma", MixtureRegressor(2, expert="linear", family="gamma"), np.exp(raw)
    yield "binomial", MixtureRegressor(2, expert="linear", family="binomial"), 1 * (raw > 0)
    task = rng.random(len(y)) < 0.5
    labels = np.where(task if groups is None else task[groups], x[:, 0] > 0, 2 + (x[:, 1] > 0))
    yield "classifier", MixtureClassifier(), labels
    if len(y) <= 5_000:
        yield "network", MixtureRegressor(2, expert="network"), y
        for solver in ("osl", "csl"):
            yield solver, MixtureRegressor(2, solver=solver), y


def timings(model, x, y, groups):
    calls = {
        "fit": lambda: model.fit(x, y, groups),
        "assign": lambda: model.assign(x, y, groups),
        "predict": lambda: model.predict(x),
        "save": lambda: model.save("model.safetensors"),
        "load": lambda: load("model.safetensors"),
        "report": lambda: write_report(model, x, y, path="report.html", groups=groups),
    }
    return {name: seconds(call) for name, call in calls.items()}


def features(data):
    for shape, (rows, columns, size) in SHAPES.items():
        x, y, groups = planes(rows, columns, 2, size)
        table = {
            name: timings(m, x, target, groups)
            for name, m, target in variants(x, y, groups, np.random.default_rng(0))
        }
        frame(x, y).assign(**({} if groups is None else {"g": groups})).to_parquet("all.parquet")
        grouped = [] if groups is None else ["--group", "g"]
        table["smooth, by command"] = {
            "fit": seconds(command(COMMAND, "fit", "all.parquet", "--target", "y", *grouped, "--out", shape)),
            **{
                verb: seconds(command(COMMAND, verb, f"{shape}/model.safetensors", "all.parquet"))
                for verb in ("assign", "predict")
            },
        }
        print(f"{shape}: {rows:,} rows, {columns} columns, groups of {size}")
        print(pd.DataFrame(table).T.round(3).to_string(na_rep=""), flush=True)


def growth(data):
    for expert in ("linear", "smooth"):
        for size in (1, 4):
            costs = []
            for rows in (100_000, 1_000_000):
                fit = partial(MixtureRegressor(expert=expert).fit, *planes(rows, size=size))
                time = seconds(fit)
                tracemalloc.start()
                fit()
                costs.append((time, tracemalloc.get_traced_memory()[1]))
                tracemalloc.stop()
            time, memory = np.divide(*costs[::-1])
            print(f"{expert}, groups of {size}, ten times the rows: time x {time:.1f}, memory x {memory:.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, million, commands, features, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in arguments.parts:
            parts[part](arguments.data)
