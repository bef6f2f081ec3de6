"""Features on their principal axes, where they are uncorrelated and the least of them can be dropped."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical.experts import Features
from deconfuse.experts.categorical.heads import Heads

# Axes with less variance than this share of the first are rounding error.
FLAT = 1e-7
# This many rows show the axes well enough.
SAMPLE_ROWS = 8_000
# The search sees this many axes, or those with this share of the variance if a pass over them stays within
# this many multiplications. The last fit sees all.
SEARCH_AXES, SEARCH_VARIANCE, SEARCH_PRODUCTS = 192, 0.85, 10**8


@dataclass(frozen=True, eq=False)
class Axes:
    features: Features
    mean: Floats  # (features,)
    directions: Floats  # (features, axes), by falling variance
    variances: Floats  # (axes,)
    source: Chunk

    @classmethod
    def fit(cls, features: Features, data: Chunk) -> Self:
        rows = slice(None, None, len(data) // SAMPLE_ROWS + 1)
        sample, weight = features.design(data.x[rows])[:, 1:], data.copies[rows].astype(np.float32)
        mean = np.average(sample, axis=0, weights=weight)
        sample = (sample - mean) * np.sqrt(weight[:, None])
        if len(sample) < sample.shape[1]:
            _, roots, transposed = np.linalg.svd(sample, full_matrices=False)
            variances, directions = roots**2, transposed.T
        else:
            variances, directions = (a[..., ::-1] for a in np.linalg.eigh(sample.T @ sample))
        # A sample can miss a rare category, so the axes that look flat are judged on all rows.
        least = FLAT * variances.max(initial=0)
        kept = variances > 10 * least
        if not kept.all():
            places = cls(features, mean, directions[:, ~kept], variances, data).data.x[:, 1:]
            kept[~kept] = np.einsum("ij,ij->j", places, places) > least
        return cls(features, mean, directions[:, kept], variances[kept].clip(0), data)

    @cached_property
    def data(self) -> Chunk:
        """Its x is a column of ones, and then each row's place on the axes."""
        return self.placed(self.source)

    def placed(self, data: Chunk, columns: int | None = None) -> Chunk:
        return replace(data, x=self.features.times(data.x, np.ascontiguousarray(self.basis[:, :columns])))

    def leading(self, n_classes: int) -> Chunk:
        """The data on as many axes as it takes to tell tasks apart."""
        wanted = int(np.sum(self.variances.cumsum() < SEARCH_VARIANCE * self.variances.sum()))
        count = max(SEARCH_AXES, min(wanted, SEARCH_PRODUCTS // (len(self.source) * n_classes)))
        return self.first(count)

    def first(self, count: int) -> Chunk:
        """`data` on so many axes."""
        if "data" in vars(self):
            return replace(self.data, x=self.data.x[:, : 1 + count].copy())
        return self.placed(self.source, 1 + count)

    def on(self, data: Chunk) -> Self:
        """The same axes, with other rows."""
        return replace(self, source=data)

    def on_features(self, heads: Heads) -> Heads:
        """Heads on the leading axes, as heads on the features themselves."""
        coef = heads.coef @ self.basis[:, : heads.coef.shape[2]].T
        return replace(heads, coef=coef.astype(np.float32))

    def carried_over(self, coef: Floats, other: "Axes") -> Floats:
        """Coefficients on the leading axes of `other` as ones on these, without features that these lack."""
        slopes = coef[..., 1:] @ other.directions[: len(self.mean), : coef.shape[2] - 1].T
        return np.dstack([coef[..., :1], slopes @ self.directions])

    @cached_property
    def basis(self) -> Floats:
        """From a design of the features to one of the axes."""
        basis = block_diag(np.float32(1), self.directions)
        basis[0, 1:] = -self.mean @ self.directions
        return basis
