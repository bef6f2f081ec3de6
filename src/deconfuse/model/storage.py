"""Model files: a tree of JSON values and arrays in one safetensors file, which runs no code when read."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from deconfuse.core.errors import InputError
from deconfuse.core.files import whole_file

FORMAT_VERSION = 3

# One metadata entry holds everything: safetensors orders several at random, so equal models would differ.
_ENTRY = "deconfuse"
_ARRAY = "__array__"

Location = str | os.PathLike[str]


def write_tree(path: Location, tree: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(leaf: np.ndarray | np.generic) -> Any:
        if isinstance(leaf, np.generic):
            return leaf.item()
        name = str(len(arrays))
        # safetensors stores wrong values for an array that is not C-contiguous.
        arrays[name] = np.asarray(leaf, order="C")
        return {_ARRAY: name}

    state = json.dumps(tree, default=set_aside)
    entry = {"format_version": FORMAT_VERSION, "sha256": _checksum(state, arrays), "state": state}
    with whole_file(path) as staged:
        staged.write_bytes(safetensors.numpy.save(arrays, {_ENTRY: json.dumps(entry)}))


def read_tree(path: Location) -> dict[str, Any]:
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}. Give the path of a saved .safetensors file.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            entry = _entry(path, file.metadata() or {})
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = entry["sha256"] == _checksum(entry["state"], arrays)
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        intact = False
    if not intact:
        raise InputError(f"{path} is damaged, or is not a model file. Copy it again, or fit the model again.")
    return json.loads(entry["state"], object_hook=lambda node: arrays.get(node.get(_ARRAY), node))


def _entry(path: Location, metadata: dict[str, str]) -> dict[str, Any]:
    if _ENTRY not in metadata:
        raise InputError(f"{path} is not a deconfuse model. Give a file that deconfuse saved.")
    entry = json.loads(metadata[_ENTRY])
    if entry["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {entry['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Install a newer deconfuse."
        )
    return entry


def _checksum(state: str, arrays: dict[str, np.ndarray]) -> str:
    """safetensors checks only sizes, and a changed byte in an array would be a wrong prediction."""
    digest = hashlib.sha256(state.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
