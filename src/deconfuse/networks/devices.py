"""Where networks run, and their random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from deconfuse.errors import InputError


def find_device(name: str) -> torch.device:
    """`name` is "auto", "cpu", "mps", "cuda" or "cuda:N"."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    device = torch.device(present[0] if name == "auto" else name)
    if (device.index or 0) >= counts[device.type]:
        raise InputError(f"PyTorch finds no device {name!r} here. Use device='auto' or device='cpu'.")
    return device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed weights and dropout, and afterwards give the caller's own random numbers back."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for other in others:
            state = torch.Generator(other).manual_seed(seed).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield
