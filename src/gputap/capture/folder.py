"""The folder of a capture. A file appears there under its name only when whole."""

import contextlib
import fcntl
import itertools
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gputap.capture import manifest
from gputap.errors import GputapError


class Folder:
    def __init__(self, path: Path | None) -> None:
        """Makes sure that it can be written, before anything attaches."""
        self._handle = -1
        try:
            self.path, self._is_new = _make(path)
            self._handle = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            if self._is_new:
                _give_to_caller(self._handle)
            with self.scratch_file() as probe:
                probe.write(b"\0")
            self._lock()
            if _holds_a_capture(self.path / manifest.FILE_NAME):
                raise GputapError(f"{self.path} already holds a capture. Choose another folder, or remove that one.")
        except OSError as error:
            self.close()
            where = path or "the current folder"
            raise GputapError(f"Cannot write to {where}: {error.strerror}. Choose another folder with -o.") from None
        except GputapError:
            self.close()
            raise

    def _lock(self) -> None:
        try:
            fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GputapError(f"Another gputap is writing to {self.path}. Choose another folder with -o.") from None
        except OSError:
            pass  # some network file systems have no locks

    def close(self) -> None:
        if self._handle >= 0:
            os.close(self._handle)
            if self._is_new:
                with contextlib.suppress(OSError):
                    self.path.rmdir()  # only if nothing came of it

    def scratch_file(self) -> BinaryIO:
        """It has no name, so nothing is left of it however we end."""
        return tempfile.TemporaryFile(dir=self.path, buffering=0)

    def free_name(self, stem: str, ending: str) -> str:
        names = (f"{stem}{f'-{number}' if number > 1 else ''}{ending}" for number in itertools.count(1))
        return next(name for name in names if not os.path.lexists(self.path / name))

    @contextlib.contextmanager
    def new_file(self, name: str) -> Iterator[BinaryIO]:
        """Readable by its owner alone: a trace shows what only the job's user and root may see."""
        handle, unfinished = tempfile.mkstemp(".partial", ".gputap-", self.path)
        try:
            with open(handle, "wb") as file:
                _give_to_caller(handle)
                yield file
            os.rename(unfinished, self.path / name)
        except BaseException:
            os.unlink(unfinished)
            raise


def _make(path: Path | None) -> tuple[Path, bool]:
    if path is not None:
        is_new = not path.is_dir()
        path.mkdir(parents=True, exist_ok=True)
        return path.absolute(), is_new
    for number in itertools.count(1):
        path = Path(time.strftime("gputap-%Y%m%d-%H%M%S") + (f"-{number}" if number > 1 else "")).absolute()
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            return path, True
    raise AssertionError


def _holds_a_capture(path: Path) -> bool:
    """The manifest of an attempt that wrote no trace may be replaced. Anything else of that name may not."""
    if not os.path.lexists(path):
        return False
    try:
        return not path.is_file() or any(row["file"] for row in json.loads(path.read_bytes())["processes"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return True


def _give_to_caller(handle: int) -> None:
    """Under sudo, so that the person can open the result."""
    if os.geteuid() == 0:
        with contextlib.suppress(KeyError, ValueError, OSError):
            os.fchown(handle, int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))
