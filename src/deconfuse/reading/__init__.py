"""From files, as people save them, to tables."""

from deconfuse.reading.formats import read_table
from deconfuse.reading.table import ReadOptions, Table

__all__ = ["ReadOptions", "Table", "read_table"]
