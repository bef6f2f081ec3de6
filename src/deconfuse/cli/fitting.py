"""`deconfuse fit`."""

import json
from pathlib import Path
from textwrap import fill

import numpy as np

from deconfuse.cli.inputs import model_columns, open_table, typed_labels
from deconfuse.cli.output import assignment_columns, check_output, write_csv
from deconfuse.cli.selection import Request, Selection, select
from deconfuse.cli.terminal import progress_bar, say, tell
from deconfuse.columns import Columns, counted
from deconfuse.files import whole_folder
from deconfuse.model import Assignment, Options, fit
from deconfuse.reading import ReadOptions, Table

MODEL_FILE = "model.safetensors"
RUN_FILES = (MODEL_FILE, "summary.json", "assignments.csv", "groups.csv")

LINE_WIDTH = 100


def run_fit(
    data: Path, reading: ReadOptions, request: Request, options: Options, out: Path, overwrite: bool
) -> None:
    for name in RUN_FILES:
        check_output(out / name, [data], overwrite)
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

    with whole_folder(out, replaces=RUN_FILES) as folder:
        model.save(folder / MODEL_FILE)
        details = summary.to_dict() | {"left_out": selection.left_out}
        (folder / "summary.json").write_text(json.dumps(details, indent=2) + "\n", encoding="utf-8")
        write_csv(folder / "assignments.csv", table.columns, assignment_columns(found, model))
        if roles.group is not None:
            _write_groups(folder / "groups.csv", roles.group, table.columns[roles.group], found)
        written = [name for name in RUN_FILES if (folder / name).exists()]
    say(f"{summary}\n\nWrote {', '.join(written)} to {out}")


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
