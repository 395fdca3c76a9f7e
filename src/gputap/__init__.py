"""Trace a running PyTorch or CUDA job."""

# This rebinds `gputap.capture` from the package to its function; `from gputap.capture import ...` still works.
from gputap.capture import Manifest, capture
from gputap.errors import GputapError
from gputap.version import __version__

__all__ = ["GputapError", "Manifest", "__version__", "capture"]
