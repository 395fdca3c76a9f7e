"""The compiled libraries, which the package build puts beside this file."""

from pathlib import Path

from gputap.errors import GputapError


def recorder_library() -> Path:
    return _built("libgputap_recorder.so")


def preload_library() -> Path:
    return _built("libgputap_preload.so")


def _built(name: str) -> Path:
    path = Path(__file__).resolve().with_name(name)
    if not path.exists():
        raise GputapError(f"{path} is missing. Install gputap with pip, which builds it.")
    return path
