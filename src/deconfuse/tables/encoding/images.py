"""From a cell that holds an image, or names one, to upright RGB pixels."""

import hashlib
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from deconfuse.core.errors import MissingExtraError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
# Not all that Pillow knows: it hands some formats, such as PostScript, to other programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"II*\0", b"MM\0*", b"RIFF", b"P5", b"P6")
MAX_PIXELS = 100_000_000  # a small file can unpack to more than memory holds

Source = Any  # the bytes of a file, an array of pixels or a Pillow image
# Black and white in images of more than 8 bits: two given values, the ends of the image's type, or each
# image's own extremes. The last loses its brightness, and is for saved models that record no levels.
Levels = list[float] | Literal["type", "own"]


def is_path(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike)


def is_image(cell: Any) -> bool:
    if isinstance(cell, dict):
        return is_image(_unwrapped(cell))
    if isinstance(cell, bytes | bytearray):
        return cell.startswith(SIGNATURES) or cell[4:12] == b"ftypavif"
    if is_path(cell):
        return str(cell).strip().lower().endswith(SUFFIXES)
    return cell.ndim in (2, 3) if isinstance(cell, np.ndarray) else hasattr(cell, "getexif")


def locate(cell: Any, folder: str | None) -> Path | Source:
    """A relative path starts at the folder of the table that it came from, or else at the working one."""
    cell = _unwrapped(cell)
    if not is_path(cell):
        return cell
    path = Path(os.path.expanduser(str(cell).strip()))
    return Path(folder, path) if folder and os.path.exists(Path(folder, path)) else path


def fetch(cell: Any, folder: str | None) -> Source:
    """The content of an image, not yet decoded. Like `decode`, it raises OSError where there is none."""
    source = locate(cell, folder)
    if not isinstance(source, Path):
        return source
    if not os.path.isfile(source):  # a device or a pipe might never end
        raise OSError("no such file")
    return source.read_bytes()


def digest(source: Source, levels: Levels) -> bytes:
    if isinstance(source, bytes | bytearray):
        return hashlib.sha256(source).digest()
    pixels = decode(source, levels=levels)
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).digest()


def decode(source: Source, size: Sequence[int] | None = None, levels: Levels = "type") -> np.ndarray:
    """(height, width, 3) uint8: upright, on white where transparent, stretched to `size` (width, height)."""
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.ndim in (2, 3):
        height, width = source.shape[:2]
        if source.shape[2:] in ((), (1,), (3,)) and (size is None or tuple(size) == (width, height)):
            return np.broadcast_to(np.atleast_3d(source), (height, width, 3))
    with _decoding():
        from PIL import Image

        image = _upright_rgb(_opened(source, size), levels)
    return np.asarray(image.resize((size[0], size[1]), Image.Resampling.BICUBIC) if size else image)


def extremes(source: Source) -> tuple[float, float, float] | None:
    """The least and greatest value of an image of more than 8 bits, and the white of its type."""
    if isinstance(source, np.ndarray) and source.dtype == np.uint8:
        return None
    with _decoding():
        image = _opened(source, None)
        if not (white := _white(image)):
            return None
        values = np.asarray(image, float)
        values = values[np.isfinite(values)]
    return (values.min(), values.max(), white) if values.size else None


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        from PIL import Image
    except ImportError:
        raise MissingExtraError("Images need Pillow. Run: pip install 'deconfuse[backbones]'") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # about odd metadata, once for each image
            yield
    except Exception as error:  # decoders raise almost anything on a damaged file
        unknown = isinstance(error, Image.UnidentifiedImageError)
        raise OSError("not an image" if unknown else str(error)) from error


def _opened(source: Source, size: Sequence[int] | None) -> "Image":
    from PIL import Image

    if isinstance(source, np.ndarray):
        return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    if isinstance(source, Image.Image):
        return source
    image = Image.open(io.BytesIO(source), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width:,} by {image.height:,} pixels, over the limit of {MAX_PIXELS:,}")
    if size:
        image.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes much faster at a fraction
    return image


def _white(image: "Image") -> int | None:
    """By convention, in an image of more than 8 bits. Pillow reads some 16-bit files as 32-bit integers."""
    return {"I": 2**16 - 1, "F": 1}.get(image.mode[0])


def _upright_rgb(image: "Image", levels: Levels) -> "Image":
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if white := _white(image):  # `convert` would clip these at 255, and leave them white
        values = np.nan_to_num(np.asarray(image, float))
        if levels == "own":
            shades = np.interp(values, (values.min(), values.max()), (0, 255))
        else:
            shades = np.interp(values, [0, white] if levels == "type" else levels, (0, 255)).round()
        image = Image.fromarray(shades.astype("u1"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _unwrapped(cell: Any) -> Any:
    """Hugging Face data sets store an image as a record of its bytes and its path."""
    return cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
