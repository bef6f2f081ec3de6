"""From the user's columns to finite numbers."""

from deconfuse.encoding.encoder import Encoder
from deconfuse.encoding.labels import as_labels
from deconfuse.encoding.media import medium_of
from deconfuse.encoding.numbers import as_numbers

__all__ = ["Encoder", "as_labels", "as_numbers", "medium_of"]
