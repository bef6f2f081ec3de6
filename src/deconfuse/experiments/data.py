"""The papers' data sets, from their makers' own formats or from tables that hold copies."""

import csv
import gzip
import io
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from deconfuse.experiments.sources import Source, reading
from deconfuse.tables.reading import read_table

# OSL names three tasks and "8 main labels" of Fashion Product. This is our reading of which.
FASHION_LABELS = {
    "gender": ("Men", "Women"),
    "masterCategory": ("Apparel", "Accessories", "Footwear"),
    "baseColour": ("Black", "White", "Blue"),
}
CIFAR_FILES = ("coarse_label_names.txt", "fine_label_names.txt", "train.bin", "test.bin")
CIFAR_RECORD = np.dtype([("labels", "u1", 2), ("pixels", "u1", (3, 32, 32))])
MIXTURES = {"ethylene_methane.txt": "methane", "ethylene_CO.txt": "CO"}
SENSORS = 16
# In the drift data, the two gases with the most rows. Each sensor's first of 8 features is its steady state.
DRIFT_GASES = (2, 5)
DRIFT_INPUTS = [f"f{1 + 8 * sensor}" for sensor in range(SENSORS)]


@dataclass(frozen=True)
class Examples:
    """Inputs with every task's label."""

    x: np.ndarray
    tasks: dict[str, np.ndarray]
    n_train: int | None = None  # where the makers' own test set begins, if they have one


@dataclass(frozen=True)
class Recordings:
    """The sensors' readings (rows, 16) and the concentrations, (rows, 2) or (rows,), of each domain."""

    domains: dict[str, tuple[np.ndarray, np.ndarray]]
    stand_in: bool = False  # the drift data, which are not the paper's


def _idx(path: Path, n_axes: int, n_rows: int | None = None) -> np.ndarray:
    with reading(path):
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        if data[:4] != bytes([0, 0, 8, n_axes]):
            raise ValueError("it is not in the idx format")
        shape = np.frombuffer(data, ">u4", n_axes, offset=4)
        if n_rows not in (None, shape[0]):
            raise ValueError(f"it has {shape[0]:,} labels for {n_rows:,} images")
        return np.frombuffer(data, np.uint8, offset=4 + 4 * n_axes).reshape(shape)


def _mnist(train_images: Path, train_labels: Path, test_images: Path, test_labels: Path) -> Examples:
    train, test = _idx(train_images, 3), _idx(test_images, 3)
    digits = np.concatenate([_idx(train_labels, 1, len(train)), _idx(test_labels, 1, len(test))])
    return Examples(np.concatenate([train, test]), {"digit": digits}, len(train))


def _fashion(images: np.ndarray, columns: Mapping[str, Any]) -> Examples:
    labels = [np.asarray(columns[name], str) for name in FASHION_LABELS]
    kept = np.all(list(map(np.isin, labels, FASHION_LABELS.values())), axis=0)
    if not kept.any():
        raise ValueError("no product has both its image and three of the eight labels")
    tasks = dict(zip(("gender", "category", "colour"), (values[kept] for values in labels), strict=True))
    return Examples(images[kept], tasks)


def _fashion_styles(path: Path) -> Examples:
    # Some product names, in the last column, hold bare commas, and a few products have no image.
    with reading(path), path.open(encoding="utf-8", newline="") as file:
        rows = {path.parent / "images" / f"{row['id']}.jpg": row for row in csv.DictReader(file)}
        rows = {image: row for image, row in rows.items() if image.is_file()}
        columns = {name: [row[name] for row in rows.values()] for name in FASHION_LABELS}
        return _fashion(np.array(list(map(str, rows)), object), columns)


def _fashion_table(path: Path) -> Examples:
    with reading(path):
        columns = read_table(path).columns
        return _fashion(columns["jpeg"], columns)


def _cifar(train: Iterable[np.ndarray], test: Iterable[np.ndarray]) -> Examples:
    """Each part is images, superclasses and classes."""
    images, coarse, fine = zip(train, test, strict=True)
    # Named by level, so that no class is taken for a superclass of the same name.
    tasks = {
        task: np.char.add(f"{task}: ", np.concatenate(names).astype(str))
        for task, names in (("superclass", coarse), ("class", fine))
    }
    return Examples(np.concatenate(images), tasks, len(images[0]))


def _cifar_binary(content: Callable[[str], bytes], place: Callable[[str], Path]) -> Examples:
    names, parts = [], []
    for name in CIFAR_FILES:
        with reading(place(name)):
            if name.endswith(".txt"):
                names.append(np.array(content(name).decode().split()))
                continue
            records = np.frombuffer(content(name), CIFAR_RECORD)
            images = np.fromiter(records["pixels"].transpose(0, 2, 3, 1), object)
            parts.append([images, *map(np.take, names, records["labels"].T)])
    return _cifar(*parts)


def _cifar_files(*paths: Path) -> Examples:
    by_name = {path.name: path for path in paths}
    return _cifar_binary(lambda name: by_name[name].read_bytes(), by_name.__getitem__)


def _cifar_archive(path: Path) -> Examples:
    # Unpacked whole, since only then is the checksum read.
    with reading(path), tarfile.open(fileobj=io.BytesIO(gzip.decompress(path.read_bytes()))) as archive:
        files = {Path(item.name).name: file.read() for item in archive if (file := archive.extractfile(item))}
    return _cifar_binary(files.__getitem__, lambda name: path)


def _cifar_tables(*paths: Path) -> Examples:
    parts = []
    for path in paths:
        with reading(path):
            columns = read_table(path).columns
            parts.append([columns[name] for name in ("png", "coarse_name", "fine_name")])
    return _cifar(*parts)


def _mixture(file: Path | IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Under one line of headings: the time, two concentrations and the sensors."""
    table = pd.read_csv(file, sep=r"\s+", skiprows=1, header=None, dtype=np.float32).to_numpy()
    if table.shape[1] != 3 + SENSORS or not np.isfinite(table).all():
        raise ValueError(f"not every line has {3 + SENSORS} numbers")
    return table[:, 3:], table[:, 1:3]


def _gas_files(*paths: Path) -> Recordings:
    domains = {}
    for path in paths:
        with reading(path):
            domains[MIXTURES[path.name]] = _mixture(path)
    return Recordings(domains)


def _gas_archive(path: Path) -> Recordings:
    domains = {}
    with reading(path), zipfile.ZipFile(path) as archive:
        members = {Path(name).name: name for name in archive.namelist()}
        for name, gas in MIXTURES.items():
            with archive.open(members[name]) as file:
                domains[gas] = _mixture(file)
    return Recordings(domains)


def _gas_drift(path: Path) -> Recordings:
    with reading(path):
        gases = dict(iter(pd.read_csv(path).groupby("gas")))
        tables = {f"gas {gas}": gases[gas][[*DRIFT_INPUTS, "concentration"]] for gas in DRIFT_GASES}
        arrays = {name: table.to_numpy(np.float32) for name, table in tables.items()}
    return Recordings({name: (array[:, :-1], array[:, -1]) for name, array in arrays.items()}, stand_in=True)


_IDX = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]

MNIST = Source(
    "MNIST",
    "https://github.com/cvdfoundation/mnist",
    {tuple(f"{name}.gz" for name in _IDX): _mnist, tuple(_IDX): _mnist},
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
FASHION = Source(
    "Fashion Product Images",
    "https://www.kaggle.com/paramaggarwal/fashion-product-images-dataset",
    {("styles.csv",): _fashion_styles, ("fashion_products/images.parquet",): _fashion_table},
)
# The makers' version for Python is a pickle, which would run code when read.
CIFAR100 = Source[Examples](
    "CIFAR-100's binary version",
    "https://www.cs.toronto.edu/~kriz/cifar.html",
    {
        ("cifar-100-binary.tar.gz",): _cifar_archive,
        CIFAR_FILES: _cifar_files,
        ("cifar100/train.parquet", "cifar100/test.parquet"): _cifar_tables,
    },
    "https://www.cs.toronto.edu/~kriz/",
)
GAS = Source[Recordings](
    "UCI's gas sensor array under dynamic gas mixtures",
    "https://archive.ics.uci.edu/dataset/322",
    {
        ("gas+sensor+array+under+dynamic+gas+mixtures.zip",): _gas_archive,
        tuple(MIXTURES): _gas_files,
        ("gas_drift.csv.gz",): _gas_drift,
    },
    "https://archive.ics.uci.edu/static/public/322/",
)
