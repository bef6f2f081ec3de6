import io
import json

import numpy as np
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.encoding import Encoder, images
from deconfuse.tables.reading import read_table

Image = pytest.importorskip("PIL.Image")

PIXELS = np.random.default_rng(0).integers(256, size=(5, 8, 6, 3), dtype=np.uint8)


def png(image, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, "PNG", **options)
    return file.getvalue()


def pixels_of(X):
    columns = as_columns(X)
    encoder = Encoder.from_state(json.loads(json.dumps(Encoder.fit(columns, pixels=True).state())))
    x, notices = encoder.transform(columns)
    return x.reshape(-1, *encoder.image_shape), notices


@pytest.mark.parametrize(
    "form", [np.asarray, list, lambda a: [png(i) for i in a], lambda a: [Image.fromarray(i) for i in a]]
)
def test_every_form_of_image_gives_the_same_pixels(form):
    x, notices = pixels_of(form(PIXELS))
    assert (x.dtype, notices) == (np.uint8, [])
    assert (x == PIXELS).all()


def test_grey_alpha_depth_rotation_and_size_are_settled():
    turned = Image.Exif()
    turned[0x0112] = 6  # the camera lay on its side
    deep = np.where(PIXELS[3, ..., 0] > 127, 40_000, 1_000).astype(np.uint16)
    cells = [
        png(PIXELS[0, ..., 0]),
        png(Image.new("RGBA", (6, 8), (9, 9, 9, 0))),
        png(np.rot90(PIXELS[2]), exif=turned),
        png(deep),
        png(Image.new("RGB", (60, 20), "red")),
    ]
    x, _ = pixels_of(cells)
    assert (x[0] == PIXELS[0, ..., :1]).all()
    assert (x[1] == 255).all()
    assert (x[2] == PIXELS[2]).all()
    assert (x[3, ..., 0] == np.where(deep > 1_000, 156, 4)).all()
    assert (x[4] == [255, 0, 0]).all()


def test_paths_start_at_the_table_and_unreadable_images_are_named_and_counted(tmp_path):
    for i, image in enumerate(PIXELS):
        (tmp_path / f"{i}.png").write_bytes(png(image)[: 60 if i == 1 else None])
    (tmp_path / "table.csv").write_text("file,n\n" + "".join(f"{i}.png,{i}\n" for i in range(6)))
    x, notices = pixels_of({"file": read_table(tmp_path / "table.csv").columns["file"]})
    assert (x[4] == PIXELS[4]).all()
    assert "2 images cannot be read" in str(notices[0])
    assert "1.png" in str(notices[0])
    assert "row 6 (no such file: 5.png)" in str(notices[0])


def test_a_column_of_mostly_missing_files_is_an_error():
    with pytest.raises(InputError, match=r"2 images cannot be read.*relative path"):
        pixels_of(["nowhere/a.png", "nowhere/b.png"])


def test_large_images_are_refused(monkeypatch):
    with pytest.raises(InputError, match=r"300 by 200 pixels.*backbone"):
        pixels_of(np.zeros((2, 200, 300, 3), np.uint8))
    monkeypatch.setattr(images, "MAX_PIXELS", 40)
    with pytest.raises(InputError, match="6 by 8 pixels, over the limit of 40"):
        pixels_of([png(PIXELS[0])])


def test_a_table_has_no_image_shape():
    assert Encoder.fit(as_columns(np.eye(3)), pixels=True).image_shape is None


def tiff(values):
    Image.fromarray(values).save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


@pytest.mark.parametrize(
    "deepen", [lambda a: png(a * np.uint16(257)), lambda a: tiff(a / np.float32(255))], ids=["16", "float"]
)
def test_a_deep_image_has_the_pixels_of_its_8_bit_copy(deepen):
    grey = np.stack([np.zeros((8, 6), np.uint8), PIXELS[0, ..., 0] // 8, PIXELS[1, ..., 0] // 2 + 90])
    assert (pixels_of([deepen(image) for image in grey])[0] == grey[..., None]).all()


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("u2", 0, 4095), ("u2", 29_000, 29_510), ("i4", -1000, 2000), ("f4", 280, 310)]
)
def test_a_column_in_a_range_of_its_own_has_one_scale_for_every_image_and_later_ones(kind, low, high):
    def flat(*shares):
        return as_columns([tiff(np.full((4, 4), low + share * (high - low), kind)) for share in shares])

    encoder = Encoder.fit(flat(0, *[0.2] * 200, 1), pixels=True)
    loaded = Encoder.from_state(json.loads(json.dumps(encoder.state())))
    assert loaded.transform(flat(0.2, 0, 0.4, 1, 2))[0][:, 0].tolist() == [51, 0, 102, 255, 255]


def test_a_saved_encoder_without_levels_stretches_each_deep_image_as_in_its_training():
    columns = as_columns([png(np.array([[1_000, 2_000, 3_000]], np.uint16))])
    state = Encoder.fit(columns, pixels=True).state()
    state["inputs"][0]["coder"] = {"name": next(iter(columns)), "size": [3, 1]}
    assert Encoder.from_state(state).transform(columns)[0][0, ::3].tolist() == [0, 127, 255]


def test_avif_is_read():
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "AVIF")
    assert pixels_of([file.getvalue()])[0][0, 0, 0].tolist() == pytest.approx([255, 0, 0], abs=3)
