"""Where a pretrained backbone's files are, and what they say about it. Nothing here needs torch."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from deconfuse.core.errors import InputError, MissingExtraError

DEFAULTS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-mpnet-base-v2"}

# Settings, vocabularies and weights. Pickles and code are never fetched, since loading them would run them.
FILES = ("*.json", "*.txt", "*.model", "model*.safetensors")
LIBRARIES = ("torch", "transformers", "PIL", "tqdm")

BAR_SECONDS = 2  # quicker work needs no progress bar
USUAL_SIDE = 224
# DINOv2 sees small images enlarged to this many patches: as accurate as its usual 256, in 2/3 of the time.
LEAST_PATCHES = 196
MAX_ASPECT = 2.0  # a longer strip would leave too few patches across


@dataclass(frozen=True)
class Backbone:
    name: str  # on Hugging Face, or the absolute path of a folder
    revision: str | None  # the commit on Hugging Face
    digest: str  # of its files

    @classmethod
    def find(cls, name: str) -> Self:
        path = Path(name).expanduser()
        if path.is_dir():
            return cls(str(path.resolve()), None, _digest(path))
        folder = _download(name, None)
        return cls(name, folder.name, _digest(folder))

    def folder(self) -> Path:
        """The same files as in training, since other weights would give other features."""
        folder = _download(self.name, self.revision) if self.revision else Path(self.name)
        if _digest(folder) != self.digest:
            raise InputError(
                f"The backbone in {self.name} has changed since the model was fitted. "
                "Put the earlier files back, or fit again."
            )
        return folder

    def settings(self, file: str) -> dict[str, Any]:
        path = self.folder() / f"{file}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    @property
    def medium(self) -> str:
        config = self.settings("config")
        return "image" if config.keys() & {"num_channels", "image_size", "vision_config"} else "text"

    def input_size(self, width: float, height: float) -> list[int]:
        """The [width, height] at which to show it images that are typically of this size."""
        config, processor = self.settings("config"), self.settings("preprocessor_config")
        size = processor.get("crop_size") or processor.get("size") or config.get("image_size") or USUAL_SIDE
        side: int = (size.get("height") or size["shortest_edge"]) if isinstance(size, dict) else size
        if not config.get("model_type", "").startswith("dinov2"):  # others were trained at one size only
            return [side, side]
        patch = config["patch_size"]
        patches = min(max(width * height / patch**2, LEAST_PATCHES), (side / patch) ** 2)
        aspect = min(max(width / height, 1 / MAX_ASPECT), MAX_ASPECT)
        return [patch * max(int(math.sqrt(patches * ratio)), 1) for ratio in (aspect, 1 / aspect)]


def require_libraries(column: str) -> None:
    if not all(map(find_spec, LIBRARIES)):
        raise MissingExtraError(
            f"Column {column!r} holds images or free text, which need a pretrained backbone. "
            "Run: pip install 'deconfuse[backbones]'"
        )


@cache
def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class Bar(tqdm):
        """Shown only if there is something to wait for."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": BAR_SECONDS, "disable": None, "leave": False})

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(FILES), tqdm_class=Bar))
    except Exception as error:  # the hub's client has no common class for its errors
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot get the backbone {name!r} ({reason}). Give a Hugging Face name or a local folder."
        ) from None


def _digest(folder: Path) -> str:
    files = sorted(file for pattern in FILES for file in folder.glob(pattern))
    if not (folder / "config.json").exists() or not any(file.suffix == ".safetensors" for file in files):
        raise InputError(
            f"There is no backbone in {folder}. It needs config.json and model.safetensors, "
            "as transformers' save_pretrained writes them."
        )
    digests = (_file_digest(file.resolve(), file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@cache
def _file_digest(path: Path, modified: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
