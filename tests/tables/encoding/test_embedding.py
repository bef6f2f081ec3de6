import hashlib
import json
import shutil
import sys

import numpy as np
import pytest

from deconfuse.core.errors import InputError, MissingExtraError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.encoding import Encoder, backbones, embedding

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")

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


@pytest.fixture
def exact(monkeypatch):
    """Single precision on every processor."""
    monkeypatch.setattr(embedding._pretrained(), "has_bfloat16", lambda device: False)
    embedding._pretrained()._model.cache_clear()
    yield
    embedding._pretrained()._model.cache_clear()


@pytest.fixture
def pooled(tiny_backbones, tmp_path):
    """A backbone that declares the class token, a dense layer, 6 tokens at most and a prompt."""
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    steps = [Transformer(str(tiny_backbones / "bert"), max_seq_length=6), Pooling(16, "cls"), Dense(16, 5)]
    model = library.SentenceTransformer(modules=steps, prompts={"own": "very "}, default_prompt_name="own")
    model.save(str(tmp_path / "pooled"), create_model_card=False)
    return tmp_path / "pooled"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The cached folder of a commit, which is all that the hub's client gives offline."""
    snapshot = tmp_path / ("c" * 40)
    monkeypatch.setattr(backbones, "_download", lambda *given: snapshot)
    return snapshot


def of_recipe_1(encoder, folder, width):
    """The encoder as a file of format 1 holds it."""
    files = sorted(file for pattern in ("*.json", "*.txt", "*.safetensors") for file in folder.glob(pattern))
    digest = hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files))
    state = encoder.state()
    coder = state["inputs"][0]["coder"]
    backbone = {key: coder["backbone"][key] for key in ("name", "revision")} | {"digest": digest.hexdigest()}
    coder = {"name": coder["name"], "backbone": backbone, "size": coder["size"], "width": width}
    state["inputs"][0] |= {"coder": coder, "fill": [0.0] * width}
    return Encoder.from_state(state)


def tokens_of(folder, text):
    batch = transformers.AutoTokenizer.from_pretrained(folder)(text, truncation=True, return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state[0]


def test_a_backbones_own_pooling_limit_and_prompt_are_followed(pooled, exact):
    from safetensors.torch import load_file

    dense = load_file(pooled / "2_Dense/model.safetensors")
    first = tokens_of(pooled, " ".join(["very", *TEXTS[4].split()[:3]]))[0]
    expected = torch.tanh(dense["linear.weight"] @ first + dense["linear.bias"])
    assert encode(TEXTS, pooled)[1][4] == pytest.approx(expected.numpy(), abs=1e-6)


def test_a_model_of_recipe_1_keeps_its_pooling_beside_a_cache_of_recipe_2(pooled, exact):
    encoder, x, _ = encode(TEXTS, pooled)
    earlier = of_recipe_1(encoder, pooled, 16).transform(as_columns(TEXTS))[0]
    assert earlier[4] == pytest.approx(tokens_of(pooled, TEXTS[4]).mean(dim=0).numpy(), abs=1e-5)
    assert (encoder.transform(as_columns(TEXTS))[0] == x).all()


def test_deep_images_read_on_different_scales_share_no_cached_vectors(tiny_backbones, tmp_path, exact):
    def files(deep):
        for image in deep:
            Image.fromarray(image).save(path := tmp_path / f"{image.sum()}.png")
            yield str(path)

    dino, dim = tiny_backbones / "dino", PIXELS[:4, ..., 0] // 8 + 8
    deep = dim * np.uint16(257)
    low, high = deep.min(axis=(1, 2), keepdims=True), deep.max(axis=(1, 2), keepdims=True)
    paths = list(files(deep))
    encoder, by_type, _ = encode([*paths, *files(np.full((1, 12, 12), 65_535, np.uint16))], dino)
    by_column = encode(paths, dino)[1]
    by_image = of_recipe_1(encoder, dino, 48).transform(as_columns(paths))[0]
    for x, pixels in [
        (by_type[:4], dim),
        (by_column, np.round((deep - low.min()) / np.ptp(deep) * 255)),
        (by_image, (deep - low) / (high - low) * 255),
    ]:
        assert x == pytest.approx(encode(pixels.astype(np.uint8), dino)[1], abs=1e-3)


@pytest.mark.parametrize("recipe", [1, 2])
def test_a_commit_that_was_partly_cached_gives_the_same_vectors_once_it_is_whole(pooled, hub, cache, recipe):
    shutil.copytree(pooled, hub, ignore=shutil.ignore_patterns("modules.json", "*sentence*", "*_config.json"))
    encoder, x, _ = encode(TEXTS, "maker/model")
    state = (encoder if recipe == 2 else of_recipe_1(encoder, hub, 16)).state()
    shutil.copytree(pooled, hub, dirs_exist_ok=True)
    shutil.rmtree(cache)
    embedding._pretrained()._model.cache_clear()
    embedding._pretrained()._tokenizer.cache_clear()
    loaded = Encoder.from_state(json.loads(json.dumps(state)))
    assert loaded.transform(as_columns(TEXTS))[0] == pytest.approx(x, abs=1e-6)
    (hub / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="lacks files"):
        loaded.transform(as_columns(TEXTS))


def test_a_text_backbone_without_a_tokenizer_is_refused(tiny_backbones, tmp_path):
    ignore = shutil.ignore_patterns("tok*", "vocab*")
    with pytest.raises(InputError, match="no tokenizer files"):
        encode(TEXTS, shutil.copytree(tiny_backbones / "bert", tmp_path / "bert", ignore=ignore))


def test_a_timm_model_is_refused_by_name(tiny_backbones, tmp_path):
    folder = shutil.copytree(tiny_backbones / "resnet", tmp_path / "resnet")
    (folder / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(InputError, match="is a timm model"):
        encode(PIXELS, folder)


def test_a_backbone_that_lacks_weights_is_refused(pooled):
    config = json.loads((pooled / "config.json").read_text())
    (pooled / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="lack weights"):
        encode(TEXTS, pooled)


def test_weights_that_go_unused_may_be_missing(tiny_backbones, tmp_path):
    folder = shutil.copytree(tiny_backbones / "bert", tmp_path / "bert")
    transformers.BertModel.from_pretrained(folder, add_pooling_layer=False).save_pretrained(folder)
    assert (encode(TEXTS, folder)[1] == encode(TEXTS, tiny_backbones / "bert")[1]).all()


def test_pickled_weights_of_a_later_step_are_not_loaded(pooled):
    from safetensors.torch import load_file

    weights = pooled / "2_Dense/model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(InputError, match=r"Cannot load the backbone.*model\.safetensors"):
        encode(TEXTS, pooled)


def test_without_sentence_transformers_the_install_command_is_given(pooled, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(MissingExtraError, match=r"pip install 'deconfuse\[backbones\]'"):
        encode(TEXTS, pooled)


def test_vit_mae_sees_every_patch_and_gives_the_same_vectors_at_each_call(tmp_path, cache, exact):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**sizes, image_size=12, patch_size=4))
    model.save_pretrained(tmp_path / "mae")
    _, x, _ = encode(PIXELS, tmp_path / "mae")
    shutil.rmtree(cache)
    assert (encode(PIXELS, tmp_path / "mae")[1] == x).all()
    patched = np.repeat(PIXELS[:1], 9, axis=0)
    for i, image in enumerate(patched):
        image[4 * (i // 3), 4 * (i % 3)] ^= 128
    assert (np.abs(encode(patched, tmp_path / "mae")[1] - x[0]).max(axis=1) > 1e-3).all()


def test_a_backbone_that_draws_random_numbers_is_refused(tiny_backbones, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.Dinov2Model, "eval", lambda model: model.train())
    folder = tmp_path / "dropping"
    config = transformers.AutoConfig.from_pretrained(tiny_backbones / "dino", hidden_dropout_prob=0.5)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    with pytest.raises(InputError, match="another vector at each call"):
        encode(PIXELS, folder)
