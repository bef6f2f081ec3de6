"""Tasks that are domain 0's under other labels, or with another strictness."""

from typing import Any

import numpy as np

from deconfuse.analysis.subsample import sample_rows
from deconfuse.core.numbering import matching
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns, n_rows

ROWS = 1_500  # on which the experts are compared
# Labels map onto others if each does so on this share of the inputs, weighted by how sure both experts are.
MAPPED = 0.85
# Two tasks differ only in strictness if their logits have the correlation ALIKE, and some label's shares
# differ by STRICTER.
ALIKE, STRICTER = 0.7, 0.03


def label_relations(model: Model, columns: Columns) -> list[list[Any]]:
    """[domain, "mapping", pairs of domain 0's label and its own], or [domain, "school", [label, shares]]."""
    assert model.classes is not None
    labels, uses = model.classes.labels, model.mixture.experts.describe().classes or []
    alike = [k for k in range(1, len(uses)) if len(uses[k]) == len(uses[0]) > 1]
    if not alike:
        return []
    rows = sample_rows(n_rows(columns), ROWS)
    answers = model.predict_all({name: values[rows] for name, values in columns.items()})[0]
    first, found = answers[:, 0, uses[0]], list[list[Any]]()
    for k in alike:
        own, counts = answers[:, k, uses[k]], np.zeros([len(uses[0])] * 2)
        sure = np.prod([np.diff(np.sort(proba)[:, -2:])[:, 0] for proba in (first, own)], axis=0)
        np.add.at(counts, (first.argmax(axis=1), own.argmax(axis=1)), sure)
        matched = matching(counts)
        pairs = [
            [labels[a], labels[uses[k][b]]] for a, b in zip(uses[0], matched, strict=True) if a != uses[k][b]
        ]
        agreeing = counts[np.arange(len(counts)), matched]
        if pairs and (agreeing > MAPPED * np.maximum(counts.sum(axis=1), counts.sum(axis=0)[matched])).all():
            found.append([k, "mapping", pairs])
        elif uses[k] == uses[0]:
            logits = [np.log(proba + 1e-9) for proba in (first, own)]
            a, b = (v - v.mean(axis=0) - v.mean(axis=1, keepdims=True) + v.mean() for v in logits)
            shares = np.array([own.mean(axis=0), first.mean(axis=0)])
            label = int(np.abs(np.diff(np.log(shares + STRICTER), axis=0)).argmax())
            if (
                np.vdot(a, b) > ALIKE * np.linalg.norm(a) * np.linalg.norm(b)
                and np.ptp(shares[:, label]) > STRICTER
            ):
                found.append([k, "school", [labels[uses[0][label]], *shares[:, label].tolist()]])
    return found
