"""Labels that a domain's expert never gives, although some of the domain's rows have them."""

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.model.assignment import Assignment
from deconfuse.tables.observations import Observations


def rare_labels(found: Assignment, seen: Observations) -> Floats:
    """(domains, classes) the share of each domain's rows that have such a label."""
    used, shape = seen.used, (found.probabilities.shape[1], found.expected.shape[1])
    labels, domain, weight = seen.y[used, 0].astype(np.intp), found.domain[used], seen.fit_weight[used]
    impossible = found.expected[np.flatnonzero(used), labels] == 0
    counts = np.bincount(domain * shape[1] + labels, weight * impossible, shape[0] * shape[1]).reshape(shape)
    return counts / (np.bincount(domain, weight, shape[0])[:, None] + weight.mean())
