"""The figures of docs/published-methods.md.

python benchmarks/published.py curves
python benchmarks/published.py speed
python benchmarks/published.py digits --data FOLDER_OF_MNIST
"""

import argparse
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, Training
from deconfuse.datasets import CURVES, coloured_digits, three_curves
from deconfuse.experiments.data import MNIST
from deconfuse.experiments.measures import RECOVERED
from deconfuse.experts.networks.blueprint import REGRESSION_WIDTHS, mlp
from deconfuse.metrics import model_error, subjective_error
from deconfuse.training import PUBLISHED

GRID = np.linspace(-2, 2, 401)[:, None]
TRUTHS = np.hstack([curve(GRID) for curve in CURVES])
SHOTS = 5
LOOP_EPOCHS = 40

SGD = partial(torch.optim.SGD, momentum=0.9, weight_decay=1e-4)
LOOPS = {
    **{f"SGD {rate}": partial(SGD, lr=rate) for rate in (0.05, 0.005, 0.002)},
    **{f"Adam {rate}": partial(torch.optim.Adam, lr=rate, fused=True) for rate in (0.005, 0.002, 0.001)},
}


def plain_epoch(networks, optimizers, episodes):
    """Algorithm 1 as one would first write it."""
    for x, y in episodes:
        with torch.no_grad():
            best = int(np.argmin([float((network(x) - y).square().sum()) for network in networks]))
        optimizers[best].zero_grad()
        (networks[best](x) - y).square().mean().backward()
        optimizers[best].step()


def worst_error(answers):
    return ((answers[:, :, None] - TRUTHS[:, None]) ** 2).mean(axis=0).min(axis=0).max()


def fit_curves(seed, n_domains=3, shots=0, **options):
    """The worst curve's error, the seconds, and the number of idle networks."""
    x, y, groups, domains = three_curves(seed=seed)
    known = np.full(len(y), -1)
    for k in range(len(CURVES)):
        known[np.flatnonzero(domains == k)[::2][:shots]] = k
    model, start = MixtureRegressor(n_domains, random_state=seed, **options), time.process_time()
    try:
        model.fit(x, y, groups, known_domains=known if shots else None)
    except InputError:  # it diverged
        return np.inf, time.process_time() - start, 0
    seconds = time.process_time() - start
    return worst_error(model.predict_all(GRID)), seconds, np.sum(model.shares_ == 0)


def curves(seeds, arguments):
    published = {"training": PUBLISHED["curves"], "max_iter": LOOP_EPOCHS}
    runs = {
        "osl": {"solver": "osl"},
        "osl, K = 2": {"solver": "osl", "n_domains": 2},
        "osl, K = 4": {"solver": "osl", "n_domains": 4},
        "osl, no annealing": {"solver": "osl", "training": Training(anneal=0)},
        "osl, published settings": {"solver": "osl", **published},
        "csl": {"solver": "csl"},
        "csl, warm-up": {"solver": "csl", "shots": SHOTS},
        "csl, no annealing": {"solver": "csl", "training": Training(anneal=0)},
        "csl, warm-up, no annealing": {"solver": "csl", "shots": SHOTS, "training": Training(anneal=0)},
    }
    print("| run | recovered | median error | seconds | one network idle |")
    for name, options in runs.items():
        errors, seconds, idle = np.array([fit_curves(seed, **options) for seed in seeds]).T
        recovered = f"{np.sum(errors < RECOVERED)} of {len(seeds)}"
        print(f"| {name} | {recovered} | {np.median(errors):.4f} | {seconds.mean():.1f} | {sum(idle == 1)} |")


def loop_times(seed, optimizer):
    """The seconds spent by the end of each epoch, and whether the curves were recovered by then.

    The loop is stopped by the truth, which no real fit could be, and that check is not timed.
    """
    x, y, _, _ = three_curves(seed=seed)
    episodes = list(zip(*(torch.tensor(a).float().reshape(-1, 2, 1) for a in (x, y)), strict=True))
    torch.manual_seed(seed)
    networks = [mlp([1, *REGRESSION_WIDTHS, 1]) for _ in CURVES]
    optimizers = [optimizer(network.parameters()) for network in networks]
    seconds, done = np.zeros(LOOP_EPOCHS), np.zeros(LOOP_EPOCHS, bool)
    for epoch in range(LOOP_EPOCHS):
        start = time.process_time()
        plain_epoch(networks, optimizers, [episodes[i] for i in torch.randperm(len(episodes))])
        seconds[epoch] = time.process_time() - start
        with torch.no_grad():
            error = worst_error(torch.hstack([net(torch.tensor(GRID).float()) for net in networks]).numpy())
        done[epoch:] = error < RECOVERED
        if not RECOVERED <= error < np.inf:
            break
    return seconds.cumsum(), done


def speed(seeds, arguments):
    """Seconds for each recovery: all the time spent, on failures too, over the number of successes."""
    fit_curves(0, solver="osl", max_iter=1)  # pays for the imports
    errors, seconds, _ = np.array([fit_curves(seed, solver="osl") for seed in seeds]).T
    ours = seconds.sum() / np.sum(errors < RECOVERED)
    print("| run | recovered | median seconds of a success | seconds for each recovery | times slower |")
    print(f"| osl | {np.sum(errors < RECOVERED)} | {np.median(seconds):.2f} | {ours:.2f} | |")
    for name in arguments.loops:
        spent, done = np.array([loop_times(seed, LOOPS[name]) for seed in seeds]).swapaxes(0, 1)
        if not done.any():
            print(f"| loop, {name} | 0 | | | |")
            continue
        # The loop also gets, in hindsight, the best epoch at which to give up.
        each = min(total / wins for total, wins in zip(spent.sum(0), done.sum(0), strict=True) if wins)
        typical = np.median(spent[done[:, -1] > 0, -1])
        print(f"| loop, {name} | {done[:, -1].sum():.0f} | {typical:.2f} | {each:.2f} | {each / ours:.1f} |")


def mnist_parts(folder):
    """The images and digits to train on, and those to test on."""
    mnist = MNIST.load(folder)
    return zip(*(np.split(array, [mnist.n_train]) for array in (mnist.x, mnist.tasks["digit"])), strict=True)


def digits(seeds, arguments):
    train, test = mnist_parts(arguments.data)
    batched = replace(PUBLISHED["images"], episodes_per_step=64, anneal=0)
    runs = {"osl": {"solver": "osl"}, "csl": {"solver": "csl"}}
    runs["osl, published but for 64 episodes a step"] = {"solver": "osl", "training": batched}
    print("| run | seed | ModErr % digit, colour | SubErr % digit, colour | seconds |")
    for name, options in runs.items():
        for seed in seeds:
            x, y, *_ = coloured_digits(*(part[: arguments.images] for part in train), seed=seed)
            start = time.process_time()
            model = MixtureClassifier(2, random_state=seed, **options).fit(x, y)
            seconds = time.process_time() - start
            x, y, _, domains, _ = coloured_digits(*test, seed=seed + 1)
            errors = model_error(domains, y, model.predict_all(x), "zero_one")
            slips = subjective_error(domains, model.assign(x, y))
            print(
                f"| {name} | {seed} | {(100 * errors).round(2)} | {(100 * slips).round(2)} | {seconds:.0f} |"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curves, speed, digits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000, help="The defaults were tuned below 1000.")
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=LOOPS, help="The loops to time.")
    parser.add_argument("--data", type=Path, help="The folder of MNIST's four .gz files.")
    parser.add_argument("--images", type=int, default=10_000, help="How many to train on.")
    arguments = parser.parse_args()
    if arguments.part == "digits" and arguments.data is None:
        parser.error("digits needs --data")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    parts[arguments.part](range(arguments.first_seed, arguments.first_seed + arguments.seeds), arguments)
