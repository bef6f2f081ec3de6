"""Find the tasks in long, generated tables of mixed labels, and measure how the cost grows with the rows.

python benchmarks/long_labels.py [NAME ...] [--rows 200000] [--seed 10000] [--growth]
"""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import numpy as np

from deconfuse import MixtureClassifier
from deconfuse.metrics import mapping_accuracy

TEST_ROWS = 50_000


class Table(NamedTuple):
    columns: int
    tasks: Callable  # from x and a generator: each task's right labels
    group_size: int = 1
    shares: tuple[float, ...] | None = None
    noise: float = 0.0  # the share of training labels that are drawn at random


def flat(x, rng, count):
    return x @ rng.normal(size=(x.shape[1], count)) / x.shape[1] ** 0.5


def bent(x, rng, count):
    """The scores of a small random network that reads up to four of the columns."""
    hidden = np.tanh(2 * flat(x[:, rng.permutation(x.shape[1])[:4]], rng, 12) + rng.normal(size=12))
    scores = flat(np.sin(2 * hidden), rng, count)
    return (scores - scores.mean(axis=0)) / scores.std(axis=0)


def separate(scores, *counts):
    """Tasks with labels of their own."""
    firsts = np.cumsum(counts) - counts
    return lambda x, rng: [a + scores(x, rng, n).argmax(axis=1) for a, n in zip(firsts, counts, strict=True)]


def unrelated(scores, *counts):
    """And with columns of their own: single rows cannot show tasks that are closely related."""
    columns = cycle(range(len(counts)))
    return separate(lambda x, rng, n: scores(x[:, next(columns) :: len(counts)], rng, n), *counts)


def rare(x, rng):
    """Each task has a label on one row in 500, and another on one in 2,000."""
    cuts = [0.0005, 0.4, 0.998]
    return [4 * k + np.digitize(s, np.quantile(s, cuts)) for k, s in enumerate(flat(x, rng, 2).T)]


def raters(scores, count):
    return lambda x, rng: [scores(x, rng, count).argmax(axis=1) for _ in range(2)]


def swapped(x, rng):
    labels = flat(x, rng, 10).argmax(axis=1)
    return [labels, np.where(labels < 2, 1 - labels, labels)]


def vague(x, rng):
    """Labels that the inputs only make likelier."""
    return [(1.5 * bent(x, rng, 3) + rng.gumbel(size=(len(x), 3))).argmax(axis=1)]


TABLES = {
    "lines": Table(10, unrelated(flat, 2, 2)),
    "lines-groups": Table(3, separate(flat, 2, 2), 4),
    "curves": Table(10, unrelated(bent, 3, 2)),
    "curves-groups": Table(3, separate(bent, 3, 2, 4), 4),
    "many-labels": Table(10, separate(flat, 20, 15)),
    "rare-labels": Table(6, rare),
    "raters": Table(6, raters(bent, 3), 4, noise=0.1),
    "large-groups": Table(6, swapped, 2_000),
    "rare-rater": Table(6, raters(flat, 3), 8, (0.99, 0.01)),
    "noisy": Table(6, separate(bent, 4), noise=0.3),
    "vague": Table(6, vague),
}


def generate(table, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + TEST_ROWS, table.columns))
    truths, groups = np.column_stack(table.tasks(x, rng)), np.arange(rows) // table.group_size
    y = truths[np.arange(rows), rng.choice(truths.shape[1], rows, p=table.shares)[groups]]
    y = np.where(rng.random(rows) < table.noise, rng.integers(y.max() + 1, size=rows), y)
    return (x[:rows], y, groups if table.group_size > 1 else None), x[rows:], truths[rows:]


def timed(call, *arguments):
    started = time.process_time()
    return call(*arguments), time.process_time() - started


def measure(table, rows, seed):
    train, x, truths = generate(table, rows, seed)
    model, fitting = timed(MixtureClassifier(random_state=seed).fit, *train)
    true_sets = sorted(np.unique(task).tolist() for task in truths.T)
    found = sorted(labels.tolist() for labels in model.domain_classes_) == true_sets
    errors = 100 * (1 - mapping_accuracy(truths, model.predict_all(x), "zero_one"))
    cells = [f"{model.n_domains_} of {truths.shape[1]}", "yes" if found else "no"]
    cells.append(", ".join(f"{error:.2f}" for error in errors))
    return [*cells, f"{fitting:.1f}", f"{timed(model.predict, train[0])[1]:.2f}"]


def growth(table, rows, seed):
    costs = []
    for count in (rows, 10 * rows):
        train = generate(table, count, seed)[0]
        seconds = timed(MixtureClassifier().fit, *train)[1]
        tracemalloc.start()
        MixtureClassifier().fit(*train)
        costs.append((seconds, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    return [f"{few:.1f} to {many:.1f}" for few, many in zip(*costs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="|".join(TABLES))
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=10_000, help="The solver was tuned on seeds below 1,000.")
    parser.add_argument("--growth", action="store_true", help="Compare with ten times the rows.")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TABLES):
        parser.error(f"There is no table {unknown.pop()!r}. Choose from {', '.join(TABLES)}.")
    warnings.filterwarnings("ignore", "One classifier gets")  # the single tasks are meant to be hard
    heads = ["CPU s", "MB"] if arguments.growth else ["K", "found", "error", "fit, CPU s", "predict, CPU s"]
    print("| table |", " | ".join(heads), "|\n" + "|---" * (len(heads) + 1) + "|")
    for name in arguments.names or TABLES:
        cells = (growth if arguments.growth else measure)(TABLES[name], arguments.rows, arguments.seed)
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
