"""What the commands do otherwise for a ranker."""

from dataclasses import replace

from deconfuse.cli.selection import Request, names
from deconfuse.cli.terminal import tell
from deconfuse.core.errors import InputError
from deconfuse.large.answer import Answer
from deconfuse.model.choices import rank
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns, listing
from deconfuse.tables.reading import Table
from deconfuse.tables.wide_choices import WideChoices

HELD_FOR = "--kind ranking"  # the options of an item may lie anywhere in the file


def find_wide(table: Table, request: Request) -> tuple[WideChoices, Request]:
    """The layout of a table without --item, and the request for its long form."""
    target, *more = names(table, request.target) or [None]
    if more:
        raise InputError(f"A ranker has one target, and {len(more) + 1} are given. Name the choice alone.")
    ignored = [table.find(part) for entry in request.ignore for part in (entry, *entry.split(","))]
    roles = [table.find(name) for name in (request.group, *request.others) if name]
    wide = WideChoices.find(table.columns, target, [*roles, *ignored])
    tell([f"Each row is a choice among {listing(wide.options)}. The results have a row per option."])
    ignore = request.ignore + (wide.label,) * (not wide.named)
    return wide, replace(request, target=(wide.chosen,), item=wide.item, ignore=ignore)


def long_form(table: Table, wide: WideChoices | None) -> Table:
    if wide is None or not wide.describes(table.columns):
        return table
    long = wide.long(table.columns)
    tell(long.notices)
    return table.lengthened(long.columns, long.row, (*wide.attributes, wide.item, wide.label, wide.chosen))


def choice_columns(model: Model, columns: Columns) -> Columns:
    """Beside an assignment, whose own choices tell each group's tastes."""
    found = rank(model, columns, own_targets=True)
    return {"score": found.expected[:, 0], "probability": found.choice}


def predict_choices(
    model: Model, domain: int | None, every: bool, context: Columns | None, columns: Columns
) -> Answer:
    # Without a target, the first option of a wide table is the winner only by its name.
    decided = model.wide_choices is not None and model.wide_choices.target is None
    own = context is None and not decided and {*model.roles.target, model.roles.group} <= columns.keys()
    found = rank(model, columns, domain, context, own)
    if not every:
        added = {"domain": found.domain, "domain_probability": found.domain_probability}
        return Answer(added | {"score": found.expected[:, 0], "probability": found.choice}, found.notices)
    each = {"score": found.scores, "probability": found.choices, "domain_probability": found.probabilities}
    added = {f"{name}_{k}": column for name, values in each.items() for k, column in enumerate(values.T)}
    return Answer(added, found.notices)
