"""From the user's columns to finite numbers."""

from deconfuse.tables.encoding.encoder import Encoder
from deconfuse.tables.encoding.labels import as_labels
from deconfuse.tables.encoding.media import medium_of
from deconfuse.tables.encoding.numbers import as_numbers

__all__ = ["Encoder", "as_labels", "as_numbers", "medium_of"]
