"""Small files in the makers' own formats."""

import gzip
import io
import tarfile

import numpy as np
import pytest

PRODUCTS = 90


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def write_mnist(folder, rng):
    for part, n in (("train", 96), ("t10k", 48)):
        digits = np.arange(n) % 3
        images = rng.integers(64, size=(n, 8, 8))
        images[np.arange(n), digits] = 255
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(digits)))


def write_cifar(folder, rng):
    files = {"coarse_label_names.txt": b"fish\ntrees\n\n", "fine_label_names.txt": b"ray\ntrout\noak\npine\n"}
    for name, n in (("train.bin", 64), ("test.bin", 16)):
        fine = np.arange(n) % 4
        red, rest = np.full((n, 1024), 200), rng.integers(100, size=(n, 2048))
        files[name] = np.column_stack([fine // 2, fine, red, rest]).astype("u1").tobytes()
    with tarfile.open(folder / "cifar-100-binary.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-100-binary/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_fashion(folder, rng):
    image = pytest.importorskip("PIL.Image")
    (folder / "images").mkdir()
    lines = [
        "id,gender,masterCategory,subCategory,articleType,baseColour,season,year,usage,productDisplayName"
    ]
    for i in range(PRODUCTS + 2):
        gender = "Boys" if i == PRODUCTS else ("Men", "Women")[i % 2]
        category, colour = (
            ("Apparel", "Accessories", "Footwear")[i % 3],
            ("Black", "White", "Blue")[i // 3 % 3],
        )
        lines.append(f"{i},{gender},{category},Topwear,Shirts,{colour},Fall,2011,Casual,Shirt, with a comma")
        if i <= PRODUCTS:  # the last has no image
            image.fromarray(rng.integers(256, size=(8, 6, 3), dtype="u1")).save(folder / f"images/{i}.jpg")
    (folder / "styles.csv").write_text("\n".join(lines))


def write_gas(folder, rng):
    for gas, sign in (("methane", 1), ("CO", -1)):
        sensors = rng.normal(size=(200, 16))
        table = np.column_stack(
            [np.arange(200) / 100, 100 + sign * 20 * sensors[:, 0], 10 + sensors[:, 1], sensors]
        )
        header = f"Time (seconds), {gas} conc (ppm), Ethylene conc (ppm), sensor readings (16 channels) "
        np.savetxt(folder / f"ethylene_{gas}.txt", table, "%9.2f", newline="  \n", header=header, comments="")


@pytest.fixture
def makers(tmp_path):
    """From the name of a data set, a folder that holds it."""

    def write(name):
        folder = tmp_path / "data" / name
        folder.mkdir(parents=True)
        globals()[f"write_{name}"](folder, np.random.default_rng(0))
        return folder

    return write


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DECONFUSE_CACHE", str(tmp_path / "cache"))
