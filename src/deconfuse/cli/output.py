"""Results as CSV, beside the user's own cells, and where they may be written."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import TextIO

import numpy as np

from deconfuse.assignment import Assignment, Prediction
from deconfuse.cli.terminal import tell
from deconfuse.columns import Columns
from deconfuse.encoding.cells import as_text
from deconfuse.errors import InputError
from deconfuse.files import whole_file
from deconfuse.model import Model

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A dash for a gap, or a signed number with its marks, exponent, currency or unit.
_HARMLESS = re.compile(r"-+|[-+]|[-+][$£¥€₹]?[\d.,'\s]+(?:[eE][-+]?\d+)?\s*(?:[%$£¥€₹]|°?[^\W\d_]*)\s*|-inf")


def check_output(path: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse, before any work, a file that must not or cannot be written."""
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


def expected_columns(expected: np.ndarray, model: Model, suffix: str = "") -> Columns:
    targets = model.roles.target
    names = ["expected"] if len(targets) == 1 else [f"expected_{target}" for target in targets]
    columns = dict(zip(names, model.answers(expected).T, strict=True))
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


def write_csv(path: Path, own: Columns, added: Columns) -> None:
    """Write the user's columns and then ours, to a file or, for '-', to standard output."""
    names = [_free(name, own, added) for name in own]
    tell(
        f"The results have a column {old!r}, so the data's own is written as {new!r}."
        for old, new in zip(own, names, strict=True)
        if old != new
    )
    tell(
        f"Column {name!r} holds bytes, such as images, which have no place in a CSV file. It is left empty."
        for name, values in own.items()
        if values.dtype.kind == "O" and isinstance(next(filter(None, values), None), bytes | bytearray | dict)
    )
    columns = dict(zip(names, own.values(), strict=True)) | added
    if str(path) == "-":
        text = io.StringIO(newline="")
        _write(text, columns)
        sys.stdout.buffer.write(text.getvalue().encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
        return
    with (
        whole_file(path) as staged,
        staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        _write(file, columns)


def _free(name: str, own: Columns, added: Columns) -> str:
    new = name
    while new in added or (new != name and new in own):
        new += "_input"
    return new


def _write(file: TextIO, columns: Columns) -> None:
    # The writer quotes a carriage return in a cell only if its lines end in one, so drop it afterwards.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n")))
    writer.writerow(map(_inert, columns))
    writer.writerows(zip(*map(_texts, columns.values()), strict=True))


def _texts(values: np.ndarray) -> Iterable[str]:
    if values.dtype.kind == "b":
        return np.where(values, "true", "false").tolist()
    if values.dtype.kind != "O":
        return map(as_text, values.tolist())
    return (_inert(cell) if isinstance(cell, str) else "" for cell in values.tolist())


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula. Signed numbers need none."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text) else text
