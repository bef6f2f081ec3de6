"""The further tables that suit a fit, which the command writes and the report shows."""

from deconfuse.analysis.comparison import compare
from deconfuse.analysis.memberships import Memberships
from deconfuse.analysis.questions import questions
from deconfuse.analysis.raters import Labelling
from deconfuse.experts.categorical.populations import LEAST_ROWS
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns, n_rows

NAMES = ("comparison", "raters", "consensus", "questions")
QUESTIONS = 20


def further_tables(model: Model, columns: Columns, found: Assignment, unused: Columns) -> dict[str, Columns]:
    """`found` is the assignment of `columns`. Tables that would be empty are left out."""
    tables, several = {}, model.n_domains > 1 and not model.roles.order
    if several and unused:
        tables["comparison"] = compare(unused, Memberships.of(found, model, columns))
    if model.classes is not None and not model.roles.order:
        labelling = Labelling(model, columns)
        if found.group is not None and len(found.group) >= LEAST_ROWS * (found.group.max() + 1):
            tables["raters"] = labelling.raters()
            tables["questions"] = questions(model, columns, QUESTIONS * several)[0]
        if labelling.repeats:
            tables["consensus"] = labelling.consensus()
    return {name: table for name, table in tables.items() if n_rows(table)}
