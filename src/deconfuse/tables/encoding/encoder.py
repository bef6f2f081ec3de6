"""The user's columns as one finite matrix, in the same way in training and ever after."""

from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, count, pairwise
from typing import Any, Self

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import Columns, n_rows, require
from deconfuse.tables.encoding.backbones import Backbone
from deconfuse.tables.encoding.coders import CODERS, Block, CategoryCoder, Coder, DateCoder, NumberCoder
from deconfuse.tables.encoding.embedding import EmbeddingCoder
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.media import choose_backbones, medium_of
from deconfuse.tables.encoding.numbers import read_numbers
from deconfuse.tables.encoding.pixels import PixelCoder
from deconfuse.tables.encoding.sentinels import MOST, Screen, listed, told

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
        coder: AnyCoder
        if use == "pixels":
            return cls("pixels", PixelCoder.fit(name, values), [], False)
        if isinstance(use, Backbone):
            kind, coder = use.medium, EmbeddingCoder.fit(name, values, use, device)
        else:
            kind, coder = use, CODERS[use].fit(name, values, weight > 0)
        return cls.of(kind, coder, values, weight, device)

    @classmethod
    def of(cls, kind: str, coder: AnyCoder, values: np.ndarray, weight: np.ndarray, device: str) -> Self:
        block, used = _block(coder, values, device), weight > 0
        # By a power of two, which loses no digit, so that a sum of the largest floats does not overflow.
        weight = np.ldexp(weight, -np.frexp(weight.sum())[1], dtype=float)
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

    @property
    def sentinels(self) -> list[float]:
        return self.coder.sentinels if isinstance(self.coder, NumberCoder) else []

    def encode(self, values: np.ndarray, device: str) -> tuple[np.ndarray, list[Notice], np.ndarray | None]:
        """Also the rows that were filled in, if any were."""
        block = _block(self.coder, values, device)
        x, notices, filled = block.x, block.notices, None
        if self.fill and (unread := np.isnan(x)).any():
            x, filled = np.where(unread, self.fill, x), unread[:, 0]
        if n_gaps := int(np.count_nonzero(block.gaps)):
            how = ("grey" if self.kind == "pixels" else "the training average") + " and marked" * self.marked
            how += f" ({listed(self.sentinels)} is read as a gap)" * bool(self.sentinels)
            kind = "Column {!r}: {count} gap{s} filled with {}."
            notices.append(Notice(kind, (self.coder.name, how), n_gaps))
        return (_side_by_side([x, block.gaps[:, None]]) if self.marked else x), notices, filled


@dataclass(frozen=True)
class Gap:
    """The rows in which a number, a date or a category was filled in, and what it might have been."""

    item: Input
    columns: slice  # of the encoded matrix
    rows: np.ndarray  # a mask
    ends: Sequence[float]  # of a number or a date; a file of format version 1 has none

    @property
    def name(self) -> str:
        return self.item.coder.name

    @property
    def n_levels(self) -> int:
        return len(self.item.coder.levels) if isinstance(self.item.coder, CategoryCoder) else 0

    @property
    def bounded(self) -> bool:
        return bool(self.n_levels or self.ends)

    def stand_ins(self, places: np.ndarray) -> np.ndarray:
        """The encoded values at these places, from 0 to 1, along the input's range or its levels."""
        if self.n_levels:
            x = (places * (self.n_levels - 1)).round()[:, None] == np.arange(1, self.n_levels)
        else:
            values, coder = np.interp(places, [0, 1], self.ends), self.item.coder
            x = coder.calendar(values) if isinstance(coder, DateCoder) else values[:, None]
        return np.pad(x, [(0, 0), (0, int(self.item.marked))])


@dataclass(frozen=True)
class Encoder:
    """Numbers keep their units, categories become dummies, dates become time and calendar columns.

    Images and free text become the embeddings of a pretrained backbone.
    """

    inputs: tuple[Input, ...]
    device: str = "auto"  # where backbones run; not part of the state
    screen: Screen = field(default_factory=Screen)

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

    def blanking(self, found: dict[str, list[float]]) -> Self:
        """With these sentinels, which its screen holds, read as gaps."""

        def blanked(item: Input) -> Input:
            if not isinstance(coder := item.coder, NumberCoder) or coder.name not in found:
                return item
            values = [*coder.sentinels[:MOST], *self.screen.strays[coder.name]]
            return replace(item, coder=replace(coder, sentinels=list(dict.fromkeys(values))))

        return replace(self, inputs=tuple(map(blanked, self.inputs)))

    def averaged(self, columns: Columns, weight: np.ndarray) -> Self:
        """With the averages and marks of the numbers learned again."""
        inputs = (
            Input.of(i.kind, i.coder, columns[i.coder.name], weight, self.device) if i.kind == "number" else i
            for i in self.inputs
        )
        return replace(self, inputs=tuple(inputs))

    def as_given(self, columns: Columns, names: Container[str]) -> dict[str, np.ndarray]:
        """Those of the named inputs that are numbers, with their sentinels."""
        coders = (i.coder for i in self.inputs if isinstance(i.coder, NumberCoder) and i.coder.name in names)
        return {c.name: read_numbers(c.name, columns[c.name], c.decimal)[0] for c in coders}

    def remarks(self) -> list[Notice]:
        """On the sentinels."""
        strays = self.screen.strays
        gaps = {
            i.coder.name: [v for v in i.sentinels if v not in strays.get(i.coder.name, ())]
            for i in self.inputs
        }
        return [told(*pair, own is strays) for own in (strays, gaps) for pair in own.items() if pair[1]]

    def transform(self, columns: Columns) -> tuple[np.ndarray, list[Notice]]:
        """The finite (rows, d) matrix, and notices of gaps, bad cells and unseen categories."""
        return self.read(columns)[:2]

    def read(self, columns: Columns) -> tuple[np.ndarray, list[Notice], tuple[Gap, ...]]:
        """As `transform`, and also where it filled something in."""
        require(columns, self.columns, "the data")
        if not self.inputs:
            return np.empty((n_rows(columns), 0)), [], ()
        if self.only_numbers:
            given = [columns[name] for name in self.columns]
            # Column by column, a single row would take longer to encode than to predict.
            if all(v.dtype.kind in "fiub" for v in given) and np.isfinite(x := np.array(given, float)).all():
                return x.T, [], ()
        encoded = [item.encode(columns[item.coder.name], self.device) for item in self.inputs]
        x = _side_by_side([x for x, *_ in encoded]) if len(encoded) > 1 else encoded[0][0]
        gaps = tuple(
            Gap(item, span, rows, self.screen.ends.get(item.coder.name, ()))
            for item, span, (*_, rows) in zip(self.inputs, self._spans, encoded, strict=True)
            if rows is not None
        )
        return x, [notice for _, notices, _ in encoded for notice in notices], gaps

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, 3) where each encoded row is one image's uint8 pixels, flattened."""
        coder = self.inputs[0].coder if self.inputs else None
        return coder.shape if isinstance(coder, PixelCoder) else None

    @cached_property
    def only_numbers(self) -> bool:
        return all(item.kind == "number" and not (item.marked or item.sentinels) for item in self.inputs)

    @cached_property
    def _spans(self) -> list[slice]:
        edges = accumulate((sum(map(len, item.terms())) for item in self.inputs), initial=0)
        return [slice(*pair) for pair in pairwise(edges)]

    @cached_property
    def places(self) -> dict[str, int]:
        """The encoded column that holds each number, or each date's days."""
        spans = zip(self.inputs, self._spans, strict=True)
        return {item.coder.name: span.start for item, span in spans if item.kind in ("number", "date")}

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
        return {"inputs": [asdict(item) for item in self.inputs], "screen": asdict(self.screen)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(map(Input.from_state, state["inputs"])), screen=Screen(**state.get("screen", {})))


def _block(coder: AnyCoder, values: np.ndarray, device: str) -> Block:
    return coder.encode(values, device) if isinstance(coder, EmbeddingCoder) else coder.encode(values)


def _side_by_side(blocks: list[np.ndarray]) -> np.ndarray:
    """Blocks that are stored column by column stay so, which is how solvers read them."""
    return np.concatenate([block.T for block in blocks]).T


def _check_width(width: int) -> None:
    if width > MAX_INPUTS:
        raise InputError(
            f"The inputs make {width:,} columns, counting one for each level of a category, "
            f"and the limit is {MAX_INPUTS:,}. Choose fewer."
        )
