"""Predictions for known raters from a table, whose `state` column holds each rater's posterior as text."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Collection
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.mixture import Mixture
from deconfuse.model.assignment import Prediction
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding.cells import as_text

GROUP, STATE = "group", "state"  # the columns of a table of raters that serving reads


def is_table_of_raters(names: Collection[str]) -> bool:
    return all(name in names for name in (GROUP, STATE, "error_rate"))


def packed(mixture: Mixture[Any], proba: Floats, effects: Floats) -> np.ndarray:
    """(groups,) from the probabilities (groups, domains) and the effects (groups, domains, effects)."""
    numbers, prefix = np.concatenate([proba[..., None], effects], axis=2).astype("<f4"), _fingerprint(mixture)
    return np.array([prefix + b64encode(own.tobytes()).decode() for own in numbers], object)


def serve(
    mixture: Mixture[Any], x: Floats, ids: np.ndarray, prior: Floats, domain: Ints | None, table: Columns
) -> Prediction:
    """For rows of the groups `ids`. Those that the table lacks have the `prior`, and no effects."""
    keys = [as_text(cell) for cell in table[GROUP].tolist()]
    # The command folds the case of ids, so a folded id matches too.
    place = {key.casefold(): i for i, key in enumerate(keys)} | {key: i for i, key in enumerate(keys)}
    rows = np.array([place.get(key, -1) if (key := as_text(cell)) else -1 for cell in ids.tolist()], np.intp)
    known, proba, answers = rows >= 0, prior.copy(), mixture.predict_all(x)
    if known.any():
        wanted, back = np.unique(rows[known], return_inverse=True)
        states = np.array([_unpacked(mixture, cell) for cell in table[STATE][wanted]], float)[back]
        proba[known] = states[..., 0] / states[..., 0].sum(axis=1, keepdims=True)
        answers[known] = mixture.predict_all(x[known], states[..., 1:])
    missing = Notice("The table of raters lacks the group of {count} row{s}.", count=int((~known).sum()))
    return Prediction.of(proba, answers, domain, (missing,) if missing.count else ())


def _unpacked(mixture: Mixture[Any], cell: object) -> Floats:
    text, prefix = as_text(cell), _fingerprint(mixture)
    try:
        if text.startswith(prefix):
            return np.frombuffer(b64decode(text[len(prefix) :], validate=True), "<f4").reshape(
                mixture.n_domains, -1
            )
    except ValueError:
        pass
    raise InputError(
        f"Column {STATE!r} of the table of raters has {text[:20]!r}, which this model did not write. "
        "Make the table again with this model."
    )


def _fingerprint(mixture: Mixture[Any]) -> str:
    """A hash that tells one fit from another. It starts with a letter, so no spreadsheet sees a formula."""
    parts = mixture.gate.coef, getattr(mixture.experts, "intercepts", mixture.gate.coef)
    return f"m{hashlib.sha256(b''.join(part.tobytes() for part in parts)).hexdigest()[:8]}:"
