"""The figures of docs/benchmarks/large.md.

python benchmarks/large.py memory [--rows N ...] [--csv] [--ungrouped] [--assign] [--expert smooth]
python benchmarks/large.py cluster [--rows N]
python benchmarks/large.py scaling [--rows N]
"""

import argparse
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np

INPUTS, DOMAINS, GROUP_ROWS, FILES = 8, 4, 10, 10
FEATURES = [f"x{i}" for i in range(INPUTS)]


def write_planes(folder, rows, suffix="parquet"):
    """Ten columns: four noisy planes in eight inputs, and groups of ten with one row in each file."""
    folder.mkdir()
    slopes = np.random.default_rng(0).normal(size=(DOMAINS, INPUTS + 1))
    planes = [" + ".join(f"{b} * {x}" for b, x in zip(row, [*FEATURES, "1"], strict=True)) for row in slopes]
    inputs = ", ".join(f"4 * random() - 2 AS {x}" for x in FEATURES)
    noise = "0.5 * sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
    domain = "[1, 1, 1, 1, 2, 2, 2, 3, 3, 4][g % 10 + 1]"
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false; SELECT setseed(0)")
        for part in range(FILES):
            table = f"SELECT range AS g, {inputs} FROM range({rows // GROUP_ROWS})"
            query = f"SELECT *, [{', '.join(planes)}][{domain}] + {noise} AS y FROM ({table})"
            database.execute(f"COPY ({query}) TO ?", [str(folder / f"part-{part}.{suffix}")])


def size_of(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # scratch files come and go
                total += Path(parent, name).stat().st_size
    return total


def command(scratch, *arguments):
    """Run the command, and measure its time, peak memory and scratch space."""
    scratch.mkdir(exist_ok=True)
    start, disk, pid = time.perf_counter(), 0, 0
    line = [sys.executable, "-m", "deconfuse", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(scratch)})
    while not pid:
        time.sleep(0.5)
        disk = max(disk, size_of(scratch))
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
    process.returncode = status
    assert not status
    assert not any(scratch.iterdir())
    return (
        f"{time.perf_counter() - start:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, "
        f"peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB, scratch {disk / 1e9:.1f} GB"
    )


def memory(given):
    for rows in given.rows or [5_000_000, 50_000_000]:
        with tempfile.TemporaryDirectory() as name:
            data, out, scratch = (Path(name, part) for part in ("data", "run", "scratch"))
            write_planes(data, rows, "csv" if given.csv else "parquet")
            roles = ["--ignore" if given.ungrouped else "--group", "g", "--target", "y"]
            cost = command(scratch, "fit", data, *roles, "--expert", given.expert, "--out", out)
            found = json.loads((out / "summary.json").read_text())
            print(f"{found['n_rows']:,} rows, {size_of(data) / 1e9:.1f} GB: fit {cost}")
            shares, written = np.round(found["shares"], 4), size_of(out) / 1e9
            print(f"  shares {shares}, {found['n_iter']} passes, {written:.1f} GB written")
            if given.assign:
                print(f"  assign {command(scratch, 'assign', out, data)}")


@contextmanager
def workers(count):
    from distributed import Client

    with Client(n_workers=count, threads_per_worker=1, dashboard_address=None, silence_logs=50) as client:
        yield client


@contextmanager
def watched(on_pass):
    """Call `on_pass(source, function, run)` in place of each pass over all rows."""
    from deconfuse.large.fitting import Encoded

    plain = Encoded.map_sum
    Encoded.map_sum = lambda source, function: on_pass(source, function, lambda: plain(source, function))
    try:
        yield
    finally:
        Encoded.map_sum = plain


def fitted(data, expert):
    import dask.dataframe as dd

    from deconfuse import MixtureRegressor

    table = dd.read_parquet(data)
    mixture = MixtureRegressor(expert=expert).fit(table[FEATURES], table.y, groups=table.g).model_.mixture
    return np.concatenate([surface.coef.ravel() for surface in mixture.surfaces().values()])


def cluster(given):
    with tempfile.TemporaryDirectory() as name:
        write_planes(data := Path(name, "data"), (given.rows or [2_000_000])[0])
        alone = fitted(data, given.expert)
        with workers(2) as client:
            pids = list(client.run(os.getpid).values())

            def moved():
                return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

            def measure(source, function, run):
                source.workers.gather(len, source.parts)  # the shards are ready
                before, totals = moved(), run()
                out, back = (len(pickle.dumps(part)) for part in (function, totals))
                print(
                    f"  a pass: {len(source.parts)} shards, each sent {out:,} bytes and returning {back:,}; "
                    f"{moved() - before:,} bytes left the workers"
                )
                return totals

            def kill(source, function, run):
                totals = run()
                if len(pids) > 1:
                    os.kill(pids.pop(), signal.SIGKILL)
                return totals

            for label, on_pass in (("2 workers", measure), ("one of them killed after a pass", kill)):
                with watched(on_pass):
                    difference = np.abs(fitted(data, given.expert) - alone).max()
                print(f"{label}: parameters differ by {difference:.1e}")


def scaling(given):
    """The same pass with two workers, and after one has handed its shards to the other."""
    with tempfile.TemporaryDirectory() as name, workers(2) as client:
        write_planes(data := Path(name, "data"), (given.rows or [4_500_000])[0])

        def seconds(run, repeats=5):
            """Of the clock, and of each worker's processor."""
            run()
            start, before = time.perf_counter(), client.run(time.process_time)
            for _ in range(repeats):
                run()
            wall, after = (time.perf_counter() - start) / repeats, client.run(time.process_time)
            busy = [round((after[worker] - before[worker]) / repeats, 2) for worker in after]
            print(f"workers: {len(busy)}, a pass: {wall:.2f} s, CPU of each: {busy} s")
            return wall

        def compare(source, function, run):
            two = seconds(run)
            client.retire_workers(list(client.nthreads())[:1])
            print(f"{len(source.parts)} shards, speed-up {seconds(run) / two:.2f}")
            sys.exit()

        with watched(compare):
            fitted(data, given.expert)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, cluster, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--expert", default="linear")
    for flag in ("--csv", "--ungrouped", "--assign"):
        parser.add_argument(flag, action="store_true")
    given = parser.parse_args()
    parts[given.part](given)
