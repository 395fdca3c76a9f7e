"""A trace file's bytes, as UTF-8, whatever it is called and however it was saved."""

import codecs
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from gputap.errors import GputapError

BLOCK = 1 << 20
MOST_EXPANSION, EXPANSION_ALLOWANCE = 200, 64 << 20  # real traces expand 10 to 30 times
MOST_BYTES = 64 << 30
GZIP = b"\x1f\x8b"
OTHER_FORMATS = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh": "bzip2"}


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_cut = False  # the compressed stream is damaged or ends early

    def blocks(self) -> Iterator[bytes]:
        try:
            if not stat.S_ISREG(os.stat(self.path).st_mode):
                raise GputapError(f"{self.path} is not a file. Save the trace to one first.")
            with open(self.path, "rb") as file:
                head = file.peek(8)
                for magic, name in OTHER_FORMATS.items():
                    if head.startswith(magic):
                        raise GputapError(f"{self.path} is packed with {name}. Unpack it; only gzip is read as it is.")
                plain = self._inflate(file) if head.startswith(GZIP) else iter(lambda: file.read(BLOCK), b"")
                total = 0
                for block in _as_utf8(plain):
                    if (total := total + len(block)) > MOST_BYTES:
                        raise GputapError(f"{self.path} holds more than 64 GiB. Record a shorter window.")
                    yield block
        except OSError as error:
            raise GputapError(f"Cannot read {self.path}: {error.strerror}.") from None

    def _inflate(self, file: BinaryIO) -> Iterator[bytes]:
        inflater, produced, waiting = isal_zlib.decompressobj(31), 0, b""
        while True:
            waiting = waiting or file.read(BLOCK // 16)
            is_starved = not waiting
            try:
                block = inflater.decompress(waiting, BLOCK)
            except isal_zlib.error:  # type: ignore[misc]
                self.is_cut = True
                return
            if (produced := produced + len(block)) > EXPANSION_ALLOWANCE + MOST_EXPANSION * file.tell():
                raise GputapError(f"{self.path} expands more than {MOST_EXPANSION} times, which no trace does.")
            yield block
            waiting = inflater.unconsumed_tail
            if inflater.eof:  # another member may follow, or padding
                waiting = inflater.unused_data + file.read(len(GZIP))
                if not waiting.startswith(GZIP):
                    return
                inflater = isal_zlib.decompressobj(31)
            elif is_starved and not block:
                self.is_cut = True
                return


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = b""
    for block in blocks:
        if len(first := first + block) >= len(codecs.BOM_UTF8):
            break
    if not first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")  # what PowerShell's `>` writes
    yield decoder.decode(first).encode()
    yield from (decoder.decode(block).encode() for block in blocks)
