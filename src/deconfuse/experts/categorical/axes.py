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
    data: Chunk  # its x is a column of ones, and then each row's place on the axes

    @classmethod
    def fit(cls, features: Features, data: Chunk) -> Self:
        x = features.design(data.x)[:, 1:]
        mean = np.average(x, axis=0, weights=data.copies.astype(np.float32))
        x -= mean
        rows = slice(None, None, len(x) // SAMPLE_ROWS + 1)
        sample = x[rows] * np.sqrt(data.copies[rows, None], dtype=np.float32)
        if len(sample) < x.shape[1]:
            _, roots, transposed = np.linalg.svd(sample, full_matrices=False)
            variances, directions = roots**2, transposed.T
        else:
            variances, directions = (a[..., ::-1] for a in np.linalg.eigh(sample.T @ sample))
        # A sample can miss a rare category, so its axes are judged on all rows.
        places = x @ np.ascontiguousarray(directions)
        kept = np.einsum("ij,ij->j", places, places) > FLAT * variances.max(initial=0)
        design = np.hstack([np.ones((len(x), 1), np.float32), places[:, kept]])
        return cls(features, mean, directions[:, kept], replace(data, x=design))

    def leading(self, n_classes: int) -> Chunk:
        """The data on as many axes as it takes to tell tasks apart."""
        variances = np.cumsum(np.einsum("ij,ij->j", self.data.x, self.data.x)[1:])
        wanted = int(np.sum(variances < SEARCH_VARIANCE * variances.max(initial=0)))
        count = max(SEARCH_AXES, min(wanted, SEARCH_PRODUCTS // (len(self.data) * n_classes)))
        return replace(self.data, x=np.ascontiguousarray(self.data.x[:, : count + 1]))

    def on(self, data: Chunk, columns: int | None = None) -> Self:
        """The same axes, or the leading ones, with other rows."""
        return replace(self, data=replace(data, x=self.features.times(data.x, self._basis[:, :columns])))

    def on_features(self, heads: Heads) -> Heads:
        """Heads on the leading axes, as heads on the features themselves."""
        coef = heads.coef @ self._basis[:, : heads.coef.shape[2]].T
        return replace(heads, coef=coef.astype(np.float32))

    @cached_property
    def _basis(self) -> Floats:
        """From a design of the features to one of the axes."""
        basis = block_diag(np.float32(1), self.directions)
        basis[0, 1:] = -self.mean @ self.directions
        return basis
