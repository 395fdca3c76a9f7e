"""gputap's end of the shared memory. The job can write all of it, so every number read there is bounded."""

import ctypes
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator

import numpy as np

from gputap.attach.control_file import ControlFile
from gputap.capture import protocol
from gputap.capture.protocol import STREAMS, Command, Control, Option, Shared
from gputap.errors import GputapError

FUTEX_CALL = 202 if os.uname().machine == "x86_64" else 98
FUTEX_WAKE = 1
_libc = ctypes.CDLL(None)


class Channel:
    def __init__(self, file: ControlFile) -> None:
        """Takes over the file, and locks it. The recorder stops by itself once that lock is gone."""
        self.number = file.number
        self._file = file.descriptor
        try:
            if file.version != protocol.VERSION or os.fstat(self._file).st_size != ctypes.sizeof(Shared):
                raise GputapError(
                    f"It has the recorder of another gputap in it (protocol {file.version}; this one speaks "
                    f"{protocol.VERSION}). Use that gputap, or restart the job."
                )
            try:
                fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, self._lock(fcntl.F_WRLCK))
            except BlockingIOError:
                raise GputapError("Another gputap is tracing it. Wait for that one to finish.") from None
            self._memory = mmap.mmap(self._file, ctypes.sizeof(Shared))
        except BaseException:
            os.close(self._file)
            raise
        self.identity = os.fstat(self._file)
        self.control = Control.from_buffer(self._memory)
        self._tails = dict.fromkeys(STREAMS, 0)
        self._dropped_before = 0
        self._asked = 0

    @staticmethod
    def _lock(kind: int) -> bytes:
        return struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 0, 0)

    def close(self) -> None:
        fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, self._lock(fcntl.F_UNLCK))
        os.close(self._file)
        # The mapping goes with its last view.
        del self.control, self._memory

    def ask(self, command: Command) -> None:
        self.control.command = command
        self._asked = self.control.asked = (self.control.asked + 1) & 0xFFFFFFFF
        word = ctypes.c_void_p(ctypes.addressof(self.control) + Control.asked.offset)
        _libc.syscall(ctypes.c_long(FUTEX_CALL), word, FUTEX_WAKE, 1, None, None, 0)

    def has_answered(self) -> bool:
        return bool(self.control.answered == self._asked)

    def prepare(self, options: Option) -> None:
        """Empties the rings. Their memory is allocated from here, so it counts against our limits, not the job's."""
        for area in "name_slots", "names", *(name for name, (_, _, option) in STREAMS.items() if option in options):
            place = getattr(Shared, area)
            try:
                os.posix_fallocate(self._file, place.offset, place.size)
            except OSError as error:
                raise GputapError(f"There is no memory for its records ({error.strerror}). Free some.") from None
        for stream, (ring_name, _, _) in STREAMS.items():
            ring = getattr(self.control, ring_name)
            self._tails[stream] = ring.tail = ring.head
        self._dropped_before = self._dropped()

    def _dropped(self) -> int:
        return sum(int(getattr(self.control, ring).dropped) for ring, _, _ in STREAMS.values())

    def dropped(self) -> int:
        return max(0, self._dropped() - self._dropped_before)

    def drain(self, stream: str, *, last: bool = False) -> Iterator[memoryview]:
        """The whole records that have come in. Each piece is valid until the next is asked for."""
        ring_name, record, _ = STREAMS[stream]
        ring, place, size = getattr(self.control, ring_name), getattr(Shared, stream), ctypes.sizeof(record)
        slots = place.size // size
        head = min(ring.head, self._tails[stream] + slots)
        while (tail := self._tails[stream]) < head:
            count = min(head - tail, slots - tail % slots)
            words = np.frombuffer(self._memory, np.uint32, count * size // 4, place.offset + tail % slots * size)
            records = words.reshape(count, -1)
            is_whole = records[:, 0] == np.arange(count, dtype=np.uint32) + np.uint32((tail + 1) & 0xFFFFFFFF)
            if last:  # a thread that was killed between claiming a slot and filling it leaves a gap for good
                yield records[is_whole].reshape(-1).data
            else:
                count = count if is_whole.all() else int(is_whole.argmin())
                if not count:
                    return
                yield records[:count].reshape(-1).data
            self._tails[stream] = ring.tail = tail + count

    def names(self) -> bytes:
        return os.pread(self._file, min(self.control.names_used + 1, Shared.names.size), Shared.names.offset)
