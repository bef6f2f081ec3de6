"""Wide tables of visits, for Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from deconfuse.tables.columns import as_columns
from deconfuse.tables.visits import to_long

if TYPE_CHECKING:
    import pandas as pd


def wide_to_long(
    table: Any,
    visits: str | Sequence[str] = (),
    subject: str | None = None,
    times: Sequence[float] | None = None,
) -> "pd.DataFrame":
    """Turn a table with a column for each visit into one with a row for each visit. Missed visits get none.

    Parameters
    ----------
    table : table of shape (subjects, columns)
    visits : str or list of str, optional
        The stem that the visits' names share, such as "bdi" for `bdi.pre` and `bdi.2m`; several stems; or the
        columns themselves. By default, every stem that has several visits.
    subject : str, optional
        The column of ids. By default a new one, `subject`, counts the rows from 1.
    times : list of float, optional
        One for each of the listed columns. By default, the numbers in their names, with 0 for "pre" or
        "baseline"; or else 0, 1, 2 and so on.

    Returns
    -------
    DataFrame
        The subject, the other columns, `time`, and a column for each stem. A `time` of the table's own
        becomes `time_input`. Later visits that are not listed are left out.
    """
    import pandas as pd

    named = [visits] if isinstance(visits, str) else list(map(str, visits))
    return pd.DataFrame(to_long(as_columns(table), named, subject, times).columns)
