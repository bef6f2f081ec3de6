"""Generated problems with known answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deconfuse.datasets import CURVES, three_curves


@dataclass(frozen=True)
class Task:
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    domains: np.ndarray | None = None
    x_test: np.ndarray | None = None
    truth: np.ndarray | None = None  # (test rows, domains)


def curves(seed, n_groups, group_size, noise):
    x, y, groups, domains = three_curves(n_groups, group_size, noise, seed)
    grid = np.linspace(-2, 2, 401)
    truth = np.column_stack([curve(grid) for curve in CURVES])
    return Task(x, y, groups if group_size > 1 else None, domains, grid[:, None], truth)


def _waves(rng, used) -> Callable:
    """A draw from a Gaussian process whose length scale is a third of the inputs' range."""
    frequency, phase = rng.normal(size=(used, 30)) * 0.75, rng.uniform(0, 2 * np.pi, 30)
    amplitude = rng.normal(size=30)
    return lambda x: np.cos(x @ frequency + phase) @ amplitude


def _parts(rng, used) -> Callable:
    """A sine and a slope in each input, and a product for each pair."""
    frequency, phase = rng.uniform(0.5, 2, used), rng.uniform(0, 2 * np.pi, used)
    amplitude, slope = rng.normal(size=used), rng.normal(size=used) * 0.4
    products = np.triu(rng.normal(size=(used, used)), 1) * 0.4
    return lambda x: np.sin(x * frequency + phase) @ amplitude + x @ slope + ((x @ products) * x).sum(axis=1)


def random_functions(seed, group_size):
    """2 to 6 functions of unit variance, of the same 1 to 3 out of up to 10 inputs."""
    rng = np.random.default_rng(seed)
    count, used = rng.integers(2, 7), rng.integers(1, 4)
    inputs = rng.integers(used, 11)
    columns, make = rng.permutation(inputs)[:used], (_waves, _parts)[seed % 2]
    functions = [make(rng, used) for _ in range(count)]
    shares = 0.1 + (1 - 0.1 * count) * rng.dirichlet(np.ones(count))
    n = 1000 * count
    x = rng.uniform(-2, 2, (n + 2000, inputs))
    values = np.column_stack([function(x[:, columns]) for function in functions])
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    groups = np.arange(n) // group_size
    domains = rng.choice(count, n, p=shares)[groups]
    y = values[np.arange(n), domains] + 0.1 * rng.normal(size=n)
    return Task(x[:n], y, groups if group_size > 1 else None, domains, x[n:], values[n:])


SHAPES = {
    "line": lambda x: 1.5 * x[:, 0],
    "curve": lambda x: 2 * np.sin(2 * x[:, 0]) + 0.5 * x[:, -1] ** 2,
    "step": lambda x: 3.0 * (x[:, 0] > 0.3),
    "stairs": lambda x: np.floor(1.5 * x[:, 0]),
    "slanted step": lambda x: 3.0 * (x.sum(axis=1) > 0.3) + 0.5 * x[:, 0],
}
NOISES = {
    "gaussian": lambda rng, f, x, g: f + 0.2 * rng.normal(size=len(f)),
    "skewed": lambda rng, f, x, g: f + 0.5 * rng.exponential(size=len(f)),
    "lognormal": lambda rng, f, x, g: f + 0.4 * rng.lognormal(size=len(f)),
    "heavy": lambda rng, f, x, g: f + 0.3 * rng.standard_t(2, len(f)),
    "uniform": lambda rng, f, x, g: f + rng.uniform(-1, 1, len(f)),
    "fanning": lambda rng, f, x, g: f + (0.05 + 0.4 * (x[:, 0] + 2)) * rng.normal(size=len(f)),
    "count": lambda rng, f, x, g: rng.poisson(np.exp(0.5 * f + rng.uniform(-0.5, 1.5))).astype(float),
    "rounded": lambda rng, f, x, g: np.round(f + 0.5 * rng.normal(size=len(f))),
    "outliers": lambda rng, f, x, g: (
        f + rng.normal(size=len(f)) * np.where(rng.random(len(f)) < 0.05, 6, 0.2)
    ),
    "levels": lambda rng, f, x, g: f + rng.normal(size=len(f))[g] + 0.2 * rng.normal(size=len(f)),
    "slopes": lambda rng, f, x, g: (
        f
        + (rng.normal(size=(len(f), 2))[g] * np.c_[x[:, 0], x[:, 0] ** 0]).sum(1) * 0.7
        + 0.2 * rng.normal(size=len(f))
    ),
    "constant in group": lambda rng, f, x, g: (
        f + 0.5 * rng.normal(size=len(f))[g] + 0.2 * rng.normal(size=len(f))
    ),
    "skewed levels and slopes": lambda rng, f, x, g: (
        f
        + (rng.exponential(size=(len(f), 2))[g] * np.c_[0.5 * x[:, 0], x[:, 0] ** 0]).sum(1)
        + 0.3 * rng.normal(size=len(f))
    ),
    "floor": lambda rng, f, x, g: np.maximum(f + 0.8 * rng.normal(size=len(f)), np.quantile(f, 0.3)),
    "answer codes": lambda rng, f, x, g: np.array([0, 1, 2, 3, 7, 12.0])[
        np.digitize((f - f.mean()) / f.std() + rng.normal(size=len(f)), [0.3, 0.7, 0.9, 1.2, 1.8])
    ],
    "proportional": lambda rng, f, x, g: np.exp(0.5 * f + 0.4 * rng.normal(size=len(f))),
}
GROUPED = ("levels", "slopes", "constant in group", "skewed levels and slopes")
SIZES = (40, 60, 100, 200, 500, 1000, 3000)


def one_function(seed, sizes=SIZES):
    """Each noise in turn, around each shape in turn, at random sizes."""
    rng = np.random.default_rng(seed)
    noise, shape = list(NOISES)[seed % len(NOISES)], list(SHAPES)[seed % len(SHAPES)]
    n = rng.choice(sizes)
    size = rng.choice([size for size in (3, 5, 10, 20) if n >= 8 * size])
    x, groups = rng.uniform(-2, 2, (n, rng.integers(1, 4))), np.arange(n) // size
    if noise == "constant in group":
        x = x[groups]
    y = NOISES[noise](rng, SHAPES[shape](x), x, groups)
    return Task(x, y, groups if noise in GROUPED or rng.random() < 0.2 else None), f"{shape}, {noise}"


def several_functions(seed, sizes=SIZES):
    """2 to 4 functions, 3 to 8 deviations apart, under the same noises. Groups may vary around them."""
    rng = np.random.default_rng(seed)
    n, count = rng.choice(sizes), rng.choice([2, 2, 3, 4])
    count, size = min(count, max(n // 40, 2)), rng.choice([1, 1, 1, 2, 4, 8] if n >= 100 else [1, 1, 2, 4])
    x, groups = rng.uniform(-2, 2, (n, rng.integers(1, 4))), np.arange(n) // size
    noise = rng.choice(
        ["gaussian", "gaussian", "skewed", "heavy", "uniform", "outliers", *GROUPED[:2] * int(size > 2)]
    )
    error = NOISES[noise](rng, np.zeros(n), x, groups)
    error /= np.ptp(np.quantile(error, [0.05, 0.95])) / 3.3
    shares = 0.6 * rng.dirichlet(np.ones(count)) + 0.4 / count
    rare = n >= 200 and size == 1 and seed % 2
    shares[-1] = rng.uniform(10, 25) / n if rare else shares[-1]
    leaning = (
        np.exp(rng.choice([0, 0, 0, 1, 2, 3]) * np.outer(x[groups * size, 0], np.linspace(0, 1, count)))
        * shares
    )
    domains = (
        (leaning / leaning.sum(axis=1, keepdims=True)).cumsum(axis=1) < rng.random(n)[groups, None]
    ).sum(1)
    common = rng.uniform(0.5, 3) * list(SHAPES.values())[rng.integers(2)](x)
    differences = {
        "offset": lambda k: k + 0 * common,
        "slope": lambda k: k * (x[:, 0] + rng.uniform(-1, 3)),
        "crossing": lambda k: k * (x[:, 0] + rng.uniform(-1, 1)),
        "converging": lambda k: 2 * k * np.maximum(x[:, 0] + 0.5, 0),
        "curve": lambda k: (k > 0) * 1.5 * (lambda w: w / w.std())(_waves(rng, 1)(x[:, :1])) + 0.7 * k,
    }
    difference = list(differences.values())[seed // 2 % 5]
    truth = common[:, None] + np.exp(rng.uniform(np.log(3), np.log(8))) * (
        1 + rare * rng.uniform(0.5, 3)
    ) * np.column_stack([difference(k) for k in range(count)])
    if seed % 7 == 0:  # a sensor that is stuck
        truth[:, -1], error = np.quantile(truth[:, 0], 0.1) - 2, error * (domains < count - 1)
    return Task(x, truth[np.arange(n), domains] + error, groups if size > 1 else None, domains, x, truth)


def latent_classes(seed):
    """Subjects who vary in level and slope, around 1 to 4 straight or bent courses. Some give counts."""
    rng = np.random.default_rng(seed)
    subjects, times, count = (
        rng.choice([16, 30, 60, 150]),
        rng.choice([4, 6, 10]),
        rng.choice([1, 1, 2, 3, 3]),
    )
    count, groups = min(count, subjects // 8), np.repeat(np.arange(subjects), times)
    t = np.tile(np.linspace(-1, 1, times), subjects)
    domains = rng.choice(count, subjects, p=0.4 * rng.dirichlet(np.ones(count)) + 0.6 / count)[groups]
    draw = rng.choice([rng.normal, rng.normal, rng.exponential])
    effects = draw(size=(subjects, 2))[groups] * rng.uniform(0, 1.2, 2)
    error = effects[:, 0] + effects[:, 1] * t + rng.normal(size=len(t))
    # Neighbouring classes lie 3.5 to 7 deviations of a subject's own line apart.
    angle, doubt = rng.uniform(0, np.pi), np.sqrt(effects.var(axis=0) + np.array([1, 2.5]) / times)
    step = rng.uniform(3.5, 7) * doubt * [np.cos(angle), np.sin(angle)]
    common = rng.normal() * t + rng.choice([0, 1.5]) * t**2
    truth = common[:, None] + np.outer(step[0] + step[1] * t, np.arange(count))
    y = truth[np.arange(len(t)), domains] + error
    if seed % 4 == 0:
        y = rng.poisson(np.exp(1.5 + 0.35 * (y - y.mean()))) * (rng.random(len(y)) > rng.choice([0, 0.2]))
    return Task(t[:, None], y.astype(float), groups, domains)


def errors(task, predictions):
    """Each true function's mean squared error under its nearest expert."""
    return ((task.truth[:, :, None] - predictions[:, None, :]) ** 2).mean(axis=0).min(axis=1)
