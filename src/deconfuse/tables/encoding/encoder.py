"""The user's columns as one finite matrix, in the same way in training and ever after."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import Columns, n_rows, require
from deconfuse.tables.encoding.backbones import Backbone
from deconfuse.tables.encoding.coders import CODERS, Block, Coder
from deconfuse.tables.encoding.embedding import EmbeddingCoder
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.media import choose_backbones, medium_of
from deconfuse.tables.encoding.pixels import PixelCoder

MAX_INPUTS = 5_000  # encoded columns; the experts solve dense systems of at least this size

AnyCoder = Coder | EmbeddingCoder | PixelCoder


@dataclass(frozen=True)
class Input:
    """How one of the user's columns is encoded."""

    kind: str
    coder: AnyCoder
    fill: list[float]  # the training mean of each encoded column
    marked: bool  # whether training had gaps, and so a column marks them

    @classmethod
    def fit(cls, name: str, values: np.ndarray, weight: np.ndarray, use: Backbone | str, device: str) -> Self:
        """`use` is the column's kind, or the backbone that embeds it."""
        used = weight > 0
        coder: AnyCoder
        if use == "pixels":
            return cls("pixels", PixelCoder.fit(name, values), [], False)
        if isinstance(use, Backbone):
            kind, coder = use.medium, EmbeddingCoder.fit(name, values, use, device)
        else:
            kind, coder = use, CODERS[use].fit(name, values, used)
        block = _block(coder, values, device)
        seen = slice(None) if (read := used & ~block.gaps).all() else read
        fill = (weight[seen, None] * block.x[seen]).sum(axis=0) / (weight[seen].sum() or 1)
        return cls(kind, coder, fill.tolist(), bool((block.gaps & used).any()))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        kind, fields = state["kind"], state["coder"]
        coder: AnyCoder
        if "backbone" in fields:
            coder = EmbeddingCoder(**{**fields, "backbone": Backbone(**fields["backbone"])})
        else:
            coder = PixelCoder(**fields) if kind == "pixels" else CODERS[kind](**fields)
        return cls(**{**state, "coder": coder})

    def terms(self) -> list[list[str]]:
        return self.coder.terms() + [[f"{self.coder.name} is missing"]] * self.marked

    def encode(self, values: np.ndarray, device: str) -> tuple[np.ndarray, list[Notice]]:
        block = _block(self.coder, values, device)
        x, notices = block.x, block.notices
        if self.fill and (unread := np.isnan(x)).any():
            x = np.where(unread, self.fill, x)
        if n_gaps := int(np.count_nonzero(block.gaps)):
            how = ("grey" if self.kind == "pixels" else "the training average") + " and marked" * self.marked
            kind = "Column {!r}: {count} gap{s} filled with {}."
            notices.append(Notice(kind, (self.coder.name, how), n_gaps))
        return (np.column_stack([x, block.gaps]) if self.marked else x), notices


@dataclass(frozen=True)
class Encoder:
    """Numbers keep their units, categories become dummies, dates become time and calendar columns.

    Images and free text become the embeddings of a pretrained backbone.
    """

    inputs: tuple[Input, ...]
    device: str = "auto"  # where backbones run; not part of the state

    @classmethod
    def fit(
        cls,
        columns: Columns,
        weight: np.ndarray | None = None,
        backbone: str | None = None,
        device: str = "auto",
        pixels: bool = False,
    ) -> Self:
        """Learn each column's kind, levels and average. A row of weight 3 counts as three rows.

        `backbone` is a Hugging Face name, a folder, or "auto" for the defaults. Without it, free text
        beside ordinary columns is left out. With `pixels` and no backbone, a column of images that is the
        only input stays as it is: see `image_shape`.
        """
        if not columns:
            raise InputError("There are no input columns. Give at least one.")
        _check_width(len(columns))
        if weight is None:
            weight = np.ones(n_rows(columns))
        used = slice(None) if weight.min(initial=1) > 0 else weight > 0
        if pixels and not backbone and [medium_of(values) for values in columns.values()] == ["image"]:
            [(name, values)] = columns.items()
            return cls((Input.fit(name, values, weight, "pixels", device),), device)
        media = choose_backbones({name: values[used] for name, values in columns.items()}, backbone)
        inputs = []
        for name, values in columns.items():
            use = (media[name] or "unused") if name in media else kind_of(values[used], weight[used])
            inputs.append(Input.fit(name, values, weight, use, device))
        encoder = cls(tuple(inputs), device)
        _check_width(len(encoder.names))
        return encoder

    def transform(self, columns: Columns) -> tuple[np.ndarray, list[Notice]]:
        """The finite (rows, d) matrix, and notices of gaps, bad cells and unseen categories."""
        require(columns, self.columns, "the data")
        if self._only_numbers:
            given = [columns[name] for name in self.columns]
            # Column by column, a single row would take longer to encode than to predict.
            if all(v.dtype.kind in "fiub" for v in given) and np.isfinite(x := np.array(given, float)).all():
                return x.T, []
        encoded = [item.encode(columns[item.coder.name], self.device) for item in self.inputs]
        # Stored column by column, which is how it is made and how solvers read it.
        x = np.concatenate([x.T for x, _ in encoded]).T if len(encoded) > 1 else encoded[0][0]
        return x, [notice for _, notices in encoded for notice in notices]

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, 3) where each encoded row is one image's uint8 pixels, flattened."""
        coder = self.inputs[0].coder
        return coder.shape if isinstance(coder, PixelCoder) else None

    @cached_property
    def _only_numbers(self) -> bool:
        return all(item.kind == "number" and not item.marked for item in self.inputs)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The user's column names."""
        return tuple(item.coder.name for item in self.inputs)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A readable name for each encoded column."""
        return tuple(name for item in self.inputs for term in item.terms() for name in term)

    @cached_property
    def sources(self) -> np.ndarray:
        """(d,) for each encoded column, its index in `columns`. A category's dummies share one.

        Gap markers and calendar features have numbers of their own, from `len(columns)` up.
        """
        extra = count(len(self.inputs))
        sources: list[int] = []
        for index, item in enumerate(self.inputs):
            for place, term in enumerate(item.terms()):
                sources += [next(extra) if place else index] * len(term)
        return np.array(sources, np.intp)

    def state(self) -> dict[str, Any]:
        """All that `from_state` needs, as plain JSON values."""
        return {"inputs": [asdict(item) for item in self.inputs]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(map(Input.from_state, state["inputs"])))


def _block(coder: AnyCoder, values: np.ndarray, device: str) -> Block:
    return coder.encode(values, device) if isinstance(coder, EmbeddingCoder) else coder.encode(values)


def _check_width(width: int) -> None:
    if width > MAX_INPUTS:
        raise InputError(
            f"The inputs make {width:,} columns, counting one for each level of a category, "
            f"and the limit is {MAX_INPUTS:,}. Choose fewer."
        )
