"""Results as CSV, beside the user's own cells, and where they may be written."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from deconfuse.assignment import Assignment, Prediction
from deconfuse.cli.terminal import tell
from deconfuse.columns import Columns
from deconfuse.encoding.cells import as_text
from deconfuse.errors import InputError
from deconfuse.files import whole_file
from deconfuse.large.writing import csv_rows
from deconfuse.model import Model
from deconfuse.reading.folders import table_files

# Python takes longer to write this many floats than DuckDB takes to start and write them.
MANY_FLOATS = 200_000

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A dash for a gap, or a signed number with its marks, exponent, currency or unit.
_HARMLESS = re.compile(r"-+|[-+]|[-+][$£¥€₹]?[\d.,'\s]+(?:[eE][-+]?\d+)?\s*(?:[%$£¥€₹]|°?[^\W\d_]*)\s*|-inf")


def check_output(path: Path, inputs: Sequence[Path | None], overwrite: bool) -> None:
    """Refuse, before any work, a file that must not or cannot be written."""
    for source in filter(None, inputs):
        if source.is_dir() and path.resolve().is_relative_to(source.resolve()) and table_files(source):
            raise InputError(f"{path} would become part of the data in {source}. Choose an --out outside it.")
    if path.is_file():
        if any(source and source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input of this command, and would be lost. Choose another --out.")
        if not overwrite:
            raise InputError(
                f"{path} already exists. Pass --overwrite to replace it, or choose another --out."
            )
    nearest = next(place for place in (path, *path.resolve().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {path}: {nearest} is in the way or read-only. Choose another --out.")


def expected_names(model: Model) -> list[str]:
    targets = model.roles.target
    return ["expected"] if len(targets) == 1 else [f"expected_{target}" for target in targets]


def expected_columns(expected: np.ndarray, model: Model, suffix: str = "") -> Columns:
    columns = dict(zip(expected_names(model), model.answers(expected).T, strict=True))
    if model.classes is not None:
        columns["expected_probability"] = expected.max(axis=1)
    return {name + suffix: values for name, values in columns.items()}


def interval_columns(bounds: np.ndarray, model: Model, suffix: str = "") -> Columns:
    """`bounds` is (rows, targets, 2)."""
    targets = [""] if len(model.roles.target) == 1 else [f"_{target}" for target in model.roles.target]
    return {
        f"{side}{target}{suffix}": bounds[:, t, end]
        for t, target in enumerate(targets)
        for end, side in enumerate(("lower", "upper"))
    }


def prediction_columns(found: Prediction, model: Model) -> Columns:
    columns = {"domain": found.domain, "domain_probability": found.domain_probability}
    return columns | expected_columns(found.expected, model)


def assignment_columns(found: Assignment, model: Model) -> Columns:
    return prediction_columns(found, model) | {"fits_no_domain": found.fits_no_domain}


class Lines(NamedTuple):
    """Some rows as CSV: the user's columns and then ours."""

    header: bytes
    body: bytes
    notices: list[str]

    @classmethod
    def of(cls, own: Columns, added: Columns) -> Self:
        names = [_free(name, own, added) for name in own]
        notices = [
            f"The results have a column {old!r}, so the data's own is written as {new!r}."
            for old, new in zip(own, names, strict=True)
            if old != new
        ] + [
            f"Column {name!r} holds bytes, such as images, which have no place in CSV. It is left empty."
            for name, values in own.items()
            if values.dtype.kind == "O"
            and isinstance(next(filter(None, values), None), bytes | bytearray | dict)
        ]
        header = _lines([[_inert(name) for name in (*names, *added)]])
        return cls(header, _body([*own.values(), *added.values()]), notices)

    def write(self, file: BinaryIO, with_header: bool) -> None:
        if with_header:
            tell(self.notices)
            file.write(self.header)
        file.write(self.body)


def write_csv(path: Path, own: Columns, added: Columns) -> None:
    write_lines(path, [Lines.of(own, added)])


def write_lines(path: Path, parts: Iterable[Lines]) -> None:
    """To a file or, for '-', to standard output."""
    with ExitStack() as stack:
        file = sys.stdout.buffer
        if str(path) != "-":
            file = stack.enter_context(stack.enter_context(whole_file(path)).open("wb"))
        for number, lines in enumerate(parts):
            lines.write(file, with_header=not number)
        file.flush()


def _free(name: str, own: Columns, added: Columns) -> str:
    new = name
    while new in added or (new != name and new in own):
        new += "_input"
    return new


def _body(columns: list[np.ndarray]) -> bytes:
    if sum(len(values) for values in columns if values.dtype.kind == "f") < MANY_FLOATS:
        return _lines(zip(*map(_texts, columns), strict=True))
    return csv_rows([list(_texts(values)) if values.dtype.kind == "O" else values for values in columns])


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    # The writer quotes a carriage return in a cell only if its lines end in one, so drop it afterwards.
    text = io.StringIO(newline="")
    csv.writer(SimpleNamespace(write=lambda line: text.write(line[:-2] + "\n"))).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _texts(values: np.ndarray) -> Iterable[str]:
    if values.dtype.kind == "b":
        return np.where(values, "true", "false").tolist()
    if values.dtype.kind != "O":
        return map(str if values.dtype.kind == "i" else as_text, values.tolist())
    return (_inert(cell) if isinstance(cell, str) else "" for cell in values.tolist())


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula. Signed numbers need none."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text) else text
