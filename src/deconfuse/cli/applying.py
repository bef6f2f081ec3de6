"""`deconfuse assign` and `deconfuse predict`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deconfuse.assignment import Assignment, Prediction, of_domain
from deconfuse.cli.inputs import model_columns, model_file, open_table
from deconfuse.cli.output import (
    assignment_columns,
    check_output,
    expected_columns,
    interval_columns,
    prediction_columns,
    write_csv,
)
from deconfuse.cli.terminal import tell
from deconfuse.columns import Columns
from deconfuse.errors import InputError
from deconfuse.exposure import NEUTRAL
from deconfuse.model import Model, load
from deconfuse.observations import observe
from deconfuse.reading import ReadOptions, Table

STANDARD_OUTPUT = Path("-")
SHARE_DIGITS = 4  # enough to read; the counts beside them are exact


@dataclass(frozen=True)
class Job:
    model: Path
    data: Path
    group: str | None
    device: str
    out: Path
    overwrite: bool


def run_assign(job: Job, reading: ReadOptions, summary: bool, max_unfitted: float | None) -> bool:
    """Whether few enough rows fit no domain."""
    model, table = _open(job, reading)
    columns = model_columns(table, model.roles)
    table.resolve(model.roles.target)
    if not _has_targets(model, columns):
        raise InputError(f"No row of {table.source} has a target to assign it by. Use deconfuse predict.")
    found = model.assign(columns)
    tell(found.notices)
    if not summary or job.out != STANDARD_OUTPUT:
        write_csv(job.out, table.columns, assignment_columns(found, model))
    if summary:
        write_csv(STANDARD_OUTPUT, {}, _comparison(model, found))
    unfitted = found.fits_no_domain[found.has_target].mean()
    if max_unfitted is not None and unfitted > max_unfitted:
        tell([f"{unfitted:.2%} of the rows fit no domain, and --max-unfitted allows {max_unfitted:.2%}."])
        return False
    return True


def _comparison(model: Model, found: Assignment) -> Columns:
    """Each domain's rows, and those among them that fit none, in the fit and now."""
    fit, judged = model.diagnostics, found.has_target
    before = np.array([*fit.counts, fit.n_rows_fitting_no_domain])
    now = np.append(np.bincount(found.domain[judged], minlength=model.n_domains), found.fits_no_domain.sum())
    shares = before / fit.n_rows, now / judged.sum()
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
    model, table = _open(job, reading, context)
    columns, targets = model_columns(table, model.roles), model.roles.target
    context_columns = None
    if context is not None:
        context_table = open_table(context, reading)
        context_table.resolve(targets)
        context_columns = model_columns(context_table, model.roles)
    tell(
        f"There is no column {name!r}, so the answers are for {role} {NEUTRAL[role]:g}."
        for role, name in model.roles.exposures.items()
        if name not in columns
    )
    found = _predict(model, columns, domain, context_columns)
    tell(found.notices)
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
    write_csv(job.out, table.columns, added)


def _predict(model: Model, columns: Columns, domain: int | None, context: Columns | None) -> Prediction:
    if domain is None and _has_targets(model, columns):
        if context is None and model.roles.group in columns:
            return model.assign(columns)
        why = "the context file takes their place" if context else "there are no groups for them to inform"
        tell([f"The data's own targets are not used: {why}. To assign rows by them, use deconfuse assign."])
    return model.predict(columns, domain, context)


def _has_targets(model: Model, columns: Columns) -> bool:
    complete = all(name in columns for name in model.roles.target)
    return complete and bool(observe(columns, model.roles, model.classes).has_target.any())


def _open(job: Job, reading: ReadOptions, context: Path | None = None) -> tuple[Model, Table]:
    path = model_file(job.model)
    if job.out != STANDARD_OUTPUT:
        check_output(job.out, [path, job.data, context], job.overwrite)
    model, table = load(path, device=job.device), open_table(job.data, reading)
    return (model.grouped_by(*table.resolve([job.group])) if job.group else model), table
