"""Gradient steps on a stack, in which a network that is given no rows stays exactly as it was."""

from collections.abc import Callable

import torch
from torch import Tensor

from deconfuse.core.devices import has_bfloat16
from deconfuse.experts.networks.stack import Stack
from deconfuse.training import Training

# Adam's usual constants.
SECOND_BETA = 0.999
EPSILON = 1e-8


class Optimiser:
    """Steps as torch.optim's SGD and Adam do with one optimiser for each network, but for all at once."""

    def __init__(self, stack: Stack, training: Training) -> None:
        self.stack, self.training = stack, training
        self.velocity, self.squares = torch.zeros_like(stack.weights), torch.zeros_like(stack.weights)
        self.steps = stack.weights.new_zeros(len(stack), 1)
        self._mixed_precision = bool(training.mixed_precision) and has_bfloat16(stack.weights.device)
        self._last_pass: tuple[Tensor, Tensor] | None = None

    def keep(self, which: list[int]) -> None:
        self.stack = self.stack.take(which)
        self.velocity, self.squares, self.steps = self.velocity[which], self.squares[which], self.steps[which]

    def forward(self, x: Tensor) -> Tensor:
        """(networks, rows, outputs). Dense networks keep this pass for the next `learn`, which saves one."""
        with torch.set_grad_enabled(self.stack.is_dense):
            outputs = self._run(x)
        self._last_pass = (x, outputs) if self.stack.is_dense else None
        return outputs.detach()

    def learn(self, x: Tensor, loss: Callable[[Tensor], Tensor], weight: Tensor, rate: float) -> None:
        """One step down `loss`, which turns outputs into (networks, rows), with weights of that shape."""
        weights = self.stack.weights.requires_grad_()
        weight = weight.float()
        reads = weight > 0
        last, self._last_pass = self._last_pass, None
        with torch.enable_grad():
            # To pick out each network's rows, the host would have to wait for a GPU, so there all read all.
            picked = reads if x.is_cpu else None
            outputs = last[1] if last and last[0] is x else self._run(x, training=True, reads=picked)
            total = (loss(outputs) * weight).sum()
        gradient = self.stack.gradient(total)
        self._step(weights.detach(), gradient, reads.any(dim=1, keepdim=True).float(), rate)

    def _run(self, x: Tensor, training: bool = False, reads: Tensor | None = None) -> Tensor:
        if not self._mixed_precision:
            return self.stack(x, training, reads)
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.stack(x, training, reads).float()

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
        variance = torch.div(self.squares, _bias_correction(SECOND_BETA, steps), out=gradient)
        spread = variance.sqrt_().add_(EPSILON)
        direction = torch.div(self.velocity, spread, out=spread)
        weights.addcmul_(direction, active / _bias_correction(momentum, steps), value=-rate)


def _bias_correction(beta: float, steps: Tensor) -> Tensor:
    """The share of a running mean that is no longer the 0 at which it began."""
    return torch.rsub(torch.pow(beta, steps), 1)
