"""The default solver for classification."""

from deconfuse.solvers.labels.graph import LabelGraph, label_graph
from deconfuse.solvers.labels.search import fit

__all__ = ["LabelGraph", "fit", "label_graph"]
