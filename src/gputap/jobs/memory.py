"""A process's memory, and the libraries in it.

Symbols are read from memory, not from files: the job's files may be deleted, replaced or in another
namespace, and a path that the job chose is not one to open as root.
"""

import os
import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from gputap.jobs.process import Mapping, Process, parse_environment

PAGE = os.sysconf("SC_PAGE_SIZE")
PT_LOAD, PT_DYNAMIC = 1, 2
DT_STRTAB, DT_SYMTAB, DT_GNU_HASH = 5, 6, 0x6FFFFEF5
LONGEST_HASH_CHAIN = 4096
MOST_VARIABLES = 4096


class Memory:
    """Bound to the address space that it was opened on: after an exec every access fails."""

    def __init__(self, process: Process) -> None:
        self._file = os.open(process.path("mem"), os.O_RDONLY)

    def __enter__(self) -> "Memory":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def read_some(self, address: int, size: int) -> bytes:
        """As much as is mapped from `address` on."""
        try:
            return os.pread(self._file, size, address)
        except (OSError, OverflowError):
            return b""

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) != size:
            raise OSError(f"no memory at {address:#x}")
        return data

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def words(self, address: int, count: int) -> tuple[int, ...]:
        data = self.read_some(address, count * 8)
        return struct.unpack_from(f"{len(data) // 8}Q", data)


class Segment(NamedTuple):
    kind: int
    flags: int
    start: int
    end: int


class Library:
    """A loaded ELF object. `first` is the mapping of its header."""

    def __init__(self, memory: Memory, first: Mapping) -> None:
        self.memory, self.first = memory, first
        magic, table, count = memory.unpack("<5s27xQ16xH", first.start)
        if magic != b"\x7fELF\x02" or count > 64:
            raise OSError(f"{first.path} is not a 64-bit ELF object")
        headers = list(struct.iter_unpack("<II8xQ16xQ8x", memory.read(first.start + table, count * 56)))
        self.base: int = first.start - min((at for kind, _, at, _ in headers if kind == PT_LOAD), default=0)
        self.segments = [
            Segment(kind, flags, self.base + at, self.base + at + size) for kind, flags, at, size in headers
        ]

    @cached_property
    def _tables(self) -> dict[int, int]:
        tables = {}
        for segment in self.segments:
            if segment.kind == PT_DYNAMIC:
                words = self.memory.words(segment.start, min(segment.end - segment.start, 16384) // 8)
                # The loader relocates these in place, except where it cannot write.
                tables = {
                    tag: at if at >= self.base else at + self.base
                    for tag, at in zip(words[::2], words[1::2], strict=False)
                }
        return tables

    def symbol(self, name: str) -> int | None:
        """The address of a symbol that this object defines."""
        if not {DT_GNU_HASH, DT_SYMTAB, DT_STRTAB} <= self._tables.keys():
            return None
        wanted, code = name.encode() + b"\0", 5381
        for byte in wanted[:-1]:
            code = (code * 33 + byte) & 0xFFFFFFFF
        bucket_count, first_hashed, bloom_words = self.memory.unpack("<III", self._tables[DT_GNU_HASH])
        buckets = self._tables[DT_GNU_HASH] + 16 + 8 * bloom_words
        (first,) = self.memory.unpack("<I", buckets + 4 * (code % max(bucket_count, 1)))
        for index in range(first, first + LONGEST_HASH_CHAIN) if first else ():
            (link,) = self.memory.unpack("<I", buckets + 4 * (bucket_count + index - first_hashed))
            if link | 1 == code | 1:
                text, section, value = self.memory.unpack("<I2xHQ", self._tables[DT_SYMTAB] + 24 * index)
                if section and self.memory.read_some(self._tables[DT_STRTAB] + text, len(wanted)) == wanted:
                    return self.base + int(value)
            if link & 1:
                break
        return None


def is_libc(file_name: str) -> bool:
    return file_name.startswith(("libc.so", "libc-2."))


def loaded_libraries(memory: Memory, mappings: list[Mapping], paths: Iterable[str] | None = None) -> list[Library]:
    """Those at `paths`, in that order, or all. A file that is only mapped as data is not one."""
    headers: dict[str, Mapping] = {}
    loaded: dict[str, Mapping] = {}
    for mapping in mappings:
        if mapping.offset == 0 and mapping.path.startswith("/"):
            headers[mapping.path] = mapping
        if "x" in mapping.permissions and mapping.path in headers:
            loaded.setdefault(mapping.path, headers[mapping.path])
    libraries = []
    for path in dict.fromkeys(loaded if paths is None else paths):
        try:
            libraries.append(Library(memory, loaded[path]))
        except (OSError, KeyError):
            continue
    return libraries


def first_symbol(libraries: Iterable[Library], name: str) -> int | None:
    return next(filter(None, (library.symbol(name) for library in libraries)), None)


def current_environment(process: Process, memory: Memory, mappings: list[Mapping]) -> dict[str, str]:
    """With what the process has set since it started, which /proc/PID/environ lacks."""
    paths = [os.readlink(process.path("exe")), *(each.path for each in mappings if is_libc(each.file_name))]
    variable = first_symbol(loaded_libraries(memory, mappings, paths), "__environ")
    entries = []
    for address in memory.words(memory.unpack("Q", variable)[0], MOST_VARIABLES) if variable else ():
        if not address:
            break
        entries.append(os.fsdecode(memory.read_some(address, 4096).partition(b"\0")[0]))
    return parse_environment(entries)
