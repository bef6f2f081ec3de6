"""Real tables, some spliced with a second function: how often default settings find what is there.

python benchmarks/arena.py ARENA [--change NAME ...] [--told] [--flexmix] [--out FILE] [--plot FILE]

The folder holds `index.csv` (file, splice, n_domains, oracle) and the tables, each with `y`, the true
`domain` and perhaps a `group`. `benchmarks/splices.py` makes one.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from flexmix import in_r
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor

SLACK = 0.15  # by which the adjusted Rand index may trail the oracle's
SURE = 0.9
STEPS = """
used <- system.time(m <- stepFlexmix({}, data = d, k = 1:4, nrep = 3, verbose = FALSE))
m <- getModel(m, "BIC")
cat("\\n", used[["user.self"]] + used[["sys.self"]], m@k, clusters(m))
"""
# What should not change the number of domains.
CHANGES = {
    "order": lambda table, rng: table.sample(frac=1, random_state=rng).sample(
        frac=1, axis=1, random_state=rng
    ),
    "seed": lambda table, rng: table,
    "noise": lambda table, rng: table.assign(noise=rng.normal(size=len(table))),
    "rounding": lambda table, rng: table.map(lambda value: float(f"{value:.4g}")),
    "fewer": lambda table, rng: table.sample(frac=0.95, random_state=rng),
}


def is_found(n_domains, rand, truth, oracle):
    return n_domains == truth and (truth == 1 or rand >= oracle - SLACK)


def parts(table):
    return table.drop(columns=["y", "group", "domain"], errors="ignore"), table.y, table.get("group")


def result(folder, entry, change=None, told=False):
    table = pd.read_csv(folder / entry.file)
    table = CHANGES[change](table, np.random.default_rng(entry.Index)) if change else table
    start = time.process_time()
    model = MixtureRegressor(entry.n_domains if told else "auto", random_state=int(change == "seed"))
    model.fit(*parts(table))
    seconds = time.process_time() - start
    rand = adjusted_rand_score(table.domain, model.labels_)
    right = is_found(model.n_domains_, rand, entry.n_domains, entry.oracle)
    found = {
        "K": model.n_domains_,
        "confidence": getattr(model, "confidence_", 1),
        "rand": rand,
        "right": right,
    }
    return {"file": entry.file, "splice": entry.splice, **found, "seconds": seconds}


def in_flexmix(folder, entry):
    """Lines, with K by BIC. The time is R's own, without its start or its reading."""
    table = pd.read_csv(folder / entry.file)
    X, y, groups = parts(table)
    given = X.set_axis([f"x{i}" for i in range(X.shape[1])], axis=1).assign(y=y, g=groups)
    formula = f"y ~ {' + '.join(given.columns[:-2])}{'' if groups is None else ' | g'}"
    seconds, count, *labels = in_r(given, STEPS.format(formula))[-1].split()
    rand = adjusted_rand_score(table.domain, labels)
    right = is_found(int(count), rand, entry.n_domains, entry.oracle)
    return {"splice": entry.splice, "right": right, "seconds": float(seconds)}


def calibration(results):
    sure = results[results.confidence >= SURE]
    share, right = len(sure) / len(results), sure.right.mean()
    return f"{share:.0%} have a confidence of {SURE} or more, and {right:.1%} of those are right"


def reliability(sets, path):
    from matplotlib.figure import Figure

    ax = Figure(figsize=(5, 3.8), layout="constrained").subplots()
    ax.plot([0.4, 1], [0.4, 1], color="grey", linestyle=":", label="perfect")
    for name, results in sets.items():
        bins = results.groupby(pd.cut(results.confidence, [0, 0.7, 0.9, 0.97, 1]), observed=True)
        share, count = bins.right.mean(), bins.size()
        error = np.sqrt((share * count + 1) * ((1 - share) * count + 1) / (count + 2) ** 3)
        ax.errorbar(
            bins.confidence.mean(), share, error, marker="o", capsize=2, label=f"{name} ({len(results)})"
        )
    ax.set(xlabel="confidence_", ylabel="share of verdicts that are right")
    ax.legend(frameon=False, loc="lower right")
    ax.figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--change", nargs="+", default=[], choices=CHANGES, help="Fit again after each.")
    parser.add_argument("--told", action="store_true", help="Give the true number of domains.")
    parser.add_argument("--flexmix", action="store_true", help="Also run R's stepFlexmix.")
    parser.add_argument("--out", type=Path, help="A CSV file for each table's result.")
    parser.add_argument(
        "--plot", type=Path, help="Only draw the reliability curves of FOLDER's CSV files of results."
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.plot:
        reliability(
            {path.stem: pd.read_csv(path) for path in sorted(arguments.folder.glob("*.csv"))}, arguments.plot
        )
        parser.exit()
    index = list(pd.read_csv(arguments.folder / "index.csv").itertuples())
    results = pd.DataFrame([result(arguments.folder, entry, told=arguments.told) for entry in index])
    if arguments.out:
        results.to_csv(arguments.out, index=False)
    print(results.groupby("splice").right.agg(["sum", "size"]))
    print(f"{results.seconds.sum():.0f} s of CPU; {calibration(results)}", flush=True)
    if arguments.flexmix:
        theirs = pd.DataFrame([in_flexmix(arguments.folder, entry) for entry in index])
        print(theirs.groupby("splice").right.sum(), f"flexmix: {theirs.seconds.sum():.0f} s of CPU", sep="\n")
    for change in arguments.change:
        same = [result(arguments.folder, entry, change)["K"] for entry in index] == results.K
        print(
            f"{change}: the same K on {same.sum()} of {len(same)}; not on {list(results.file[~same])}",
            flush=True,
        )
