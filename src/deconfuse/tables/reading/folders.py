"""A folder as a table: of the tables in it, or of its files with one subfolder for each label."""

import os
import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import hinted, listing
from deconfuse.tables.encoding.images import is_image
from deconfuse.tables.reading.table import Table

_TABLE_FILE = re.compile(r".*\.(parquet|parq|pq|csv|tsv|jsonl|ndjson)(\.gz)?", re.IGNORECASE)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These keep deleted and replaced rows in their files, and a log that says which rows count.
_LOGS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def table_files(folder: Path) -> list[Path]:
    """The tables in a folder, part 2 before part 10. There are none where images or texts outnumber them."""
    files = _visible_files(folder)
    # Spark and its relatives keep logs and unfinished parts under names that start with an underscore.
    tables = [
        file
        for file in files
        if _TABLE_FILE.fullmatch(file.name)
        and not any(part.startswith("_") and "=" not in part for part in file.relative_to(folder).parts)
    ]
    if len(tables) < max(map(len, _examples(files))):
        return []
    _refuse_logged(folder, tables)
    return sorted(tables, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _refuse_logged(folder: Path, tables: list[Path]) -> None:
    top = folder.resolve()
    places = {top / place for file in tables for place in file.relative_to(folder).parents}
    while "=" in top.name or top.name == "data":  # a part of such a table is no safer
        places.add(top := top.parent)
    for place, (kind, log) in product(sorted(places), _LOGS.items()):
        if any(place.glob(log)):
            raise InputError(
                f"{place} is a table of {kind}, whose files may hold deleted rows. Export its live rows "
                "as plain Parquet, as Spark's df.write.parquet(...) or polars' df.write_parquet(...) do."
            )


def with_partitions(table: Table, file: Path, folder: Path) -> Table:
    """A subfolder called `year=2024` holds rows whose column `year` was left out of the files."""
    pairs = (map(unquote, part.split("=", 1)) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    added = {
        name: np.full(table.n_rows, None if value == _NO_PARTITION else value, object)
        for name, value in pairs
        if name not in table.columns
    }
    return replace(table, columns=table.columns | added)


def read_folder(folder: Path) -> Table:
    """The columns are `image` (paths) or `text`, whichever there are more files of, and `label`.

    A file outside the subfolders has no label.
    """
    files = _visible_files(folder)
    pictures, texts = _examples(files)
    kept = max(pictures, texts, key=len)
    if not kept:
        raise InputError(
            f"There are no tables, images or .txt files in the folder {folder}. "
            "Give a folder of Parquet or CSV files, or one with one subfolder of examples for each label."
        )
    if kept is pictures:
        columns = {"image": np.array([str(file) for file in kept], object)}
    else:
        contents = np.array([file.read_text("utf-8-sig", "replace") for file in kept], object)
        columns = {"text": hinted(contents, text=True)}
    places = [file.relative_to(folder).parts for file in kept]
    labels = [parts[0] if len(parts) > 1 else None for parts in places]
    if any(labels):
        columns["label"] = np.array(labels, object)
    others = sorted(map(str, set(files) - set(kept)))
    notice = Notice("Left out {count} file{s} of another kind: {}.", (listing(others),), len(others))
    return Table(str(folder), columns, [notice] if others else [])


def _examples(files: list[Path]) -> tuple[list[Path], list[Path]]:
    return [f for f in files if is_image(f)], [f for f in files if f.suffix.lower() == ".txt"]


def _visible_files(folder: Path) -> list[Path]:
    """Links to folders are followed only at the level of the labels, where they cannot loop."""
    files = [path for path in folder.iterdir() if not path.is_dir()]
    for top in filter(Path.is_dir, folder.iterdir()):
        files += [Path(parent, name) for parent, _, names in os.walk(top) for name in names]
    hidden = (".", "__MACOSX")
    return sorted(
        f for f in files if not any(part.startswith(hidden) for part in f.relative_to(folder).parts)
    )
