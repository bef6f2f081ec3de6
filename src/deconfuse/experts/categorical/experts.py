"""Experts whose answers are labels: a softmax for each domain, over the labels that it uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.penalised.basis import Inputs
from deconfuse.experts.protocol import Description, Scores, codes_of

# Waves are spread over this range of frequencies, in radians for each spread of the inputs.
FREQUENCIES = (0.5, 4.0)
# Standardised inputs and falls are cut here, which keeps them finite in single precision.
FARTHEST = 1e6
# This many features stay in the processor's cache, and this many rows keep a product of matrices efficient.
CACHED, LEAST_ROWS = 100_000, 256


@dataclass(frozen=True, eq=False)
class Features:
    """The inputs as straight lines and as random waves. Each of the two parts has a variance near 1 in all.

    The waves are random Fourier features, which approximate a kernel without keeping any training row.
    """

    center: Floats  # (columns,)
    unit: Floats  # (columns,) infinite for a constant column
    frequency: Floats  # (columns, waves)
    phase: Floats  # (waves,)

    @classmethod
    def fit(cls, data: Chunk, sources: Ints, n_waves: int, rng: np.random.Generator) -> Self:
        """Every input counts alike, be it a number, a category's dummies or a whole embedding."""
        inputs = Inputs.fit(data.x, data.copies, sources, curved=False)
        varies = inputs.sources >= 0
        _, source, widths = np.unique(sources[varies], return_inverse=True, return_counts=True)
        count = max(len(widths), 1)
        unit = np.full(len(sources), np.inf)
        unit[varies] = inputs.unit[varies] * np.sqrt(widths[source] * count)

        # A wave reads from one input to all of them, so that a few that matter are not drowned by the rest.
        read = np.floor((count + 1) ** rng.random(n_waves))
        reads = rng.random((count, n_waves)).argsort(axis=0) < read
        # Fine detail can be learned only along few directions.
        finest = np.maximum(
            FREQUENCIES[1] / np.sqrt(widths @ reads[: len(widths)]).clip(1), 2 * FREQUENCIES[0]
        )
        scale = np.exp(rng.uniform(np.log(FREQUENCIES[0]), np.log(finest))) * np.sqrt(count / read)
        frequency = np.zeros((len(sources), n_waves), np.float32)
        draws = rng.normal(size=(len(source), n_waves))[source.argsort(kind="stable").argsort()]
        frequency[varies] = draws * reads[source] * scale
        return cls(inputs.center, unit, frequency, rng.uniform(0, 2 * np.pi, n_waves).astype(np.float32))

    def design(self, x: Floats) -> Floats:
        """(rows, 1 + columns + waves) in single precision: a 1, and then the features."""
        first = 1 + len(self.center)
        design = np.empty((len(x), first + len(self.phase)), np.float32)
        design[:, 0], design[:, 1:first] = 1, ((x - self.center) / self.unit).clip(-FARTHEST, FARTHEST)
        for rows in self.blocks(len(x)) if len(self.phase) else ():
            waves = design[rows, 1:first] @ self.frequency
            waves += self.phase
            np.multiply(np.cos(waves, out=waves), 2 / len(self.phase) ** 0.5, out=design[rows, first:])
        return design

    def times(self, x: Floats, matrix: Floats) -> Floats:
        """The design times a matrix, without ever holding that of all rows."""
        return np.concatenate([self.design(x[rows]) @ matrix for rows in self.blocks(len(x))])

    def blocks(self, n_rows: int) -> list[slice]:
        step = max(CACHED // (1 + len(self.center) + len(self.phase)), LEAST_ROWS)
        return [slice(start, start + step) for start in range(0, n_rows or 1, step)]

    def choices(self) -> list[Self]:
        """The lines alone, and then all features if there are waves."""
        lines = replace(self, frequency=self.frequency[:, :0], phase=self.phase[:0])
        return [lines, self] if len(self.phase) else [self]


@dataclass(frozen=True, eq=False)
class CategoricalExperts:
    """A share of each domain's labels is stray: drawn evenly from its labels, whatever the inputs."""

    features: Features
    foreign: float  # the probability that a domain gives to each label that is not its own
    slopes: Floats  # (starts, domains, classes, features)
    intercepts: Floats  # (starts, domains, classes)
    uses: np.ndarray  # (starts, domains, classes) the labels of each domain
    stray: Floats  # (starts, domains)

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        stacked = self.slopes, self.intercepts, self.uses, self.stray
        return type(self)(self.features, self.foreign, *map(change, stacked))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        own = with_strays(np.exp(self._log_softmax(chunk)), self.stray[..., None, None], self._n_labels)
        return np.where(self.uses[..., None], own, 0.0)

    def evaluate(self, chunk: Chunk) -> Scores:
        """The fall leaves the strays out: it says how sure the expert is that the label is a wrong one."""
        labels, log_softmax = chunk.y[0].astype(np.intp), self._log_softmax(chunk)[0]
        given, own = log_softmax[:, labels, np.arange(len(chunk))], self.uses[0][:, labels]
        proba = with_strays(np.exp(given), self.stray[0, :, None], self._n_labels[0, :, 0])
        proba *= 1 - self.foreign * (~self.uses[0]).sum(axis=1, keepdims=True)
        fall = (log_softmax.max(axis=1) - given).clip(max=FARTHEST)
        return Scores(chunk.total(np.log(np.where(own, proba, self.foreign))), fall, by_group=True)

    def describe(self) -> Description:
        inputs = np.flatnonzero(np.isfinite(self.features.unit)).tolist()
        classes, shape = codes_of(self.uses[0]), "curve" if len(self.features.phase) else "line"
        shapes = [shape if len(labels) > 1 else "constant" for labels in classes]
        return Description(shapes, [inputs if len(labels) > 1 else [] for labels in classes], classes)

    def state(self) -> dict[str, Any]:
        return {**vars(self), "features": dict(vars(self.features))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, "features": Features(**state["features"])})

    @property
    def _n_labels(self) -> Ints:
        return self.uses.sum(axis=2)[..., None, None]

    def _log_softmax(self, chunk: Chunk) -> Floats:
        """(starts, domains, classes, rows)"""
        coef = np.vstack([self.intercepts[self.uses], self.slopes[self.uses].T])
        logits = np.full((*self.uses.shape, len(chunk)), -np.inf)
        logits[self.uses] = chunk.remember(self, lambda: self.features.times(chunk.x, coef).T)
        logits -= logits.max(axis=2, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=2, keepdims=True))


def with_strays(softmax: Floats, stray: Any, n_labels: Any) -> Floats:
    return (1 - stray) * softmax + stray / n_labels
