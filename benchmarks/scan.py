"""The scan's figures in docs/benchmarks/scan.md.

python benchmarks/scan.py DATA_FOLDER [planted] [none] [penguins] [speed] [real] [--tables N]
"""

import argparse
import shlex
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor, scan

FIRST_SEED = 40_000
SIZES = (500, 2_000, 10_000)
SHAPES = (lambda x: x, lambda x: x, lambda x: x**2, lambda x: np.sin(2 * x), np.tanh, np.abs)


def standard(values):
    return (values - values.mean()) / values.std()


def ordinary(rng, n, width):
    """Columns of many kinds, half of which are one noisy function of earlier ones."""
    kinds = (
        lambda: rng.normal(size=n),
        lambda: rng.uniform(size=n),
        lambda: rng.lognormal(0, 0.7, n),
        lambda: rng.standard_t(4, n),
        lambda: rng.poisson(6, n),
        lambda: rng.exponential(size=n),
    )
    numbers = [kinds[rng.integers(len(kinds))]() for _ in range(width // 2 - 1)]
    flag, level = rng.integers(2, size=n), rng.integers(5, size=n)
    while len(numbers) < width - 2:
        mean = curve(rng, numbers) + 0.3 * flag * rng.normal() + 0.2 * rng.normal(size=5)[level]
        numbers.append(mean + rng.uniform(0.3, 1) * standard(kinds[rng.integers(4)]()))
    return [*numbers, flag, np.array(list("abcde"))[level]]


def curve(rng, numbers):
    inputs = rng.choice(len(numbers), rng.integers(1, 4), replace=False)
    return standard(sum(standard(SHAPES[rng.integers(len(SHAPES))](standard(numbers[i]))) for i in inputs))


def table(seed, planted, n=None, width=20):
    """The planted column, y, follows a second function in 20 to 50% of the rows."""
    rng = np.random.default_rng(seed)
    n = n or SIZES[seed % len(SIZES)]
    columns = {f"c{i}": values for i, values in enumerate(ordinary(rng, n, width - 1))}
    numbers, noise = list(columns.values())[:-2], rng.uniform(0.1, 0.3)
    mean, other = curve(rng, numbers), rng.random(n) < rng.uniform(0.2, 0.5) * planted
    seconds = mean + noise * rng.uniform(5, 8), -mean, 2 * mean + 3, curve(rng, numbers) + 1
    columns["y"] = np.where(other, seconds[rng.integers(4)], mean) + noise * rng.normal(size=n)
    return pd.DataFrame(columns)[rng.permutation(list(columns))]


def planted(data, seeds):
    firsts = {seed: list(scan(table(seed, True), n_jobs=1).target[:1]) for seed in seeds}
    missed = {seed: first for seed, first in firsts.items() if first != ["y"]}
    print(f"planted: first in {len(seeds) - len(missed)} of {len(seeds)}; otherwise {missed}")


def none(data, seeds):
    found = {seed: list(scan(table(seed, False), n_jobs=1).target) for seed in seeds}
    wrong = {seed: targets for seed, targets in found.items() if targets}
    print(f"none: nothing in {len(seeds) - len(wrong)} of {len(seeds)}; otherwise {wrong}")


def penguins(data, seeds):
    birds = pd.read_csv(next(data.glob("tables/penguins*")))
    measured = ["Island", "Sex", *birds.columns[9:13]]
    for columns in (birds.columns.drop("Species"), measured):
        for row in scan(birds[columns], n_jobs=1).itertuples():
            words = shlex.split(row.command)
            targets = words[words.index("--target") + 1].split(",")
            known = birds.dropna(subset=targets, how="all")
            model = MixtureRegressor().fit(known[[*filter(None, row.features.split(","))]], known[targets])
            rand = adjusted_rand_score(known.Species, model.labels_)
            purity = pd.crosstab(model.labels_, known.Species).max(axis=1).sum() / len(known)
            print(
                f"{len(columns)} columns: {row[1:-1]}; with the species, Rand {rand:.2f}, purity {purity:.2f}"
            )


def speed(data, seeds):
    MixtureRegressor().fit([[0], [1], [2], [3]], [0, 1, 2, 4])  # the imports count for neither
    for seed in seeds[:5]:
        frame, start = table(seed, True, 100_000, 30), time.process_time()
        MixtureRegressor().fit(frame.drop(columns="y"), frame.y)
        middle, found = time.process_time(), scan(frame, n_jobs=1)
        one, whole = middle - start, time.process_time() - middle
        print(
            f"fit {one:.1f} s, scan {whole:.1f} s of CPU: {whole / one:.1f} fits; found {list(found.target)}"
        )


def real(data, seeds):
    hidden = {
        "insurance.csv": "smoker",
        "bike_hour.csv": "workingday",
        "ENB2012_data.csv": "x7",
        "speed_flow.csv": None,
    }
    for name, column in hidden.items():
        frame, start = pd.read_csv(data / "tables" / name), time.process_time()
        found = scan(frame, ignore=[column] * bool(column), n_jobs=1)
        print(f"{name}, {time.process_time() - start:.1f} s\n{found.drop(columns='command').to_string()}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, none, penguins, speed, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tables", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given.data, range(given.first_seed, given.first_seed + given.tables))
