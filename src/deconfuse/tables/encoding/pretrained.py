"""Running a pretrained backbone on a batch of images or texts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer, logging

from deconfuse.core.devices import CPU, find_device, has_bfloat16
from deconfuse.core.errors import InputError, MissingExtraError
from deconfuse.tables.encoding.backbones import Backbone

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
MAX_TOKENS = 512  # for a backbone that is not made for embedding, and so declares no limit for it
# On a processor larger batches are no faster. A GPU needs them to outweigh the launch of its kernels.
CPU_BATCH, GPU_BATCH = 16, 64
REPEATABLE = 0.01  # of a vector's largest entry: a little more than bfloat16 rounds it by


def batch_size(device: str) -> int:
    return CPU_BATCH if find_device(device) == CPU else GPU_BATCH


@torch.inference_mode()
def check(backbone: Backbone, device: str, example: np.ndarray | str) -> None:
    """Refuse a backbone whose vectors would say nothing of its input, or differ from run to run."""
    place = find_device(device)
    if isinstance(example, str):
        tokenizer = _tokenizer(backbone)
        # Without files, transformers makes a tokenizer of special tokens and at most a mark for spaces.
        if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) <= 1:
            raise InputError(
                f"The backbone {backbone.name!r} has no tokenizer files, so every word would be unknown. "
                "Add them, as the tokenizer's save_pretrained writes them."
            )
    # Sentence Transformers does not tell which weights are missing, so its transformer is tried alone.
    model = _transformer(backbone, place) if _has_own_pooling(backbone) else _model(backbone, device)
    embed = _mean_of_tokens if isinstance(example, str) else _image_vectors
    try:
        first, second = (embed(backbone, model, [example]) for _ in range(2))
    except Exception as error:  # a model of sound or video, say, fails in its own way
        reason = f"this {model.config.model_type} model fails on {backbone.medium} input: {error}"
        raise backbone.unusable(reason) from error
    if not np.isfinite(first).all():
        raise backbone.unusable("its files lack weights that it needs")
    if not np.allclose(first, second, rtol=0, atol=REPEATABLE * np.abs(first).max()):
        raise backbone.unusable("it gives another vector at each call")


@torch.inference_mode()
def embed_images(backbone: Backbone, device: str, images: Sequence[Any]) -> np.ndarray:
    return _image_vectors(backbone, _model(backbone, device), images)


@torch.inference_mode()
def embed_texts(backbone: Backbone, device: str, texts: Sequence[str]) -> np.ndarray:
    """By the backbone's own pooling, length limit and prompt, or else the average over each text's tokens."""
    model = _model(backbone, device)
    if _has_own_pooling(backbone):
        return model.encode(list(texts), batch_size=len(texts), show_progress_bar=False)
    return _mean_of_tokens(backbone, model, texts)


def _image_vectors(backbone: Backbone, model: Any, images: Sequence[Any]) -> np.ndarray:
    """The backbone's own summary of each image, and the averages of its last layer and of an early one.

    Backbones are trained to ignore colour and texture, which the early layers still hold.
    """
    processor = IMAGENET | backbone.settings("preprocessor_config")
    mean, spread = (torch.tensor(processor[name], device=model.device) for name in IMAGENET)
    pixels = torch.from_numpy(np.stack(images)).to(model.device)  # as bytes, which are the least to send
    batch = (pixels / 255).sub_(mean).div_(spread).permute(0, 3, 1, 2).to(model.dtype)
    given = {"pixel_values": batch}
    if model.config.model_type == "vit_mae" and not model.config.mask_ratio:  # it would still shuffle patches
        places = torch.arange(model.embeddings.patch_embeddings.num_patches, device=model.device)
        given["noise"] = places.expand(len(batch), -1)
    output = getattr(model, "vision_model", model)(**given, output_hidden_states=True)
    last, early = output.last_hidden_state, output.hidden_states[max(len(output.hidden_states) // 3, 1)]
    parts = [_average(last), _average(early)]
    if last.ndim == 3:  # a convolutional network's summary is that average already
        # A classifier's checkpoint may hold no pooler, and one made up at random would differ in each run.
        pooled = output.get("pooler_output") if model.has_pooler else None
        parts.insert(0, last[:, 0] if pooled is None else pooled)
    return torch.cat(parts, dim=1).float().cpu().numpy()


def _mean_of_tokens(backbone: Backbone, model: Any, texts: Sequence[Any]) -> np.ndarray:
    tokenizer = _tokenizer(backbone)
    limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
    batch = tokenizer(
        list(texts), padding=True, truncation=True, max_length=min(limit, MAX_TOKENS), return_tensors="pt"
    ).to(model.device)
    tokens = (model.encoder if model.config.is_encoder_decoder else model)(**batch).last_hidden_state.float()
    mask = batch["attention_mask"][..., None]
    return ((tokens * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)).cpu().numpy()


def _average(layer: torch.Tensor) -> torch.Tensor:
    """Over the tokens (batch, tokens, width), or over a map (batch, width, rows, columns)."""
    return layer.float().mean(dim=1 if layer.ndim == 3 else (2, 3))


def _has_own_pooling(backbone: Backbone) -> bool:
    return "modules.json" in backbone.files and backbone.medium == "text"


@lru_cache(maxsize=2)
def _model(backbone: Backbone, device: str) -> Any:
    load = _sentence_transformer if _has_own_pooling(backbone) else _transformer
    return load(backbone, find_device(device))


def _transformer(backbone: Backbone, place: torch.device) -> Any:
    with _loading(backbone) as folder:
        model, loading = AutoModel.from_pretrained(
            folder, trust_remote_code=False, output_loading_info=True, **_weight_options(place)
        )
    model.has_pooler = not any("pooler" in name for name in loading["missing_keys"])
    if backbone.recipe > 1:
        # Weights that the checkpoint lacks are made up at random. As NaN they show in `check` if they matter.
        for name, weight in model.named_parameters():
            if name in loading["missing_keys"]:
                weight.detach().fill_(torch.nan)
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
    return model.to(place).eval()


def _sentence_transformer(backbone: Backbone, place: torch.device) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise MissingExtraError(
            f"The backbone {backbone.name!r} needs Sentence Transformers. "
            "Run: pip install 'deconfuse[backbones]'"
        ) from None
    with _loading(backbone) as folder:
        return SentenceTransformer(
            str(folder),
            device=str(place),
            trust_remote_code=False,
            local_files_only=True,
            model_kwargs=_weight_options(place),
        )


@lru_cache(maxsize=2)
def _tokenizer(backbone: Backbone) -> Any:
    with _loading(backbone) as folder:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def _weight_options(place: torch.device) -> dict[str, Any]:
    return {"use_safetensors": True, "dtype": torch.bfloat16 if has_bfloat16(place) else torch.float32}


@contextmanager
def _loading(backbone: Backbone) -> Iterator[Path]:
    with backbone.folder() as folder, _quietly():
        try:
            yield folder
        except Exception as error:  # the libraries raise almost anything on files that they do not expect
            raise backbone.unusable(str(error).replace(str(folder), backbone.name)) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Loading draws a bar, and warns that the checkpoint's classifier goes unused, which is as meant."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
