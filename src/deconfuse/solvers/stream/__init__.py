"""Learning from batches as they come, in bounded memory, with linear and smooth experts."""

from deconfuse.solvers.stream.flow import Stream, begin, resume

__all__ = ["Stream", "begin", "resume"]
