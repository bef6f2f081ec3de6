"""The figures of docs/benchmarks/experts.md.

python benchmarks/networks.py curves --seeds 20
python benchmarks/networks.py hard
python benchmarks/networks.py digits --data FOLDER_OF_MNIST --seeds 1 --oracle
python benchmarks/networks.py finding --data FOLDER_OF_MNIST --images 12000
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from published import GRID, RECOVERED, mnist_parts, worst_error

from deconfuse import MixtureClassifier, MixtureRegressor
from deconfuse.core.rows import Rows
from deconfuse.datasets import coloured_digits, three_curves
from deconfuse.metrics import model_error, subjective_error
from deconfuse.model.options import Options
from deconfuse.search.driver import Search
from deconfuse.search.networks import classification


def timed(fit, *given, **named):
    start = time.process_time()
    return fit(*given, **named), time.process_time() - start


def curves(seeds, arguments):
    """Every other seed has 1,000 added to its targets."""
    print("| seed | shift | K | worst error | seconds |")
    recovered = 0
    for seed in seeds:
        (x, y, groups, _), shift = three_curves(seed=seed), 1000 * (seed % 2)
        model, seconds = timed(
            MixtureRegressor(expert="network", random_state=seed).fit, x, y + shift, groups
        )
        error = worst_error(model.predict_all(GRID) - shift)
        recovered += model.n_domains_ == 3 and error < RECOVERED
        print(f"| {seed} | {shift} | {model.n_domains_} | {error:.4f} | {seconds:.1f} |")
    print(f"Recovered with K = 3: {recovered} of {len(seeds)}")


def hard(seeds, arguments):
    """One function with awkward noise, and two waves across four inputs."""
    print("| data | expert | K on each seed | seconds |")
    for name, expert in [(n, "network") for n in NOISES] + [("two", "smooth"), ("two", "network")]:
        counts, seconds = [], 0
        for seed in seeds:
            rng = np.random.default_rng(seed)
            x, y, groups = one_function(rng, NOISES[name]) if name in NOISES else two_waves(rng)
            model, spent = timed(MixtureRegressor(expert=expert, random_state=seed).fit, x, y, groups)
            counts, seconds = [*counts, model.n_domains_], seconds + spent
        print(f"| {name} | {expert} | {counts} | {seconds / len(seeds):.1f} |")


NOISES = {
    "one, skewed noise": lambda rng, x, groups: 0.4 * rng.lognormal(size=len(x)),
    "one, fanning noise": lambda rng, x, groups: 0.3 * (x + 2) * rng.normal(size=len(x)),
    "one, group levels": lambda rng, x, groups: (
        rng.normal(size=len(x))[groups] + 0.1 * rng.normal(size=len(x))
    ),
}


def one_function(rng, noise):
    x, groups = rng.uniform(-2, 2, 800), np.arange(800) // 4
    return x[:, None], 2 * np.sin(2 * x) + noise(rng, x, groups), groups


def two_waves(rng):
    x, groups = rng.uniform(-2, 2, (4000, 4)), np.arange(4000) // 4
    waves = np.sin(1.5 * x.sum(axis=1)), np.cos(x @ [1, -1, 1, -1])
    return x, np.choose(rng.integers(2, size=len(x))[groups], waves) + 0.05 * rng.normal(size=len(x)), groups


def digits(seeds, arguments):
    train, test = mnist_parts(arguments.data)
    print("| run | seed | K | ModErr % digit, colour | SubErr % digit, colour | seconds |")
    for seed in seeds:
        x, y, _, domains, _ = coloured_digits(*(part[: arguments.images] for part in train), seed=seed)
        new, given, _, true, both = coloured_digits(*test, seed=seed + 1)
        runs = {"default": (MixtureClassifier(random_state=seed), None)}
        if arguments.oracle:
            runs["Full-T"] = MixtureClassifier(2, random_state=seed), domains
        for name, (model, known) in runs.items():
            _, seconds = timed(model.fit, x, y, known_domains=known)
            answers = model.predict_all(new)
            errors = np.array([model_error(0 * true, truth, answers, "zero_one")[0] for truth in both.T])
            slips = subjective_error(true, model.assign(new, given))
            figures = f"{(100 * errors).round(2)} | {(100 * slips).round(2)} | {seconds:.0f}"
            print(f"| {name} | {seed} | {model.n_domains_} | {figures} |")


def label_sets(rows, settings, recipe):
    search = Search(classification.ClassifierLearner(rows, np.zeros(rows.x.shape[1], int), settings, recipe))
    search.learner.explore(search)
    return search.choice().fit.uses


def finding(seeds, arguments):
    """The stage that finds the tasks, alone, on a random subset of the coloured or the plain digits."""
    (images, numbers), _ = mnist_parts(arguments.data)
    print("| seed | K | the true label sets | seconds |")
    for seed in seeds:
        some = np.random.default_rng(seed).permutation(len(images))[: arguments.images]
        x, y, _, domains, _ = coloured_digits(images[some], numbers[some], seed=seed)
        if arguments.plain:
            x, y, domains = np.repeat(images[some, ..., None], 3, axis=3), numbers[some], 0 * domains
        classes, codes = np.unique(y, return_inverse=True)
        options = Options(expert="network", random_state=seed)
        rows, recipe = (
            Rows(x.reshape(len(x), -1), codes[:, None] * 1.0),
            options.recipe(-1, len(classes), x.shape[1:]),
        )
        torch.manual_seed(seed)
        uses, seconds = timed(label_sets, rows, options.settings(), recipe)
        true = {frozenset(y[domains == k]) for k in set(domains)}
        right = true == {frozenset(classes[used]) for used in uses}
        print(f"| {seed} | {len(uses)} | {right} | {seconds:.0f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curves, hard, digits, finding)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000, help="The defaults were tuned below 1000.")
    parser.add_argument("--data", type=Path, help="The folder of MNIST's four .gz files.")
    parser.add_argument("--images", type=int, default=60_000, help="How many to train on.")
    parser.add_argument("--oracle", action="store_true", help="Also fit with every row's task given.")
    parser.add_argument("--plain", action="store_true", help="Find the tasks in plain MNIST.")
    arguments = parser.parse_args()
    if arguments.part in ("digits", "finding") and arguments.data is None:
        parser.error(f"{arguments.part} needs --data")
    torch.set_num_threads(1)
    parts[arguments.part](range(arguments.first_seed, arguments.first_seed + arguments.seeds), arguments)
