"""Streams in which a fourth function appears half way, and streams in which none does.

python benchmarks/streams.py [--seeds N] [--first-seed N] [CASE ...]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.search.penalised import learner
from deconfuse.solvers import stream

HALF, BATCH = 1500, 60


def curves(x):
    t = x[:, 0]
    return np.array([2 * np.abs(t) - 2, 2 * np.sin(3 * t + np.pi / 2), 1.5 * t - 1, 2.5 - t**2])


def planes(x):
    return (
        np.array([[1, 2, -1, 0], [-2, 0, 1, 1], [0, -1.5, 0, 2], [1, 1, 2, -2]]) @ np.c_[x, np.ones(len(x))].T
    )


def surfaces(x):
    a, b = x.T
    return np.array([a * b, np.sin(2 * a) + b + 2, a**2 - b - 3, 2 * np.cos(a) - b**2])


def rates(x):
    t = x[:, 0]
    return np.exp([1 + 0.3 * t, 3.2 - 0.3 * t, 4.5 + 0.2 * t, 5.6 - 0.1 * t])


def gaussian(mean, rng):
    return mean + 0.1 * rng.normal(size=len(mean))


def skewed(mean, rng):
    return mean + 0.1 * (rng.lognormal(0, 0.8, len(mean)) - 1.4)


def outliers(mean, rng):
    return np.where(rng.random(len(mean)) < 0.03, rng.uniform(-8, 8, len(mean)), gaussian(mean, rng))


@dataclass(frozen=True)
class Case:
    functions: Callable = curves
    inputs: int = 1
    noise: Callable = gaussian
    group_rows: int = 1
    level: float = 0.0  # the spread of the groups' intercepts
    first_rows: int = 600
    first_range: float = 2.0  # x is above -2 and under this at first, and the range then widens evenly
    later: tuple[int, ...] = (0, 1, 2, 3)  # the functions of the second half
    resumed: bool = False
    settings: Settings = Settings()  # noqa: RUF009

    def rows(self, n, among, rng, top=2.0):
        group = np.arange(n) // self.group_rows
        x, which = rng.uniform(-2, top, (n, self.inputs)), rng.choice(among, n)[group]
        y = self.noise(self.functions(x)[which, np.arange(n)] + self.level * rng.normal(size=n)[group], rng)
        return Rows(x, y[:, None].astype(float), group if self.group_rows > 1 else None), which


OPENING = {
    "curves": Case(),
    "curves-pairs": Case(group_rows=2),
    "curves-levels": Case(group_rows=12, level=0.2),
    "planes": Case(planes, 3, settings=Settings(expert="linear", family="gaussian")),
    "surfaces-groups": Case(surfaces, 2, group_rows=5),
    "counts": Case(
        rates, noise=lambda m, rng: rng.poisson(m), settings=Settings(expert="linear", family="poisson")
    ),
    "outliers": Case(noise=outliers),
    "small-start": Case(group_rows=2, first_rows=30),
    "small-start-rows": Case(first_rows=30),
    "large-start": Case(group_rows=2, first_rows=30_000),
    "large-resumed": Case(group_rows=2, first_rows=30_000, resumed=True),
    "widening": Case(group_rows=2, first_range=0.0),
    "absent": Case(group_rows=2, later=(1, 2, 3)),
    "resumed": Case(resumed=True),
}
STEADY = {"curves": Case(), "outliers": Case(noise=outliers), "skewed": Case(noise=skewed)}
STEADY |= {"skewed-groups": Case(noise=skewed, group_rows=12, level=0.2), "widening": OPENING["widening"]}
STEADY |= {"skewed-small-start": Case(noise=skewed, group_rows=2, first_rows=30)}
CASES = OPENING | {f"steady-{name}": replace(case, later=(0, 1, 2)) for name, case in STEADY.items()}


def errors(case, mixture, x):
    """(3, domains) mean squared errors of the experts against the first three functions."""
    return ((case.functions(x)[:3, :, None] - mixture.predict_all(x)[..., 0]) ** 2).mean(axis=1)


def run(case, seed):
    """The fourth function's rows until it opened, the last K, and the old domains' error before and after."""
    rng = np.random.default_rng(seed)
    first, _ = case.rows(case.first_rows, 3, rng, case.first_range)
    found = learner.fit(first, np.arange(case.inputs), case.settings)
    flow = stream.begin(first, found, case.settings)
    for done in range(case.first_rows, HALF, BATCH):
        top = min(case.first_range + 4 * (done - case.first_rows) / HALF, 2)
        flow = flow.update(case.rows(BATCH, 3, rng, top)[0])
    mixture, x = flow.solution.mixture, rng.uniform(-2, 2, (2000, case.inputs))
    if case.resumed:
        flow = stream.resume(mixture, mixture.gate_proba(x).mean(axis=0), flow.seen, case.settings)
    before, new_rows, delay = errors(case, mixture, x), 0, None
    for _ in range(HALF // BATCH):
        rows, which = case.rows(BATCH, case.later, rng)
        flow, new_rows = flow.update(rows), new_rows + int((which == 3).sum())
        if delay is None and flow.mixture.n_domains > 3:
            delay = new_rows
    after = errors(case, flow.solution.mixture, x)[range(3), before.argmin(axis=1)]
    return delay, flow.mixture.n_domains, before.min(axis=1).mean(), after.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    given = parser.parse_args()
    print("| case | K at the end | rows until opened | error half way | error at the end | CPU s |")
    for name in given.cases:
        start = time.process_time()
        runs = [run(CASES[name], given.first_seed + i) for i in range(given.seeds)]
        delays, counts, before, after = zip(*runs, strict=True)
        seconds = (time.process_time() - start) / given.seeds
        listed = (", ".join(map(str, values)) for values in (counts, delays))
        figures = f"{np.mean(before):.2g} | {np.mean(after):.2g} | {seconds:.1f}"
        print(f"| {name} | {' | '.join(listed)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
