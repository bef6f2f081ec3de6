"""Network experts on PyTorch, which is an extra. Import this package before torch, for its message."""

from deconfuse.core.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("Networks need PyTorch. Run: pip install 'deconfuse[torch]'") from error
