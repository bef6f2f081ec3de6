"""The tables and examples of the page, as cells of plain text or small pictures."""

import io
import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfuse.core.rows import Ints
from deconfuse.report.facts import domains_of
from deconfuse.report.study import Study
from deconfuse.tables.columns import Columns, hint
from deconfuse.tables.encoding import images
from deconfuse.tables.encoding.cells import as_text

MAX_ROWS = 12  # the page's lists are for a glance, and the files have the rest
MAX_INPUTS = 5  # beside each listed row; more would not fit across a page
MAX_LETTERS = 200  # of a cell: a few lines
# With these the pictures of a page stay under a megabyte.
THUMBNAIL = (96, 96)
MAX_LABELS = 48
EXAMPLES = {"image": 5, "pixels": 5, "text": 2}

_LONG_FRACTION = re.compile(r"-?\d+\.\d{6,}")  # rounded; other cells are shown as typed


@dataclass(frozen=True)
class Cell:
    text: str = ""
    picture: str | None = None  # a data URL
    domain: int | None = None  # shown with its colour


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]


def row_table(study: Study, rows: Ints, score: str, scores: list[str]) -> Table:
    model, found, roles = study.model, study.found, study.model.roles
    drawn = [axis.name for axis in study.inputs()]
    inputs = [*_media(study), *drawn][:MAX_INPUTS]
    names = [name for name in (roles.group, *inputs, *roles.target) if name and name in study.columns]
    expected = model.answers(found.expected[rows]).tolist()
    return Table(
        ["row", score, "domain", *names, "expected"],
        [
            [
                Cell(f"{study.number(row):,}"),
                Cell(text),
                Cell(domain=int(found.domain[row])),
                *(data_cell(study, name, row) for name in names),
                Cell(", ".join(map(value_text, answers))),
            ]
            for row, text, answers in zip(rows.tolist(), scores, expected, strict=True)
        ],
    )


def plain_table(columns: Columns, *names: str) -> Table:
    cells = [[_number_cell(name, value) for value in columns[name].tolist()] for name in names]
    return Table([name.replace("_", " ") for name in names], [list(row) for row in zip(*cells, strict=True)])


def listed_rows(study: Study, columns: Columns, *names: str) -> Table:
    """A table whose column `row` points into the study's, with those rows' inputs beside it."""
    item, own = study.model.roles.item, plain_table(columns, *names)
    inputs = [*[item] * (item in study.columns), *_media(study), *study.model.expert_inputs]
    shown = list(dict.fromkeys(filter(None, inputs)))[: MAX_INPUTS - 2]
    rows = [
        [Cell(f"{study.number(row):,}"), *(data_cell(study, name, row) for name in shown), *cells]
        for row, cells in zip(columns["row"].tolist(), own.rows, strict=True)
    ]
    return Table(["row", *shown, *own.header], rows)


def _number_cell(name: str, value: Any) -> Cell:
    if name == "domain":
        return Cell(domain=value)
    if isinstance(value, float) and value == value and name not in ("group", "label"):
        if name == "p_value":
            return Cell("<0.001" if value < 0.001 else f"{value:.2g}")
        return Cell(f"{value:.4g}")
    return Cell(("yes" if value else "") if name == "spammer" else value_text(value))


def examples(study: Study) -> list[tuple[int, list[tuple[str, list[Cell]]], int]]:
    """For each task: its commonest labels with the rows that show them best, and how many labels are left."""
    classes, sample, media = study.model.classes, study.sample, _media(study)
    assert classes is not None
    codes = sample.y[:, 0].astype(int)
    fit = sample.expected[np.arange(len(codes)), codes]
    tasks = []
    for task in (d for d in domains_of(study.model) if d.n_rows):
        own = [classes.labels.index(label) for label in task.classes or []]
        counts = np.bincount(codes[sample.domain == task.domain], minlength=len(classes))
        shown = sorted(own, key=lambda code: -counts[code])[: max(MAX_LABELS // study.model.n_domains, 1)]
        labels = []
        for code in shown:
            rows = np.flatnonzero((sample.domain == task.domain) & (codes == code))
            best = sample.rows[rows[np.argsort(-fit[rows], kind="stable")]]
            cells = [data_cell(study, n, row) for n in list(media)[:1] for row in best[: EXAMPLES[media[n]]]]
            labels.append((as_text(classes.labels[code]), cells))
        tasks.append((task.domain, labels, len(own) - len(shown)))
    return tasks


def value_text(value: Any) -> str:
    if isinstance(value, float | np.floating) and value == value:
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value:.5g}"
    text = as_text(value)
    return text if len(text) <= MAX_LETTERS else f"{text[:MAX_LETTERS]}..."


def _media(study: Study) -> dict[str, str]:
    return {item.coder.name: item.kind for item in study.model.encoder.inputs if item.kind in EXAMPLES}


def data_cell(study: Study, name: str, row: int) -> Cell:
    values = study.columns[name]
    if _LONG_FRACTION.fullmatch(as_text(values[row])) and name != study.model.roles.group:
        return Cell(value_text(float(values[row])))
    if _media(study).get(name, "text") == "text":
        return Cell(value_text(values[row]))
    from PIL import Image

    source = str(values[row]) if images.is_path(values[row]) else f"row {study.number(row)}"
    coder: Any = next(item.coder for item in study.model.encoder.inputs if item.coder.name == name)
    try:
        image = images.fetch(values[row], hint(values, "folder"))
        picture = Image.fromarray(images.decode(image, levels=coder.levels))
    except OSError:
        return Cell("unreadable")
    picture.thumbnail(THUMBNAIL)
    picture.save(data := io.BytesIO(), "JPEG")
    return Cell(source, data_url("image/jpeg", data.getvalue()))


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{b64encode(data).decode()}"
