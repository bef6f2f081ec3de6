"""The coder that keeps small images as they are, for a network that learns from scratch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.encoding import images
from deconfuse.tables.encoding.album import Album
from deconfuse.tables.encoding.coders import Block

MAX_SIDE = 128  # all images are held in memory, and 50,000 of this size take 2.5 GB
GREY = 128  # stands in for a missing image


@dataclass(frozen=True)
class PixelCoder:
    name: str
    size: list[int]  # [width, height], to which other sizes are stretched
    levels: images.Levels = "own"

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self:
        album = Album(name, values)
        width, height = album.typical_size()
        if width * height > MAX_SIDE**2:
            raise InputError(
                f"The images in column {name!r} have {width:,} by {height:,} pixels, and a network learns "
                f"from scratch on {MAX_SIDE} by {MAX_SIDE} at most. Shrink them, or fit with backbone='auto'."
            )
        return cls(name, [width, height], album.levels())

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[1], self.size[0], 3

    def terms(self) -> list[list[str]]:
        return [[f"{self.name}[{i}]" for i in range(np.prod(self.shape))]]

    def encode(self, values: np.ndarray) -> Block:
        album = Album(self.name, values)
        x, gaps = np.full((len(values), np.prod(self.shape)), GREY, np.uint8), np.ones(len(values), bool)
        for row, image in album.read(
            lambda source: images.decode(source, self.size, self.levels), album.rows
        ):
            x[row], gaps[row] = image.ravel(), False
        return Block(x, gaps, album.notices())
