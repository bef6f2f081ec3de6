"""Domains that are domain 0 plus a constant or times a constant, as with a bias or with mixed units."""

from typing import Any

import numpy as np

from deconfuse.analysis.label_relations import label_relations
from deconfuse.analysis.subsample import sample_of
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns

ROWS = 300  # on which the experts are compared
# A relation holds if it misses a domain's answers by less than this share of that domain's noise.
CLOSE = 0.5


def relations(model: Model, columns: Columns, found: Assignment) -> list[list[Any]]:
    """For each domain that is related to domain 0: its number, "offset" or "factor", and the size."""
    if model.classes is not None:
        return label_relations(model, columns)
    noise = model.mixture.experts.describe().noise if model.n_domains > 1 else None
    if noise is None or len(model.roles.target) > 1 or model.options.uses_networks:
        return []
    rows = sample_of(np.flatnonzero(found.has_target & ~found.fits_no_domain), ROWS)
    table = {name: columns[name][rows] for name in model.roles.features or model.roles.target}
    first, *others = model.predict_all(table)[0].T[0]
    result = []
    for k, (own, [spread]) in enumerate(zip(others, noise.spread[1:], strict=True), 1):
        with np.errstate(all="ignore"):  # what is not finite is no relation
            offset, factor = (own - first).mean(), np.linalg.lstsq(first[:, None], own)[0][0]
            misses = [
                np.sqrt(np.mean((rest / spread) ** 2))
                for rest in (own - first - offset, own - factor * first)
            ]
        differs = min(np.std(own / spread), np.abs((own - first) / spread).mean() / 2) > CLOSE
        if min(misses) < CLOSE and differs and (found.domain == k).any():
            result.append(
                [k, "offset", float(offset)] if misses[0] <= misses[1] else [k, "factor", float(factor)]
            )
    return result
