"""The forward-backward algorithm as an associative scan, whose Python steps grow with the log of the rows.

Each row has a matrix (from, to): the probability of moving between two domains, times the likelihood of the
row. Neighbours are multiplied in pairs, level by level, and the messages then descend the same tree.
"""

import numpy as np

from deconfuse.core.rows import Floats


def tree(matrices: Floats) -> list[Floats]:
    """From the matrices (from, to, rows) up to their whole product, each scaled to sum to 1."""
    levels = [matrices]
    while (count := (level := levels[-1]).shape[-1]) > 1:
        products = np.einsum("ijn,jkn->ikn", level[..., : count - 1 : 2], level[..., 1::2])
        products /= products.sum(axis=(0, 1))
        levels.append(np.concatenate([products, level[..., -1:]], axis=-1) if count % 2 else products)
    return levels


def forward(levels: list[Floats], first: Floats) -> Floats:
    """(domains, rows): the probabilities of the domain just before each row, given all earlier rows."""
    messages = first[:, None]
    for level in levels[-2::-1]:
        count, above = level.shape[-1], messages
        messages = np.empty(level.shape[1:])
        messages[:, ::2] = above
        messages[:, 1::2] = scaled(
            np.einsum("in,ijn->jn", above[:, : count // 2], level[..., : count - 1 : 2])
        )
    return messages


def backward(levels: list[Floats], last: Floats) -> Floats:
    """(domains, rows): the likelihood of all later rows given each row's domain, up to a factor."""
    messages = last[:, None]
    for level in levels[-2::-1]:
        count, above = level.shape[-1], messages
        messages = np.empty(level.shape[1:])
        messages[:, 1::2], messages[:, -1] = above[:, : count // 2], above[:, -1]
        messages[:, : count - 1 : 2] = scaled(
            np.einsum("ijn,jn->in", level[..., 1::2], above[:, : count // 2])
        )
    return messages


def scaled(vectors: Floats) -> Floats:
    return vectors / vectors.sum(axis=0)
