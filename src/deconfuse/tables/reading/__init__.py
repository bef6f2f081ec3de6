"""From files, as people save them, to tables."""

from deconfuse.tables.reading.formats import read_table
from deconfuse.tables.reading.table import ReadOptions, Table

__all__ = ["ReadOptions", "Table", "read_table"]
