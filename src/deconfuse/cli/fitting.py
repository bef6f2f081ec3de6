"""`deconfuse fit`."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import fill

import numpy as np

from deconfuse.cli.inputs import model_columns, open_table, typed_labels
from deconfuse.cli.output import assignment_columns, check_output, write_csv
from deconfuse.cli.selection import Request, Selection, select
from deconfuse.cli.terminal import progress_bar, say, tell
from deconfuse.columns import Columns, counted
from deconfuse.encoding.images import is_image, is_path
from deconfuse.explain import Explanation, explain, switch_in_words, switching_column, worst_first
from deconfuse.files import whole_folder
from deconfuse.model import Assignment, Model, Options, fit
from deconfuse.reading import ReadOptions, Table

MODEL_FILE = "model.safetensors"
MISFITS_FILE = "misfits.csv"
RUN_FILES = (MODEL_FILE, "summary.json", "assignments.csv", "groups.csv", MISFITS_FILE, "report.html")

LINE_WIDTH = 100
MAX_PRINTED = 5  # misfits and explanations; the files have the rest


@dataclass(frozen=True)
class Destination:
    out: Path
    overwrite: bool
    report: bool
    command: str  # as the report shows it


@dataclass(frozen=True)
class Extras:
    """What is added to a fit, and is never worth losing it for."""

    explanations: tuple[Explanation, ...] = ()
    switch: str | None = None
    page: bytes | None = None


def run_fit(data: Path, reading: ReadOptions, request: Request, options: Options, to: Destination) -> bool:
    """Whether it ran to the end. After Ctrl-C, the best fit so far is written all the same."""
    for name in RUN_FILES:
        check_output(to.out / name, [data], to.overwrite)
    table = open_table(data, reading)
    selection = select(table, request)
    roles = selection.roles
    _show_roles(table, selection)
    columns = model_columns(table, roles)
    if options.kind == "classification":
        columns |= {name: typed_labels(columns[name]) for name in roles.target}
    with progress_bar() as progress:
        model, found = fit(columns, roles, options, progress)
    summary = model.summary()
    tell(notice for notice in found.notices if notice not in summary.remarks)
    interrupted = any(notice.startswith("Interrupted") for notice in found.notices)

    extras = Extras()
    try:
        extras = _extras(table, columns, model, found, to)
    except KeyboardInterrupt:
        interrupted = True
    except Exception as error:
        tell([f"The fit is saved without a report or explanations, which failed with {error!r}."])

    details = summary.to_dict() | {
        "left_out": selection.left_out,
        "explanations": [_brief(explanation) for explanation in extras.explanations],
        "switching_column": extras.switch,
    }
    write = partial(_write_run, to.out, table, model, found, details, extras.page)
    try:
        written = write()
    except KeyboardInterrupt:
        tell(["Saving the fit first. Press Ctrl-C again to discard it."])
        interrupted, written = True, write()
    say(f"{summary}\n")
    _show_extras(extras)
    _show_misfits(table, model, found)
    say(f"Wrote {', '.join(written)} to {to.out}")
    if interrupted:
        tell([f"Interrupted. The best fit so far is saved in {to.out}."])
    return not interrupted


def _extras(table: Table, columns: Columns, model: Model, found: Assignment, to: Destination) -> Extras:
    unused = {name: values for name, values in table.columns.items() if name not in columns}
    targets = {name: columns[name] for name in model.roles.target}
    explanations = explain(unused, found.domain, found.group, targets, found.has_target)
    switch, page = switching_column(model, columns), None
    if to.report:
        from deconfuse.report.render import render
        from deconfuse.report.summarise import Study

        # Group ids are shown as they were typed.
        shown = columns | {name: table.columns[name] for name in [model.roles.group] if name is not None}
        page = render(Study(model, shown, found), explanations, switch, to.command)
    return Extras(tuple(explanations), switch, page)


def _brief(explanation: Explanation) -> dict[str, object]:
    """Without the table of levels, which for an id is as long as the data."""
    return {key: value for key, value in vars(explanation).items() if key not in ("levels", "counts")}


def _write_run(
    out: Path, table: Table, model: Model, found: Assignment, details: dict[str, object], page: bytes | None
) -> list[str]:
    with whole_folder(out, replaces=RUN_FILES) as folder:
        model.save(folder / MODEL_FILE)
        (folder / "summary.json").write_text(json.dumps(details, indent=2) + "\n", encoding="utf-8")
        _write_rows(folder, table, model, found)
        if page is not None:
            (folder / "report.html").write_bytes(page)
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
    lines = [switch_in_words(extras.switch)] if extras.switch else []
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
