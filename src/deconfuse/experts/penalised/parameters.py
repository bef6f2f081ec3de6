"""The parameters of experts besides their means, as one array of numbers that have no constraints."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.penalised.experts import Experts

# Added to a covariance of random effects, as a share of its largest entry, so that it keeps an inverse.
JITTER = 1e-10


def parts(experts: Experts) -> dict[str, Floats]:
    """Each is (starts, domains or 1, outputs, numbers). A covariance is given by its Cholesky factor."""
    found = {"log_variance": experts.log_variance.coef} if experts.dispersed else {}
    if experts.shape is not None:
        found["shape"] = experts.shape
    if experts.tails is not None:
        found["tails"] = np.log(experts.tails)
    if experts.between is not None:
        found["between"] = np.linalg.cholesky(experts.between)[..., lower(experts)]
    return found


def lower(experts: Experts) -> np.ndarray:
    """The mask of a Cholesky factor's entries."""
    place = np.arange(len(experts.slopes) + 1)
    return place <= place[:, None]


def places(experts: Experts) -> dict[str, slice]:
    found = parts(experts)
    edges = accumulate((part.shape[-1] for part in found.values()), initial=0)
    return {name: slice(*ends) for name, ends in zip(found, pairwise(edges), strict=True)}


def packed(experts: Experts) -> Floats:
    """(starts, domains, outputs, numbers), with those that the domains share repeated."""
    none = experts.mean.coef[..., :0]
    return np.concatenate(
        [none, *(part + none.sum(-1, keepdims=True) for part in parts(experts).values())], -1
    )


def unpacked(experts: Experts, values: Floats) -> Experts:
    changes: dict[str, Any] = {name: values[..., place] for name, place in places(experts).items()}
    if experts.dispersed:
        changes["log_variance"] = replace(experts.log_variance, coef=changes["log_variance"])
    if experts.tails is not None:
        changes["tails"] = np.exp(changes["tails"])
    if experts.between is not None:
        root, size = np.zeros(experts.between.shape), len(experts.slopes) + 1
        root[..., lower(experts)] = changes["between"][:, : len(root[0])]
        between = root @ root.mT
        changes["between"] = between + JITTER * between.max(axis=(-2, -1), keepdims=True) * np.eye(size)
    return replace(experts, **changes)


def common(experts: Experts) -> np.ndarray:
    """(numbers,) whether all domains have one value of it."""
    own = {"between": not experts.own_between, "shape": experts.common_shape}
    found = parts(experts)
    return (
        np.repeat([own.get(n, experts.one_noise) for n in found], [p.shape[-1] for p in found.values()]) > 0
    )
