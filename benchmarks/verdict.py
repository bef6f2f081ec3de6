"""Fit the weights of the verdict on numbers, on tables whose domains are known.

python benchmarks/verdict.py CACHE [--splices FOLDER] [--tables N] [--jobs J]
python benchmarks/verdict.py CACHE --check FILE [--tables N]

The search runs on generated tables, and on a folder made by `benchmarks/splices.py`. Its candidates are kept
in CACHE, and the weights for `search/verdict.py` are printed. `--check` fits nothing: it writes the verdicts
on other generated tables to a CSV file, for `benchmarks/arena.py --plot`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import tasks
from arena import calibration, is_found, parts
from joblib import Parallel, delayed
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.search.driver import Search
from deconfuse.search.penalised.learner import PenalisedLearner
from deconfuse.search.verdict import NUMBERS

SIZES = (40, 60, 100, 100, 200, 200, 400, 1000)
OTHER_SEEDS = 10_000
HOPELESS = 0.35  # tables on which an oracle's adjusted Rand index is lower are left out
UNRELATED = 0.3  # domains with a lower index are wrong, even if their number is right
INVENTION = 2.0  # how many times more it counts to invent a domain in a generated table than to miss one
RIDGE, MISLABELLED = 0.02, 0.005
FIXED = "only detail"  # too few tables have long groups to fit it


def generated(seeds):
    """Each table's kind, inputs, target, groups and domains, and an oracle's adjusted Rand index."""
    for seed in seeds:
        task = tasks.one_function(seed, SIZES)[0]
        yield "one function", task.x, task.y, task.groups, np.zeros(len(task.y), int), 1
        task = tasks.latent_classes(seed)
        yield "latent classes", task.x, task.y, task.groups, task.domains, 0.85
        if seed % 5 == 0:
            task = tasks.random_functions(seed // 5, 1) if seed % 15 else tasks.curves(seed, 300, 1, 0.15)
            rows = slice(300 * task.truth.shape[1])
            yield "crossing functions", task.x[rows], task.y[rows], None, task.domains[rows], 0.75
        task = tasks.several_functions(seed, SIZES)
        group = np.arange(len(task.y)) if task.groups is None else task.groups
        nearest = np.argmin([np.bincount(group, np.abs(task.y - f)) for f in task.truth.T], axis=0)[group]
        if (oracle := adjusted_rand_score(task.domains, nearest)) >= HOPELESS:
            yield "several functions", task.x, task.y, task.groups, task.domains, oracle


def spliced(folder):
    for entry in pd.read_csv(folder / "index.csv").itertuples():
        x, y, groups = parts(table := pd.read_csv(folder / entry.file))
        groups = None if groups is None else pd.factorize(groups)[0]
        yield "spliced", x.to_numpy(float), y.to_numpy(float), groups, table.domain, entry.oracle


def examples(table, kind, x, y, groups, domains, oracle):
    """A row for each pair of each candidate that is plainly right or plainly wrong."""
    rows, truth, found = Rows(x, y[:, None], groups), len(set(domains)), []
    search = Search(learner := PenalisedLearner(rows, np.arange(x.shape[1]), Settings(), None))
    learner.explore(search)
    search.table()
    for number, candidate in enumerate(search.candidates):
        count, rand = (
            candidate.n_domains,
            adjusted_rand_score(domains, candidate.fit.mixture.posterior(rows).domain),
        )
        right = is_found(count, rand, truth, oracle)
        if count > 1 and (right or count > truth or (count == truth and rand < UNRELATED)):
            fewer = (c for c in search.candidates if c.n_domains < count)
            gain = learner.gain(candidate, max(fewer, key=lambda c: c.evidence))
            weight = INVENTION if truth == 1 and kind != "spliced" else 1
            facts = {"table": table, "K": count, "candidate": number, "right": right, "weight": weight}
            found += [{**facts, "constant": 1, **gain, **pair.statistics} for pair in candidate.pairs]
    return found


def fitted(pairs):
    """By maximum likelihood. Of a table's right candidates, or its wrong ones of one K, the surest counts."""
    names = {doubt: list(weights) for doubt, weights in NUMBERS.items() if doubt != FIXED}
    columns = [pairs[some].to_numpy(float) for some in names.values()]
    ends = np.cumsum([len(some) for some in names.values()])[:-1]
    fixed = pairs[list(NUMBERS[FIXED])].to_numpy(float) @ list(NUMBERS[FIXED].values())
    candidate, case = (pairs.groupby(["table", "K", last]).ngroup() for last in ("candidate", "right"))
    sign, weight = 2 * pairs.right.to_numpy() - 1, pairs.weight.to_numpy()

    def loss(w, softness):
        odds = [x @ part for x, part in zip(columns, np.split(w, ends), strict=True)]
        soft = pd.Series(-softness * np.logaddexp.reduce([-z / softness for z in [*odds, fixed]]))
        at = soft[soft.groupby(candidate).idxmin()].groupby(case).idxmax().to_numpy()
        z = soft.to_numpy()[at]
        chance = MISLABELLED + (1 - 2 * MISLABELLED) * (p := expit(sign[at] * z))
        slope = -weight[at] * sign[at] * (1 - 2 * MISLABELLED) * p * (1 - p) / chance
        slopes = [
            x[at].T @ (slope * np.exp((z - o[at]) / softness)) for x, o in zip(columns, odds, strict=True)
        ]
        return RIDGE * w @ w - weight[at] @ np.log(chance), np.concatenate(slopes) + 2 * RIDGE * w

    w = np.concatenate([[3.0 * i] + [0.5] * (len(some) - 1) for i, some in enumerate(names.values())])
    for softness in (1, 0.2):  # the weakest condition is approached through a soft minimum
        w = minimize(loss, w, (softness,), jac=True, method="L-BFGS-B").x
    parted = zip(names.items(), np.split(w.round(1), ends), strict=True)
    return {doubt: dict(zip(some, part.tolist(), strict=True)) for (doubt, some), part in parted}


def result(kind, x, y, groups, domains, oracle):
    warnings.simplefilter("ignore")
    model, truth = MixtureRegressor().fit(x, y, groups), len(set(domains))
    right = is_found(model.n_domains_, adjusted_rand_score(domains, model.labels_), truth, oracle)
    return {
        "kind": kind,
        "truth": truth,
        "K": model.n_domains_,
        "confidence": model.confidence_,
        "right": right,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path, help="A CSV file, made if it is missing.")
    parser.add_argument("--splices", type=Path)
    parser.add_argument("--tables", type=int, default=300, help="Of each generated kind.")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--check", type=Path)
    arguments = parser.parse_args()
    parallel = Parallel(arguments.jobs)
    if arguments.check:
        tables = generated(range(OTHER_SEEDS, OTHER_SEEDS + arguments.tables))
        results = pd.DataFrame(parallel(delayed(result)(*table) for table in tables))
        results.to_csv(arguments.check, index=False)
        print(results.groupby(["kind", results.truth > 1]).right.agg(["sum", "size"]))
        print(calibration(results))
        parser.exit()
    if not arguments.cache.exists():
        tables = [
            *generated(range(arguments.tables)),
            *(spliced(arguments.splices) if arguments.splices else []),
        ]
        found = parallel(delayed(examples)(number, *table) for number, table in enumerate(tables))
        pd.DataFrame([row for rows in found for row in rows]).to_csv(arguments.cache, index=False)
    print(fitted(pd.read_csv(arguments.cache)))
