"""The last fit of a long table: from a sample's experts to those of all the rows that bear on them."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical import subsampling
from deconfuse.experts.categorical.experts import Features
from deconfuse.experts.categorical.heads import Heads, Likelihood, infer, labels_of
from deconfuse.experts.categorical.lbfgs import Objective, prior_of

# The rows of the last fit have this many features in all, or are this many times those of the search.
FEATURES, GROWTH = 60_000_000, 4
LABEL_COST = 10  # a label's softmax costs about as much as this many features
# A row is drawn by the root of the doubt about its label, which a better fit may move it into, plus this much
# if its label is another than expected, plus this much in any case: the first experts may be sure and wrong.
FOR_SURPRISE, LEAST_IMPORTANCE = 0.3, 0.02
# The curvature is measured on this many rows for each column, and at least on this many.
ROWS_FOR_COLUMN, LEAST_ROWS = 4, 2_000
LOOSENING = 1.5  # more rows support finer detail, so the penalty falls by this power of their number
FLATTEST = 1e-6  # the least doubt about a row, so that experts that are sure of all still have a curvature


def polish(
    heads: Heads,
    features: Features,
    table: Chunk,
    searched: Chunk,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
) -> Heads:
    """Go on from heads on the features' design, which were fitted to the rows `searched`."""
    size = max(GROWTH * len(searched), FEATURES // (heads.coef.shape[2] + LABEL_COST * heads.uses.sum()))
    if len(table) > size:
        members, doubt, surprise = _posterior(heads, features, table)
        importance = (table.to_rows(members) * (np.sqrt(doubt) + FOR_SURPRISE * surprise)).sum(axis=0)
        table = subsampling.weighted(table, members, importance + LEAST_IMPORTANCE, size, rng)
    members, doubt, _ = _posterior(heads, features, table)
    data = replace(table, x=features.design(table.x))
    # More labels of the same items support no finer detail, so the penalty keeps up with those.
    rows, items = len(data) / len(searched), data.n_items() / searched.n_items()
    heads = replace(heads, penalty=heads.penalty * rows / items ** (1 + LOOSENING))
    weights = data.to_rows(members) * data.copies
    measured = [_curvature(heads, k, data.x, weights[k], doubt[k] + FLATTEST) for k in range(len(members))]
    rotations, curvatures = zip(*measured, strict=True)
    likelihood = Likelihood(heads.uses, data, np.ones(len(data), bool))
    return Objective(heads, likelihood, np.vstack(curvatures), rotations).minimise(max_iter, tol)


def _posterior(heads: Heads, features: Features, data: Chunk) -> tuple[Floats, Floats, Floats]:
    """The members (domains, groups), and for (domains, rows) 1 less the top and the given label's softmax."""
    labels, places = labels_of(data), heads.uses.cumsum(axis=1) - 1
    top, given = np.empty((2, len(heads.uses), len(data)))
    for rows in features.blocks(len(data)):
        x = features.design(data.x[rows])
        for k, place in enumerate(places[:, labels[rows]]):
            softmax = heads.softmax(k, x)
            top[k, rows], given[k, rows] = softmax.max(axis=0), softmax[place, np.arange(len(x))]
    proba = np.where(heads.uses[:, labels], [heads.tempered(*own) for own in enumerate(given)], heads.foreign)
    return infer(data, np.log(proba), heads.shares)[0], 1 - top, 1 - given


def _curvature(heads: Heads, domain: int, x: Floats, weight: Floats, doubt: Floats) -> tuple[Floats, Floats]:
    """A rotation that makes a domain's columns about independent, and each label's curvature along them."""
    prior = prior_of(heads)[heads.uses[:domain].sum()]
    # Only rows near a boundary add curvature, so rows are picked at even steps of their summed doubt.
    ends, count = np.cumsum(weight * doubt), max(LEAST_ROWS, ROWS_FOR_COLUMN * len(prior))
    rows, times = np.unique(ends.searchsorted(np.arange(0.5, count) * ends[-1] / count), return_counts=True)
    x = x[rows]
    proba = heads.softmax(domain, x)
    hessian = (proba * (1 - proba) + FLATTEST) * (times * ends[-1] / count / doubt[rows]).astype(np.float32)
    roots = x * np.sqrt(hessian.mean(axis=0))[:, None]
    rotation = np.linalg.eigh(roots.T @ roots + np.diag(prior))[1]
    return rotation, hessian @ (x @ rotation) ** 2 + prior @ rotation**2
