"""The shape of one network: an MLP, a small CNN or the user's module."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import affine_grid, grid_sample

from deconfuse.core.errors import InputError
from deconfuse.training import Factory

# The OSL paper's network for curves: five dense layers of 32 units.
REGRESSION_WIDTHS = (32, 32, 32, 32)
# Classes need width more than depth.
CLASSIFICATION_WIDTHS = (128,)
# Three convolutions, as in the OSL paper. The widths are ours.
CHANNELS = (16, 32, 64)
# The search trains one network where OSL trains K, and can afford a larger one.
DEEP_CHANNELS = (32, 64, 96)
# In training, images are stretched and sheared by up to this share, and moved by half of it: too little to
# change what they show, unless they have fewer pixels a side than this, and each one counts.
DISTORTION, LEAST_SIDE = 0.14, 16


@dataclass(frozen=True)
class Blueprint:
    shape: Sequence[int]  # of one row as the network gets it: (columns,) or (channels, height, width)
    n_outputs: int
    hidden: Sequence[int]
    factory: Factory | None = None
    deep: bool = False

    def build(self) -> nn.Module:
        """A new network, on the CPU."""
        if self.factory is not None:
            return self._users(self.factory)
        if len(self.shape) == 1:
            return mlp([*self.shape, *self.hidden, self.n_outputs])
        return cnn(self.shape, self.hidden, self.n_outputs, self.deep)

    def _users(self, factory: Factory) -> nn.Module:
        # Copied, since a factory may give the same pretrained layers every time.
        module, rows = deepcopy(factory(self.n_outputs)), torch.zeros(2, *self.shape)
        if not isinstance(module, nn.Module):
            raise InputError(f"expert returned a {type(module).__name__}. It must return a torch.nn.Module.")
        need = f"It must map {('rows', *self.shape)} to {('rows', self.n_outputs)}.".replace("'", "")
        try:
            with torch.no_grad():  # this first pass also gives lazy layers their weights
                shape = getattr(module.to("cpu", torch.float32).eval()(rows), "shape", None)
        except RuntimeError as error:
            raise InputError(f"The module from expert cannot read the inputs: {error}. {need}") from error
        if shape != (2, self.n_outputs):
            raise InputError(f"The module from expert gave the shape {shape} for 2 rows. {need}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError("The module from expert has no weights to train. Unfreeze a layer.")
        return module


def default_widths(shape: Sequence[int], classifies: bool, deep: bool) -> tuple[int, ...]:
    if len(shape) > 1:
        return DEEP_CHANNELS if deep else CHANNELS
    return CLASSIFICATION_WIDTHS if classifies else REGRESSION_WIDTHS


def mlp(widths: Sequence[int]) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn(shape: Sequence[int], channels: Sequence[int], n_outputs: int, deep: bool) -> nn.Sequential:
    """Each stage halves the image. In a deep network, all but the last then convolve it once more."""
    depth, height, width = shape
    layers: list[nn.Module] = [RandomAffine()] if deep else []
    for stage, wider in enumerate(channels):
        size = 5 if deep and not stage else 3
        halving = nn.Conv2d(depth, wider, size, stride=2, padding=size // 2, bias=not deep)
        layers += _normalised(halving) if deep else [halving, nn.ReLU()]
        if deep and stage < len(channels) - 1:
            layers += _normalised(nn.Conv2d(wider, wider, 3, padding=1, bias=False))
        depth, height, width = wider, (height + 1) // 2, (width + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(depth * height * width, n_outputs))


def _normalised(convolution: nn.Conv2d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]


class RandomAffine(nn.Module):
    """Data augmentation: in training, moves, turns and stretches each image a little."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.training and min(images.shape[2:]) >= LEAST_SIDE:
            noise = torch.empty(len(images), 2, 3, device=images.device).uniform_(-DISTORTION, DISTORTION)
            with torch.autocast(images.device.type, enabled=False):  # bfloat16 would blur the coordinates
                grid = affine_grid(torch.eye(2, 3, device=images.device) + noise, list(images.shape), False)
                images = grid_sample(images, grid, padding_mode="border", align_corners=False)
        return images.contiguous(memory_format=torch.channels_last)
