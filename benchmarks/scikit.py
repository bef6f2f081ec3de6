"""scikit-learn estimators as experts, on the bike data and on functions that only trees can fit.

python benchmarks/scikit.py [--data FOLDER] [--seeds N] [--first-seed N] [CASE ...]

The case `bike` needs the folder, with `tables/bike_hour.csv` (Fanaee-T and Gama) in it.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.metrics import adjusted_rand_score

from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.search import scikit
from deconfuse.search.penalised import learner

ROWS = 2400
BOOSTING, FOREST = HistGradientBoostingRegressor(), ExtraTreesRegressor(30)


def board(x):
    """A chessboard of 4 by 4 squares."""
    return np.sign(np.sin(4 * np.pi * x[:, 0]) * np.sin(4 * np.pi * x[:, 1]))


def boxes(x):
    """Parity of three inputs, at thresholds that are not in the middle."""
    return np.prod(np.sign(x[:, :3] - [0.4, 0.55, 0.6]), axis=1)


def noise(rng):
    return 0.2 * rng.normal(size=ROWS)


# Each case: the estimator, the functions, the number of inputs, the rows of a group, and the noise.
CASES = {
    "opposite-boards": (FOREST, lambda x: [board(x), -board(x)], 3, 8, noise),
    "three-rough": (BOOSTING, lambda x: [board(x), boxes(x), -boxes(x)], 4, 8, noise),
    "far-single-rows": (FOREST, lambda x: [boxes(x), boxes(x) + 6], 3, 1, noise),
    "near-single-rows": (FOREST, lambda x: [boxes(x), boxes(x) + 3], 3, 1, noise),
    "one-board": (FOREST, lambda x: [board(x)], 2, 1, noise),
    "one-boxes-groups": (
        BOOSTING,
        lambda x: [boxes(x)],
        4,
        8,
        lambda r: noise(r) + noise(r)[np.arange(ROWS) // 8],
    ),
    "one-skewed": (FOREST, lambda x: [np.sin(6 * x[:, 0])], 2, 1, lambda r: r.exponential(0.3, ROWS)),
}


def generated(name, seed):
    estimator, functions, inputs, size, errors = CASES[name]
    rng, group = np.random.default_rng(seed), np.arange(ROWS) // size
    x = rng.random((ROWS, inputs))
    answers = np.array(functions(x))
    truth = rng.integers(len(answers), size=ROWS)[group]
    y = answers[truth, np.arange(ROWS)] + errors(rng)
    return estimator, Rows(x, y[:, None], group if size > 1 else None), truth


def bike(folder):
    table = pd.read_csv(folder / "tables" / "bike_hour.csv")
    x = table[["hr", "yr", "season", "temp", "hum", "weathersit", "windspeed"]].to_numpy(float)
    return BOOSTING, Rows(x, table[["cnt"]].to_numpy(float), pd.factorize(table.dteday)[0]), table.workingday


def finding(solution, rows, truth):
    labels = solution.mixture.posterior(rows).proba.argmax(axis=1)
    return f"{solution.mixture.n_domains} | {adjusted_rand_score(truth, labels):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--smooth", action="store_true", help="also fit smooth experts, for comparison")
    given = parser.parse_args()
    print("| case | seed | K | adjusted Rand index | CPU s |" + " smooth K | smooth index |" * given.smooth)
    for name in given.cases or ["bike"] * bool(given.data) + list(CASES):
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            estimator, rows, truth = bike(given.data) if name == "bike" else generated(name, seed)
            settings, start = Settings(seed=seed), time.process_time()
            found = finding(scikit.fit(rows, estimator, settings), rows, truth)
            line = f"| {name} | {seed} | {found} | {time.process_time() - start:.0f} |"
            if given.smooth:
                line += f" {finding(learner.fit(rows, np.arange(rows.x.shape[1]), settings), rows, truth)} |"
            print(line, flush=True)


if __name__ == "__main__":
    main()
