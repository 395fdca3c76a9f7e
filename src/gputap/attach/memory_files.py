"""Opens the recorder's files, which exist only in memory, through /proc/PID/fd."""

import contextlib
import functools
import os
from collections.abc import Iterator

from gputap.jobs.process import Process


@functools.cache
def _memory_device() -> int:
    with open(os.memfd_create("probe"), "rb") as file:
        return os.fstat(file.fileno()).st_dev


def numbers_of(process: Process, name: str) -> Iterator[int]:
    """The descriptors that seem to be memory files called `name`."""
    for number in os.listdir(process.path("fd")):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(process.path(f"fd/{number}")) == f"/memfd:{name} (deleted)":
                yield int(number)


def open_memory_file(process: Process, number: int, name: str) -> int | None:
    """Opens it for writing, after making sure that the job has not put another file in its place."""
    try:
        handle = os.open(process.path(f"fd/{number}"), os.O_PATH)
    except FileNotFoundError:
        return None
    try:
        pinned = f"/proc/self/fd/{handle}"
        is_genuine = os.fstat(handle).st_dev == _memory_device() and os.readlink(pinned) == f"/memfd:{name} (deleted)"
        return os.open(pinned, os.O_RDWR | os.O_NONBLOCK) if is_genuine else None
    finally:
        os.close(handle)


def path_inside(process: Process, number: int) -> str:
    """A name under which the process can open its own descriptor, and which means the same to a debugger."""
    for pid in reversed(process.inner_ids()):
        with contextlib.suppress(OSError):
            if os.path.samefile(process.path(f"root/proc/{pid}/fd/{number}"), process.path(f"fd/{number}")):
                return f"/proc/{pid}/fd/{number}"
    return f"/proc/self/fd/{number}"
