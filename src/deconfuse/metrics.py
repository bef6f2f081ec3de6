"""How well domains were recovered, against known truth: the measures of the OSL and CSL papers.

Learned domains are numbered arbitrarily, so each measure matches every true domain with its best expert.
A result for each true domain is in the order of `np.unique(domains)`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats

# From answers and targets that broadcast together, the loss of each entry.
Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]

LOSSES: dict[str, Loss] = {"squared": lambda answer, y: (answer - y) ** 2.0, "zero_one": np.not_equal}


def subjective_error(domains: ArrayLike, assigned: ArrayLike) -> Floats:
    """OSL's SubErr: for each true domain, the share of its rows that did not go to its usual expert."""
    counts = _contingency(domains, assigned)
    return 1 - counts.max(axis=1) / counts.sum(axis=1)


def model_error(domains: ArrayLike, y: ArrayLike, answers: ArrayLike, loss: str | Loss = "squared") -> Floats:
    """OSL's ModErr: for each true domain, the mean loss on its rows of the expert that fits them best.

    Parameters
    ----------
    domains : (n,)
    y : (n,) or (n, outputs)
    answers : (n, K) or (n, K, outputs), as from `predict_all`
    loss : "squared", "zero_one" or a function of (answers, y). It is summed over outputs.
    """
    totals, sizes = _totals(domains, _losses(y, answers, loss))
    return totals.min(axis=1) / sizes


def global_error(
    y: ArrayLike, answers: ArrayLike, groups: ArrayLike | None = None, loss: str | Loss = "squared"
) -> float:
    """OSL's global error: the mean over groups of the mean loss of each group's best expert.

    Without `groups` every row stands alone. The other arguments are those of `model_error`.
    """
    losses = _losses(y, answers, loss)
    totals, sizes = _totals(np.arange(len(losses)) if groups is None else groups, losses)
    return float(np.mean(totals.min(axis=1) / sizes))


def coverage(
    domains: ArrayLike, scores: ArrayLike, classes: ArrayLike, label_sets: Sequence[Collection[Any]]
) -> Floats:
    """For each true domain, the share of its rows on which one of a single model's top labels is its own.

    There are as many top labels as domains. One minus the coverage stands in for `subjective_error`
    where a method has no experts.

    Parameters
    ----------
    domains : (n,) the index in `label_sets` of each row's true domain
    scores : (n, classes), higher for likelier labels
    classes : (classes,) the label of each column of `scores`
    label_sets : the labels that each domain uses
    """
    domains, scores, classes = np.asarray(domains), np.asarray(scores, dtype=float), np.asarray(classes)
    if scores.shape != (len(domains), len(classes)) or not np.isin(domains, range(len(label_sets))).all():
        raise InputError(
            f"scores must have shape {(len(domains), len(classes))}, not {scores.shape}, "
            f"and domains must be numbers from 0 to {len(label_sets) - 1}."
        )
    top = np.argsort(-scores, axis=1, kind="stable")[:, : len(label_sets)]
    owns = np.array([[label in labels for label in classes.tolist()] for labels in label_sets])
    totals, sizes = _totals(domains, owns[domains.astype(int)[:, None], top].any(axis=1, keepdims=True))
    return totals[:, 0] / sizes


def assignment_accuracy(domains: ArrayLike, assigned: ArrayLike) -> Floats:
    """CSL's label assignment accuracy: for each true domain, the share of all rows on which "is in it"
    agrees with "went to its best expert"."""
    counts = _contingency(domains, assigned)
    disagree = counts.sum(axis=1, keepdims=True) + counts.sum(axis=0) - 2 * counts
    return 1 - disagree.min(axis=1) / counts.sum()


def mapping_accuracy(truths: ArrayLike, answers: ArrayLike, loss: str | Loss | None = None) -> Floats:
    """CSL's mapping accuracy: for each true function, one minus its best expert's mean relative error.

    It falls without limit where a function nears 0, so report `model_error` beside it.

    Parameters
    ----------
    truths : (n, functions) or (n, functions, outputs): every true function at every input
    answers : (n, K) or (n, K, outputs)
    loss : in place of the relative error; "zero_one" for labels. It is averaged over outputs.
    """
    truths = np.asarray(truths)
    if truths.ndim not in (2, 3):
        raise InputError(f"truths has shape {truths.shape}. Give one column for each true function.")
    errors = [_losses(y, answers, loss or _relative_error).mean(axis=0).min() for y in truths.swapaxes(0, 1)]
    return 1 - np.array(errors) / np.prod(truths.shape[2:])


def _relative_error(answer: np.ndarray, y: np.ndarray) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(answer == y, 0.0, np.abs(answer - y) / np.abs(y))


def _losses(y: ArrayLike, answers: ArrayLike, loss: str | Loss) -> Floats:
    """(n, K)"""
    y, answers = np.asarray(y), np.asarray(answers)
    if answers.ndim < 2 or (len(answers), *answers.shape[2:]) != y.shape or not answers.size:
        raise InputError(
            f"The answers have shape {answers.shape} and the targets {y.shape}. "
            "Give (n, K) and (n,), or (n, K, outputs) and (n, outputs), with at least one row."
        )
    if isinstance(loss, str) and loss not in LOSSES:
        raise InputError(f"loss cannot be {loss!r}. Give 'squared', 'zero_one' or a function.")
    y, answers = (a.astype(float) if a.dtype.kind in "ub" else a for a in (y, answers))  # these wrap around
    each = (LOSSES[loss] if isinstance(loss, str) else loss)(answers, y[:, None])
    return each.reshape(*answers.shape[:2], -1).sum(axis=2, dtype=float)


def _totals(keys: ArrayLike, values: np.ndarray) -> tuple[Floats, np.ndarray]:
    """The sum of the rows of `values`, and their number, for each distinct key."""
    if np.shape(keys) != (len(values),) or not len(values):
        raise InputError(
            f"The domains or groups have shape {np.shape(keys)} for {len(values)} rows. Give one per row."
        )
    codes = np.unique(np.asarray(keys), return_inverse=True)[1]
    return np.column_stack([np.bincount(codes, column) for column in values.T]), np.bincount(codes)


def _contingency(domains: ArrayLike, assigned: ArrayLike) -> Floats:
    """(true domains, experts) counts of rows."""
    assigned = np.ravel(assigned)
    return _totals(domains, assigned[:, None] == np.unique(assigned))[0]
