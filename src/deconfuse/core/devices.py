"""Where networks run, in which precision, and with which random numbers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.errors import InputError

CPU = torch.device("cpu")
# With fewer weights in all, a processor takes a step on a table in a millisecond or two: about what it costs
# to launch the step's kernels on a GPU.
FEW_WEIGHTS = 200_000
# Data may take this share of a GPU's free memory. The rest is for the networks.
DATA_SHARE = 0.5

_one_at_a_time = threading.RLock()


def find_device(name: str) -> torch.device:
    """`name` is "auto", "cpu", "mps", "cuda" or "cuda:N".

    "auto" never takes MPS, where PyTorch up to 2.10 lacks operations that training uses.
    """
    if not is_present(name):
        raise InputError(f"PyTorch finds no device {name!r} here. Use device='auto' or device='cpu'.")
    return torch.device(next(filter(is_present, ("cuda", "cpu"))) if name == "auto" else name)


def is_present(name: str) -> bool:
    kind, _, index = name.partition(":")
    if kind == "cuda":
        # A card may be counted though its driver is too old to use.
        return int(index or 0) < torch.cuda.device_count() and torch.cuda.is_available()
    return kind != "mps" or torch.backends.mps.is_available()


def device_for(name: str, shape: Sequence[int], n_weights: int) -> torch.device:
    """Where networks that read rows of this shape are to run."""
    return CPU if name == "auto" and len(shape) == 1 and n_weights < FEW_WEIGHTS else find_device(name)


def has_room(device: torch.device, n_bytes: int) -> bool:
    if device.type != "cuda":  # the others share the host's memory
        return True
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return n_bytes <= DATA_SHARE * (torch.cuda.mem_get_info(device)[0] + reusable)


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for it, and does not merely emulate it."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    abilities: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(abilities.get("avx512_bf16"))


def send(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy to a device without waiting for the work that it has in hand."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return (
        tensor.float().to(device)
        if device.type == "mps" and tensor.dtype == torch.double
        else tensor.to(device)
    )


@contextmanager
def seeded(seed: int, name: str) -> Iterator[None]:
    """Make training repeatable, and afterwards give the caller's own random numbers and settings back."""
    device = find_device(name)
    others = [] if device == CPU else [device]
    repeatable = {"deterministic": True, "benchmark": False} if device.type == "cuda" else {}
    with torch.random.fork_rng(others, device_type=device.type), _setting(torch.backends.cudnn, **repeatable):
        torch.default_generator.manual_seed(seed)
        for other in others:
            state = torch.Generator(other).manual_seed(seed).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield


@contextmanager
def single_precision(device: torch.device) -> Iterator[None]:
    """Left alone, CUDA rounds a convolution's inputs to 10 bits, and would not answer as a processor does."""
    cudnn = torch.backends.cudnn
    # From PyTorch 2.9 on, each kind of layer has its own switch.
    kinds = [getattr(cudnn, kind, None) for kind in ("conv", "rnn")]
    switches = [_setting(kind, fp32_precision="ieee") for kind in kinds if hasattr(kind, "fp32_precision")]
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_one_at_a_time)  # the switches hold for all threads
            for switch in switches or [_setting(cudnn, allow_tf32=False)]:
                stack.enter_context(switch)
        yield


@contextmanager
def _setting(owner: Any, **values: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
