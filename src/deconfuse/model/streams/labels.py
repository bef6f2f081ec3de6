"""A classifier that learns from batches: it is fitted again to a bounded pool of every domain's rows.

The pool holds the user's own columns, so that new labels and new categories can be learned.
"""

from dataclasses import dataclass, replace

import numpy as np

from deconfuse.core.numbering import matching
from deconfuse.core.sampling import drawn
from deconfuse.core.settings import MAX_DOMAINS
from deconfuse.experts.mixture import Solution, constant_gate
from deconfuse.model import fitting
from deconfuse.model.assignment import assign
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit, conclude
from deconfuse.tables.columns import Columns, n_rows
from deconfuse.tables.reading.table import stacked, taken

KEPT_ROWS = 4_000  # of each domain
PIECE_ROWS = 50  # a long group leaves the pool in pieces, which still show their domain
# A fit costs as much for one new row as for a thousand, so rows wait until they are this share of the pool.
STRIDE = 0.25
# A loaded or freshly fitted model has no pool. So that it does not forget, it waits for up to this many new
# rows and adds them again with its own labels (pseudo-rehearsal).
REHEARSED = 1_000
# The pool's own columns: a group, a weight, a known domain, the likeliest domain, and a random key. The rows
# with the lowest keys stay, as in reservoir sampling.
GROUP, WEIGHT, KNOWN, DOMAIN, KEY = (f"\0{name}" for name in ("group", "weight", "known", "domain", "key"))


@dataclass(frozen=True)
class LabelStream:
    pool: Columns
    seen: int  # rows so far
    waiting: int  # of those, since the last fit
    rehearse: bool = False  # whether the model knows more than the pool holds


def begin(model: Model, columns: Columns) -> LabelStream:
    return LabelStream(_thinned(_pooled(model, columns, 0)), n_rows(columns), 0)


def update(model: Model, stream: LabelStream | None, columns: Columns) -> tuple[Fit, LabelStream]:
    before, batch = model.diagnostics, _pooled(model, columns, stream.seen if stream else 0)
    stream = stream or LabelStream(taken(batch, slice(0)), 0, 0, rehearse=True)
    pool, waiting = stacked([stream.pool, batch]), stream.waiting + n_rows(batch)
    stream = replace(stream, pool=pool, seen=stream.seen + n_rows(batch), waiting=waiting)
    if waiting >= (min(before.n_rows, REHEARSED) if stream.rehearse else STRIDE * (n_rows(pool) - waiting)):
        pool = stacked([pool, *_pseudo_rows(model, pool)]) if stream.rehearse else pool
        model, domain = _refitted(model, pool)
        stream = LabelStream(_thinned(pool | {DOMAIN: domain}), stream.seen, 0)
    x, seen = model.read(columns)
    if not seen.used.any():
        return Fit(replace(model, diagnostics=before), assign(model.mixture, x, seen)), stream
    solution = Solution(model.mixture, True, model.diagnostics.n_iter)
    after, found = conclude(model.roles, model.options, model.encoder, model.classes, solution, x, seen)
    totals = replace(before, means=[None] * len(before.means)).followed_by(after.diagnostics)
    if after.mixture.gate.constant:  # in the pool, rare domains weigh more than in the stream
        shares = np.array(totals.group_shares) + 1 / totals.n_rows
        after = replace(after, mixture=replace(after.mixture, gate=constant_gate(shares)))
    return Fit(replace(after, diagnostics=totals), found), stream


def _pooled(model: Model, columns: Columns, seen_before: int) -> Columns:
    """A batch in the pool's form. Groups get new ids, since theirs hold only within the batch."""
    (x, seen), roles, n = model.read(columns), model.roles, n_rows(columns)
    group = np.arange(n) if seen.group is None else seen.group
    order = np.argsort(group, kind="stable")
    place = np.empty(n, np.intp)
    place[order] = np.arange(n) - group[order].searchsorted(group[order])
    piece = np.unique(group * n + place // PIECE_ROWS, return_inverse=True)[1]
    own = {
        name: columns[name]
        for name in (*roles.features, *roles.target, roles.item)
        if name and name in columns
    }
    return own | {
        GROUP: seen_before + group,
        WEIGHT: np.ones(n) if seen.weight is None else seen.weight,
        KNOWN: np.full(n, -1) if seen.known is None else seen.known,
        DOMAIN: np.where(seen.used, assign(model.mixture, x, seen).domain, -1),
        KEY: np.random.default_rng([model.options.random_state, seen_before]).random(n)[piece],
    }


def _pseudo_rows(model: Model, pool: Columns) -> list[Columns]:
    """For each domain, some of the pool's inputs with labels that it might have given."""
    assert model.classes is not None
    some = taken(pool, np.argsort(pool[KEY], kind="stable")[:KEPT_ROWS])
    n, rng = n_rows(some), np.random.default_rng(model.options.random_state)
    return [
        some
        | {model.roles.target[0]: model.classes.array[drawn(proba, rng.random(n))]}
        | {GROUP: -1 - k * n - np.arange(n) // PIECE_ROWS, KNOWN: np.full(n, k), DOMAIN: np.full(n, k)}
        for k, proba in enumerate(model.predict_all(some)[0].transpose(1, 2, 0))
    ]


def _refitted(model: Model, pool: Columns) -> tuple[Model, np.ndarray]:
    """The model fitted to the pool, and the domains of the pool's rows. Old domains keep their numbers."""
    count, item = model.n_domains, model.roles.item if model.roles.item in pool else None
    roles = replace(model.roles, group=GROUP, weight=WEIGHT, known=KNOWN, item=item)
    allowed = [k for k in model.options.candidates or range(1, MAX_DOMAINS + 1) if k >= count]
    new, found = fitting.fit(pool, roles, replace(model.options, n_domains=allowed))
    old = matching((pool[DOMAIN] == np.arange(count)[:, None]) @ found.probabilities)
    solution = Solution(new.mixture, True, new.diagnostics.n_iter)
    solution = solution.numbered(np.r_[old, np.setdiff1d(np.arange(new.n_domains), old)])
    new, found = conclude(roles, new.options, new.encoder, new.classes, solution, *new.read(pool))
    return replace(new, roles=model.roles, options=model.options), found.domain


def _thinned(pool: Columns) -> Columns:
    order = np.lexsort((pool[KEY], pool[DOMAIN]))
    place = np.arange(len(order)) - pool[DOMAIN][order].searchsorted(pool[DOMAIN][order])
    return taken(pool, np.sort(order[place < KEPT_ROWS]))
