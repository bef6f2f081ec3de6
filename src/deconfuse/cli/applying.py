"""`deconfuse assign` and `deconfuse predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from deconfuse.cli.choices import HELD_FOR, choice_columns, long_form, predict_choices
from deconfuse.cli.data import Data
from deconfuse.cli.inputs import Reader, model_columns, model_file, open_table
from deconfuse.cli.opening import open_data
from deconfuse.cli.output import STANDARD_OUTPUT, check_output, suffix_of, write_results, write_table
from deconfuse.cli.results import assignment_columns, expected_columns, interval_columns, prediction_columns
from deconfuse.cli.terminal import tell
from deconfuse.cli.visits import lengthened
from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints
from deconfuse.large.answer import Answer
from deconfuse.model.assignment import Prediction, of_domain
from deconfuse.model.exposure import NEUTRAL
from deconfuse.model.fitted import Model, load
from deconfuse.model.serving import is_table_of_raters
from deconfuse.tables.columns import Columns
from deconfuse.tables.observations import observe
from deconfuse.tables.reading import ReadOptions, Table

SHARE_DIGITS = 4  # enough to read; the counts beside them are exact


@dataclass(frozen=True)
class Job:
    model: Path
    data: Path
    group: str | None
    device: str
    out: Path
    overwrite: bool
    scheduler: str | None
    wide: str | None


def run_assign(job: Job, reading: ReadOptions, summary: bool, max_unfitted: float | None) -> bool:
    """Whether few enough rows fit no domain."""
    with _open(job, reading) as (model, data):
        _require_target(data.table, model)
        results = data.answer(model, _reader(model), partial(_assign, model))
        counts = np.sum(results.totals, axis=0)
        if not counts.any():
            raise InputError(
                f"No row of {data.table.source} has a target to assign it by. Use deconfuse predict."
            )
        tell(results.notices)
        if not summary or job.out != STANDARD_OUTPUT:
            write_results(job.out, results, job.overwrite)
    if summary:
        write_table(STANDARD_OUTPUT, {}, _comparison(model, counts))
    unfitted = counts[-1] / counts[:-1].sum()
    if max_unfitted is not None and unfitted > max_unfitted:
        tell([f"{unfitted:.2%} of the rows fit no domain, and --max-unfitted allows {max_unfitted:.2%}."])
        return False
    return True


def _require_target(table: Table, model: Model) -> None:
    wide = model.wide_choices
    table.resolve(
        filter(None, [wide.target]) if wide and wide.describes(table.columns) else model.roles.target
    )


def _reader(model: Model, uses_targets: bool = True) -> Reader:
    coders = (item.coder for item in model.encoder.inputs)
    return Reader.of(model.roles, coders, uses_targets and model.classes is None)


def _assign(model: Model, columns: Columns) -> Answer:
    """The totals count each domain's rows with a target, and then those that fit no domain."""
    found = model.assign(columns)
    counts = np.bincount(found.domain[found.has_target], minlength=model.n_domains)
    choices = choice_columns(model, columns) if model.options.kind == "ranking" else {}
    return Answer(
        assignment_columns(found, model) | choices, found.notices, [*counts, found.fits_no_domain.sum()]
    )


def _comparison(model: Model, now: Ints) -> Columns:
    """Each domain's rows, and those among them that fit none, in the fit and now."""
    fit = model.diagnostics
    before = np.array([*fit.counts, fit.n_rows_fitting_no_domain])
    shares = before / fit.n_rows, now / now[:-1].sum()
    return {
        "domain": np.array([*map(str, range(model.n_domains)), "fits_no_domain"], object),
        "training_rows": before,
        "training_share": shares[0].round(SHARE_DIGITS),
        "rows": now,
        "share": shares[1].round(SHARE_DIGITS),
        "change": (shares[1] - shares[0]).round(SHARE_DIGITS) + 0.0,  # no negative zero
    }


def run_predict(
    job: Job, reading: ReadOptions, domain: int | None, every: bool, context: Path | None, level: float | None
) -> None:
    with _open(job, reading, context) as (model, data):
        context_columns = None
        if context is not None:
            context_columns = _context(open_table(context, replace(reading, typed=model.typed)), job, model)
        answer = partial(_answer, model, domain, every, context_columns, level)
        if model.options.kind == "ranking":
            if level is not None:
                raise InputError("A ranker gives probabilities, and no intervals. Leave out --interval.")
            answer = partial(predict_choices, model, domain, every, context_columns)
        results = data.answer(model, _reader(model, uses_targets=domain is None), answer)
        tell(results.notices)
        write_results(job.out, results, job.overwrite)


def _context(table: Table, job: Job, model: Model) -> Columns:
    if is_table_of_raters(table.columns):
        return table.columns
    if visits := _visits(job, model):
        table = lengthened(table, visits)[0]
    _require_target(table, model)
    return model_columns(long_form(table, model.wide_choices), model.roles)


def _visits(job: Job, model: Model) -> str | None:
    """A ranker knows a wide table of its own without being told."""
    return (
        None
        if job.wide is None or model.options.kind == "ranking"
        else job.wide or ",".join(model.roles.target)
    )


def _answer(
    model: Model,
    domain: int | None,
    every: bool,
    context: Columns | None,
    level: float | None,
    columns: Columns,
) -> Answer:
    notices = [
        Notice("There is no column {!r}, so the answers are for {} {:g}.", (name, role, NEUTRAL[role]))
        for role, name in model.roles.exposures.items()
        if name not in columns
    ]
    found = _predict(model, columns, domain, context)
    added = {} if every else prediction_columns(found, model)
    bounds = None if level is None else model.intervals(columns, level)
    if bounds is not None and not every:
        added |= interval_columns(of_domain(bounds, found.domain), model)
        added["outside_range"] = model.outside_range(columns, found.domain)
    if every:
        answers, _ = model.predict_all(columns)
        for k in range(model.n_domains):
            added |= expected_columns(answers[:, k], model, f"_{k}")
            added |= {} if bounds is None else interval_columns(bounds[:, k], model, f"_{k}")
        added |= {f"domain_probability_{k}": values for k, values in enumerate(found.probabilities.T)}
    return Answer(added, [*notices, *found.notices])


def _predict(model: Model, columns: Columns, domain: int | None, context: Columns | None) -> Prediction:
    if domain is not None or not _has_targets(model, columns):
        return model.predict(columns, domain, context)
    if context is None and model.mixture.persistent and model.roles.order in columns:
        return model.predict(columns, None, columns)  # each row from the targets before it
    if context is None and model.roles.group in columns and model.roles.order is None:
        return model.assign(columns)
    why = "the context file takes their place" if context else "there are no groups for them to inform"
    kind = "The data's own targets are not used: {}. To assign rows by them, use deconfuse assign."
    found = model.predict(columns, domain, context)
    return replace(found, notices=(Notice(kind, (why,)), *found.notices))


def _has_targets(model: Model, columns: Columns) -> bool:
    complete = all(name in columns for name in model.roles.target)
    return complete and bool(observe(columns, model.roles, model.classes).has_target.any())


@contextmanager
def _open(job: Job, reading: ReadOptions, context: Path | None = None) -> Iterator[tuple[Model, Data]]:
    path = model_file(job.model)
    if job.out != STANDARD_OUTPUT:
        suffix_of(job.out)
        check_output(job.out, [path, job.data, context], job.overwrite)
    model = load(path, device=job.device)
    reading = replace(reading, typed=model.typed)
    held_for = HELD_FOR if model.options.kind == "ranking" else "--context" if context else None
    with open_data(job.data, reading, job.scheduler, held_for, _visits(job, model)) as data:
        yield (model.grouped_by(*data.table.resolve([job.group])) if job.group else model), data
