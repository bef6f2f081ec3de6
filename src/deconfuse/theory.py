"""The quantities and bounds of the OSL and CSL papers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats


def mapping_rank(x: ArrayLike, y: ArrayLike, x_tol: float = 0.0, y_tol: float = 0.0) -> int:
    """The fewest functions that pass through all the rows: OSL's definition 1.

    That is the largest number of different outputs at one input. Sampled inputs never repeat, so those
    within `x_tol` of a row's input count as the same, and outputs differ only if they are more than `y_tol`
    apart, each in the largest coordinate. Choose `y_tol` above the noise plus what a function can change
    over twice `x_tol`. With several outputs and `y_tol` above 0, the result is a lower bound.

    Parameters
    ----------
    x : (n,) or (n, inputs)
    y : (n,) or (n, outputs), numbers or labels
    """
    _require(x_tol >= 0 and y_tol >= 0, f"x_tol and y_tol must be 0 or more, not {x_tol} and {y_tol}.")
    y = np.asarray(y)
    if y.dtype.kind not in "fiu":
        y, y_tol = np.unique(y, return_inverse=True)[1].reshape(y.shape), 0.0
    inputs, outputs = _matrix("x", x), _matrix("y", y)
    _require(len(inputs) == len(outputs), f"x has {len(inputs)} rows and y {len(outputs)}. They must match.")

    # In order of the widest input, only a run of rows can be near any one of them.
    axis = np.ptp(inputs, axis=0).argmax()
    order = np.argsort(inputs[:, axis])
    inputs, outputs = inputs[order], outputs[order]
    centres = np.unique(inputs, axis=0)
    starts = np.searchsorted(inputs[:, axis], centres[:, axis] - x_tol, side="left")
    stops = np.searchsorted(inputs[:, axis], centres[:, axis] + x_tol, side="right")
    rank = 1
    for centre, start, stop in zip(centres, starts, stops, strict=True):
        if stop - start > rank:
            near = np.abs(inputs[start:stop] - centre).max(axis=1) <= x_tol
            rank = max(rank, _count_apart(outputs[start:stop][near], y_tol))
    return rank


def confusion_risk(truths: ArrayLike, shares: ArrayLike | None = None) -> float:
    """The squared error that no single function can avoid: that of the true functions' weighted mean.

    Parameters
    ----------
    truths : (n, functions) or (n, functions, outputs): every true function at every input
    shares : (functions,) or (n, functions), optional. Equal by default, and scaled to add up to 1.
    """
    truths = np.atleast_3d(np.asarray(truths, dtype=float)) if np.ndim(truths) > 1 else np.empty(0)
    _require(truths.size > 0, "truths must have a row for each input and a column for each function.")
    weights = np.ones(truths.shape[1]) if shares is None else np.asarray(shares, dtype=float)
    fits = weights.shape in (truths.shape[:2], truths.shape[1:2])
    _require(
        fits and bool((weights >= 0).all() and weights.sum(axis=-1).all()),
        f"shares must be {truths.shape[1]} numbers, or so many for each row, 0 or more and not all 0.",
    )
    weights = (weights / weights.sum(axis=-1, keepdims=True))[..., None]
    mean = (weights * truths).sum(axis=1, keepdims=True)
    return float((weights * (truths - mean) ** 2).sum(axis=(1, 2)).mean())


class OSLBound(NamedTuple):
    """The parts of OSL's bound on the expected global error."""

    empirical_error: float
    domain_term: float  # 7a, which falls with the number of groups
    instance_term: float  # 7b, which falls with the number of rows
    subjective_term: float  # 7c, which falls only with the size of a group

    @property
    def total(self) -> float:
        return sum(self)


def osl_bound(
    empirical_error: float,
    groups_per_domain: ArrayLike,
    group_size: int,
    vc_domain: float,
    vc_instance: float,
    delta: float = 0.05,
) -> OSLBound:
    """OSL's theorem 2, for a loss between 0 and 1. It holds with probability at least 1 - `delta`.

    A term is infinite where its sample is smaller than its VC dimension.

    Parameters
    ----------
    empirical_error : the global error on the training groups
    groups_per_domain : (N,) the paper's m_k, whose sum is m
    group_size : the paper's n
    vc_domain, vc_instance : the VC dimensions of the loss averaged over a domain, and of the loss of a row
    """
    counts = np.asarray(groups_per_domain, dtype=float)
    _require(
        counts.ndim == 1 and bool((counts >= 0).all() and counts.any()),
        f"groups_per_domain must list a count for each domain, not all 0; it is {counts}.",
    )
    _require(0 <= empirical_error <= 1, f"empirical_error must be from 0 to 1, not {empirical_error}.")
    _require(0 < delta <= 1, f"delta must be above 0 and at most 1, not {delta}.")
    _require_positive(group_size=group_size, vc_domain=vc_domain, vc_instance=vc_instance)
    m, n, n_domains = float(counts.sum()), group_size, len(counts)
    # A domain that was never drawn has no weight in the sum.
    by_domain = (
        m_k / m * math.sqrt(_capacity(m_k * n, vc_instance, delta / (12 * n_domains)))
        for m_k in counts.tolist()
        if m_k
    )
    return OSLBound(
        empirical_error,
        domain_term=math.sqrt(_capacity(m, vc_domain, delta / 12)) + 1 / m,
        instance_term=sum(by_domain) + n_domains / (m * n),
        subjective_term=2 * math.sqrt(_capacity(n, vc_instance, delta / (24 * m))) + 2 / n,
    )


def csl_bound(
    empirical_risk: float, n_rows: int, vc: float, max_loss: float = 1.0, eta: float = 0.05
) -> float:
    """CSL's theorem 2: a bound on the expected risk that holds with probability at least 1 - `eta`.

    `vc` is the VC dimension of the mapping and deconfusing functions together, and `max_loss` the largest
    loss of one row. The bound is infinite where `n_rows` is below `vc`.
    """
    _require_positive(n_rows=n_rows, vc=vc, max_loss=max_loss)
    _require(
        0 <= empirical_risk <= max_loss, f"empirical_risk must be from 0 to {max_loss}, not {empirical_risk}."
    )
    _require(0 < eta <= 1, f"eta must be above 0 and at most 1, not {eta}.")
    slack = max_loss * 4 * _capacity(n_rows, vc, eta / 4)
    return empirical_risk + slack / 2 * (1 + math.sqrt(1 + 4 * empirical_risk / slack))


def _capacity(size: float, vc: float, risk: float) -> float:
    """Vapnik's term, which all the bounds share."""
    return math.inf if size < vc else (vc * (math.log(2 * size / vc) + 1) - math.log(risk)) / size


def _count_apart(outputs: Floats, tol: float) -> int:
    """How many outputs lie more than `tol` from each other. Taking the lowest first is exact on a line."""
    outputs, count = outputs[np.lexsort(outputs.T)], 0
    while len(outputs):
        outputs, count = outputs[np.abs(outputs - outputs[0]).max(axis=1) > tol], count + 1
    return count


def _matrix(name: str, values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=float)
    _require(array.ndim > 0 and array.size > 0, f"{name} has shape {array.shape}. Give at least one row.")
    _require(bool(np.isfinite(array).all()), f"{name} has missing or infinite values. Leave those rows out.")
    return array.reshape(len(array), -1)


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        _require(value > 0, f"{name} must be above 0, not {value}.")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)
