"""The pictures that the command writes do not depend on how the user has set matplotlib up."""

import os
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from click.testing import CliRunner

from deconfuse.cli import main

FIT = "fit data.csv --target y --n-domains 1 --expert linear --out run --overwrite"
OWN_STYLE = {"text.usetex": True, "svg.image_inline": False, "savefig.bbox": "tight", "text.color": "white"}


def write_data():
    np.savetxt("data.csv", np.random.default_rng(0).random((60, 2)), "%.3f", ",", header="x,y", comments="")


def test_the_backend_of_a_notebook_does_not_cost_the_report(tmp_path, monkeypatch):
    source = os.pathsep.join(map(os.path.abspath, sys.path))
    monkeypatch.chdir(tmp_path)
    write_data()
    # What a kernel exports, where its package is in another environment.
    environment = os.environ | {"MPLBACKEND": "inline_elsewhere", "PYTHONPATH": source}
    subprocess.run([sys.executable, "-m", "deconfuse", *FIT.split()], env=environment, check=True)
    assert "image/svg+xml" in Path("run/report.html").read_text("utf-8")


def test_a_style_of_the_user_changes_neither_the_demo_nor_the_report(tmp_path, monkeypatch):
    def pictures():
        for command in (FIT, "demo --overwrite"):
            assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
        return Path("run/report.html").read_bytes(), Path("deconfuse-demo.png").read_bytes()

    monkeypatch.chdir(tmp_path)
    write_data()
    expected = pictures()
    with matplotlib.rc_context(OWN_STYLE):
        assert pictures() == expected
        assert matplotlib.rcParams["text.usetex"]


def test_a_style_of_the_user_does_not_change_the_figures_of_an_experiment(tmp_path):
    def pictures():
        words = ["reproduce", "osl-curves", "--quick", "--out", str(tmp_path)]
        assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
        return [path.read_bytes() for path in sorted(tmp_path.glob("*.png"))]

    pytest.importorskip("torch")
    assert (expected := pictures())
    with matplotlib.rc_context(OWN_STYLE):
        assert pictures() == expected
