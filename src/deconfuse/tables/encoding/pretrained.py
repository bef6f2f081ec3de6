"""Running a pretrained backbone on a batch of images or texts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from transformers import AutoModel, AutoTokenizer, logging

from deconfuse.core.devices import CPU, find_device, has_bfloat16
from deconfuse.core.errors import InputError
from deconfuse.tables.encoding.backbones import Backbone

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
MAX_TOKENS = 512
# On a processor larger batches are no faster. A GPU needs them to outweigh the launch of its kernels.
CPU_BATCH, GPU_BATCH = 16, 64


def batch_size(device: str) -> int:
    return CPU_BATCH if find_device(device) == CPU else GPU_BATCH


@torch.inference_mode()
def embed_images(backbone: Backbone, device: str, images: Sequence[Any]) -> np.ndarray:
    """The backbone's own summary of each image, and the averages of its last layer and of an early one.

    Backbones are trained to ignore colour and texture, which the early layers still hold.
    """
    model = _model(backbone.folder(), device)
    processor = IMAGENET | backbone.settings("preprocessor_config")
    mean, spread = (torch.tensor(processor[name], device=model.device) for name in IMAGENET)
    pixels = torch.from_numpy(np.stack(images)).to(model.device)  # as bytes, which are the least to send
    batch = (pixels / 255).sub_(mean).div_(spread).permute(0, 3, 1, 2).to(model.dtype)
    output = getattr(model, "vision_model", model)(pixel_values=batch, output_hidden_states=True)
    last, early = output.last_hidden_state, output.hidden_states[max(len(output.hidden_states) // 3, 1)]
    parts = [_average(last), _average(early)]
    if last.ndim == 3:  # a convolutional network's summary is that average already
        # A classifier's checkpoint may hold no pooler, and one made up at random would differ in each run.
        pooled = output.get("pooler_output") if model.has_pooler else None
        parts.insert(0, last[:, 0] if pooled is None else pooled)
    return torch.cat(parts, dim=1).float().cpu().numpy()


@torch.inference_mode()
def embed_texts(backbone: Backbone, device: str, texts: Sequence[str]) -> np.ndarray:
    """The average over each text's tokens."""
    model, tokenizer = _model(backbone.folder(), device), _tokenizer(backbone.folder())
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


@lru_cache(maxsize=2)
def _model(folder: Path, device: str) -> Any:
    place = find_device(device)
    try:
        with _quietly():
            model, loading = AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.bfloat16 if has_bfloat16(place) else torch.float32,
                output_loading_info=True,
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load the backbone in {folder} ({error}). Choose another.") from None
    model.has_pooler = not any("pooler" in name for name in loading["missing_keys"])
    return model.to(place).eval()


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


@lru_cache(maxsize=2)
def _tokenizer(folder: Path) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer
