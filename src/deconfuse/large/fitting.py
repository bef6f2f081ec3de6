"""A fit that searches on a sample and ends on all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from deconfuse.core.chunks import CHUNK_ROWS, Chunk, T, add_up
from deconfuse.core.errors import renumbering
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Rows
from deconfuse.core.sampling import weight_unit
from deconfuse.core.settings import Progress
from deconfuse.core.timelines import timeline, unit_of
from deconfuse.experts.chain.markov import Edge
from deconfuse.experts.mixture import Solution
from deconfuse.large.answer import Answer
from deconfuse.large.sample import Sample
from deconfuse.large.sequences import bordered
from deconfuse.large.shards import Answers, Pieces, Prepare, Shards
from deconfuse.large.workers import Workers
from deconfuse.model import fitting as models
from deconfuse.model.assignment import Assignment, assign
from deconfuse.model.diagnostics import Diagnostics
from deconfuse.model.fitted import Model
from deconfuse.model.options import Options
from deconfuse.model.sequences import with_end
from deconfuse.model.solving import ends_on_all_rows
from deconfuse.model.spells import history, spells, stretches
from deconfuse.tables.columns import Columns, counted
from deconfuse.tables.roles import Roles

# Three times the search's own pool, and enough for a report and to tell an id from a measurement.
SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 5_000_000  # drawing them takes several copies, and all must stay well under a gigabyte
# A fit that sees only its sample gets as much as it can work through in minutes and hold in a few gigabytes.
MOST_ROWS, MOST_CELLS = 1_000_000, 50_000_000
# However wide the table, a sample has this many rows.
LEAST_ROWS = 10_000
# Shards are cut before the domains are counted, with room for this many.
USUAL_DOMAINS = 8
# A chain computes about this many numbers for each domain of a row.
CHAIN_COLUMNS = 4


class Fit(NamedTuple):
    model: Model  # with the diagnostics of all rows
    assignment: Assignment  # of the sample
    answers: Answers  # for all rows, with the notices of the fit


class Tally(NamedTuple):
    n_targets: int
    n_weighed: int  # of those
    diagnostics: Diagnostics | None  # None if no row counts
    mass: np.ndarray  # (domains,) the weight of the rows in each
    stretches: Columns | None  # of one domain, where the rows have an order
    end: Edge | None
    groups: float  # their number, or the sum of their weights


@dataclass(frozen=True)
class Encoded:
    """The `Source` of a large table. Its shards were encoded once, into chunks."""

    workers: Workers
    parts: list[Any]
    on_pass: Callable[[], None]

    def map_sum(self, function: Callable[[Chunk], T]) -> T:
        self.on_pass()
        return add_up(filter(None, self.workers.gather(partial(_sum, function), self.parts)))


def sample_size(options: Options, labelled: bool, n_columns: int) -> int:
    rows, cells = (
        (SAMPLE_ROWS, SAMPLE_CELLS) if ends_on_all_rows(options, labelled) else (MOST_ROWS, MOST_CELLS)
    )
    return min(rows, max(cells // n_columns, LEAST_ROWS))


def width_of(model: Model) -> int:
    answers = len(model.roles.target) if model.classes is None else len(model.classes)
    return len(model.encoder.names) + model.n_domains * (
        answers + CHAIN_COLUMNS * model.n_domains * model.mixture.persistent
    )


def fit(
    pieces: Pieces,
    sample: Sample,
    prepare: Prepare,
    roles: Roles,
    options: Options,
    work: Callable[..., models.Fit],
    describe: Callable[[Assignment, Model], Columns],
    progress: Progress | None = None,
) -> Fit:
    """`work` is `model.fit` on the sample, less its last two arguments.

    `describe` gives the columns that are kept of each row's assignment.
    """
    report, passes = progress or (lambda stage, done: None), count(1)
    shards: Shards | None = None

    def everything(rows_of: Callable[[Columns], Rows], rows: Rows) -> Encoded:
        nonlocal shards
        report("Encoding all rows", 0.0)
        room = USUAL_DOMAINS * (1 if roles.order is None else CHAIN_COLUMNS)
        shards = pieces.shards(prepare, roles, rows.x.shape[1] + room * rows.y.shape[1])
        unit = unit_of(rows) if rows.weight is None or rows.order is not None else weight_unit(rows.weight)
        # As in memory, curves stop moving long before single precision would show.
        single = options.expert != "linear" and options.tol is None and roles.order is None
        parts = shards.keep(partial(_chunks, rows_of, unit, single))
        return Encoded(pieces.workers, parts, lambda: report(f"Fitting all rows, pass {next(passes)}", 0.8))

    is_all = len(sample.rows) == pieces.n_rows
    with renumbering(sample.rows):
        model, found = work(progress, None if is_all else everything)
    report("Assigning all rows", 0.9)
    on_sample = shards is None and not is_all
    shards = shards or pieces.shards(prepare, roles, width_of(model))
    answers = bordered(shards, model).answer(partial(_assign, model, describe))
    diagnostics = _total(model.diagnostics, answers.totals, pieces.n_rows)
    if roles.order is not None:
        table = spells(
            [tally.stretches for tally in answers.totals], roles.group, diagnostics.history["dated"]
        )
        end = next((tally.end for tally in answers.totals[::-1] if tally.end), None)
        model = replace(model, mixture=with_end(model.mixture, end))
        diagnostics = replace(diagnostics, history=history(table))
    if on_sample:
        notice = (
            f"The model was fitted on a sample of {counted(model.diagnostics.n_rows, 'row')}, and then "
            "assigned all rows. Only linear and smooth regressions are fitted on all rows of a large table."
        )
        diagnostics = replace(diagnostics, notices=[*diagnostics.notices, notice])
    notices = dict.fromkeys([*answers.notices, *map(Notice.plain, diagnostics.notices)])
    answers = replace(answers, notices=list(notices))
    return Fit(replace(model, diagnostics=diagnostics), found, answers)


def _chunks(rows_of: Callable[[Columns], Rows], unit: float, single: bool, columns: Columns) -> list[Chunk]:
    rows = rows_of(columns)
    if not len(rows.x):
        return []
    rows = rows if rows.weight is None else replace(rows, weight=rows.weight / unit)
    whole = Chunk.grouped(rows) if rows.order is None else timeline(rows)
    # Half as long in double precision: workers on one machine slow each other outside their caches.
    dtype, size = (np.float32, CHUNK_ROWS) if single else (np.float64, CHUNK_ROWS // 2)
    return [replace(chunk, x=np.asfortranarray(chunk.x), dtype=dtype) for chunk in whole.split(size)]


def _sum(function: Callable[[Chunk], T], chunks: list[Chunk] | None) -> T | None:
    # On a copy, since a chunk remembers its designs, and a worker keeps its chunks.
    return add_up(function(replace(chunk)) for chunk in chunks) if chunks else None


def _assign(model: Model, describe: Callable[[Assignment, Model], Columns], columns: Columns) -> Answer:
    model, x, seen = model.read_to_fit(columns)
    if seen.used.any():
        parts = model.roles, model.options, model.encoder, model.classes, Solution(model.mixture, True, 0)
        of_shard, found = models.conclude(*parts, x, seen)
        diagnostics, notices = of_shard.diagnostics, found.notices
    else:
        found, diagnostics = assign(model.mixture, x, seen), None
        notices = found.notices + models.left_out(seen)
    mass = np.bincount(found.domain, seen.fit_weight, model.n_domains)
    runs = None if seen.order is None else stretches(model.roles, columns, found)
    groups = float((diagnostics and diagnostics.n_groups) or 0)
    if seen.group is not None and seen.group_weight is not None:
        groups = seen.group_weight[seen.used][np.unique(seen.group[seen.used], return_index=True)[1]].sum()
    counts = int(seen.has_target.sum()), int(seen.weighed.sum())
    tally = Tally(*counts, diagnostics, mass, runs, found.end, groups)
    return Answer(describe(found, model), notices, tally)


def _total(of_sample: Diagnostics, tallies: list[Tally], n_rows: int) -> Diagnostics:
    """What the rows say comes from all of them, and what the search says from the sample."""
    parts = [tally.diagnostics for tally in tallies if tally.diagnostics]
    mass = np.array([tally.mass for tally in tallies if tally.diagnostics])
    total, n_targets = reduce(Diagnostics.followed_by, parts), sum(tally.n_targets for tally in tallies)
    shares = np.average([part.shares for part in parts], 0, mass.sum(axis=1)).tolist()
    groups = [tally.groups for tally in tallies if tally.diagnostics]
    means = [
        np.average([part.means[k] for part in parts if part.counts[k]], 0, own[own > 0]).tolist()
        if own.any()
        else None
        for k, own in enumerate(mass.T)
    ]
    added = ("n_rows", "n_rows_fitting_no_domain", "n_groups", "counts", "log_likelihood", "ranges")
    return replace(
        of_sample,
        **{name: getattr(total, name) for name in added},
        n_rows_without_target=n_rows - n_targets,
        n_rows_without_weight=n_targets - sum(tally.n_weighed for tally in tallies),
        notices=list(dict.fromkeys(text for part in (of_sample, *parts) for text in part.notices)),
        shares=shares,
        group_shares=shares
        if total.n_groups is None
        else np.average([p.group_shares for p in parts], 0, groups).tolist(),
        means=means,
    )
