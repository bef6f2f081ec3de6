"""`deconfuse fit`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from textwrap import fill

import numpy as np

from deconfuse.analysis.bootstrap import bootstrap
from deconfuse.analysis.coefficients import coefficients
from deconfuse.analysis.explain import Explanation, explain
from deconfuse.analysis.tables import NAMES as FURTHER
from deconfuse.analysis.tables import further_tables
from deconfuse.cli.choices import HELD_FOR
from deconfuse.cli.data import Fitting, Held, Results
from deconfuse.cli.inputs import MODEL_FILE, open_table
from deconfuse.cli.opening import open_data
from deconfuse.cli.output import Format, check_output, in_format, write_table
from deconfuse.cli.plans import Afresh, FromModel
from deconfuse.cli.results import expected_names
from deconfuse.cli.rows import (
    GROUPS_FILE,
    MISFITS_FILE,
    MOST_MISFITS,
    ROWS_FILE,
    Misfits,
    describe,
    write_rows,
)
from deconfuse.cli.segments import SEGMENTS_FILE, segments
from deconfuse.cli.selection import Selection
from deconfuse.cli.terminal import LINE_WIDTH, progress_bar, say, tell
from deconfuse.cli.visits import for_fit
from deconfuse.core.files import whole_folder
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.report.advice import advice_on_files
from deconfuse.report.summary import summarise
from deconfuse.tables.columns import Columns, counted, listing
from deconfuse.tables.encoding.images import is_image
from deconfuse.tables.reading import ReadOptions

_TABLES = (ROWS_FILE, GROUPS_FILE, MISFITS_FILE, SEGMENTS_FILE, "coefficients", "bootstrap", *FURTHER)
# In both formats, so that a folder never holds the tables of one run beside the model of another.
RUN_FILES = (
    MODEL_FILE,
    "summary.json",
    *(name + suffix for name in _TABLES for suffix in (".csv", ".parquet")),
    "report.html",
)

MAX_PRINTED = 5  # misfits and explanations; the files have the rest


@dataclass(frozen=True)
class Destination:
    out: Path
    overwrite: bool
    report: bool
    bootstrap: int | None  # how many resamples
    command: str  # as the report shows it
    format: str  # of the tables
    criteria: bool = False  # whether to print their table
    wide: str | None = None  # the columns of visits or options, as they were typed

    @property
    def suffix(self) -> str:
        return f".{self.format}"


@dataclass(frozen=True)
class Extras:
    """What is added to a fit, and is never worth losing it for."""

    explanations: tuple[Explanation, ...] = ()
    tables: Mapping[str, Columns] = field(default_factory=dict)  # by the names of their files
    page: bytes | None = None


def run_fit(
    path: Path, reading: ReadOptions, plan: Afresh | FromModel, to: Destination, scheduler: str | None = None
) -> bool:
    """Whether it ran to the end. After Ctrl-C, the best fit so far is written all the same."""
    for name in RUN_FILES:
        check_output(to.out / name, [path, *plan.files], to.overwrite)
    held_for = "--init" if isinstance(plan, FromModel) else "--bootstrap" if to.bootstrap else None
    held_for = HELD_FOR if plan.ranks else held_for
    typed = isinstance(plan, Afresh) or plan.model.typed
    if to.wide is not None and not plan.ranks and not scheduler:
        table, request = for_fit(open_table(path, replace(reading, typed=typed)), to.wide, plan.request)
        return _fit(Held(table).fitting(replace(plan, request=request), describe), to, typed)
    held_for = held_for if to.wide is None else "--wide"
    with open_data(path, replace(reading, typed=typed), scheduler, held_for) as data:
        return _fit(data.fitting(plan, describe), to, typed)


def _fit(job: Fitting, to: Destination, typed: bool) -> bool:
    selection, columns, _ = job.prepared
    _show_roles(job.table.source, job.n_rows, selection)
    with progress_bar() as progress:
        model, found, results = job.run(progress)
    summary = summarise(model, to.criteria)
    tell(notice for notice in results.notices if str(notice) not in summary.remarks)
    stopped = model.diagnostics.interrupted

    extras = Extras(tables=segments(job, model, found, results))
    found = replace(found, notices=tuple(results.notices))
    steps = {"further tables": partial(_further, job, model, found)}
    steps["a report or explanations"] = partial(_extras, job, model, found, to)
    if to.bootstrap and not stopped:
        steps["a bootstrap"] = partial(_bootstrap, model, columns, to.bootstrap)
    for what, step in steps.items():
        try:
            extras = step(extras)
        except KeyboardInterrupt:
            stopped = True
            break
        except Exception as error:
            tell([f"The fit is saved without {what}, which failed with {error!r}."])

    details = summary.to_dict() | {
        "left_out": selection.left_out,
        "explanations": [_brief(explanation) for explanation in extras.explanations],
    }
    run = partial(_write_run, to, replace(model, typed=typed), results, details, extras)
    write = partial(in_format, to.suffix, results, run)
    try:
        written, misfits = write()
    except KeyboardInterrupt:
        tell(["Saving the fit first. Press Ctrl-C again to discard it."])
        stopped, (written, misfits) = True, write()
    advice = advice_on_files(model, to.out, ROWS_FILE + to.suffix, extras.page is not None, to.wide)
    say(f"{replace(summary, advice=advice)}\n")
    _show_extras(extras)
    _show_misfits(misfits, model, MISFITS_FILE + to.suffix)
    say(f"Wrote {', '.join(written)} to {to.out}")
    if stopped:
        tell([f"Interrupted. The best fit so far is saved in {to.out}."])
    return not stopped


def _unused(job: Fitting) -> Columns:
    return {name: values for name, values in job.table.columns.items() if name not in job.prepared.columns}


def _further(job: Fitting, model: Model, found: Assignment, extras: Extras) -> Extras:
    if job.places is not None and model.classes is not None:  # a sample would leave out raters and items
        return extras
    tables = further_tables(model, job.prepared.columns, found, _unused(job))
    for table in tables.values():  # ids as they were typed
        for key, name in (("group", model.roles.group), ("item", model.roles.item)):
            if key in table and name and (own := job.table.find(name)):
                typed = dict(
                    zip(job.prepared.columns[name].tolist(), job.table.columns[own].tolist(), strict=True)
                )
                table[key] = np.array([typed.get(cell) for cell in table[key].tolist()], object)
    return replace(extras, tables={**extras.tables, **tables})


def _counted_from_one(table: Columns) -> Columns:
    return {
        f"{name}_number" if name == "row" else name: v + 1 if name == "row" else v
        for name, v in table.items()
    }


def _extras(job: Fitting, model: Model, found: Assignment, to: Destination, extras: Extras) -> Extras:
    table, columns, unused = job.table, job.prepared.columns, _unused(job)
    targets = {name: columns[name] for name in model.roles.target}
    explanations = explain(unused, found.domain, found.group, targets, found.has_target)
    page = None
    if to.report:
        from deconfuse.report.render import render
        from deconfuse.report.study import Study

        shown = columns | {name: table.columns[name] for name in columns.keys() & table.columns}  # as typed
        page = render(Study(model, shown, found, job.places), explanations, to.command, extras.tables)
    return replace(extras, explanations=tuple(explanations), page=page)


def _bootstrap(model: Model, columns: Columns, n_resamples: int, extras: Extras) -> Extras:
    with progress_bar() as progress:
        table, _, notices = bootstrap(model, columns, n_resamples, progress=progress)
    tell(notices)
    return replace(extras, tables={**extras.tables, "bootstrap": table})


def _brief(explanation: Explanation) -> dict[str, object]:
    """Without the table of levels, which for an id is as long as the data."""
    return {key: value for key, value in vars(explanation).items() if key not in ("levels", "counts")}


def _write_run(
    to: Destination, model: Model, results: Results, details: dict[str, object], extras: Extras, form: Format
) -> tuple[list[str], Misfits]:
    with whole_folder(to.out, RUN_FILES, to.overwrite) as folder:
        model.save(folder / MODEL_FILE)
        (folder / "summary.json").write_text(json.dumps(details, indent=2) + "\n", encoding="utf-8")
        misfits = write_rows(
            folder, to.suffix, form, results, None if model.roles.order else model.roles.group
        )
        if model.options.expert == "linear" and (model.classes is None or model.mixture.uncertainty):
            write_table(folder / f"coefficients{to.suffix}", {}, coefficients(model), form)
        for name, table in extras.tables.items():
            write_table(folder / (name + to.suffix), {}, _counted_from_one(table), form)
        if extras.page is not None:
            (folder / "report.html").write_bytes(extras.page)
        return [name for name in RUN_FILES if (folder / name).exists()], misfits


def _show_extras(extras: Extras) -> None:
    telling = [explanation for explanation in extras.explanations if explanation.telling][:MAX_PRINTED]
    lines = []
    if telling:
        lines.append(f"Of the unused columns, {telling[0]}")
    elif extras.explanations:
        lines.append("None of the unused columns predicts the domains.")
    if telling[1:]:
        lines.append(f"Next best: {', '.join(f'{e.column} ({e.skill:.2f})' for e in telling[1:])}.")
    if (raters := extras.tables.get("raters")) and raters["spammer"].any():
        lines.append(
            f"Spammers, whose labels are all but random: {listing(raters['group'][raters['spammer']])}."
        )
    if lines:
        say("\n".join(fill(line, LINE_WIDTH) for line in lines) + "\n")


def _show_misfits(misfits: Misfits, model: Model, file: str) -> None:
    own, added = misfits
    if not (count := len(added["row_number"])):
        return
    listed = f"the worst {count:,}" if count == MOST_MISFITS else "all"
    say(f"The rows that fit no domain, worst first ({listed} are in {file}):")
    answers = zip(*(added[name][:MAX_PRINTED].tolist() for name in expected_names(model)), strict=True)
    for row, answer in enumerate(answers):
        cells = (str(own[name][row]) for name in model.roles.features)
        files = "".join(f" ({cell})" for cell in cells if is_image(cell))
        given = ", ".join(f"{name} is {own[name][row]}" for name in model.roles.target)
        expected = ", ".join(f"{a:.5g}" if isinstance(a, float) else str(a) for a in answer)
        say(f"  row {added['row_number'][row]}{files}: {given}, expected {expected}")
    say("")


def _show_roles(source: str, n_rows: int, selection: Selection) -> None:
    by_role: dict[str, list[str]] = {}
    for name, role in selection.roles.listed():
        role = "a gate input" if name in selection.gate_only else role
        label = role.split(" ", 1)[1] + (f" ({selection.kinds[name]})" if name in selection.kinds else "")
        by_role.setdefault(label, []).append(name)
    for name, reason in selection.left_out.items():
        by_role.setdefault(f"left out ({reason})", []).append(name)
    say(f"{source}: {counted(n_rows, 'row')}")
    for label, names in by_role.items():
        line = f"{label}: {', '.join(names)}"
        say(fill(line, LINE_WIDTH, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False))
    for advice in selection.advice:
        say(advice)
    say("")
