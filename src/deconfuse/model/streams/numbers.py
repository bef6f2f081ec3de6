"""A regressor that learns from batches, by `solvers.stream`."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.experts.mixture import Solution
from deconfuse.model.assignment import assign
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit, conclude
from deconfuse.model.solving import solver
from deconfuse.model.support import keeping_support
from deconfuse.tables.columns import Columns


def begin(model: Model, columns: Columns) -> Any:
    x, seen = model.read(columns)
    solution = Solution(model.mixture, model.diagnostics.converged, model.diagnostics.n_iter)
    return solver("solvers.stream").begin(seen.rows(x), solution, model.settings)


def update(model: Model, stream: Any, columns: Columns) -> tuple[Fit, Any]:
    before = model.diagnostics
    if stream is None:
        stream = solver("solvers.stream").resume(
            model.mixture, np.array(before.shares), before.n_rows, model.settings
        )
    model, x, seen = model.read_to_fit(columns)
    if not seen.used.any():
        remarks = model.encoder.remarks() if seen.weighed.any() else ()
        return Fit(model, assign(model.mixture, x, replace(seen, notices=(*seen.notices, *remarks)))), stream
    stream = stream.update(rows := seen.rows(x))
    solution = replace(
        stream.solution, mixture=keeping_support(stream.solution.mixture, model.mixture.support, rows.y)
    )
    after, found = conclude(model.roles, model.options, model.encoder, None, solution, x, seen)
    return Fit(replace(after, diagnostics=before.followed_by(after.diagnostics)), found), stream
