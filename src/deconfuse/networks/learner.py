"""Gradient steps on a stack, in which a network that is given no rows stays exactly as it was."""

from collections.abc import Callable

import torch
from torch import Tensor

from deconfuse.networks.stack import Stack
from deconfuse.rows import Floats
from deconfuse.training import Training

# Adam's usual constants.
SECOND_BETA = 0.999
EPSILON = 1e-8


class Learner:
    """Steps as torch.optim's SGD and Adam do with one optimiser for each network, but for all at once."""

    def __init__(self, stack: Stack, training: Training) -> None:
        self.stack, self.training = stack, training
        self.velocity, self.squares = torch.zeros_like(stack.weights), torch.zeros_like(stack.weights)
        self.steps = stack.weights.new_zeros(len(stack), 1)
        self._looked: tuple[Tensor, Tensor] | None = None

    def keep(self, which: list[int]) -> None:
        self.stack = self.stack.take(which)
        self.velocity, self.squares, self.steps = self.velocity[which], self.squares[which], self.steps[which]

    def look(self, x: Tensor) -> Tensor:
        """(networks, rows, outputs). Dense networks keep this pass for the next `learn`, which saves one."""
        with torch.set_grad_enabled(self.stack.is_dense):
            outputs = self.stack(x)
        self._looked = (x, outputs) if self.stack.is_dense else None
        return outputs.detach()

    def learn(self, x: Tensor, loss: Callable[[Tensor], Tensor], weight: Floats, rate: float) -> None:
        """One step down `loss`, which turns outputs into (networks, rows), with weights of that shape."""
        weights = self.stack.weights.requires_grad_()
        row_weight = torch.as_tensor(weight, dtype=torch.float32, device=x.device)
        reads = row_weight > 0
        looked, self._looked = self._looked, None
        with torch.enable_grad():
            outputs = looked[1] if looked and looked[0] is x else self.stack(x, training=True, reads=reads)
            total = (loss(outputs) * row_weight).sum()
        gradient = self.stack.gradient(total)
        self._step(weights.detach(), gradient, reads.any(dim=1, keepdim=True).float(), rate)

    def _step(self, weights: Tensor, gradient: Tensor, active: Tensor, rate: float) -> None:
        """`active` is (networks, 1), of 0 and 1."""
        momentum = self.training.momentum
        if self.training.weight_decay:
            gradient.add_(weights, alpha=self.training.weight_decay)
        if self.training.optimizer == "sgd":
            self.velocity.lerp_(gradient.add_(self.velocity, alpha=momentum), active)
            weights.addcmul_(self.velocity, active, value=-rate)
            return
        self.steps += active
        steps = self.steps.clamp(min=1)
        self.velocity.lerp_(gradient, active * (1 - momentum))
        self.squares.lerp_(gradient.square_(), active * (1 - SECOND_BETA))
        spread = torch.div(self.squares, 1 - SECOND_BETA**steps, out=gradient).sqrt_().add_(EPSILON)
        weights.addcmul_(
            torch.div(self.velocity, spread, out=spread), active / (1 - momentum**steps), value=-rate
        )
