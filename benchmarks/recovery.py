"""How often default settings recover generated functions: the first table of docs/benchmarks.md.

python benchmarks/recovery.py [curves] [random] [one] [--seeds N]
"""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np
import tasks

from deconfuse import MixtureRegressor
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.search.penalised import learner
from deconfuse.solvers import refit

FIRST_SEED = 10_000  # the search was tuned on seeds below 1,000
RECOVERED = 0.02  # the worst function's mean squared error
CURVES = [(250, 2, 0), (250, 2, 0.2), (500, 1, 0), (500, 1, 0.1), (50, 2, 0)]


def fitted(task):
    start = time.process_time()
    model = MixtureRegressor().fit(task.x, task.y, groups=task.groups)
    return model, time.process_time() - start


def curves(seeds):
    for n_groups, size, noise in CURVES:
        recovered, times = 0, []
        for seed in seeds:
            task = tasks.curves(seed, n_groups, size, noise)
            model, seconds = fitted(task)
            worst = tasks.errors(task, model.predict_all(task.x_test)).max()
            recovered += model.n_domains_ == 3 and worst < RECOVERED
            times.append(seconds)
        yield f"{n_groups} groups of {size}, noise {noise}", f"{recovered} of {len(seeds)} recovered", times


def oracle_error(task):
    """Of the same experts, fitted to the true domains and then left to EM."""
    rows, settings = Rows(task.x, task.y[:, None], task.groups), Settings((task.truth.shape[1],))
    told = learner.fit(replace(rows, known=task.domains), np.arange(task.x.shape[1]), settings).mixture
    return tasks.errors(
        task, refit.refit(rows, told, settings).mixture.predict_all(task.x_test)[..., 0]
    ).mean()


def random(seeds):
    for size in (4, 1):
        ratios, times = [], []
        for seed in seeds:
            task = tasks.random_functions(seed, size)
            model, seconds = fitted(task)
            times.append(seconds)
            if model.n_domains_ == task.truth.shape[1]:
                ratios.append(tasks.errors(task, model.predict_all(task.x_test)).mean() / oracle_error(task))
        within = sum(ratio < 1.2 for ratio in ratios)
        result = f"right K on {len(ratios)} of {len(seeds)}; error {np.median(ratios):.2f} times the oracle's"
        yield f"random functions, groups of {size}", f"{result} in the median, under 1.2 on {within}", times


def one(seeds):
    wrong, times = [], []
    for seed in seeds:
        task, name = tasks.one_function(seed)
        model, seconds = fitted(task)
        wrong += [name] * (model.n_domains_ > 1)
        times.append(seconds)
    yield "one function", f"K = 1 on {len(seeds) - len(wrong)} of {len(seeds)}; missed: {wrong}", times


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curves, random, one)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        for name, result, times in parts[part](
            range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        ):
            print(f"{name}: {result} ({np.median(times):.2f} s of CPU in the median)", flush=True)
