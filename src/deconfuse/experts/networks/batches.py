"""The episodes to train on, kept on the device, and the few of them that make one step.

The host draws the episodes and knows their sizes, so nothing here waits for an answer from a GPU.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import CPU, has_room, send
from deconfuse.core.rows import Ints
from deconfuse.experts.membership import barred
from deconfuse.experts.networks.coding import Coding


@dataclass(frozen=True, eq=False)
class Batch:
    index: Ints  # of the episodes
    episodes: Chunk  # on the host, with each row's number in place of its inputs
    x: Tensor
    y: Tensor
    row_weight: Tensor  # (rows,) in the mean over episodes of each episode's mean loss
    rate: float
    sharpness: float | None  # the inverse temperature; None where the least loss takes all

    def send(self, values: np.ndarray) -> Tensor:
        return send(values, self.x.device)

    def total(self, values: Tensor) -> Tensor:
        """Sum (..., rows) within each episode, in double precision where the device has it."""
        if self.episodes.sizes is None:
            return values if values.is_mps else values.double()
        if values.is_cpu:  # NumPy takes a third of the time
            return torch.from_numpy(self.episodes.total(values.numpy().astype(float)))
        # Gathered into a padded table, since a GPU would scatter them in a different order each time.
        rows, weight = self._table
        return (values[..., rows] * weight).sum(dim=-1)

    def to_rows(self, values: Tensor) -> Tensor:
        """Give each row the value (..., episodes) of its episode."""
        return values if self.episodes.sizes is None else values.index_select(-1, self._episode_of_row)

    def pinned(self, scores: Tensor) -> Tensor:
        """Scores (..., domains, episodes) that leave an episode of a known domain no other choice."""
        if self.episodes.known is None:
            return scores
        return scores.masked_fill(self.send(barred(self.episodes.known, scores.shape[-2])), -torch.inf)

    @cached_property
    def _episode_of_row(self) -> Tensor:
        return self.send(self.episodes.to_rows(np.arange(len(self.index))))

    @cached_property
    def _table(self) -> tuple[Tensor, Tensor]:
        """(episodes, rows of the longest) twice: each episode's rows, and their weights or else 0."""
        episodes, sizes = self.episodes, self.episodes.sizes
        assert sizes is not None
        places = np.arange(sizes.max())
        filled = places < sizes[:, None]
        rows = episodes.starts[:, None] + places * filled
        weight = filled * (1.0 if episodes.row_weight is None else episodes.row_weight[rows])
        return self.send(rows), self.send(weight.astype(float))


class Loader:
    """Data that outgrow the device stay on the host, which then sends each step's rows ahead."""

    def __init__(self, episodes: Chunk, coding: Coding, device: torch.device) -> None:
        self.coding, self.device = coding, device
        sizes = 1 if episodes.sizes is None else episodes.to_rows(episodes.sizes)
        weight = episodes.copies / (episodes.copies.mean() * sizes)
        parts = coding.packed(episodes.x), coding.targets(episodes.y), torch.from_numpy(weight).float()
        self.home = device if has_room(device, sum(part.nbytes for part in parts)) else CPU
        self.x, self.y, self.weight = (part.to(self.home) for part in parts)
        numbers: np.ndarray = np.arange(len(episodes))
        self._numbered = replace(episodes, x=numbers)

    def step(self, index: Ints, rate: float, sharpness: float | None) -> Batch:
        episodes = self._numbered.take(index)
        rows = send(episodes.x, self.home)
        x, y, weight = (
            send(part.index_select(0, rows), self.device) for part in (self.x, self.y, self.weight)
        )
        return Batch(index, episodes, self.coding.unpacked(x), y, weight / len(index), rate, sharpness)
