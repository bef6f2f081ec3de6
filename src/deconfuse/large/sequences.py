"""One long sequence in shards. Each is reduced to a matrix, and their products tell each shard the rest."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.chain import scan
from deconfuse.experts.chain.markov import Edge
from deconfuse.experts.mixture import Mixture
from deconfuse.large.shards import Shards
from deconfuse.model.fitted import Model
from deconfuse.model.sequences import Borders, Track
from deconfuse.tables.columns import Columns, hinted


class Passage(NamedTuple):
    """What the other shards need to know of one."""

    head: Chunk  # its first row with a target, whose likelihood depends on the shard before
    rest: Floats  # (from, to) the product of the matrices of its other rows
    end: Edge


def bordered(shards: Shards, model: Model) -> Shards:
    """With what lies beyond each shard as a hint on its order column, if they are parts of one sequence."""
    if shards.order is None or not model.mixture.persistent:
        return shards
    passages = shards.gather(partial(_passage, model))
    return replace(
        shards, marks=[partial(_marked, shards.order, own) for own in _borders(model.mixture, passages)]
    )


def _marked(order: str, borders: Borders, columns: Columns) -> Columns:
    return columns | {order: hinted(columns[order], borders=borders)}


def _passage(model: Model, columns: Columns) -> Passage | None:
    if not all(name in columns for name in model.roles.target):
        return None
    x, seen = model.read(columns)
    if not seen.used.any():
        return None
    track = Track(model.mixture, x, seen)
    rest = np.dstack([np.eye(model.n_domains), track.lattice.levels[0][..., 1:]])
    return Passage(track.line.take(np.arange(1)), scan.tree(rest)[-1][..., 0], track.ends()[1])


def _borders(mixture: Mixture, passages: list[Passage | None]) -> list[Borders]:
    size, before = mixture.n_domains, None
    borders, steps = list[Borders](), list[tuple[Floats, Floats] | None]()
    for passage in passages:
        borders.append(Borders(before))
        if passage is None:
            steps.append(None)
            continue
        entering = _entering(mixture, passage.head, before)
        first = scan.scaled((np.ones(size) if before is None else before.proba[:, 0]) @ entering)
        steps.append((entering, first))
        before = passage.end._replace(proba=scan.scaled(first @ passage.rest)[:, None])
    after: Edge | None = None
    last: Floats = np.ones(size)
    for place, (passage, step) in reversed(list(enumerate(zip(passages, steps, strict=True)))):
        borders[place] = borders[place]._replace(after=after, last=last)
        if passage is not None and step is not None:
            (entering, first), later = step, scan.scaled(passage.rest @ last)
            after = Edge(np.asarray(passage.head.clock)[1], scan.scaled(first * later)[:, None])
            last = scan.scaled(entering @ later)
    return borders


def _entering(mixture: Mixture, head: Chunk, before: Edge | None) -> Floats:
    """(from, to) the head's matrix, from one sequence for each domain that the row before may have had."""
    size = mixture.n_domains
    same = np.zeros(size, np.intp)
    copies = replace(head.take(same), clock=np.stack([np.arange(size), np.asarray(head.clock)[1, same]]))
    return mixture.lattice(copies, before and before.take(same)._replace(proba=np.eye(size))).levels[0][0].T
