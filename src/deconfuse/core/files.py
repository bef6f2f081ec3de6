"""Writing a file or a folder whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block ends without an error."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # these are written to, never replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    with _staging(target.parent) as staging:
        yield staging / target.name
        _flush(staging / target.name)
        _replace(staging / target.name, target)


@contextmanager
def whole_folder(path: str | os.PathLike[str], replaces: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `path` only if the block ends without an error.

    Files already in `path` stay, but for those written anew and those named in `replaces`.
    """
    target = Path(path).resolve()
    exists = target.exists()
    with _staging(target if exists else target.parent) as staging:
        yield staging
        written = list(staging.iterdir())
        for file in written:
            _flush(file)
        if not exists:
            staging.rename(target)
            return
        for file in written:
            _replace(file, target / file.name)
        for name in set(replaces) - {file.name for file in written}:
            (target / name).unlink(missing_ok=True)


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    # Beside the target, since a rename is atomic only within one file system.
    folder = parent / f".deconfuse-{secrets.token_hex(6)}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _flush(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())


def _replace(file: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, file)
    file.replace(target)
