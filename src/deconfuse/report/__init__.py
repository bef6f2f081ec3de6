"""Plots of a fitted estimator, and the page that holds them all.

Each plot takes the estimator, rows with their targets, and optionally `groups` and the `ax` to draw on,
and `offset` or `trials` if the fit had them. It returns the axes; `ax.figure.savefig(path)` saves a plot that
made its own.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deconfuse.report.api import (
        plot_certainty,
        plot_domains,
        plot_explanation,
        plot_groups,
        plot_means,
        plot_one_model,
        plot_selection,
        plot_timeline,
        write_report,
    )

__all__ = [
    "plot_certainty",
    "plot_domains",
    "plot_explanation",
    "plot_groups",
    "plot_means",
    "plot_one_model",
    "plot_selection",
    "plot_timeline",
    "write_report",
]


def __getattr__(name: str) -> object:
    # Imported on first use, since a summary needs no matplotlib.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api"), name)
