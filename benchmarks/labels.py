"""Find the tasks in mixed labels of real images and text, beside an oracle that is told them.

python benchmarks/labels.py FOLDER [NAME ...] [--seeds 5] [--solver osl]

FOLDER holds fashion_products/, cifar100/, sentences/, mnist/ and tables/. The first run embeds the images.
"""

import argparse
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from deconfuse import MixtureClassifier
from deconfuse.experiments.data import CIFAR100, FASHION, MNIST, Examples
from deconfuse.experiments.splits import deal, shifted
from deconfuse.metrics import mapping_accuracy, subjective_error
from deconfuse.tables.encoding import as_numbers
from deconfuse.tables.reading import read_table

FIRST_SEED = 100  # the solver was developed on seeds below 10


@dataclass(frozen=True)
class Problem:
    examples: Examples
    n_train: int = 0  # 0 keeps the makers' own test set
    group_size: int = 1
    noise: float = 0.0  # the share of training labels that are replaced by another


def wine(path):
    table = {name: as_numbers(name, values)[0] for name, values in read_table(path).columns.items()}
    quality = table.pop("quality").astype(int)
    examples = Examples(np.column_stack(list(table.values())), {"quality": quality})
    return Problem(examples, len(quality) * 4 // 5)


def as_table(images):
    return replace(images, x=images.x[:, None])


def problems(name, folder):
    if name == "fashion":
        yield name, Problem(as_table(FASHION.load(folder)), 15_000)
    elif name == "shift":
        yield name, Problem(shifted(as_table(FASHION.load(folder))), 15_000, group_size=4)
    elif name == "cifar":
        yield name, Problem(as_table(CIFAR100.load(folder)), group_size=2)
    elif name == "cifar-fine":
        cifar = as_table(CIFAR100.load(folder))
        yield name, Problem(replace(cifar, tasks={"class": cifar.tasks["class"]}))
    elif name == "sentences":
        table = read_table(folder / "sentences/sentences.csv").columns
        tasks = {task: table[task] for task in ("sentiment", "topic")}
        yield name, Problem(Examples(table["text"][:, None], tasks), 2_400)
    elif name == "wine":
        for colour in ("red", "white"):
            yield f"{colour} wine", wine(folder / f"tables/winequality-{colour}.csv")
    elif name == "digits":
        x, digit = load_digits(return_X_y=True)
        yield "digits, 40% noise", Problem(Examples(x, {"digit": digit}), 1_400, noise=0.4)
    elif name == "mnist":
        digits = MNIST.load(folder)
        yield name, Problem(replace(digits, x=digits.x.reshape(len(digits.x), -1) / 255))


def measure(problem, seed, solver):
    """K, seconds, and for each task the error, the oracle's error and SubErr on single test rows."""
    rng = np.random.default_rng(seed)
    split = deal(problem.examples, rng, problem.group_size, problem.n_train)
    train, test, y, k = split.train, split.test, split.train.y, len(split.tasks)
    if problem.noise:
        shifts = (rng.random(len(y)) < problem.noise) * rng.integers(1, len(split.classes), len(y))
        y = (y + shifts) % len(split.classes)

    # Named, so that the published solvers too learn on the backbone's vectors and not on pixels.
    options = {
        "solver": solver,
        "backbone": "auto" if train.x.dtype == object else None,
        "random_state": seed,
    }
    model = MixtureClassifier("auto" if solver == "search" else k, **options)
    started = time.process_time()
    model.fit(train.x, y, groups=train.groups)
    seconds = time.process_time() - started
    errors = 1 - mapping_accuracy(test.truths, model.predict_all(test.x), "zero_one")
    suberr = subjective_error(test.domains, model.assign(test.x, test.y))
    oracle = errors.copy()  # with one task there is nothing to be told
    for i in range(k) if k > 1 else ():
        told = MixtureClassifier(1, **options).fit(train.x[train.domains == i], y[train.domains == i])
        oracle[i] = np.mean(told.predict(test.x) != test.truths[:, i])
    true_sets = sorted(np.unique(y[train.domains == i]).tolist() for i in range(k))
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
                ", ".join(problem.examples.tasks),
                f"{sum(found)} of {len(runs)}",
                str(sorted(set(counts)))[1:-1],
            ]
            cells += [", ".join(f"{value:.2f}" for value in row) for row in np.mean(figures, axis=0)]
            print("|", " | ".join([*cells, f"{np.median(seconds):.1f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
