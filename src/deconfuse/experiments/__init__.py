"""The experiments of the OSL and CSL papers. The command reads `NAMES`, so nothing heavy is imported here."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deconfuse.experiments.description import Experiment, Setup

# Each names a module, and the function in it that describes the experiment.
NAMES = (
    *("osl-curves", "osl-colored-mnist", "osl-fashion", "osl-cifar100", "osl-concept-shift", "osl-gas"),
    *("csl-curves", "csl-colored-mnist", "csl-fashion"),
)


def describe(name: str, setup: "Setup") -> "Experiment":
    """Load the data of one of `NAMES`, and say what is to be run on them."""
    import_module("deconfuse.experts.networks")  # without PyTorch, this gives the install command
    paper, function = name.replace("-", "_").split("_", 1)
    return getattr(import_module(f"{__name__}.{paper}"), function)(setup)
