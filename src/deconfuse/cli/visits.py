"""`--wide`: a file with a column for each visit."""

import re
from dataclasses import replace

from deconfuse.analysis.explain import readable
from deconfuse.cli.selection import Request, names
from deconfuse.cli.terminal import tell
from deconfuse.tables.columns import listing
from deconfuse.tables.encoding.media import medium_of
from deconfuse.tables.profiles import Profile
from deconfuse.tables.reading import Table
from deconfuse.tables.usefulness import says_nothing
from deconfuse.tables.visits import Long, is_visit, to_long


def lengthened(table: Table, visits: str) -> tuple[Table, Long]:
    """`visits` are columns or their stems, between commas."""
    named = [table.find(part) or part.strip() for part in visits.split(",") if part.strip()]
    long = to_long(table.columns, named)
    measures, times = listing(long.measures), listing(f"{time:g}" for time in long.times).replace("'", "")
    tell([f"Each row is a subject, with {measures} at the times {times}. The results have a row per visit."])
    stems = {measure.casefold() for measure in long.measures}
    untimed = (name for name in long.columns if name not in long.measures and not is_visit(name))
    if alike := [name for name in untimed if stems & {*re.split(r"[\W_]+", name.casefold())}]:
        example = f"{long.measures[0]}_{long.times[-1]:g}"
        tell(
            [f"Not read as a visit: {listing(alike)}. A visit's name ends in its time, as {example!r} does."]
        )
    if long.time in table.columns:
        tell([f"The file's own column {long.time!r} is called '{long.time}_input' here."])
    return table.lengthened(long.columns, long.row, (*long.measures, long.time)), long


def for_fit(table: Table, visits: str, request: Request) -> tuple[Table, Request]:
    """Unless they are named, the measures are the targets, and each row of the file is a group."""
    ignored = names(table, request.ignore) if request.ignore else ()
    ids = [name for name, values in table.columns.items() if _is_id(readable(name, values))]
    table = replace(
        table, columns={n: v for n, v in table.columns.items() if n not in ignored or not is_visit(n)}
    )
    table, long = lengthened(table, visits or ",".join(request.target))
    named = [table.find(part) for entry in request.target for part in entry.split(",")]
    asked = (request.group or long.subject, *request.others, *names(table, request.features), *long.measures)
    kept = {table.find(name) for name in asked if name}
    return table, replace(
        request,
        target=request.target if named and all(named) else tuple(long.measures),
        group=request.group or long.subject,
        ignore=tuple(n for n in (*ignored, *ids, long.subject) if n in table.columns and n not in kept),
    )


def _is_id(profile: Profile) -> bool:
    """Judged in the wide table: in the long one, ids repeat as the labels of a category do."""
    labelled = profile.kind == "category" and not medium_of(profile.values)
    return profile.is_serial or (labelled and says_nothing(profile) is not None)
