"""What the user sees while the command runs."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from deconfuse.core.notices import Notice
from deconfuse.core.settings import Progress

LINE_WIDTH = 100

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, so that a cell or a column's name cannot steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str, err: bool = False) -> None:
    """The work goes on if nobody listens, as after `| head` or when the terminal is gone."""
    if (stream := sys.stderr if err else sys.stdout) is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)
    except OSError:
        # Python would otherwise fail again on what is left in the buffer, as it exits.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def tell(notices: Iterable[Notice | str]) -> None:
    for notice in dict.fromkeys(map(str, notices)):
        say(f"Note: {notice}", err=True)


@contextmanager
def progress_bar(stage: str = "Encoding") -> Iterator[Progress | None]:
    """A bar on standard error that leaves no trace, if a person is there to see it."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(stage, total=1.0)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)
