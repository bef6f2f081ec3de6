"""Writing a file or a folder whole or not at all."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deconfuse.core.errors import InputError

# Files are moved into place in moments, so a lock that lasts this long was left by a killed run.
LOCK_SECONDS = 10


@contextmanager
def whole_file(path: str | os.PathLike[str], overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block ends without an error."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # these are written to, never replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    with _staging(target.parent) as staging:
        yield staging / target.name
        _flush(staging / target.name)
        try:
            if not overwrite:
                target.touch(exist_ok=False)  # only one of several runs can
        except FileExistsError:
            raise InputError(_taken(path)) from None
        _replace(staging / target.name, target)


@contextmanager
def whole_folder(
    path: str | os.PathLike[str], replaces: Iterable[str] = (), overwrite: bool = True
) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `path` only if the block ends without an error.

    Files already in `path` stay, but for those written anew and those named in `replaces`. Without
    `overwrite` those stay too, and the new files are kept in a subfolder that the error names.
    """
    target = Path(path).resolve()
    with _staging(target if target.exists() else target.parent) as staging:
        yield staging
        written = {file.name for file in staging.iterdir()}
        for name in written:
            _flush(staging / name)
        if not target.exists():
            with suppress(OSError):  # another run may have made it this very moment
                staging.rename(target)
                return
        with _locked(target):
            if not overwrite and any((target / name).exists() for name in {*written, *replaces}):
                aside = staging.rename(target / staging.name.replace(".deconfuse", "other-run"))
                raise InputError(f"{_taken(path)} This run's results are kept in {aside}.")
            for name in written:
                _replace(staging / name, target / name)
            for name in set(replaces) - written:
                (target / name).unlink(missing_ok=True)


def _taken(path: str | os.PathLike[str]) -> str:
    return (
        f"Another run wrote {path} in the meantime. Pass --overwrite to replace it, or choose another --out."
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """One run at a time, so that a folder never gets some files of each."""
    lock, deadline = folder / ".deconfuse-lock", time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.02)
    try:
        yield
    finally:
        shutil.rmtree(lock, ignore_errors=True)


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
