"""`--wide`: a file with a column for each visit."""

from dataclasses import replace

from deconfuse.cli.selection import Request
from deconfuse.cli.terminal import tell
from deconfuse.tables.columns import listing
from deconfuse.tables.reading import Table
from deconfuse.tables.visits import Long, to_long


def lengthened(table: Table, visits: str) -> tuple[Table, Long]:
    """`visits` are columns or their stems, between commas."""
    named = [table.find(part) or part.strip() for part in visits.split(",") if part.strip()]
    long = to_long(table.columns, named)
    times = listing(f"{time:g}" for time in long.times).replace("'", "")
    tell(
        [
            f"Each row is a subject, with {listing(long.measures)} at the times {times}. The results have a "
            "row per visit."
        ]
    )
    stored = Table(table.source, {}, [], table.stored).rows(long.row).stored
    return Table(table.source, long.columns, [], {n: v for n, v in stored.items() if n in long.columns}), long


def for_fit(table: Table, visits: str, request: Request) -> tuple[Table, Request]:
    """Unless they are named, the measures are the targets, and each row of the file is a group."""
    table, long = lengthened(table, visits or ",".join(request.target))
    named = [table.find(part) for entry in request.target for part in entry.split(",")]
    return table, replace(
        request,
        target=request.target if named and all(named) else tuple(long.measures),
        group=request.group or long.subject,
        ignore=request.ignore + (long.subject,) * (request.group not in (None, long.subject)),
    )
