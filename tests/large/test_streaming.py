import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deconfuse.cli import lines
from deconfuse.model.fitted import load

TEXTBOOK = "--n-domains 2 --expert linear --family gaussian --gate constant --random-effects none --tol 1e-13"
FIT = f"fit data --target y {TEXTBOOK} --no-report"


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def assert_same_table(a, b):
    pd.testing.assert_frame_equal(pd.read_csv(a), pd.read_csv(b), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("suffix", "roles"), [("parquet", "--group g"), ("csv", "--group g"), ("parquet", "--ignore g")]
)
def test_a_streamed_fit_writes_what_one_in_memory_does(frame, write_parts, shrink, run, suffix, roles):
    frame["w"] = np.arange(6000) % 4
    frame["g"] = frame.g.astype("Int64").mask(frame.index % 997 == 5) if suffix == "parquet" else frame.g
    frame.loc[[7, 4000], "y"] = np.nan
    frame.loc[[1001, 5002], ["x", "z", "y"]] = [[2, 0, 7.5], [2, 0, 8]]
    write_parts(frame, suffix)
    run(f"{FIT} {roles} --weight w --out held")
    shrink()
    run(f"{FIT} {roles} --weight w --out streamed")
    held, streamed = summary("held"), summary("streamed")
    for name in held:
        if name.startswith("n_") and name != "n_iter":
            assert streamed[name] == held[name], name
    for name in ("log_likelihood", "shares", "group_shares"):
        assert streamed[name] == pytest.approx(held[name], rel=1e-6)
    assert streamed["domains"][1]["mean"] == pytest.approx(held["domains"][1]["mean"], rel=1e-5)
    for name in ["assignments.csv", "misfits.csv"] + ["groups.csv"] * ("group" in roles):
        assert_same_table(f"held/{name}", f"streamed/{name}")


@pytest.mark.parametrize("kind", ["", "--kind regression --family ordinal"])
def test_targets_in_words_are_learned_and_none_is_one_of_them(frame, write_parts, shrink, run, kind):
    write_parts(frame.assign(y=np.array(["none", "mild", "severe"])[np.digitize(frame.y, [0, 2])]), "csv")
    command = f"fit data --target y --features x,z {kind} --n-domains 1 --expert linear --no-report --out"
    run(f"{command} held")
    shrink()
    run(f"{command} streamed")
    assert summary("streamed")["log_likelihood"] == pytest.approx(summary("held")["log_likelihood"], rel=0.03)


def test_labels_and_gaps_that_a_sample_lacks_reach_the_model(frame, write_parts, shrink, run):
    frame["shop"] = np.where(frame.g % 2, "north", "south")
    frame.loc[[4321, 5432], "shop"] = ["harbour", "airport"]
    frame["flag"] = (frame.index == 3333).astype(int)
    frame["z"] = frame.z.astype(object)
    frame.loc[[2222, 5555], "z"] = ["NA", "oops"]
    write_parts(frame, "csv")
    shrink()
    result = run(f"{FIT.replace('1e-13', '1e-5')} --group g --out run")
    names = load("run/model.safetensors").encoder.names
    assert {"shop=harbour", "shop=north", "shop=south", "flag", "z is missing"} <= set(names)
    assert "'oops' in row 5556" in result.stderr
    assert "2 gaps filled" in result.stderr
    assert "did not occur" not in result.stderr


@pytest.mark.parametrize("command", ["assign", "assign --summary", "predict", "predict --all --interval 0.9"])
def test_streamed_answers_are_those_in_memory(frame, write_parts, shrink, run, command):
    frame["note"] = np.resize(["=1+1", 'say "hi",\nthen go', "-5", ""], 6000)
    frame["g"] = np.where(frame.index < 3000, "Shop ", "shop ") + frame.g.astype(str)
    frame.loc[4500:, "y"] = np.nan
    write_parts(frame, "csv", count=2)
    run(f"{FIT} --group g --ignore note --out run")
    held = run(f"{command} run data").stdout
    shrink()
    assert_same_table(io.StringIO(held), io.StringIO(run(f"{command} run data").stdout))
    assert ("'=1+1" in held) != ("summary" in command)


def test_duckdb_writes_the_same_bytes_as_python(monkeypatch):
    own = {
        "float": np.array([7.0, np.nan, 1e-7, 0.1 + 0.2, -np.inf, 1e22]),
        "single": np.linspace(0, 1, 6, dtype=np.float32),
        "a' \"name": np.array(["=A1", None, "", 'a,"b"\r', "é\ud800", "-5"], object),
        "whole": np.arange(6) + 2**60,
    }
    added = {"flag": np.arange(6) > 2, "empty": np.full(6, None)}
    plain = lines.Delimited().part(own, added)
    monkeypatch.setattr(lines, "MANY_FLOATS", 1)
    assert lines.Delimited().part(own, added) == plain


def test_the_default_fit_finds_the_domains_and_reports_on_its_sample(frame, shrink, run):
    frame.to_csv("data.csv.gz", index=False)
    shrink()
    assert (
        "6,000 rows in 1,500 groups clearly follow 2"
        in run("fit data.csv.gz --target y --group g --out run").stdout
    )
    assert "come from a sample of 2,2" in Path("run/report.html").read_text()


def test_decimal_commas_and_dates_mean_the_same_in_every_shard(frame, shrink, run):
    frame["day"] = np.where(
        frame.index < 1000, "13/02/2024", np.where(frame.index % 2, "01/02/2024", "02/03/2024")
    )
    frame["size"] = np.where(frame.index % 2, "1.250", "2.500")
    frame.to_csv("data", sep=";", decimal=",", index=False)
    run(f"{FIT} --features x,z,day,size --out held")
    shrink()
    run(f"{FIT} --features x,z,day,size --out streamed")
    assert (
        load("streamed/model.safetensors").diagnostics.ranges
        == load("held/model.safetensors").diagnostics.ranges
    )
    assert_same_table("held/assignments.csv", "streamed/assignments.csv")


def test_a_classifier_says_that_it_was_fitted_on_a_sample(frame, write_parts, shrink, run):
    frame["y"] = np.where(frame.x > 0, "high", "low")
    frame.loc[5000, "y"] = "odd"
    write_parts(frame)
    shrink()
    result = run("fit data --target y --ignore g --n-domains 1 --expert linear --no-report --out run")
    assert "fitted on a sample of" in result.stdout
    assert summary("run")["n_rows"] == 6000


def test_a_bad_cell_is_named_by_its_row_in_the_whole_table(frame, write_parts, shrink, run):
    frame.loc[4999, "x"] = np.inf
    write_parts(frame)
    shrink()
    assert "in row 5000." in run(f"{FIT} --group g --out run", status=2).stderr
    assert not Path("run").exists()


def test_a_bad_cell_outside_the_sample_is_renumbered_once(frame, write_parts, shrink, run):
    frame["y"] = np.exp(frame.y / 3)
    frame.loc[700, "y"] = -1
    write_parts(frame)
    shrink()
    result = run("fit data --target y --ignore g --family gamma --n-domains 1 --out run", status=2)
    assert "has -1 in row 701." in result.stderr


def test_a_column_of_words_is_named_by_rows_of_the_whole_table(frame, write_parts, shrink, run):
    frame["z"] = ["01/02/2024", "25/02/2024"] * 3000
    frame.to_csv("first.csv", index=False)
    run("fit first.csv --target y --ignore g --n-domains 1 --expert linear --no-report --out run")
    frame["z"] = ["01/02/2024"] * 2000 + ["oops"] * 4000
    write_parts(frame, "csv")
    shrink()
    assert "'oops' in row 2001," in run("assign run data", status=2).stderr


def test_a_damaged_shard_is_named_and_nothing_is_written(frame, write_parts, shrink, run):
    write_parts(frame)
    damaged = Path("data/part.2.parquet")
    damaged.write_bytes(damaged.read_bytes()[:30] + bytes(30_000) + damaged.read_bytes()[30_030:])
    shrink()
    assert "part.2.parquet" in run(f"{FIT} --out run", status=2).stderr
    assert not Path("run").exists()


def test_results_may_not_land_among_the_data(frame, write_parts, run):
    write_parts(frame)
    assert "part of the data" in run(f"{FIT} --out data/run", status=2).stderr


def test_options_that_need_all_rows_say_so(frame, write_parts, shrink, run):
    write_parts(frame)
    shrink()
    assert "needs all of its rows" in run(f"{FIT} --group g --bootstrap 2 --out run").stderr
    assert "one machine" in run(f"{FIT} --bootstrap 2 --scheduler unused --out other", status=2).stderr


def test_the_scratch_folder_goes_when_the_command_is_terminated(frame, write_parts, scratch):
    write_parts(frame)
    script = f"""
import os, signal, sys, tempfile
from deconfuse.cli import main, opening
from deconfuse.large import shards
opening.is_large, tempfile.tempdir = bool, {str(scratch)!r}
shards._remarks = lambda found: os.kill(os.getpid(), signal.SIGTERM)
try:
    main({FIT!r}.split() + ["--out", "run"])
finally:
    print({{"dask", "torch", "sklearn"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 143, done.stderr
    assert done.stdout.endswith("set()\n")
    assert not list(scratch.iterdir())
    assert not Path("run").exists()


def test_cells_and_codes_that_look_like_numbers_keep_their_spelling(frame, shrink, run):
    frame["x"] = frame.x.map("{:.3f}0".format)
    frame["code"] = np.where(frame.index < 3000, np.resize(["250.10", "250.1"], 6000), "V45.1")
    frame.to_csv("data", index=False)
    shrink()
    run(f"{FIT.replace('1e-13', '1e-5')} --group g --out run")
    assert {"code=250.10", "code=V45.1"} <= set(load("run/model.safetensors").encoder.names)
    assigned, typed = run("assign run data"), Path("data").read_text().splitlines()
    assert "did not occur" not in assigned.stderr
    for written in (assigned.stdout, Path("run/assignments.csv").read_text()):
        assert [line.rsplit(",", 4)[0] for line in written.splitlines()] == typed


def test_the_order_of_dates_is_that_of_the_whole_column(frame, shrink, run):
    days = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(6000) // 200, "D"))
    frame["y"] += days.dt.day
    for name, spelling in {"european": "%d/%m/%Y", "american": "%m/%d/%Y"}.items():
        frame.assign(day=days.dt.strftime(spelling)).to_csv(f"{name}.csv", index=False)
    run(f"fit european.csv --target y --features x,z,day {TEXTBOOK} --no-report --out run")
    run("assign run american.csv --out held.csv")
    shrink()
    run("assign run american.csv --out streamed.csv")
    assert_same_table("held.csv", "streamed.csv")


@pytest.mark.parametrize("rows", [slice(0, 1999), slice(4000, None)])
def test_words_that_fill_a_piece_are_judged_against_the_whole_column(frame, shrink, run, rows):
    frame = frame.astype({"y": object})
    frame.loc[rows, "y"] = "pending"
    frame.to_csv("data.csv", index=False)
    frame.assign(x="unknown").to_csv("wrong.csv", index=False)
    shrink()
    run(f"fit data.csv --target y --kind regression --features x,z {TEXTBOOK} --no-report --out run")
    assert summary("run")["n_rows"] == 4000
    assert "2,000 cells without a number" in run("assign run data.csv --out out.csv").stderr
    assert "'x' must hold numbers" in run("assign run wrong.csv", status=2).stderr


def test_rare_codes_that_are_equal_as_numbers_reach_the_model(frame, shrink, run):
    frame["code"] = np.where(frame.z > 0, "007", "008")
    frame.loc[[2500, 3500, 4500], "code"] = ["7", "07", "0007"]
    frame.to_csv("data.csv", index=False)
    shrink()
    run(f"fit data.csv --target y --features x,code {TEXTBOOK} --no-report --out run")
    assert len(load("run/model.safetensors").encoder.names) == 5


def test_joined_files_may_each_begin_with_a_byte_order_mark(frame, shrink, run):
    halves = (half.to_csv(index=False).encode("utf-8-sig") for half in (frame[:3000], frame[3000:]))
    Path("data.csv").write_bytes(b"".join(halves))
    for out in ("held", "streamed"):
        result = run(f"fit data.csv --target y --group g {TEXTBOOK} --no-report --out {out}")
        assert "repeat of the header" in result.stderr
        assert len(pd.read_csv(f"{out}/assignments.csv")) == 6000
        shrink()


def test_sentinels_are_set_aside_whether_or_not_the_sample_has_them(frame, write_parts, shrink, run):
    frame.loc[7, "x"], frame.loc[[10, 3000, 5000], "y"] = 999999, -9999
    write_parts(frame)
    run(f"{FIT} --ignore g --out held")
    shrink()
    run(f"{FIT} --ignore g --out streamed")
    held, streamed = summary("held"), summary("streamed")
    assert (streamed["n_rows"], streamed["n_rows_without_weight"]) == (5996, 0)
    assert sorted(streamed["remarks"]) == sorted(held["remarks"])
    assert streamed["log_likelihood"] == pytest.approx(held["log_likelihood"], rel=1e-6)
    assert sorted(pd.read_csv("streamed/misfits.csv").row_number[:4]) == [8, 11, 3001, 5001]
