import json
import shutil

import numpy as np
import pytest

from deconfuse.core.errors import InputError, MissingExtraError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.encoding import Encoder, backbones, embedding

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("PIL")

PIXELS = np.random.default_rng(0).integers(256, size=(40, 12, 12, 3), dtype=np.uint8)
WORDS = ["good", "bad", "film", "phone", "very", "a"]
TEXTS = [" ".join(np.random.default_rng(i).choice(WORDS, 4 + i % 5)) for i in range(40)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DECONFUSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def encode(X, backbone, device="cpu"):
    columns = as_columns(X)
    encoder = Encoder.fit(columns, backbone=backbone and str(backbone), device=device)
    return encoder, *encoder.transform(columns)


@pytest.mark.parametrize(("name", "X"), [("dino", PIXELS), ("resnet", PIXELS), ("bert", TEXTS)])
def test_a_saved_encoder_gives_a_lone_row_the_same_vector_without_the_cache(tiny_backbones, cache, name, X):
    encoder, x, notices = encode(X, tiny_backbones / name)
    assert (len(np.unique(x, axis=0)), notices) == (40, [])
    shutil.rmtree(cache)
    loaded = Encoder.from_state(json.loads(json.dumps(encoder.state())))
    assert loaded.transform(as_columns(X[5:6]))[0][0] == pytest.approx(x[5], abs=0.03)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(("name", "X"), [("dino", PIXELS), ("resnet", PIXELS), ("bert", TEXTS)])
def test_cuda_gives_the_vectors_of_a_processor(tiny_backbones, cache, name, X):
    on_gpu = encode(X, tiny_backbones / name, "cuda")[1]
    shutil.rmtree(cache)
    on_cpu = encode(X, tiny_backbones / name)[1]
    assert np.linalg.norm(on_gpu - on_cpu) < 0.02 * np.linalg.norm(on_cpu)


def test_a_stopped_run_resumes_where_it_stopped(tiny_backbones, monkeypatch):
    run, sizes = embedding.EmbeddingCoder._run, []

    def counted(self, batch, device):
        sizes.append(len(batch))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return run(self, batch, device)

    monkeypatch.setattr(embedding.EmbeddingCoder, "_run", counted)
    with pytest.raises(KeyboardInterrupt):
        encode(PIXELS, tiny_backbones / "dino")
    encode(PIXELS, tiny_backbones / "dino")
    assert sizes == [1, 16, 16, 16, 8]  # an example for the width, one batch, the lost one, and the rest


def test_images_go_beside_other_columns_and_gaps_are_marked(tiny_backbones):
    photos = [None, b"\x89PNG broken", *PIXELS[2:]]
    encoder, x, notices = encode(
        {"price": np.arange(40), "photo": np.fromiter(photos, object)}, tiny_backbones / "dino"
    )
    assert encoder.sources.tolist() == [0, *[1] * 48, 2]
    assert x[:3, -1].tolist() == [1, 1, 0]
    assert x[0, 1:-1] == pytest.approx(x[2:, 1:-1].mean(axis=0), abs=1e-6)
    assert "1 image cannot be read, in row 2" in str(notices[0])


def test_long_and_missing_texts_are_taken(tiny_backbones):
    _, x, _ = encode([*TEXTS, "very " * 1000, None], tiny_backbones / "bert")
    assert np.isfinite(x).all()
    assert x[-2:, -1].tolist() == [0, 1]


def test_comments_beside_numbers_need_no_backbone_and_are_left_out():
    _, x, notices = encode({"price": np.arange(40), "comment": TEXTS}, None)
    assert x.shape == (40, 1)
    assert "backbone='auto'" in str(notices[0])


def test_a_cache_that_cannot_be_written_does_not_stop_a_fit(tiny_backbones, cache):
    cache.write_text("in the way")
    assert encode(PIXELS, tiny_backbones / "dino")[1].shape == (40, 48)


def test_a_backbone_that_has_changed_is_refused(tiny_backbones, tmp_path):
    folder = shutil.copytree(tiny_backbones / "dino", tmp_path / "dino")
    encoder, _, _ = encode(PIXELS, folder)
    (folder / "preprocessor_config.json").write_text("{}")
    with pytest.raises(InputError, match="has changed since"):
        encoder.transform(as_columns(PIXELS))


def test_a_wrong_backbone_is_named(tiny_backbones, tmp_path):
    with pytest.raises(InputError, match="column of text"):
        encode(PIXELS, tiny_backbones / "bert")
    with pytest.raises(InputError, match="no backbone in"):
        encode(PIXELS, tmp_path)
    folder = shutil.copytree(tiny_backbones / "dino", tmp_path / "dino")
    (folder / "model.safetensors").write_text("cut short")
    with pytest.raises(InputError, match="Cannot load the backbone"):
        encode(PIXELS, folder)


def test_a_missing_library_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(backbones, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"pip install 'deconfuse\[backbones\]'"):
        encode(PIXELS, None)
