"""How the published methods assign rows to domains."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.networks.experts import NetworkExperts, Networks

# Log odds that count as never. They are finite, so that a known domain still prevails.
NEVER = -1e9


@dataclass(frozen=True)
class LeastLoss:
    """OSL's subjective function: a group goes wholly to the network with the least loss on it."""

    idle: list[int] = field(default_factory=list)  # domains that had no rows in training, and so get none

    def log_odds(self, experts: NetworkExperts, chunk: Chunk) -> Floats:
        losses = chunk.total(experts.losses(chunk))
        losses[self.idle] = np.inf
        return NEVER * (np.arange(len(losses))[:, None] != losses.argmin(axis=0))

    def renumbered(self, order: list[int]) -> Self:
        return replace(self, idle=[order.index(k) for k in self.idle])

    def state(self) -> dict[str, Any]:
        return {"idle": self.idle}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["idle"])


@dataclass(frozen=True)
class DeconfusingNet:
    """CSL's h(x, y). A group's odds are the product of its rows' odds."""

    net: Networks
    order: list[int]  # the net's output for each domain
    idle: list[int] = field(default_factory=list)

    def log_odds(self, experts: NetworkExperts, chunk: Chunk) -> Floats:
        outputs = torch.from_numpy(self.net.outputs(chunk)).mT
        targets = self.net.coding.targets(chunk.y)
        log_odds = chunk.total(task_logits(outputs, targets)[0].numpy().T[self.order])
        log_odds[self.idle] = log_odds.min(axis=0) + NEVER
        return log_odds

    def renumbered(self, order: list[int]) -> Self:
        return replace(self, order=[self.order[k] for k in order], idle=[order.index(k) for k in self.idle])

    def state(self) -> dict[str, Any]:
        return {**self.net.state(), "order": self.order, "idle": self.idle}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(Networks.from_state(state | {"factory": None}), state["order"], state["idle"])


def task_logits(outputs: Tensor, targets: Tensor) -> Tensor:
    """(starts, rows, domains). From x, the net gives each domain a line in y, or a number for each class.

    That is the form of the rule which it imitates: the nearest of several answers is the highest of as many
    lines in y.
    """
    lines = outputs.unflatten(-1, (-1, targets.shape[1] + 1))
    return lines[..., -1] + (lines[..., :-1] * targets[:, None]).sum(dim=-1)
