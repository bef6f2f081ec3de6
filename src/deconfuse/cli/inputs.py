"""A file's columns as a model takes them."""

from pathlib import Path

import numpy as np

from deconfuse.cli.terminal import tell
from deconfuse.columns import Columns
from deconfuse.encoding import as_labels
from deconfuse.encoding.kinds import kind_of
from deconfuse.encoding.numbers import plain_numbers
from deconfuse.reading import ReadOptions, Table, read_table
from deconfuse.roles import Roles

MODEL_FILE = "model.safetensors"


def model_file(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path


def open_table(path: Path, options: ReadOptions) -> Table:
    table = read_table(path, options)
    tell(table.notices)
    return table


def typed_labels(values: np.ndarray) -> np.ndarray:
    """Labels that are all whole numbers become numbers, as Python would have been given them."""
    numbers = plain_numbers(values) if kind_of(values) == "number" else None
    return values if numbers is None or (numbers % 1 > 0).any() else numbers


def model_columns(table: Table, roles: Roles, quiet: bool = False) -> Columns:
    """The columns that have a role, under the model's names for them. The features must be there."""
    table.resolve(roles.features)
    columns = {name: table.columns[own] for name, _ in roles.listed() if (own := table.find(name))}
    if roles.group in columns and columns[roles.group].dtype.kind == "O":
        labels, notices = as_labels(roles.group, columns[roles.group])
        tell([] if quiet else notices)
        # In one case, so that a context file's ids meet the data's.
        columns[roles.group] = np.array([label and label.casefold() for label in labels], object)
    return columns
