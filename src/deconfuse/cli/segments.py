"""The spells of a fit along an order, as a file."""

from deconfuse.cli.data import Fitting, Results
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.model.spells import spells, spells_of
from deconfuse.tables.columns import Columns

SEGMENTS_FILE = "segments"


def segments(job: Fitting, model: Model, found: Assignment, results: Results) -> dict[str, Columns]:
    """Of all rows, where `found` is only of a sample."""
    if model.roles.order is None:
        return {}
    if job.places is None:
        return {SEGMENTS_FILE: spells_of(model.roles, job.prepared.columns, found)}
    parts = [tally.stretches for tally in results.totals]
    return {SEGMENTS_FILE: spells(parts, model.roles.group, model.diagnostics.history["dated"])}
