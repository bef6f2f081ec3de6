import csv
import errno
import io
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from deconfuse.cli import main

FIT = "fit data.csv --target y --group pair --n-domains 2 --expert linear --family gaussian --gate constant"
FIT += " --no-report"
NEW = "pair,x\n007,0\n008,0\n"


def two_lines():
    """Pairs of rows: two in three on y = 2x + 1, the others on y = 4 - x."""
    rng = np.random.default_rng(0)
    pair, x = np.arange(120) // 2, rng.uniform(-2, 2, 120)
    y = np.where(pair % 3 == 0, 4 - x, 2 * x + 1) + rng.normal(0, 0.05, 120)
    lines = [f"{i + 1},{pair[i]:03},{x[i]:.3f},{y[i]:.3f}" for i in range(120)]
    return "\n".join(["row,pair,x,y", *lines, "121,000,0.500,", ""])


def run(command, stdin=None, status=0):
    result = CliRunner().invoke(main, shlex.split(command), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(text):
    header, *rows = csv.reader(io.StringIO(text))
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def numbers(cells):
    return pytest.approx([float(cell) for cell in cells], abs=0.1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(two_lines())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    run(f"{FIT.replace('data.csv', '-')} --out {out}", two_lines())
    return out


def test_fit_with_defaults_reports_roles_and_writes_every_row():
    printed = run("fit data.csv --target y --group pair --out run").stdout
    for line in ("target: y", "feature (number): x", "group: pair", "left out (row number or id): row"):
        assert line in printed
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["finding"] in printed
    page = Path("run/report.html").read_text("utf-8")
    assert f"<h1>{summary['finding']}</h1>" in page
    assert "deconfuse fit data.csv --target y --group pair --out run" in page
    assert (summary["n_domains"], summary["n_rows"]) == (2, 120)
    assert summary["shares"] == pytest.approx([2 / 3, 1 / 3], abs=0.02)

    rows, own = table(Path("run/assignments.csv").read_text()), table(two_lines())
    assert list(rows) == [*own, "domain", "domain_probability", "expected", "fits_no_domain"]
    assert {name: rows[name] for name in own} == own
    assert rows["domain"] == tuple(str(int(int(pair) % 3 == 0)) for pair in own["pair"])
    assert numbers(rows["expected"][-1:]) == [3.5]
    groups = table(Path("run/groups.csv").read_text())
    assert [groups[name][:2] for name in ("pair", "n_rows", "domain")] == [
        ("000", "001"),
        ("3", "2"),
        ("1", "0"),
    ]


def test_assign_repeats_the_fit_s_assignments(model):
    run(f"assign {model}/model.safetensors data.csv --out again.csv")
    assert Path("again.csv").read_text() == (model / "assignments.csv").read_text()


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (NEW, "", [1, 1]),
        (NEW, "--domain 1", [4, 4]),
        (NEW, "--context context.csv", [1, 4]),
        ("X ;Pair\n0,5;a\n", "", [2]),
        ("pair,x,y\na,-1,5\nA ,0,\nb,0,\n", "", [5, 4, 1]),
        ("who,x,y\na,-1,5\na,0,\n", "--group who", [5, 4]),
        ("x,y\n-1,5\n", "", [-1]),
    ],
)
def test_predict(model, data, options, expected):
    Path("context.csv").write_text("pair,x,y\n008,-1,5\n")
    assert numbers(table(run(f"predict {model} - {options}", data).stdout)["expected"]) == expected


def test_predict_all_gives_every_domain(model):
    rows = table(run(f"predict {model} - --all", NEW).stdout)
    assert numbers(rows["expected_0"] + rows["expected_1"]) == [1, 1, 4, 4]
    assert numbers(rows["domain_probability_0"]) == [2 / 3, 2 / 3]


def test_two_targets_get_a_column_each():
    rows = table(two_lines())
    lines = [f"{x},{y},{y and -2 * float(y)}" for x, y in zip(rows["x"], rows["y"], strict=True)]
    run("fit - --target y,z --n-domains 1 --expert linear --out run", "\n".join(["x,y,z", *lines]))
    found = table(Path("run/assignments.csv").read_text())
    assert numbers(found["expected_z"]) == [-2 * float(y) for y in found["expected_y"]]


@pytest.mark.parametrize(
    ("command", "stdin", "message"),
    [
        ("fit data.csv --target pairs", None, "'pairs' is not in data.csv. Did you mean 'pair'?"),
        ("fit data.csv --target y --features x,y", None, "as the target and as a feature"),
        ("fit data.csv --target y --ignore y", None, "also in --ignore"),
        ("fit data.csv --target y --n-domains many", None, "a range such as 1-5"),
        ("fit data.csv --target y --n-domains 99", None, "from 1 to 32"),
        ("fit absent.csv --target y", None, "does not exist"),
        ("fit - --target y", "x,y\n", "no rows"),
        ("fit - --target y", "x,y\n1,2\ninf,3\n", "'x' has an infinite value (inf) in row 2"),
        ("fit - --target y --kind regression", "x,y\n1,a\n2,b\n", "must hold numbers"),
        ("fit - --target y", "x,y\n1/2/2024,1\n3/2/2024,2\n", "--date-order"),
        ("assign {model} -", NEW, "'y' is not in standard input"),
        ("predict {model} -", "z\n1\n", "'x' is not in standard input"),
        ("predict {model} - --domain 2", NEW, "no domain 2"),
        ("predict {model} - --domain 0 --all", NEW, "only one of"),
        ("predict data.csv data.csv", None, "not a model file"),
        ("demo", None, ".png"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_no_output(model, command, stdin, message):
    result = run(f"{command.format(model=model)} --out out", stdin, status=2)
    assert message in result.stderr
    assert result.stderr.count("Error:") == 1
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_an_earlier_run_is_replaced_only_when_asked():
    Path("run").mkdir()
    for name in ("groups.csv", "report.html", "notes.txt"):
        Path("run", name).write_text("old")
    command = "fit data.csv --target y --features x --n-domains 1 --expert linear --no-report --out run"
    assert "--overwrite" in run(command, status=2).stderr
    run(f"{command} --overwrite")
    assert not Path("run/groups.csv").exists()
    assert not Path("run/report.html").exists()
    assert Path("run/notes.txt").read_text() == "old"


def test_an_input_is_never_replaced(model):
    Path("data.csv").rename("assignments.csv")
    for command in (
        "fit assignments.csv --target y --out .",
        f"assign {model} assignments.csv --out assignments.csv",
    ):
        assert "is an input" in run(f"{command} --overwrite", status=2).stderr
    assert Path("assignments.csv").read_text() == two_lines()


def test_a_full_disk_leaves_the_earlier_run(monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("run").mkdir()
    Path("run/model.safetensors").write_text("old")
    monkeypatch.setattr("deconfuse.cli.fitting.write_table", full)
    assert "No space left" in run(f"{FIT} --out run --overwrite", status=1).stderr
    assert [path.read_text() for path in Path("run").iterdir()] == ["old"]


def test_the_slower_of_two_runs_leaves_the_other_s_results_and_keeps_its_own(monkeypatch):
    def quicker_run(*args):
        monkeypatch.setattr("deconfuse.cli.fitting._show_roles", lambda *args: None)
        run(f"{FIT} --n-domains 1 --out run")

    monkeypatch.setattr("deconfuse.cli.fitting._show_roles", quicker_run)
    assert "are kept in" in run(f"{FIT} --out run", status=2).stderr
    summaries = [Path("run/summary.json"), *Path("run").glob("other-run-*/summary.json")]
    assert [json.loads(path.read_text())["n_domains"] for path in summaries] == [1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("redirection", ["", "2>&1", ">&- 2>&-"])
def test_a_fit_goes_on_when_nobody_listens(redirection):
    Path("data.csv").write_text("A title, which gets a note\n" + two_lines())
    reader, writer = os.pipe()
    os.close(reader)
    command = f"{shlex.quote(sys.executable)} -m deconfuse {FIT} --out run {redirection}"
    with open(writer, "wb") as closed:
        assert subprocess.run(command, shell=True, stdout=closed).returncode == 0
    assert json.loads(Path("run/summary.json").read_text())["n_rows"] == 120


def stopped(arguments, where, how):
    """Run the command in a process of its own, which gets a signal on reaching the function `where`."""
    script = f"""
import os, signal, sys
from deconfuse.cli import main

def watch(frame, event, arg):
    if event == "call" and frame.f_code.co_name == {where!r}:
        sys.setprofile(None)
        os.kill(os.getpid(), {int(how)})

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setprofile(watch)
main()
"""
    return subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_kill_leaves_the_earlier_model(model):
    Path("run").mkdir()
    Path("run/model.safetensors").write_bytes(old := (model / "model.safetensors").read_bytes())
    result = stopped(f"{FIT} --n-domains 1 --out run --overwrite", "write_table", signal.SIGKILL)
    assert result.returncode == -signal.SIGKILL
    assert Path("run/model.safetensors").read_bytes() == old


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    ("where", "kept"), [("read_table", False), ("polish", True), ("explain", True), ("write_table", True)]
)
def test_ctrl_c_keeps_the_best_fit_so_far_and_says_so(where, kept):
    result = stopped(f"{FIT} --report --out run", where, signal.SIGINT)
    assert result.returncode == 130
    assert ("best fit so far is saved" if kept else "No file was written") in result.stderr
    assert Path("run").exists() == kept
    assert Path("run/report.html").exists() == (where in ("polish", "write_table"))
    if kept:
        assert numbers(table(run("predict run - --domain 1", NEW).stdout)["expected"]) == [4, 4]


def test_a_report_that_fails_does_not_cost_the_fit(monkeypatch):
    monkeypatch.setattr("deconfuse.report.plot.new_axes", None)
    assert "saved without a report" in run(f"{FIT} --report --out run").stderr
    assert Path("run/model.safetensors").exists()


def test_a_file_s_name_is_not_sql():
    pd.read_csv("data.csv").to_parquet("it's; -- *.parquet")
    run(FIT.replace("data.csv", '"it\'s; -- *.parquet"') + " --out run")
    assert json.loads(Path("run/summary.json").read_text())["n_rows"] == 120


def test_images_are_fitted_from_a_folder_or_a_table_and_a_misfit_is_named():
    pytest.importorskip("torch")
    from PIL import Image

    levels = np.random.default_rng(0).integers(50, size=100) + 200 * (np.arange(100) % 2)
    paths = [Path("photos", "light" if i % 2 else "dark", f"{i}.png") for i in range(100)]
    for path, level in zip(paths, levels, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8, 3), level, np.uint8)).save(path)
    options = "--solver osl --expert linear --n-domains 1 --n-init 1 --max-iter 40 --overwrite --out run"
    run(f"fit photos --target label {options}")
    assert Path("run/report.html").read_text("utf-8").count("data:image/jpeg") >= 10
    found = table(run("predict run photos").stdout)
    assert found["expected"] == found["label"]

    pd.DataFrame({"photo": paths, "level": [900, *levels[1:]]}).to_csv("levels.csv", index=False)
    assert f"row 1 ({paths[0]}): level is 900" in run(f"fit levels.csv --target level {options}").stdout
    assert f'alt="{paths[0]}"' in Path("run/report.html").read_text("utf-8")


def test_names_reach_the_terminal_as_text():
    Path("data.csv").write_text(two_lines().replace("row", "[red]\x1b[2J"))
    assert "[red]\\x1b[2J" in run(f"{FIT} --out run").stdout


def test_demo_recovers_the_curves_and_spares_an_earlier_picture():
    Path("deconfuse-demo.png").write_text("old")
    assert "3 different functions" in run("demo").stdout
    assert Path("deconfuse-demo-2.png").read_bytes().startswith(b"\x89PNG")
    assert Path("deconfuse-demo.png").read_text() == "old"


@pytest.mark.parametrize(
    ("command", "also_unneeded"),
    [
        ("--help", {"numpy", "scipy", "rich"}),
        ("predict {model} data.csv", {"scipy", "duckdb", "narwhals"}),
        (f"{FIT} --out run", set()),
    ],
)
def test_the_command_imports_only_what_it_needs(model, command, also_unneeded):
    arguments = [sys.executable, "-X", "importtime", "-m", "deconfuse", *command.format(model=model).split()]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & ({"sklearn", "pandas", "pyarrow", "torch", "matplotlib", "jinja2"} | also_unneeded)
