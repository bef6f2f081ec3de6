"""The coder of images and of free text, which a pretrained backbone turns into vectors."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

import numpy as np

from deconfuse.tables.encoding import images
from deconfuse.tables.encoding.album import Album
from deconfuse.tables.encoding.backbones import BAR_SECONDS, Backbone, require_libraries
from deconfuse.tables.encoding.cache import Cache
from deconfuse.tables.encoding.cells import Cells
from deconfuse.tables.encoding.coders import Block

# A row, the digest of its content, and that content as the backbone takes it, or None if it is in the cache.
Item = tuple[int, tuple[bytes, Any]]


@dataclass(frozen=True)
class EmbeddingCoder:
    name: str
    backbone: Backbone
    size: list[int] | None  # [width, height] in pixels; None for text
    width: int
    levels: images.Levels = "own"

    @classmethod
    def fit(cls, name: str, values: np.ndarray, backbone: Backbone, device: str) -> Self:
        coder = cls(name, backbone, None, 0, "type")
        example: np.ndarray | str = "example"
        if backbone.medium == "image":
            album = Album(name, values)
            size = backbone.input_size(*album.typical_size())
            coder = replace(coder, size=size, levels=album.levels())
            example = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
        with closing(coder._cache()) as cache:
            if b"" not in cache:
                _pretrained().check(backbone, device, example)
                cache.put([b""], coder._run([example], device))
            return replace(coder, width=len(cache[b""]))

    def terms(self) -> list[list[str]]:
        return [[f"{self.name}[{i}]" for i in range(self.width)]]

    def encode(self, values: np.ndarray, device: str) -> Block:
        require_libraries(self.name)
        album = Album(self.name, values)
        x = np.full((len(values), self.width), np.nan, np.float32)
        with closing(self._cache()) as cache:
            items = self._images(album, cache) if self.size else self._texts(values, cache)
            for row, key in self._store(items, len(album.rows), cache, device).items():
                x[row] = cache[key]
        return Block(x, np.isnan(x[:, 0]), album.notices())

    def _cache(self) -> Cache:
        self.backbone.paths()  # a changed backbone is an error whether or not its vectors are at hand
        levels = () if isinstance(self.levels, str) else self.levels  # "own" goes with recipe 1 alone
        parts = [self.backbone.digest[:32], *(self.size or ()), *levels, self.backbone.recipe]
        return Cache("-".join(map(str, parts)))

    def _images(self, album: Album, cache: Cache) -> Iterator[Item]:
        def item(source: images.Source) -> tuple[bytes, Any]:
            key = images.digest(source, self.levels)
            return key, None if key in cache else images.decode(source, self.size, self.levels)

        return album.read(item, album.rows)

    def _texts(self, values: np.ndarray, cache: Cache) -> Iterator[Item]:
        cells = Cells.of(values)
        texts = {
            row: cells.texts[i].encode(errors="replace")
            for row, i in enumerate(cells.index)
            if cells.present[i]
        }
        for row in sorted(texts, key=lambda row: len(texts[row])):  # so that a batch needs little padding
            key = hashlib.sha256(texts[row]).digest()
            yield row, (key, None if key in cache else texts[row].decode())

    def _store(self, items: Iterable[Item], total: int, cache: Cache, device: str) -> dict[int, bytes]:
        """Embed what the cache lacks, a batch at a time, and return each row's key."""
        from tqdm import tqdm

        keys, waiting, full = {}, {}, 0
        for row, (key, content) in tqdm(
            items, f"Embedding {self.name}", total, False, delay=BAR_SECONDS, disable=None
        ):
            keys[row] = key
            if content is None:
                continue
            waiting[key], full = content, full or _pretrained().batch_size(device)
            if len(waiting) == full:
                cache.put(waiting, self._run(list(waiting.values()), device))
                waiting.clear()
        if waiting:
            cache.put(waiting, self._run(list(waiting.values()), device))
        return keys

    def _run(self, batch: list[Any], device: str) -> np.ndarray:
        embed = _pretrained().embed_images if self.size else _pretrained().embed_texts
        return embed(self.backbone, device, batch)


def _pretrained() -> Any:
    # Imported on use, since what is cached needs no torch.
    return import_module("deconfuse.tables.encoding.pretrained")
