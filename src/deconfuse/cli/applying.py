"""`deconfuse assign` and `deconfuse predict`."""

from dataclasses import dataclass
from pathlib import Path

from deconfuse.assignment import Prediction
from deconfuse.cli.fitting import MODEL_FILE
from deconfuse.cli.inputs import model_columns, open_table
from deconfuse.cli.output import (
    assignment_columns,
    check_output,
    expected_columns,
    prediction_columns,
    write_csv,
)
from deconfuse.cli.terminal import tell
from deconfuse.columns import Columns
from deconfuse.errors import InputError
from deconfuse.model import Model, load
from deconfuse.observations import observe
from deconfuse.reading import ReadOptions, Table


@dataclass(frozen=True)
class Job:
    model: Path
    data: Path
    group: str | None
    device: str
    out: Path
    overwrite: bool


def run_assign(job: Job, reading: ReadOptions) -> None:
    model, table = _open(job, reading)
    columns = model_columns(table, model.roles)
    table.resolve(model.roles.target)
    if not _has_targets(model, columns):
        raise InputError(f"No row of {table.source} has a target to assign it by. Use deconfuse predict.")
    found = model.assign(columns)
    tell(found.notices)
    write_csv(job.out, table.columns, assignment_columns(found, model))


def run_predict(
    job: Job, reading: ReadOptions, domain: int | None, every: bool, context: Path | None
) -> None:
    model, table = _open(job, reading, context)
    columns, targets = model_columns(table, model.roles), model.roles.target
    context_columns = None
    if context is not None:
        context_table = open_table(context, reading)
        context_table.resolve(targets)
        context_columns = model_columns(context_table, model.roles)
    found = _predict(model, columns, domain, context_columns)
    tell(found.notices)
    added = {} if every else prediction_columns(found, model)
    if every:
        answers, _ = model.predict_all(columns)
        for k in range(model.n_domains):
            added |= expected_columns(answers[:, k], model, f"_{k}")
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
    path = job.model / MODEL_FILE if job.model.is_dir() else job.model
    if str(job.out) != "-":
        check_output(job.out, [path, job.data, context], job.overwrite)
    model, table = load(path, device=job.device), open_table(job.data, reading)
    return (model.grouped_by(*table.resolve([job.group])) if job.group else model), table
