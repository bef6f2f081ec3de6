import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from deconfuse.cli import main
from deconfuse.large import fitting, shards
from deconfuse.tables.reading import cutting


@pytest.fixture
def shrink(monkeypatch):
    """Call it, and a few thousand rows count as large."""

    def apply():
        for name, value in {"LARGE_CELLS": 9000, "PIECE_CELLS": 9000, "PIECE_BYTES": 40_000}.items():
            monkeypatch.setattr(cutting, name, value)
        monkeypatch.setattr(cutting, "SMALL_BYTES", 2000)
        monkeypatch.setattr(fitting, "SAMPLE_CELLS", 9000)
        monkeypatch.setattr(fitting, "MOST_ROWS", 1500)
        monkeypatch.setattr(fitting, "LEAST_ROWS", 1500)
        monkeypatch.setattr(shards, "SHARD_CELLS", 25_000)

    return apply


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The working folder is the test's own, and temporary files go to the one returned."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def run(scratch):
    def invoke(command, status=0):
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert not list(scratch.glob("deconfuse-*"))
        return result

    return invoke


@pytest.fixture
def frame():
    """Two lines. The four rows of a group lie 1,500 rows apart."""
    rng = np.random.default_rng(0)
    group, x, z = np.arange(6000) % 1500, rng.uniform(-2, 2, 6000), rng.normal(size=6000)
    y = np.where(group % 3 == 0, 2 - x, 2 * x + z) + rng.normal(0, 0.6, 6000)
    return pd.DataFrame({"g": group, "x": x, "z": z, "y": y})


@pytest.fixture
def write_parts(tmp_path):
    def write(table, suffix="parquet", count=3):
        (tmp_path / "data").mkdir()
        for number, rows in enumerate(np.array_split(np.arange(len(table)), count)):
            getattr(table.iloc[rows], f"to_{suffix}")(tmp_path / f"data/part.{number}.{suffix}", index=False)

    return write
