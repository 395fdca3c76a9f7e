"""What a recorder reported, undecoded. It can be saved, and decoded again with no job and no GPU."""

import dataclasses
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from gputap.capture.protocol import STREAMS
from gputap.errors import GputapError

FORMAT_VERSION = 1
Records = npt.NDArray[np.void]


@dataclass
class Facts:
    pid: int
    process_name: str
    start: int = 0  # of the window, in nanoseconds since the epoch
    end: int = 0
    threads: list[tuple[int, int, str]] = field(default_factory=list)  # id in the job, id as we see it, name
    metadata: dict[str, Any] = field(default_factory=dict)  # for the top of the trace


@dataclass
class Recording:
    facts: Facts
    names: bytes
    ops: Records
    calls: Records
    gpu: Records

    def name(self, offset: int) -> str:
        if not 0 < offset < len(self.names):
            return "(too many names)"
        end = self.names.find(b"\0", offset, offset + 32769)
        return self.names[offset : end if end >= 0 else offset + 32768].decode(errors="replace")

    def save(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("facts.json", json.dumps({"version": FORMAT_VERSION, **dataclasses.asdict(self.facts)}))
            archive.writestr("names", self.names)
            for stream in STREAMS:
                archive.writestr(stream, getattr(self, stream).tobytes())

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            with zipfile.ZipFile(path) as archive:
                facts = json.loads(archive.read("facts.json"))
                if (version := facts.pop("version")) != FORMAT_VERSION:
                    raise GputapError(f"{path} is a recording of version {version}. Use a newer gputap.")
                streams = {
                    name: np.frombuffer(archive.read(name), np.dtype(kind)) for name, (_, kind, _) in STREAMS.items()
                }
                return cls(Facts(**facts), archive.read("names"), **streams)
        except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise GputapError(f"{path} is not a recording that `gputap trace --raw` saved: {error}") from None
