"""A GPU against the processor, and bfloat16 against single precision. Seconds are on the clock.

python benchmarks/gpu.py tables
python benchmarks/gpu.py digits --data FOLDER_OF_MNIST
python benchmarks/gpu.py precision --data FOLDER_OF_MNIST
python benchmarks/gpu.py backbone --data TABLE --column NAME --label NAME
"""

import argparse
import os
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from published import GRID, mnist_parts, worst_error
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from deconfuse import MixtureClassifier, MixtureRegressor, Training
from deconfuse.datasets import coloured_digits, three_curves
from deconfuse.metrics import model_error
from deconfuse.tables.columns import as_columns
from deconfuse.tables.encoding import Encoder

WARM_UP_ROWS = 256


def timed_fit(model, *data, **changes):
    """A brief fit comes first, which loads the kernels."""
    model = clone(model).set_params(**changes)
    clone(model).set_params(max_iter=1).fit(*(part[:WARM_UP_ROWS] for part in data))
    start = time.perf_counter()
    return model.fit(*data), time.perf_counter() - start


def tables(arguments):
    runs = {"osl": {"n_domains": 3, "solver": "osl"}, "csl": {"n_domains": 3, "solver": "csl"}}
    runs["default"] = {"expert": "network"}
    for width in (128, 256, 512, 1024):
        runs[f"osl, one start, hidden={width},{width}"] = runs["osl"] | {
            "n_init": 1,
            "training": Training(hidden=(width, width), learning_rate=0.003),
        }
    print("| run | device | K | worst error | seconds |")
    for name, options in runs.items():
        for device in arguments.devices:
            model = MixtureRegressor(random_state=arguments.seed, device=device, **options)
            model, seconds = timed_fit(model, *three_curves(seed=arguments.seed)[:3])
            error = worst_error(model.predict_all(GRID))
            print(f"| {name} | {device} | {model.n_domains_} | {error:.4f} | {seconds:.2f} |")


def digits(arguments):
    for device in arguments.devices:
        for solver in ("osl", "csl"):
            fit_digits(arguments, f"{solver} | {device}", 10_000, n_domains=2, solver=solver, device=device)
        fit_digits(arguments, f"default | {device}", 60_000, device=device)


def precision(arguments):
    runs = {"built-in": ("network", 1), "own": (wide_cnn, 1), "own, 112 pixels": (wide_cnn, 4)}
    for name, (expert, zoom) in runs.items():
        for mixed in (False, True):
            options = {"expert": expert, "training": Training(mixed_precision=mixed), "max_iter": 5}
            fit_digits(arguments, f"{name} | mixed_precision={mixed}", 10_000, zoom, device="cuda", **options)


def wide_cnn(n_outputs):
    layers, depth = [], 3
    for stage in (128, 256, 512):
        for stride in (1, 2):
            layers += [nn.Conv2d(depth, stage, 3, stride, 1, bias=False), nn.BatchNorm2d(stage), nn.ReLU()]
            depth = stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(depth, n_outputs))


def fit_digits(arguments, name, n_images, zoom=1, **options):
    train, test = (
        coloured_digits(images[:n_images].repeat(zoom, 1).repeat(zoom, 2), numbers[:n_images], seed=seed)
        for seed, (images, numbers) in enumerate(mnist_parts(arguments.data), arguments.seed)
    )
    model, seconds = timed_fit(MixtureClassifier(random_state=arguments.seed, **options), *train[:2])
    answers = model.predict_all(test[0])
    errors = np.array([model_error(0 * test[3], truth, answers, "zero_one")[0] for truth in test[4].T])
    print(f"| {name} | K = {model.n_domains_} | ModErr % {(100 * errors).round(2)} | {seconds:.1f} s |")


def backbone(arguments):
    """Against single precision on the processor, where a linear classifier learns from every other row."""
    from deconfuse.tables.encoding import pretrained

    table = (pd.read_csv if arguments.data.suffix == ".csv" else pd.read_parquet)(arguments.data)
    table = table.sample(min(len(table), arguments.rows), random_state=arguments.seed)
    columns, labels = as_columns(table[[arguments.column]]), table[arguments.label].to_numpy(str)
    with patch.object(pretrained, "has_bfloat16", lambda device: False):
        runs = {"cpu, float32": embed(columns, arguments.backbone, "cpu")}
    pretrained._model.cache_clear()
    runs |= {device: embed(columns, arguments.backbone, device) for device in arguments.devices}
    exact = runs["cpu, float32"][0]
    head = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5))).fit(exact[::2], labels[::2])
    print("| device | rows a second | difference, % of the spread | error % | answers changed % |")
    for name, (x, seconds) in runs.items():
        difference = np.linalg.norm(x - exact) / np.linalg.norm(exact - exact.mean(axis=0))
        answers = head.predict(x[1::2])
        error, changed = np.mean(answers != labels[1::2]), np.mean(answers != head.predict(exact[1::2]))
        print(f"| {name} | {len(x) / seconds:.0f} | {difference:.2%} | {error:.2%} | {changed:.2%} |")


def embed(columns, name, device):
    """With an empty cache, and with the weights already loaded by a first pass over some rows."""
    for rows in (slice(WARM_UP_ROWS), slice(None)):
        some = {column: values[rows] for column, values in columns.items()}
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, DECONFUSE_CACHE=folder):
            start = time.perf_counter()
            x, _ = Encoder.fit(some, backbone=name, device=device).transform(some)
            seconds = time.perf_counter() - start
    return x, seconds


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, digits, precision, backbone)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--data", type=Path, help="The folder of MNIST, or a CSV or Parquet file.")
    parser.add_argument("--column", help="Of images or text.")
    parser.add_argument("--label", help="The column that the classifier learns.")
    parser.add_argument("--rows", type=int, default=2_000, help="How many to embed.")
    parser.add_argument("--backbone", default="auto")
    arguments = parser.parse_args()
    if arguments.part != "tables" and arguments.data is None:
        parser.error(f"{arguments.part} needs --data")
    warnings.simplefilter("ignore", ConvergenceWarning)
    parts[arguments.part](arguments)
