"""Finds a recorder that is already in a process."""

import fcntl
import os
import struct
from typing import NamedTuple

from gputap.attach.memory_files import numbers_of, open_memory_file
from gputap.jobs.process import Process

NAME = "gputap-control"
MAGIC = 0x3170617475706701
HEADER = struct.Struct("=QIIQ")  # magic, version, pid, created: the same in every version


class ControlFile(NamedTuple):
    created: int
    version: int
    number: int  # in the job
    descriptor: int  # ours, to be closed by the caller


def open_control_file(process: Process) -> ControlFile | None:
    """If two gputaps have each put in a recorder, everybody uses the older."""
    own_pid = process.inner_ids()[-1]
    found = []
    for number in numbers_of(process, NAME):
        if (descriptor := open_memory_file(process, number, NAME)) is None:
            continue
        magic, version, pid, created = HEADER.unpack(os.pread(descriptor, HEADER.size, 0).ljust(HEADER.size, b"\0"))
        # Unsealed, the job could shrink it under us; with another pid, it is a parent's.
        if magic == MAGIC and pid == own_pid and fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
            found.append(ControlFile(created, version, number, descriptor))
        else:
            os.close(descriptor)
    found.sort()
    for younger in found[1:]:
        os.close(younger.descriptor)
    return found[0] if found else None


def has_recorder(process: Process) -> bool:
    try:
        control = open_control_file(process)
    except OSError:
        return False
    if control:
        os.close(control.descriptor)
    return control is not None
