import gzip
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from deconfuse import InputError
from deconfuse.experiments.data import CIFAR100, FASHION, GAS, MNIST

SOURCES = {"mnist": MNIST, "cifar": CIFAR100, "fashion": FASHION, "gas": GAS}


@pytest.mark.parametrize("packed", [True, False])
def test_mnist_is_found_anywhere_under_the_folder(makers, packed):
    folder = makers("mnist")
    for path in [] if packed else list(folder.iterdir()):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    digits = MNIST.load(folder.parent)
    assert (digits.x.shape, digits.n_train) == ((144, 8, 8), 96)
    assert (digits.x.mean(axis=2).argmax(axis=1) == digits.tasks["digit"]).all()


@pytest.mark.parametrize("packed", [True, False])
def test_cifar_has_its_colour_planes_and_both_levels(makers, packed):
    folder = makers("cifar")
    if not packed:
        with tarfile.open(path := folder / "cifar-100-binary.tar.gz") as archive:
            for member in archive:
                (folder / member.name.split("/")[1]).write_bytes(archive.extractfile(member).read())
        path.unlink()
    cifar = CIFAR100.load(folder)
    assert (len(cifar.x), cifar.n_train, cifar.x[0].shape) == (80, 64, (32, 32, 3))
    assert (cifar.x[5][..., 0] == 200).all()
    assert [labels[2] for labels in cifar.tasks.values()] == ["superclass: trees", "class: oak"]


def test_fashion_keeps_the_products_with_an_image_and_our_labels(makers):
    fashion = FASHION.load(makers("fashion"))
    assert len(fashion.x) == 90
    assert fashion.x[4].endswith("4.jpg")
    assert [labels[4] for labels in fashion.tasks.values()] == ["Men", "Accessories", "White"]


@pytest.mark.parametrize("packed", [True, False])
def test_the_gas_mixtures_have_two_outputs(makers, packed):
    folder = makers("gas")
    if packed:
        paths = list(folder.iterdir())
        with zipfile.ZipFile(folder / "gas+sensor+array+under+dynamic+gas+mixtures.zip", "w") as archive:
            for path in paths:
                archive.write(path, path.name)
                path.unlink()
    recordings = GAS.load(folder)
    x, y = recordings.domains["CO"]
    assert (list(recordings.domains), x.shape, recordings.stand_in) == (["methane", "CO"], (200, 16), False)
    np.testing.assert_allclose(y, [100, 10] + [-20, 1] * x[:, :2], atol=0.2)


def test_copies_in_tables_load_too(tmp_path):
    pytest.importorskip("pyarrow")
    for name in ("cifar100", "fashion_products"):
        (tmp_path / name).mkdir()
    for part in ("train", "test"):
        table = {"png": [part.encode()], "coarse_name": ["fish"], "fine_name": ["ray"]}
        pd.DataFrame(table).to_parquet(tmp_path / f"cifar100/{part}.parquet")
    table = {
        "jpeg": [b"a", b"b"],
        "gender": ["Men", "Boys"],
        "masterCategory": "Apparel",
        "baseColour": "Blue",
    }
    pd.DataFrame(table).to_parquet(tmp_path / "fashion_products/images.parquet")
    table = {"gas": [2, 5, 1], "concentration": [10, 20, 30], **{f"f{i}": i for i in range(1, 129)}}
    pd.DataFrame(table).to_csv(tmp_path / "gas_drift.csv.gz")

    assert CIFAR100.load(tmp_path / "cifar100").x.tolist() == [b"train", b"test"]
    assert FASHION.load(tmp_path).x.tolist() == [b"a"]
    drift = GAS.load(tmp_path)
    x, y = drift.domains["gas 5"]
    assert (drift.stand_in, x[0, :3].tolist(), y.tolist()) == (True, [1, 9, 17], [20])


FILES = [
    ("mnist", "t10k-labels-idx1-ubyte.gz"),
    ("cifar", "cifar-100-binary.tar.gz"),
    ("fashion", "styles.csv"),
    ("gas", "ethylene_CO.txt"),
]


@pytest.mark.parametrize(("name", "file"), FILES)
@pytest.mark.parametrize("fault", ["missing", "cut", "empty", "a web page"])
def test_a_missing_or_damaged_file_is_named_with_where_to_get_it(makers, name, file, fault):
    path = makers(name) / file
    content = path.read_bytes()
    path.unlink()
    if fault != "missing":
        cut = content[:40] if name == "fashion" else content[:-20]  # fewer products are no damage
        path.write_bytes({"cut": cut, "empty": b"", "a web page": b"<html>\n<p>Not found</p>\n"}[fault])
    with pytest.raises(InputError, match="lacks" if fault == "missing" else "is damaged") as error:
        SOURCES[name].load(path.parent)
    assert file in str(error.value)
    assert SOURCES[name].page in str(error.value)


def test_labels_of_other_images_are_refused(makers):
    folder = makers("mnist")
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes((folder / "train-labels-idx1-ubyte.gz").read_bytes())
    with pytest.raises(InputError, match="96 labels for 48 images"):
        MNIST.load(folder)
