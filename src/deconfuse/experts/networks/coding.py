"""Rows as tensors, and the loss of a network's output against them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import CPU, send, single_precision
from deconfuse.core.moments import moments
from deconfuse.core.rows import Floats
from deconfuse.experts.networks.stack import Stack
from deconfuse.training import Recipe

# The colours of this many images give their mean and spread well enough.
SAMPLE_IMAGES = 1_000
# Networks times numbers of input in one pass without gradients, which bounds its memory.
PASS_NUMBERS = 2**21
# A row of a table counts as this wide, for the hidden layers that follow.
LEAST_WIDTH = 64
# Inputs are cut at this many spreads, so that single precision holds what networks make of them.
FARTHEST = 1e12


@dataclass(frozen=True, eq=False)
class Coding:
    x_center: Floats  # (columns,) or (channels,)
    x_unit: Floats
    y_center: Floats  # (outputs, 1)
    y_unit: Floats  # (outputs, 1), or (1, 1) where the least loss is to be that of the user's own units
    n_classes: int | None
    image_shape: Sequence[int] | None  # (height, width, channels) of the pixels that a row holds

    @classmethod
    def fit(cls, data: Chunk, recipe: Recipe) -> Self:
        n_classes, image_shape = recipe.n_classes, recipe.image_shape
        images, depth = image_shape is not None, (image_shape or data.x.shape)[-1]
        x_center: Floats = np.zeros(depth)
        y_center: Floats = np.zeros(len(data.y))
        x_unit: Floats = np.full(depth, 255.0 if images else 1.0)
        y_unit: Floats = np.ones(1)
        if recipe.training.standardise:
            sample = data.x[:: len(data) // SAMPLE_IMAGES + 1].reshape(-1, depth) if images else data.x
            x_center, x_unit = moments(sample, None if images else data.copies)
            x_unit = np.where(np.ptp(sample, axis=0) > 0, x_unit, np.inf)
        if recipe.training.standardise and n_classes is None:
            y_center, spreads = moments(data.y.T, data.copies)
            y_unit = np.sqrt(np.mean(spreads**2, keepdims=True)) if recipe.published else spreads
            y_unit = np.where(y_unit > 0, y_unit, 1)
        return cls(x_center, x_unit, y_center[:, None], y_unit[:, None], n_classes, image_shape)

    @property
    def n_outputs(self) -> int:
        return self.n_classes or len(self.y_center)

    def inputs(self, x: np.ndarray, device: torch.device = CPU) -> Tensor:
        """(rows, columns) or (rows, channels, height, width)"""
        return self.unpacked(self.packed(x).to(device))

    def packed(self, x: np.ndarray) -> Tensor:
        """Rows as they are kept and sent. Pixels stay bytes, which take a quarter of the room."""
        if self.image_shape is not None:
            return torch.from_numpy(np.require(x, requirements=["C", "W"]).reshape(-1, *self.image_shape))
        # In double precision first: single would lose the seconds of a Unix time.
        return _cut((x - self.x_center) / self.x_unit)

    def unpacked(self, rows: Tensor) -> Tensor:
        if self.image_shape is None:
            return rows
        center, unit = send(np.array([self.x_center, self.x_unit], np.float32)[..., None, None], rows.device)
        return (rows.permute(0, 3, 1, 2) - center).div_(unit)

    def targets(self, y: Floats) -> Tensor:
        """(rows, n_outputs) from (outputs, rows): numbers, or one-hot classes."""
        if self.n_classes is not None:
            return torch.from_numpy(y[0][:, None] == np.arange(self.n_classes)).float()
        return _cut(((y - self.y_center) / self.y_unit).T)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """(networks, rows): the mean squared error over outputs, or the cross-entropy."""
        if self.n_classes is None:
            errors = outputs - targets
            squares = errors * errors  # its gradient takes half the operations of a power's
            return squares.mean(dim=-1) if squares.shape[-1] > 1 else squares.squeeze(-1)
        return -(outputs.log_softmax(dim=-1) * targets).sum(dim=-1)

    def in_passes(self, stack: Stack, x: np.ndarray, use: Callable[[Tensor, slice], Tensor]) -> Floats:
        """Run the networks on any number of rows, and join what `use` makes of each pass along axis 1."""
        size = max(1, PASS_NUMBERS // (len(stack) * max(x.shape[1], LEAST_WIDTH)))
        passes = [slice(i, i + size) for i in range(0, len(x), size)]
        device = stack.weights.device
        with torch.no_grad(), single_precision(device):
            parts = [use(stack(self.inputs(x[rows], device)), rows).cpu() for rows in passes]
        return np.concatenate([part.numpy() for part in parts], axis=1, dtype=float)


def _cut(standard: Floats) -> Tensor:
    return torch.from_numpy(standard.clip(-FARTHEST, FARTHEST, out=standard).astype(np.float32, order="C"))
