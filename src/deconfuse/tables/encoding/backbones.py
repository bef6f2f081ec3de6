"""Where a pretrained backbone's files are, and what they say about it. Nothing here needs torch."""

import hashlib
import json
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from deconfuse.core.errors import InputError, MissingExtraError

DEFAULTS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-mpnet-base-v2"}

# Settings, vocabularies and weights. Pickles and code are never fetched, since loading them would run them.
FIRST_FILES = ("*.json", "*.txt", "*.model", "model*.safetensors")  # those in the digest of recipe 1
RARE_VOCABULARIES = ("*.codes", "*.spm", "*.tiktoken", "*.tokenizer")
# Sentence Transformers keeps each step after the transformer in a numbered folder, such as 1_Pooling.
FILES = (*FIRST_FILES, *RARE_VOCABULARIES, "*.jinja", "[0-9]*_*/*.json", "[0-9]*_*/model.safetensors")
LIBRARIES = ("torch", "transformers", "PIL", "tqdm")

# How vectors are made. A model keeps the recipe that it was fitted with, and each has its own cache.
# 1: the mean of a text's tokens, whatever the backbone declares, and ViT-MAE hides patches at random.
# 2: the backbone's own pooling, length limit and prompt, and no patch is hidden.
RECIPE = 2
# Recipe 1 finds its files by their digest, among at most this many that came later. Few models have more.
MOST_LATE_FILES = 8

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
    files: tuple[str, ...] = ()  # their paths within its folder, which recipe 1 does not record
    recipe: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(self.files))  # JSON gives a list, which has no hash

    @classmethod
    def find(cls, name: str) -> Self:
        folder, revision = Path(name).expanduser(), None
        if folder.is_dir():
            name = str(folder.resolve())
        else:
            folder = _download(name, None, FILES)
            revision = folder.name
        files = _matching(folder, FILES)
        _require_model(folder, files)
        found = cls(name, revision, _joined(_digests(folder, files)), files, RECIPE)
        if "pretrained_cfg" in found.settings("config"):
            raise InputError(
                f"The backbone {name!r} is a timm model, and those are not supported. "
                "Choose one in the format of transformers, such as 'microsoft/resnet-50'."
            )
        return found

    def paths(self) -> dict[str, Path]:
        """The same files as in training, since others would give other features.

        The folder of a commit may have gained files since, if it was only partly cached. They are left out.
        """
        patterns = FILES if self.recipe > 1 else FIRST_FILES
        if self.revision:
            folder = _download(self.name, self.revision, self.files or patterns)
            files = _matching(folder, self.files or patterns)
        else:
            folder = Path(self.name)
            files = _matching(folder, patterns)
        _require_model(folder, files)
        late = MOST_LATE_FILES if self.revision and not self.files else 0
        same = _with_digest(files, _digests(folder, files), self.digest, late)
        if not same:
            raise InputError(
                f"The backbone in {self.name} has changed since the model was fitted, or lacks files. "
                "Put the earlier files back, or fit again."
            )
        undigested = _matching(folder, RARE_VOCABULARIES) if self.recipe == 1 else ()
        return {file: folder / file for file in (*same, *undigested)}

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A folder with its files alone, in which a library finds no other settings, pickles or code."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for file, path in self.paths().items():
                link = Path(folder, file)
                link.parent.mkdir(exist_ok=True)
                try:
                    link.symlink_to(path.resolve())
                except OSError:  # Windows lets few users make links
                    shutil.copyfile(path, link)
            yield Path(folder)

    def settings(self, file: str) -> Any:
        path = self.paths().get(f"{file}.json")
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise self.unusable(f"{file}.json: {error}") from None

    def unusable(self, reason: object) -> InputError:
        return InputError(f"Cannot load the backbone {self.name!r} ({reason}). Choose another.")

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
def _download(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class Bar(tqdm):
        """Shown only if there is something to wait for."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": BAR_SECONDS, "disable": None, "leave": False})

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns), tqdm_class=Bar))
    except Exception as error:  # the hub's client has no common class for its errors
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot get the backbone {name!r} ({reason}). Give a Hugging Face name or a local folder."
        ) from None


def _matching(folder: Path, patterns: Iterable[str]) -> tuple[str, ...]:
    paths = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    return tuple(path.relative_to(folder).as_posix() for path in paths)


def _require_model(folder: Path, files: tuple[str, ...]) -> None:
    if "config.json" not in files or not any(file.endswith(".safetensors") for file in files):
        raise InputError(
            f"There is no backbone in {folder}. It needs config.json and model.safetensors, "
            "as transformers' save_pretrained writes them."
        )


@cache
def _with_digest(
    files: tuple[str, ...], digests: tuple[bytes, ...], wanted: str, late: int
) -> tuple[str, ...]:
    """The files that have the wanted digest once at most `late` of them are left out, or none."""
    for count in range(len(files), max(len(files) - late, 1) - 1, -1):
        for chosen in combinations(range(len(files)), count):
            if _joined(digests[i] for i in chosen) == wanted:
                return tuple(files[i] for i in chosen)
    return ()


def _digests(folder: Path, files: Iterable[str]) -> tuple[bytes, ...]:
    paths = (folder / file for file in files)
    return tuple(_file_digest(path.resolve(), path.stat().st_mtime_ns) for path in paths)


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()


@cache
def _file_digest(path: Path, modified: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
