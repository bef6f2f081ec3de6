"""Find the tasks in mixed labels of real images and text, beside an oracle that is told them.

python benchmarks/labels.py FOLDER [NAME ...] [--seeds 5] [--solver osl]

FOLDER holds fashion_products/, cifar100/, sentences/, mnist/ and tables/. The first run embeds the images.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from published import read_mnist
from sklearn.datasets import load_digits

from deconfuse import MixtureClassifier
from deconfuse.encoding import as_numbers
from deconfuse.metrics import subjective_error
from deconfuse.reading import read_table

FIRST_SEED = 100  # the solver was developed on seeds below 10


@dataclass(frozen=True)
class Problem:
    """Every task's label for every example. A fit sees one of them for each training example."""

    x: np.ndarray
    tasks: dict[str, np.ndarray]
    n_train: int
    group_size: int = 1
    shuffled: bool = True  # False keeps the makers' own test set, which comes last
    noise: float = 0.0  # the share of training labels that are replaced by another


def cifar(folder, **tasks):
    parts = [read_table(folder / f"cifar100/{part}.parquet").columns for part in ("train", "test")]
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    labels = {task: f"{task}: " + table[column] for task, column in tasks.items()}
    return Problem(table["png"][:, None], labels, len(parts[0]["png"]), len(tasks), shuffled=False)


def wine(path):
    table = {name: as_numbers(name, values)[0] for name, values in read_table(path).columns.items()}
    quality = table.pop("quality").astype(int)
    return Problem(np.column_stack(list(table.values())), {"quality": quality}, len(quality) * 4 // 5)


def problems(name, folder):
    if name in ("fashion", "shift"):
        table = read_table(folder / "fashion_products/images.parquet").columns
        tasks = {
            "gender": table["gender"],
            "category": table["masterCategory"],
            "colour": table["baseColour"],
        }
        if name == "shift":
            tasks = {f"for {who}": (table["gender"] == who).astype(int) for who in ("Men", "Women")}
        yield name, Problem(table["jpeg"][:, None], tasks, 15_000, 4 if name == "shift" else 1)
    elif name == "cifar":
        yield name, cifar(folder, superclass="coarse_name", fine="fine_name")
    elif name == "cifar-fine":
        yield name, cifar(folder, fine="fine_name")
    elif name == "sentences":
        table = read_table(folder / "sentences/sentences.csv").columns
        yield (
            name,
            Problem(table["text"][:, None], {task: table[task] for task in ("sentiment", "topic")}, 2_400),
        )
    elif name == "wine":
        for colour in ("red", "white"):
            yield f"{colour} wine", wine(folder / f"tables/winequality-{colour}.csv")
    elif name == "digits":
        x, digit = load_digits(return_X_y=True)
        yield "digits, 40% noise", Problem(x, {"digit": digit}, 1_400, noise=0.4)
    elif name == "mnist":
        parts = [read_mnist(folder / "mnist", part) for part in ("train", "t10k")]
        x, digit = map(np.concatenate, zip(*parts, strict=True))
        yield name, Problem(x.reshape(len(x), -1) / 255, {"digit": digit}, 60_000, shuffled=False)


def measure(problem, seed, solver):
    """K, seconds, and for each task the error, the oracle's error and SubErr on single test rows."""
    rng, truth, n = np.random.default_rng(seed), np.column_stack(list(problem.tasks.values())), len(problem.x)
    train, test = np.split(rng.permutation(n) if problem.shuffled else np.arange(n), [problem.n_train])
    train, k = rng.permutation(train), truth.shape[1]
    groups = np.arange(len(train)) // problem.group_size
    task, test_task = rng.integers(k, size=len(train))[groups], rng.integers(k, size=len(test))
    y, test_y = truth[train, task], truth[test, test_task]
    if problem.noise:
        classes, codes = np.unique(y, return_inverse=True)
        shifts = (rng.random(len(y)) < problem.noise) * rng.integers(1, len(classes), len(y))
        y = classes[(codes + shifts) % len(classes)]

    # Named, so that the published solvers too learn on the backbone's vectors and not on pixels.
    options = {
        "solver": solver,
        "backbone": "auto" if problem.x.dtype == object else None,
        "random_state": seed,
    }
    model = MixtureClassifier("auto" if solver == "search" else k, **options)
    started = time.process_time()
    model.fit(problem.x[train], y, groups=groups if problem.group_size > 1 else None)
    seconds = time.process_time() - started
    answers = model.predict_all(problem.x[test])
    errors = np.mean(truth[test, :, None] != answers[:, None], axis=0).min(axis=1)
    suberr = subjective_error(test_task, model.assign(problem.x[test], test_y))
    oracle = errors.copy()  # with one task there is nothing to be told
    for i in range(k) if k > 1 else ():
        told = MixtureClassifier(1, **options).fit(problem.x[train[task == i]], y[task == i])
        oracle[i] = np.mean(told.predict(problem.x[test]) != truth[test, i])
    true_sets = sorted(np.unique(y[task == i]).tolist() for i in range(k))
    found = sorted(sorted(np.asarray(labels).tolist()) for labels in model.domain_classes_) == true_sets
    return found, model.n_domains_, seconds, 100 * np.array([errors, oracle, suberr])


def main():
    names = ["fashion", "shift", "cifar", "sentences", "cifar-fine", "mnist", "wine", "digits"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="|".join(names))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--solver", default="search", help="Any other than search is given K.")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"There is no benchmark {unknown.pop()!r}. Choose from {', '.join(names)}.")
    warnings.filterwarnings("ignore", "One classifier gets")  # the single tasks are meant to be hard
    print("| data | tasks | found | K | error | Full-T | SubErr | CPU seconds |\n" + "|---" * 8 + "|")
    for name in arguments.names or names:
        for title, problem in problems(name, arguments.folder):
            runs = [measure(problem, FIRST_SEED + i, arguments.solver) for i in range(arguments.seeds)]
            found, counts, seconds, figures = zip(*runs, strict=True)
            cells = [
                title,
                ", ".join(problem.tasks),
                f"{sum(found)} of {len(runs)}",
                str(sorted(set(counts)))[1:-1],
            ]
            cells += [", ".join(f"{value:.2f}" for value in row) for row in np.mean(figures, axis=0)]
            print("|", " | ".join([*cells, f"{np.median(seconds):.1f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
