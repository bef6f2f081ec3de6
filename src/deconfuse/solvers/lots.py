"""Drawing each group's domain by lot."""

from deconfuse.rows import Floats, Ints


def drawn(proba: Floats, lot: Floats) -> Ints:
    """(groups,) domains, from their probabilities (domains, groups) and lots between 0 and 1.

    Unlike the likeliest domain, a drawn one does not push overlapping experts apart.
    """
    return (proba.cumsum(axis=0)[:-1] < lot).sum(axis=0)
