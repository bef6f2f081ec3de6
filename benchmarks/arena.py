"""Real tables, some spliced with a second function: how often default settings find what is there.

python benchmarks/arena.py ARENA_FOLDER [--change NAME] [--out FILE]

The folder holds `index.csv` (file, splice, n_domains, oracle) and the tables, each with `y`, the true
`domain` and perhaps a `group`.
"""

import argparse
import time
import warnings
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor

SLACK = 0.15  # by which the adjusted Rand index may trail the oracle's


def result(folder, entry, seed):
    table = pd.read_csv(folder / entry.file)
    X = table.drop(columns=["y", "group", "domain"], errors="ignore")
    start = time.process_time()
    model = MixtureRegressor(random_state=seed).fit(X, table.y, groups=table.get("group"))
    seconds = time.process_time() - start
    rand = adjusted_rand_score(table.domain, model.labels_)
    right = model.n_domains_ == entry.n_domains and (entry.n_domains == 1 or rand >= entry.oracle - SLACK)
    found = {"K": model.n_domains_, "rand": rand, "right": right, "log_likelihood": model.log_likelihood_}
    return {"file": entry.file, "splice": entry.splice, **found, "seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="A CSV file for each table's result.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    index = pd.read_csv(arguments.folder / "index.csv")
    results = pd.DataFrame([result(arguments.folder, entry, arguments.seed) for entry in index.itertuples()])
    if arguments.out:
        results.to_csv(arguments.out, index=False)
    print(results.groupby("splice").right.agg(["sum", "size"]))
    print(f"{results.seconds.sum():.0f} s of CPU")
