"""The default solver for classification."""

from deconfuse.search.labels.graph import LabelGraph, label_graph
from deconfuse.search.labels.learner import fit

__all__ = ["LabelGraph", "fit", "label_graph"]
