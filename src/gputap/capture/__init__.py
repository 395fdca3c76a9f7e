"""One capture across processes: start together, drain, decode, and write the manifest."""

from gputap.capture.api import capture
from gputap.capture.manifest import Manifest

__all__ = ["Manifest", "capture"]
