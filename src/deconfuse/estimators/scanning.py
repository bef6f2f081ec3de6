"""`deconfuse.scan`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from deconfuse.analysis.scanning import scan as scanning
from deconfuse.core.checks import whole
from deconfuse.core.files import whole_file
from deconfuse.estimators.base import print_progress
from deconfuse.model.arguments import by_name
from deconfuse.model.storage import Location
from deconfuse.report.scan import findings_table, render_scan
from deconfuse.tables.columns import as_columns

if TYPE_CHECKING:
    import pandas as pd


def scan(
    X: Any,
    *,
    group_column: str | int | None = None,
    ignore: Sequence[str | int] = (),
    path: Location | None = None,
    n_jobs: int = -1,
    random_state: int = 0,
    verbose: int = 0,
) -> "pd.DataFrame":
    """Try each column of a table as the target, and list those that follow several functions.

    Parameters
    ----------
    X : array or table of shape (n, columns)
    group_column : str or int, optional
        Rows with the same value here share a domain.
    ignore : list of columns
        Neither targets nor inputs. They may still explain a finding.
    path : str or path, optional
        Where to write a page with a picture of each finding.
    n_jobs : int
        The number of processes; -1 is one for each core.
    random_state : int
    verbose : int
        1 prints the progress.

    Returns
    -------
    DataFrame of shape (findings, 8), the best first, and empty where nothing is found
        `target`, `n_domains`, `confidence` (that there are several), `gain` (in log evidence for each row),
        `features`, `same_split` (other targets that split the rows alike), `explained_by` (a column that
        already tells the domains), and the `command` that follows the finding up.
    """
    import pandas as pd

    columns = as_columns(X)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    group, *ignored = by_name([group_column, *ignore], list(columns))
    seed = whole("random_state", random_state, least=0)
    jobs = n_jobs if n_jobs == -1 else whole("n_jobs", n_jobs)
    found = scanning.scan(columns, group, ignored, seed, jobs, print_progress if verbose else None)
    if path is not None:
        with whole_file(path) as staged:
            staged.write_bytes(render_scan(found, ["DATA"]))
    return pd.DataFrame(findings_table(found, ["DATA"]))
