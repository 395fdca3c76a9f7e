"""Trace a running PyTorch or CUDA job."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

# This rebinds `gputap.capture` from the package to its function; `from gputap.capture import ...` still works.
from gputap.capture import Manifest, capture
from gputap.errors import GputapError
from gputap.version import __version__

if TYPE_CHECKING:
    from gputap.trace.table import Trace

__all__ = ["GputapError", "Manifest", "__version__", "capture", "load"]


def load(path: str | os.PathLike[str]) -> "Trace":
    """Reads a Chrome trace, plain or gzipped. `.events` is an Arrow table; `.findings` lists any damage."""
    from gputap.trace.read import read

    return read(Path(path)).trace
