"""`deconfuse fit`."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from deconfuse.bootstrap import bootstrap
from deconfuse.cli.inputs import MODEL_FILE, open_table
from deconfuse.cli.output import assignment_columns, check_output, write_csv
from deconfuse.cli.plans import Afresh, FromModel
from deconfuse.cli.selection import Selection
from deconfuse.cli.terminal import progress_bar, say, tell
from deconfuse.coefficients import coefficients
from deconfuse.columns import Columns, counted
from deconfuse.diagnostics import interrupted
from deconfuse.encoding.images import is_image, is_path
from deconfuse.explain import Explanation, explain, worst_first
from deconfuse.files import whole_folder
from deconfuse.model import Assignment, Model
from deconfuse.reading import ReadOptions, Table

MISFITS_FILE = "misfits.csv"
RUN_FILES = (
    MODEL_FILE,
    "summary.json",
    "assignments.csv",
    "groups.csv",
    MISFITS_FILE,
    "coefficients.csv",
    "bootstrap.csv",
    "report.html",
)

LINE_WIDTH = 100
MAX_PRINTED = 5  # misfits and explanations; the files have the rest


@dataclass(frozen=True)
class Destination:
    out: Path
    overwrite: bool
    report: bool
    bootstrap: int | None  # how many resamples
    command: str  # as the report shows it


@dataclass(frozen=True)
class Extras:
    """What is added to a fit, and is never worth losing it for."""

    explanations: tuple[Explanation, ...] = ()
    resampled: Columns | None = None
    page: bytes | None = None


def run_fit(data: Path, reading: ReadOptions, plan: Afresh | FromModel, to: Destination) -> bool:
    """Whether it ran to the end. After Ctrl-C, the best fit so far is written all the same."""
    for name in RUN_FILES:
        check_output(to.out / name, [data, *plan.files], to.overwrite)
    table = open_table(data, reading)
    selection, columns, work = plan.prepare(table)
    _show_roles(table, selection)
    with progress_bar() as progress:
        model, found = work(progress)
    summary = model.summary()
    tell(notice for notice in found.notices if notice not in summary.remarks)
    stopped = interrupted(found.notices)

    extras = Extras()
    steps = {"a report or explanations": partial(_extras, table, columns, model, found, to)}
    if to.bootstrap and not stopped:
        steps["a bootstrap"] = partial(_bootstrap, model, columns, to.bootstrap)
    for what, step in steps.items():
        try:
            extras = replace(extras, **step())
        except KeyboardInterrupt:
            stopped = True
            break
        except Exception as error:
            tell([f"The fit is saved without {what}, which failed with {error!r}."])

    details = summary.to_dict() | {
        "left_out": selection.left_out,
        "explanations": [_brief(explanation) for explanation in extras.explanations],
    }
    write = partial(_write_run, to.out, table, model, found, details, extras)
    try:
        written = write()
    except KeyboardInterrupt:
        tell(["Saving the fit first. Press Ctrl-C again to discard it."])
        stopped, written = True, write()
    say(f"{summary}\n")
    _show_extras(extras)
    _show_misfits(table, model, found)
    say(f"Wrote {', '.join(written)} to {to.out}")
    if stopped:
        tell([f"Interrupted. The best fit so far is saved in {to.out}."])
    return not stopped


def _extras(
    table: Table, columns: Columns, model: Model, found: Assignment, to: Destination
) -> dict[str, Any]:
    unused = {name: values for name, values in table.columns.items() if name not in columns}
    targets = {name: columns[name] for name in model.roles.target}
    explanations = explain(unused, found.domain, found.group, targets, found.has_target)
    page = None
    if to.report:
        from deconfuse.report.render import render
        from deconfuse.report.summarise import Study

        # Group ids are shown as they were typed.
        shown = columns | {name: table.columns[name] for name in [model.roles.group] if name is not None}
        page = render(Study(model, shown, found), explanations, to.command)
    return {"explanations": tuple(explanations), "page": page}


def _bootstrap(model: Model, columns: Columns, n_resamples: int) -> dict[str, Any]:
    with progress_bar() as progress:
        table, _, notices = bootstrap(model, columns, n_resamples, progress=progress)
    tell(notices)
    return {"resampled": table}


def _brief(explanation: Explanation) -> dict[str, object]:
    """Without the table of levels, which for an id is as long as the data."""
    return {key: value for key, value in vars(explanation).items() if key not in ("levels", "counts")}


def _write_run(
    out: Path, table: Table, model: Model, found: Assignment, details: dict[str, object], extras: Extras
) -> list[str]:
    with whole_folder(out, replaces=RUN_FILES) as folder:
        model.save(folder / MODEL_FILE)
        (folder / "summary.json").write_text(json.dumps(details, indent=2) + "\n", encoding="utf-8")
        _write_rows(folder, table, model, found)
        if model.options.expert == "linear" and model.classes is None:
            write_csv(folder / "coefficients.csv", {}, coefficients(model))
        if extras.resampled is not None:
            write_csv(folder / "bootstrap.csv", {}, extras.resampled)
        if extras.page is not None:
            (folder / "report.html").write_bytes(extras.page)
        return [name for name in RUN_FILES if (folder / name).exists()]


def _write_rows(folder: Path, table: Table, model: Model, found: Assignment) -> None:
    added = assignment_columns(found, model)
    write_csv(folder / "assignments.csv", table.columns, added)
    if (group := model.roles.group) is not None:
        _write_groups(folder / "groups.csv", group, table.columns[group], found)
    if len(rows := worst_first(found)):
        added = {name: values for name, values in added.items() if name != "fits_no_domain"}
        added |= {"outlier_score": found.outlier_score, "row_number": np.arange(table.n_rows) + 1}
        own, added = (
            {name: values[rows] for name, values in part.items()} for part in (table.columns, added)
        )
        write_csv(folder / MISFITS_FILE, own, added)


def _show_extras(extras: Extras) -> None:
    telling = [explanation for explanation in extras.explanations if explanation.telling][:MAX_PRINTED]
    lines = []
    if telling:
        lines.append(f"Of the unused columns, {telling[0]}")
    elif extras.explanations:
        lines.append("None of the unused columns predicts the domains.")
    if telling[1:]:
        lines.append(f"Next best: {', '.join(f'{e.column} ({e.skill:.2f})' for e in telling[1:])}.")
    if lines:
        say("\n".join(fill(line, LINE_WIDTH) for line in lines) + "\n")


def _show_misfits(table: Table, model: Model, found: Assignment) -> None:
    rows = worst_first(found)[:MAX_PRINTED]
    if not len(rows):
        return
    say(f"The rows that fit no domain, worst first (all are in {MISFITS_FILE}):")
    for row, answers in zip(rows, model.answers(found.expected[rows]).tolist(), strict=True):
        cells = (table.columns[name][row] for name in model.roles.features)
        files = "".join(f" ({cell})" for cell in cells if is_path(cell) and is_image(cell))
        given = ", ".join(f"{name} is {table.columns[name][row]}" for name in model.roles.target)
        expected = ", ".join(f"{a:.5g}" if isinstance(a, float) else str(a) for a in answers)
        say(f"  row {row + 1}{files}: {given}, expected {expected}")
    say("")


def _show_roles(table: Table, selection: Selection) -> None:
    by_role: dict[str, list[str]] = {}
    for name, role in selection.roles.listed():
        role = "a gate input" if name in selection.gate_only else role
        label = role.split(" ", 1)[1] + (f" ({selection.kinds[name]})" if name in selection.kinds else "")
        by_role.setdefault(label, []).append(name)
    for name, reason in selection.left_out.items():
        by_role.setdefault(f"left out ({reason})", []).append(name)
    say(f"{table.source}: {counted(table.n_rows, 'row')}")
    for label, names in by_role.items():
        line = f"{label}: {', '.join(names)}"
        say(fill(line, LINE_WIDTH, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False))
    for advice in selection.advice:
        say(advice)
    say("")


def _write_groups(path: Path, name: str, ids: np.ndarray, found: Assignment) -> None:
    """One row for each group, in order of first appearance."""
    assert found.group is not None
    first = np.sort(np.unique(found.group, return_index=True)[1])
    codes = found.group[first]
    added: Columns = {
        "n_rows": np.bincount(found.group)[codes],
        "domain": found.domain[first],
        "domain_probability": found.domain_probability[first],
        "n_rows_fitting_no_domain": np.bincount(found.group, found.fits_no_domain)[codes].astype(int),
    }
    write_csv(path, {name: ids[first]}, added)
