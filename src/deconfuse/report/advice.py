"""What to do after a fit."""

import shlex
from pathlib import Path

from deconfuse.model.fitted import Model


def advice(model: Model) -> str:
    """In Python."""
    if model.n_domains == 1:
        return "Next: predict(X) answers for new rows, and misfits(X, y) lists likely errors in the target."
    return (
        "Next: labels_ has each row's domain, explain(other_columns) looks for what the domains are, and "
        "predict(X, context=(X_seen, y_seen)) answers with the right one."
    )


def advice_on_files(model: Model, folder: Path, rows: str, report: bool, wide: str | None) -> str:
    """After the command, which has written each row's domain to the file `rows` in the `folder`."""
    look = f"Open {folder / 'report.html'} for the pictures. " * report
    look += f"{folder / rows} has each row's domain. " * (model.n_domains > 1)
    flag = "" if wide is None else " --wide" + f" {shlex.quote(wide)}" * bool(wide)
    return f"Next: {look}For new rows, run: deconfuse predict {shlex.quote(str(folder))} NEW_DATA{flag}"
