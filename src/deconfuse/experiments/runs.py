"""Running each row on each seed. A finished run is kept on disk, and is never made again."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import process_time
from typing import Any

from deconfuse import __version__
from deconfuse.core.errors import DivergenceError, InputError
from deconfuse.experiments.description import Experiment, Results, Row, Run
from deconfuse.experiments.splits import Split
from deconfuse.model.storage import read_tree, write_tree

FIRST_SEED = 1000  # all settings were chosen on lower ones


def run_all(experiment: Experiment, n_seeds: int, folder: Path, notify: Callable[[str], None]) -> Results:
    results: Results = {row.label: [] for row in experiment.rows}
    for turn, seed in enumerate(range(FIRST_SEED, FIRST_SEED + n_seeds), 1):
        splits = {split: split(seed) for split in {row.split for row in experiment.rows}}
        for row in experiment.rows:
            split, saved = splits[row.split], None
            path = folder / f"{_key(row, split, seed)}.safetensors"
            with suppress(InputError):  # missing or damaged
                saved = read_tree(path)
            if saved is None:
                notify(f"Seed {turn} of {n_seeds}: {row.label}")
                write_tree(path, saved := _run(row, split, seed))
            results[row.label].append(Run(split, **saved))
    return results


def _key(row: Row, split: Split, seed: int) -> str:
    """All that a run depends on, so that experiments share their runs, and other data never get them."""
    name = row.method.func.__name__
    parts = (__version__, split.digest, seed, sorted(row.method.keywords.items()))
    return f"{name}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"


def _run(row: Row, split: Split, seed: int) -> dict[str, Any]:
    start = process_time()
    try:
        fitted = row.method(split, seed)
    except DivergenceError:  # which is a result
        return {"arrays": {}, "seconds": process_time() - start, "answer_seconds": 0.0}
    trained = process_time()
    arrays = fitted.answer(split.test)
    times = {"seconds": trained - start, "answer_seconds": process_time() - trained}
    return {"arrays": arrays | fitted.view(split.test), **times}
