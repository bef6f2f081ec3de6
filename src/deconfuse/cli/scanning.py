"""`deconfuse scan`."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import fill

import numpy as np

from deconfuse.analysis.scanning.scan import SAMPLE_ROWS, scan
from deconfuse.cli.inputs import open_table
from deconfuse.cli.output import check_output, write_table
from deconfuse.cli.selection import names
from deconfuse.cli.terminal import LINE_WIDTH, progress_bar, say, tell
from deconfuse.core.files import whole_folder
from deconfuse.large.workers import scratch_folder
from deconfuse.report.scan import findings_table, fit_command, headline, in_words, render_scan, untried
from deconfuse.tables.reading import ReadOptions, Table
from deconfuse.tables.reading.cutting import cut, is_large
from deconfuse.tables.reading.table import stacked, taken

TABLE_FILE, PAGE_FILE = "scan.csv", "scan.html"
MAX_PRINTED = 5  # findings; the files have the rest
# Of a large table so many pieces are read, evenly spaced.
MOST_PIECES = 12


@dataclass(frozen=True)
class Request:
    data: Path
    group: str | None
    ignore: tuple[str, ...]
    random_state: int
    jobs: int | None
    out: Path
    overwrite: bool


def run_scan(request: Request, reading: ReadOptions) -> None:
    for name in (TABLE_FILE, PAGE_FILE):
        check_output(request.out / name, [request.data], request.overwrite)
    table = _read(request, reading)
    group = table.resolve([request.group])[0] if request.group else None
    with progress_bar("Reading") as progress:
        found = scan(
            table.columns,
            group,
            names(table, request.ignore),
            request.random_state,
            request.jobs or -1,
            progress,
        )
    given = ((name, value) for name, value in vars(reading).items() if name != "typed" and value is not None)
    data = [str(request.data), *(f"--{name.replace('_', '-')}={value}" for name, value in given)]
    with whole_folder(request.out, (), request.overwrite) as folder:
        write_table(folder / TABLE_FILE, findings_table(found, data), {})
        (folder / PAGE_FILE).write_bytes(render_scan(found, data))
    say(f"{headline(found)}\n")
    for place, finding in enumerate(found.findings[:MAX_PRINTED], 1):
        say(fill(f"{place}. {in_words(finding)}", LINE_WIDTH, subsequent_indent="   "))
        say(f"   {fit_command(found, finding, data)}\n")
    for line in untried(found):
        say(fill(line, LINE_WIDTH, subsequent_indent="    "))
    say(f"Wrote {TABLE_FILE}, {PAGE_FILE} to {request.out}")


def _read(request: Request, reading: ReadOptions) -> Table:
    """All rows, or of a large table some from all its length. With groups, they are runs of rows."""
    if not is_large(request.data):
        return open_table(request.data, reading)
    with scratch_folder() as scratch:
        pieces, first = cut(request.data, reading, scratch)
        tell(first.notices)
        rng, parts = np.random.default_rng(request.random_state), []
        for piece in pieces[:: -(-len(pieces) // MOST_PIECES)]:
            own = piece.read()
            rows = np.arange(own.n_rows) if request.group else rng.permutation(own.n_rows)
            parts.append(taken(own.columns, rows[: 2 * SAMPLE_ROWS]))
    return Table(first.source, stacked(parts), [])
