import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

from deconfuse import InputError
from deconfuse.model import storage


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    storage.write_tree(path, {"values": np.arange(4.0), "level": 1.5})
    return path


def test_a_tree_comes_back_as_it_was(path):
    matrix = np.arange(6.0).reshape(2, 3)
    arrays = [matrix.T, matrix[:, ::2], matrix > 2, np.array(1.5), np.empty((0, 3)), np.arange(3)]
    plain = {"none": None, "text": "größe", "far": float("inf"), "third": 1 / 3}
    storage.write_tree(path, {"deep": [{"arrays": arrays}], "scalar": np.int64(2), **plain})

    tree = storage.read_tree(path)
    for got, expected in zip(tree.pop("deep")[0]["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert tree == {"scalar": 2, **plain}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-3],
        lambda data: data[:-1] + b"\x01",
        lambda data: data.replace(b"1.5", b"2.5"),
        lambda data: data.replace(b"F64", b"I64"),
        lambda data: data.replace(b"sha256", b"sha257"),
        lambda data: pickle.dumps({"model": 1}),
    ],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        storage.read_tree(path)


def test_a_foreign_file_is_refused(path):
    save_file({"weight": np.zeros(2)}, path)
    with pytest.raises(InputError, match="is not a deconfuse model"):
        storage.read_tree(path)


def test_a_newer_file_is_refused(path):
    save_file({}, path, {"deconfuse": json.dumps({"format_version": storage.FORMAT_VERSION + 1})})
    with pytest.raises(InputError, match="Install a newer deconfuse"):
        storage.read_tree(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no model file at .*absent"):
        storage.read_tree(tmp_path / "absent")


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        storage.write_tree(path, {"level": 2})
    assert storage.read_tree(path)["level"] == 1.5
    assert list(path.parent.iterdir()) == [path]
