import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from deconfuse.cli import main
from deconfuse.experiments import NAMES, describe, runs, splits
from deconfuse.experiments.description import Setup
from deconfuse.experiments.tables import page
from deconfuse.tables.encoding.images import decode, fetch

FILES = {"mnist": "mnist", "fashion": "fashion", "shift": "fashion", "cifar100": "cifar", "gas": "gas"}


def reproduce(*arguments):
    return CliRunner().invoke(main, ["reproduce", *map(str, arguments)], catch_exceptions=False)


def thumbnails(images, backbone):
    return replace(images, x=np.array([decode(fetch(x, None), (2, 2)).ravel() / 255 for x in images.x])), []


@pytest.mark.parametrize("name", NAMES)
def test_each_experiment_runs_from_its_makers_files(name, makers, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(splits, "embedded", thumbnails)
    kind, out = FILES.get(name.split("-")[-1]), tmp_path / "out"
    folder = makers(kind) if kind else tmp_path
    result = reproduce(name, "--quick", "--data", folder, "--out", out)
    assert result.exit_code == 0, result.stderr
    assert result.stdout.strip() == (out / f"{name}-quick.md").read_text("utf-8").strip()
    assert "| deconfuse, K not given" in result.stdout

    experiment, trained = describe(name, Setup(folder, quick=True)), []
    text = page(experiment, runs.run_all(experiment, 1, out / "runs", trained.append), quick=False)
    assert not trained
    assert text.count("\n- **") == len(experiment.claims) > 0
    assert len(list(out.glob("*.png"))) == len(experiment.figures)


def test_the_drift_data_are_not_passed_off_as_the_papers(tmp_path):
    pytest.importorskip("torch")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 129))).add_prefix("f")
    table.assign(gas=[2, 5] * 40, concentration=table["f1"]).to_csv(tmp_path / "gas_drift.csv.gz")
    text = reproduce("osl-gas", "--quick", "--data", tmp_path, "--out", tmp_path).stdout
    assert "table 2 is not tested" in text
    assert "| Oracle" in text
    assert "[" not in text


def test_one_method_runs_alone(tmp_path):
    pytest.importorskip("torch")
    given = ("osl-curves", "--quick", "--seeds", 2, "--out", tmp_path, "--only")
    assert "MAML" not in reproduce(*given, "Vanilla").stdout
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert "no method 'vanila' here. Choose from ['Vanilla'," in reproduce(*given, "vanila").stderr


def test_an_interruption_says_how_to_go_on(tmp_path, monkeypatch):
    pytest.importorskip("torch")

    def interrupt(*given):
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "_run", interrupt)
    result = reproduce("osl-curves", "--out", tmp_path)
    assert result.exit_code == 130
    assert "the same command goes on" in result.stderr


def test_missing_data_exit_with_one_message(tmp_path):
    pytest.importorskip("torch")
    result = reproduce("osl-gas", "--data", tmp_path, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "archive.ics.uci.edu" in result.stderr
    assert not (tmp_path / "out").exists()


def command(blocked, *arguments):
    code = f"import sys; sys.modules[{blocked!r}] = None; from deconfuse.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, "reproduce", *arguments], capture_output=True, text=True
    )


def test_the_help_lists_the_experiments_without_importing_numpy():
    assert set(NAMES) <= set(command("numpy", "--help").stdout.split())


def test_without_torch_it_gives_the_install_command(tmp_path):
    result = command("torch", "osl-curves", "--out", tmp_path)
    assert result.returncode == 2
    assert "pip install 'deconfuse[torch]'" in result.stderr


def test_the_examples_of_the_manual_write_their_pages(follow, makers, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(splits, "embedded", thumbnails)
    follow("docs/reproduction.md", {"~/Downloads": f"{makers('fashion').as_posix()} --quick"})
    assert len(list((tmp_path / "reproduction").glob("osl-*.md"))) == 2
