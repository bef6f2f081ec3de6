"""The command on a large file, against DuckDB copying it: the table in docs/benchmarks/large.md.

python benchmarks/files.py [--rows N] [--mixed] [--folder KEPT] [CASE ...]

Python must be allowed to keep bytecode, as it is for an installed package.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

FIT = "-m deconfuse fit {data} --target y --format {format} --overwrite --out {folder}/run"
PREDICT = "-m deconfuse predict {folder}/run {data} --overwrite --out {folder}/answers.{format}"
CASES = {
    "fit": (FIT, "parquet", "parquet"),
    "predict": (PREDICT, "parquet", "parquet"),
    "csv-to-parquet": (PREDICT, "csv", "parquet"),
    "csv-to-csv": (PREDICT, "csv", "csv"),
}


def write_table(path, rows, mixed):
    """Eleven columns: nine numbers, a category, and a target that follows one of three planes.

    A mixed table has groups with text ids, two categories, whole and rounded numbers, and gaps. Its row
    groups are as long as pandas makes them.
    """
    inputs = {f"x{i}": "4 * random() - 2" for i in range(9)}
    inputs["region"] = "['north', 'south', 'east', 'west'][1 + range % 4]"
    lot, shown = "random()", "*"
    if mixed:
        del inputs["x7"], inputs["x8"]
        inputs |= {name: f"round({inputs[name]}, 2)" for name in ("x0", "x1", "x2")}
        inputs["x6"] = "floor(90 * random())::INT"
        inputs["product"] = (
            "CASE WHEN random() > 0.02 THEN 'model ' || chr(65 + floor(8 * random())::INT) END"
        )
        inputs["customer"] = f"'c' || hash(range) % {rows // 10}"
        lot = "(hash(customer) % 1000 / 1000)"
        shown = "* REPLACE (if(random() > 0.05, x6, NULL) AS x6, if(random() > 0.01, x4, NULL) AS x4)"
    planes = f"[x0 + 2 * x1 - x2, 3 - x0 + x3 + x4, x5 - 2 * x1 - 3][1 + floor(3 * {lot} ^ 1.5)::INT]"
    noise = "0.3 * sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
    table = f"SELECT {', '.join(f'{cell} AS {name}' for name, cell in inputs.items())} FROM range({rows})"
    query = f"SELECT {shown} FROM (SELECT *, {planes} + {noise} AS y FROM ({table}))"
    layout = "(ROW_GROUP_SIZE 1048576)" * (mixed and path.suffix == ".parquet")
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false; SELECT setseed(0)")
        database.execute(f"COPY ({query}) TO ? {layout}", [str(path)])


def timed(words):
    """Seconds by the clock and of CPU, for a new process."""
    start, process = (
        time.perf_counter(),
        subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL),
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert not process.returncode
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def main(given, folder):
    for case in given.cases:
        command, source, to = CASES[case]
        command += " --group customer" * given.mixed
        if not (data := folder / f"data.{source}").exists():
            write_table(data, given.rows, given.mixed)
        copy = f"import duckdb; duckdb.sql(\"COPY (FROM '{data}') TO '{folder}/copy.{to}'\")"
        theirs = min(timed(["-c", copy]) for _ in range(2))
        ours = timed([word.format(data=data, folder=folder, format=to) for word in command.split()])
        sides = zip(("by the clock", "of CPU"), ours, theirs, strict=True)
        print(
            f"{case}: "
            + "; ".join(f"{a:.1f} s against {b:.1f} {how}, {a / b:.1f} copies" for how, a, b in sides)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--mixed", action="store_true")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, arguments.folder or Path(scratch))
