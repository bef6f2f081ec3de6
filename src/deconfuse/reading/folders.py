"""A folder with one subfolder for each label, as a table."""

import os
from pathlib import Path

import numpy as np

from deconfuse.columns import counted, hinted, listing
from deconfuse.encoding.images import is_image
from deconfuse.errors import InputError
from deconfuse.reading.table import Table


def read_folder(folder: Path) -> Table:
    """The columns are `image` (paths) or `text`, whichever there are more files of, and `label`.

    A file outside the subfolders has no label.
    """
    files = _visible_files(folder)
    pictures = [file for file in files if is_image(file)]
    texts = [file for file in files if file.suffix.lower() == ".txt"]
    kept = max(pictures, texts, key=len)
    if not kept:
        raise InputError(
            f"There are no images or .txt files in the folder {folder}. "
            "Give a table, or a folder with one subfolder of them for each label."
        )
    if kept is pictures:
        columns = {"image": np.array([str(file) for file in kept], object)}
    else:
        contents = np.array([file.read_text("utf-8-sig", "replace") for file in kept], object)
        columns = {"text": hinted(contents, text=True)}
    places = [file.relative_to(folder).parts for file in kept]
    labels = [parts[0] if len(parts) > 1 else None for parts in places]
    if any(labels):
        columns["label"] = np.array(labels, object)
    others = sorted(map(str, set(files) - set(kept)))
    notice = f"Left out {counted(len(others), 'file')} of another kind: {listing(others)}."
    return Table(str(folder), columns, [notice] if others else [])


def _visible_files(folder: Path) -> list[Path]:
    """Links to folders are followed only at the level of the labels, where they cannot loop."""
    files = [path for path in folder.iterdir() if not path.is_dir()]
    for top in filter(Path.is_dir, folder.iterdir()):
        files += [Path(parent, name) for parent, _, names in os.walk(top) for name in names]
    hidden = (".", "__MACOSX")
    return sorted(
        f for f in files if not any(part.startswith(hidden) for part in f.relative_to(folder).parts)
    )
