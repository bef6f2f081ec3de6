"""Data sets dealt into rows to train on, which show one domain's answer each, and rows to test on."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from deconfuse.core.rows import Ints
from deconfuse.datasets import CURVES, coloured_digits, three_curves
from deconfuse.experiments.data import Examples, Recordings
from deconfuse.tables.encoding import Encoder

# An even count leaves out x = 0 and ±1, where a curve is exactly 0 and a relative error is infinite.
GRID = np.linspace(-2, 2, 400)[:, None]
FASHION_TRAIN = 15_000 / 17_641  # the paper's number of images, of those that have our eight labels
GAS_TRAIN = 0.9


@dataclass(frozen=True)
class Part:
    x: np.ndarray
    y: np.ndarray  # (rows,) class codes or numbers, or (rows, outputs)
    domains: Ints
    groups: Ints | None = None
    truths: np.ndarray | None = None  # (rows, domains) every domain's answer, where those are known


@dataclass(frozen=True, eq=False)
class Split:
    train: Part
    test: Part  # its rows stand alone
    tasks: list[str]  # the names of the domains
    classes: list[str] = field(default_factory=list)  # none for regression

    @cached_property
    def label_sets(self) -> list[set[int]]:
        """The classes of each domain."""
        return [set(self.train.y[self.train.domains == k].tolist()) for k in range(len(self.tasks))]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in (*vars(self.train).values(), *vars(self.test).values()):
            digest.update(repr(np.shape(array)).encode())
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()


def curves(seed: int, n_groups: int = 250, group_size: int = 2) -> Split:
    """The test rows are each curve in turn, on all of `GRID`."""
    x, y, groups, domains = three_curves(n_groups, group_size, seed=seed)
    truths, k = np.hstack([curve(GRID) for curve in CURVES]), len(CURVES)
    which = np.arange(k).repeat(len(GRID))
    test = Part(np.tile(GRID, (k, 1)), truths.T.ravel(), which, None, np.tile(truths, (k, 1)))
    return Split(Part(x, y, domains, groups if group_size > 1 else None), test, ["abs", "sin", "log"])


def deal(examples: Examples, seed: int | np.random.Generator, group_size: int = 1, n_train: int = 0) -> Split:
    """Give each group a task at random. With `n_train`, the test set is drawn at random too."""
    rng, n, k = np.random.default_rng(seed), len(examples.x), len(examples.tasks)
    labels = np.column_stack(list(examples.tasks.values()))
    classes, codes = np.unique(labels, return_inverse=True)
    truths = codes.reshape(labels.shape)
    train, test = np.split(
        rng.permutation(n) if n_train else np.arange(n), [n_train or examples.n_train or n]
    )
    train, groups = rng.permutation(train), np.arange(len(train)) // group_size

    def part(rows: Ints, domains: Ints, groups: Ints | None) -> Part:
        return Part(examples.x[rows], truths[rows, domains], domains, groups, truths[rows])

    return Split(
        part(train, rng.integers(k, size=len(train))[groups], groups if group_size > 1 else None),
        part(test, rng.integers(k, size=len(test)), None),
        list(examples.tasks),
        classes.astype(str).tolist(),
    )


def deal_fashion(examples: Examples, seed: int, group_size: int = 1) -> Split:
    return deal(examples, seed, group_size, round(FASHION_TRAIN * len(examples.x)))


def deal_gases(recordings: Recordings, seed: int, group_size: int, most: int) -> Split:
    """A random sample of at most `most` rows of each domain, in groups that are drawn at random within it."""
    rng, pieces = np.random.default_rng(seed), []
    for k, (x, y) in enumerate(recordings.domains.values()):
        rows = rng.permutation(len(x))[:most]
        n_train = int(GAS_TRAIN * len(rows)) // group_size * group_size
        pieces.append([(x[r], y[r], np.full(len(r), k)) for r in np.split(rows, [n_train])])
    train, test = (Part(*map(np.concatenate, zip(*part, strict=True))) for part in zip(*pieces, strict=True))
    return Split(replace(train, groups=np.arange(len(train.x)) // group_size), test, list(recordings.domains))


def some(examples: Examples, most: int | None) -> Examples:
    """A fixed random sample, in which the makers' test set keeps its share."""
    rows = np.sort(np.random.default_rng(0).permutation(len(examples.x))[:most])
    tasks = {name: labels[rows] for name, labels in examples.tasks.items()}
    return Examples(examples.x[rows], tasks, examples.n_train and int(np.sum(rows < examples.n_train)))


def coloured(digits: Examples) -> Examples:
    x, *_, truths = coloured_digits(digits.x, digits.tasks["digit"])
    return Examples(x, {"digit": truths[:, 0], "colour": truths[:, 1]}, digits.n_train)


def shifted(fashion: Examples) -> Examples:
    """Two tasks with the same two labels and opposite answers."""
    gender = fashion.tasks["gender"]
    return replace(fashion, tasks={f"for {who.lower()}": 1 * (gender == who) for who in ("Men", "Women")})


def embedded(images: Examples, backbone: str) -> tuple[Examples, list[str]]:
    """The images as a frozen backbone's vectors, and notices of those that could not be read."""
    column = {"image": images.x}
    x, notices = Encoder.fit(column, backbone=backbone).transform(column)
    return replace(images, x=x.astype(np.float32)), list(map(str, notices))
