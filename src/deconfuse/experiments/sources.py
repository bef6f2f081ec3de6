"""Finding a data set's files: in the user's folder, in the cache, or where its makers publish it."""

import csv
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote
from urllib.request import urlopen

from deconfuse.core.errors import InputError
from deconfuse.core.files import whole_file
from deconfuse.tables.encoding.cache import cache_folder

T = TypeVar("T")

SILENT_SECONDS = 60  # a server that sends nothing for so long is given up
# What the standard library's readers, NumPy's and ours raise on a file that is not what its name says.
FAULTS = (OSError, EOFError, ValueError, LookupError, csv.Error, zlib.error, tarfile.TarError, zipfile.error)


class DamagedError(InputError):
    """A file that cannot be read. `Source.load` adds where to get it."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put any failure down to this file."""
    try:
        yield
    except FAULTS as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise DamagedError(f"{path} is damaged ({reason.rstrip('.')}).") from None


@dataclass(frozen=True)
class Source(Generic[T]):
    title: str
    page: str  # where a person gets it
    layouts: dict[tuple[str, ...], Callable[..., T]]  # files and their reader; the makers' own come first
    address: str | None = None  # of the first layout's files, if they may be fetched without signing in

    def load(self, folder: Path | None, notify: Callable[[str], None] = lambda notice: None) -> T:
        """Read the files from anywhere under `folder`. Only without one is anything downloaded."""
        names, paths = self._find(folder or self._download(notify))
        try:
            return self.layouts[names](*paths)
        except DamagedError as error:
            cure = f"Get it again from {self.page}" if folder else "Delete it to have it downloaded again"
            raise InputError(f"{error} {cure}.") from None

    def _find(self, folder: Path) -> tuple[tuple[str, ...], list[Path]]:
        found = {names: {name: _under(folder, name) for name in names} for names in self.layouts}
        for names, paths in found.items():
            if all(paths.values()):
                return names, list(filter(None, paths.values()))
        nearest = max(found.values(), key=lambda paths: sum(map(bool, paths.values())))
        missing = ", ".join(name for name, path in nearest.items() if not path)
        raise InputError(f"{folder} lacks {missing}, of {self.title}. {self._by_hand}")

    @property
    def _by_hand(self) -> str:
        return f"Get it from {self.page} and give its folder with --data."

    def _download(self, notify: Callable[[str], None]) -> Path:
        if self.address is None:
            raise InputError(f"{self.title} can be downloaded only after signing in. {self._by_hand}")
        folder = cache_folder() / "data"
        for name in next(iter(self.layouts)):
            if not (folder / name).exists():
                url = self.address + quote(name, safe="+")
                notify(f"Downloading {url} to {folder}")
                try:
                    _fetch(url, folder / name)
                except (OSError, HTTPException) as error:
                    raise InputError(f"Cannot download {url} ({error}). {self._by_hand}") from None
        return folder


def _under(folder: Path, name: str) -> Path | None:
    """The nearest file whose path ends in `name`, which may begin with the name of `folder` itself."""
    paths = [path for path in folder.absolute().rglob(Path(name).name) if path.match(name) and path.is_file()]
    return min(paths, key=lambda path: (len(path.parts), path), default=None)


def _fetch(url: str, path: Path) -> None:
    with urlopen(url, timeout=SILENT_SECONDS) as response, whole_file(path) as staged:
        with staged.open("wb") as file:
            shutil.copyfileobj(response, file)
        if response.length:  # reading in pieces ends quietly when the connection drops
            raise IncompleteRead(b"", response.length)
