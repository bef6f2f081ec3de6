"""What is found for some whole groups of a table, whether or not they are all of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from deconfuse.core.notices import Notice
from deconfuse.tables.columns import Columns


class Answer(NamedTuple):
    columns: Columns  # an entry for each row
    notices: Sequence[Notice]
    totals: Any = None
