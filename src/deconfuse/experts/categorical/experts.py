"""Experts whose answers are labels: a softmax for each domain, over the labels that it uses."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.raters import Population, flattening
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
    """The inputs as straight lines and as waves. Each of the two parts has a variance near 1 in all.

    `fit` draws random Fourier features, which approximate a kernel without keeping any training row.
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

    @property
    def amplitude(self) -> float:
        return 2 / max(len(self.phase), 1) ** 0.5

    def design(self, x: Floats) -> Floats:
        """(rows, 1 + columns + waves) in single precision: a 1, and then the features."""
        first = 1 + len(self.center)
        design = np.empty((len(x), first + len(self.phase)), np.float32)
        design[:, 0], standard = 1, x - self.center
        np.divide(standard, self.unit, out=standard).clip(-FARTHEST, FARTHEST, out=design[:, 1:first])
        for rows in self.blocks(len(x)) if len(self.phase) else ():
            waves = design[rows, 1:first] @ self.frequency
            waves += self.phase
            np.multiply(np.cos(waves, out=waves), self.amplitude, out=design[rows, first:])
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
    # Where groups have effects of their own, the logits are those of a rater without a leaning.
    leaning: Floats | None = None  # (starts, domains) the variance of the leanings
    rates: Floats | None = None  # (starts, domains, rates) the shares of raters with each error rate

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        stacked = self.slopes, self.intercepts, self.uses, self.stray, self.leaning, self.rates
        changed: list[Any] = [None if part is None else change(part) for part in stacked]
        return type(self)(self.features, self.foreign, *changed)

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        """For raters with these effects (domains, 2 + classes, rows), or else over all raters."""
        logits, stray = self.logits(chunk), self.stray[0, :, None, None]
        if self.leaning is not None and offset is not None:
            logits, stray = (logits + offset[:, 2:]) / flattening(offset[:, 1:2]), offset[:, :1].astype(float)
        elif self.leaning is not None:
            logits = logits / flattening(self.leaning[0, :, None, None])
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        own = with_strays(odds / odds.sum(axis=1, keepdims=True), stray, self._n_labels[..., None])
        return (own * self.uses[0, ..., None])[None]

    def evaluate(self, chunk: Chunk) -> Scores:
        """The fall leaves the strays out: it says how sure the expert is that the label is a wrong one."""
        labels, logits, uses = chunk.y[0].astype(np.intp), self.logits(chunk), self.uses[0]
        own, effects = uses[:, labels], None
        if self.leaning is not None:
            totals, effects = self._of_raters(chunk, logits, labels)
            logits = logits + effects[:, 2:]
        logits = logits - logits.max(axis=1, keepdims=True)
        given = logits[:, labels, np.arange(len(chunk))] - np.log(np.exp(logits).sum(axis=1))
        if effects is None:
            proba = with_strays(np.exp(given), self.stray.T, self._n_labels)
            totals = chunk.total(np.log(proba, out=np.zeros_like(proba), where=own))
        kept = np.log1p(-self.foreign * (~uses).sum(axis=1, keepdims=True))
        totals = totals + chunk.total(np.where(own, kept, np.log(self.foreign)))
        return Scores(totals, -given.clip(-FARTHEST, 0), effects, by_group=True)

    def logits(self, chunk: Chunk) -> Floats:
        """(domains, classes, rows) of the first start: minus infinity for a label that is not a domain's."""
        uses = self.uses[0]
        logits = np.full((*uses.shape, len(chunk)), -np.inf)
        logits[uses] = chunk.remember(self, lambda: self.features.times(chunk.x, self._coef).T)
        return logits

    def describe(self) -> Description:
        inputs = np.flatnonzero(np.isfinite(self.features.unit)).tolist()
        classes, shape = codes_of(self.uses[0]), "curve" if len(self.features.phase) else "line"
        shapes = [shape if len(labels) > 1 else "constant" for labels in classes]
        return Description(shapes, [inputs if len(labels) > 1 else [] for labels in classes], classes)

    def state(self) -> dict[str, Any]:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        return stored | {"features": dict(vars(self.features))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, "features": Features(**state["features"])})

    @cached_property
    def _n_labels(self) -> Ints:
        return self.uses[0].sum(axis=1, keepdims=True)

    @cached_property
    def _coef(self) -> Floats:
        return np.vstack([self.intercepts[0, self.uses[0]], self.slopes[0, self.uses[0]].T])

    def _of_raters(self, chunk: Chunk, logits: Floats, labels: Ints) -> tuple[Floats, Floats]:
        """The groups' log-likelihoods, and the effects of each row's group."""
        assert self.leaning is not None
        assert self.rates is not None
        totals = np.empty((len(logits), len(chunk.weight)))
        effects = np.zeros((len(logits), 2 + logits.shape[1], len(chunk.weight)), np.float32)
        for k, used in enumerate(self.uses[0]):
            population = Population(float(self.leaning[0, k]), self.rates[0, k])
            given = np.flatnonzero(used)[:, None] == labels
            found = population.infer(logits[k, used].astype(np.float32), given, chunk)
            totals[k], effects[k, np.r_[True, True, used]] = found.log_likelihood, found.effects
        return totals, chunk.to_rows(effects)


def with_strays(softmax: Floats, stray: Any, n_labels: Any) -> Floats:
    return (1 - stray) * softmax + stray / n_labels
