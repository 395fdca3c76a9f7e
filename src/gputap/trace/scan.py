"""Cuts a Chrome trace into batches of valid events, so that damage costs only the damaged event."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gputap.errors import GputapError
from gputap.trace.findings import Finding
from gputap.trace.mend import mend
from gputap.trace.source import BLOCK, Source

LARGEST_VALUE = 16 << 20
DEEPEST = 100
MOST_LOST_FIRST = 1000  # unreadable events before any sound one; past that the file is something else
NOTHING = msgspec.Raw(b"null")

SPACE = re.compile(rb"[\s,\0]*")  # a file that was being written when the host died may end in zeros
KEY = re.compile(rb'"((?:[^"\\]|\\.)*)"\s*:\s*')
EVENT_KEY = rb'"(?:ph|name|cat|pid|tid|ts|dur|args|id)"\s*:'
NEXT_EVENT = rb"\{\s*" + EVENT_KEY
BETWEEN_EVENTS = re.compile(rb"\}(?=\s*,\s*" + NEXT_EVENT + rb")")
# A stray bracket does not end the list: the file's end must follow, or a field that no event has.
LIST_END = re.compile(
    rb'\]\s*(?:\}?[\s\0]*(?:\Z|\{\s*(?!%b)"|\[\s*\{)|,[\s\0]*(?:\Z|(?!%b)"(?:[^"\n]*\Z|\w+"\s*(?::|\0*\Z))))'
    % (EVENT_KEY, EVENT_KEY)
)
AFTER_DAMAGE = re.compile(rb"(?<=[},\n\0])\s*(?=%b)|(?<=\})[\s,]*(?=%b)" % (NEXT_EVENT, LIST_END.pattern))
ELEMENT_END = re.compile(rb"\s*[,\]]")
NEXT_MEMBER = re.compile(rb',\s*"traceEvents"|,[ \t\r]*\n\s*"[^"\n]*"\s*:|\}\s*$')
TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}"]|,', re.DOTALL)


class Event(msgspec.Struct, gc=False):
    """Times stay text, since a float cannot hold every nanosecond."""

    ph: str = ""
    cat: str | None = None
    name: str | int | float | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: msgspec.Raw = NOTHING
    dur: msgspec.Raw = NOTHING
    args: msgspec.Raw = NOTHING


class Batch(NamedTuple):
    text: bytes  # a JSON array
    events: list[Event]


_parser = json.JSONDecoder(parse_int=str)
_decoder = msgspec.json.Decoder(list[Event])


def _batch(members: bytes | bytearray) -> Batch | None:
    text = b"".join([b"[", members, b"]"])
    try:
        if not text.isascii():
            text.decode()
        return Batch(text, _decoder.decode(text))
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None


class Scanner:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata: dict[str, Any] = {}  # whole once the batches have run out
        self._source = Source(path)
        self._blocks = self._source.blocks()
        self._buffer = bytearray()
        self._has_ended = self._is_truncated = False
        self._sound = self._mended = self._lost = 0

    def batches(self) -> Iterator[Batch]:
        opening = self._peek()
        if opening not in (b"[", b"{"):
            raise self._not_a_trace("it is empty" if not opening else "it does not begin with { or [")
        yield from self._array(is_bare=True) if opening == b"[" else self._object()
        if self._peek():
            raise self._not_a_trace("more follows the end of its JSON")
        if (self._lost or (self._is_truncated and opening == b"[")) and not self._sound + self._mended:
            raise self._not_a_trace("it holds no event that can be read")

    def findings(self) -> Iterator[Finding]:
        if damaged := self._mended + self._lost:
            message = (
                f"{damaged} events or fields are not valid JSON: {self._mended} could be mended and {self._lost} are "
                "left out. Profilers write unescaped names, `inf` and empty values. Use --repair to get a valid file."
            )
            yield Finding("invalid-json", "error", damaged, message)
        if self._is_truncated or self._source.is_cut:
            message = (
                f"The file ends early, after {self._sound + self._mended} whole events: the job or the copy was cut "
                "off, or the disk was full. Copy it again, or use --repair to keep what is there."
            )
            yield Finding("truncated", "error", 1, message)

    def _not_a_trace(self, why: str) -> GputapError:
        return GputapError(f"{self.path} is not a trace: {why}. Give a Chrome trace in JSON, as torch.profiler writes.")

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size and not self._has_ended:
            block = next(self._blocks, None)
            self._has_ended = block is None
            self._buffer += block or b""

    def _peek(self) -> bytes:
        """The next byte that is no space or comma; empty at the end."""
        while True:
            self._fill(4096)
            skipped = SPACE.match(self._buffer)
            if not skipped or not skipped.end():
                return bytes(self._buffer[:1])
            del self._buffer[: skipped.end()]

    def _take(self, size: int) -> bytes:
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def _object(self) -> Iterator[Batch]:
        self._take(1)
        has_events = False
        while self._peek() not in (b"}", b"") and (key := KEY.match(self._buffer)):
            name = key[1].decode(errors="replace")
            self._take(key.end())
            if name == "traceEvents" and self._buffer[:1] == b"[":
                has_events = True
                yield from self._array(is_bare=False)
            else:
                self._member(name)
        if not has_events:
            raise self._not_a_trace('it has no "traceEvents" list')
        if self._peek() == b"}":
            self._take(1)
        elif self._has_ended:
            self._is_truncated = True
            self._buffer.clear()

    def _member(self, name: str) -> None:
        for end in self._ends(NEXT_MEMBER, is_event=False):
            text = bytes(self._buffer[:end])
            for is_mended in False, True:
                try:
                    attempt = mend(b'{"":%b}' % text)[len(b'{"":') : -1] if is_mended else text
                    self.metadata[name] = msgspec.json.decode(attempt)
                except (ValueError, RecursionError, msgspec.MsgspecError):
                    continue
                self._mended += is_mended
                self._take(end)
                return
        following = NEXT_MEMBER.search(self._buffer)
        self._lost += bool(following)
        self._take(following.start() if following else len(self._buffer))

    def _array(self, *, is_bare: bool) -> Iterator[Batch]:
        self._take(1)
        size = BLOCK
        while self._has_more_events():
            self._fill(size + 4096)
            # Nearly always a whole run of events decodes at once. Near damage or the end, the runs shrink.
            cut = BETWEEN_EVENTS.search(self._buffer, size - 1024, size + BLOCK) if size > 1024 else None
            if cut and (batch := _batch(self._buffer[: cut.end()])):
                self._take(cut.end())
                self._sound += len(batch.events)
                size = min(BLOCK, size * 2)
                yield batch
            elif size > 4096:
                size //= 4
            else:
                singles = [single for _ in range(32) if self._has_more_events() and (single := self._single())]
                if self._lost > MOST_LOST_FIRST and not self._sound + self._mended:
                    raise self._not_a_trace("it holds no event that can be read")
                size = 8192
                if batch := _batch(b",".join(singles)):
                    yield batch
        # The format allows a bare array to stay open.
        self._is_truncated |= not self._take(1) and not is_bare

    def _has_more_events(self) -> bool:
        return bool(self._peek()) and not LIST_END.match(self._buffer)

    def _single(self) -> bytes | None:
        """The next event, mended if need be; None if it is lost."""
        for end in self._ends(AFTER_DAMAGE, is_event=True):
            text = bytes(self._buffer[:end]).rstrip(b", \t\r\n")
            is_sound = _batch(text) is not None
            if (batch := _batch(text := text if is_sound else mend(text))) and len(batch.events) == 1:
                self._sound += is_sound
                self._mended += not is_sound
                self._take(end)
                return text
        following = AFTER_DAMAGE.search(self._buffer, 1)
        rest = self._parsed_end()  # of a value that is sound, but no event
        if not rest or not ELEMENT_END.match(self._buffer, rest):
            rest = following.end() if following else None
        is_cut = rest is None and self._has_ended
        self._lost += not is_cut
        self._is_truncated |= is_cut
        self._take(rest or len(self._buffer))
        return None

    def _ends(self, following: re.Pattern[bytes], *, is_event: bool) -> Iterator[int]:
        """Where the next value may end: where its brackets close, or else where something new seems to begin."""
        end = self._parsed_end() or self._balanced_end()
        if end is not None:
            yield end
        found = following.search(self._buffer, int(is_event), LARGEST_VALUE)
        if found:
            yield found.start()

    def _parsed_end(self) -> int | None:
        """Of a value that is sound. Reads on as far as that takes."""
        for size in 4096, 1 << 16, BLOCK, LARGEST_VALUE:
            self._fill(max(size + 1, BLOCK))
            try:
                return _parser.raw_decode(self._buffer[:size].decode("latin-1"))[1]
            except json.JSONDecodeError as error:
                wants_more = error.pos > size - 16 or error.msg.startswith("Unterminated")
                if len(self._buffer) <= size or not wants_more:
                    return None
            except RecursionError:
                return None
        raise GputapError(f"{self.path} has an event or field of more than 16 MiB, which no trace does.")

    def _balanced_end(self) -> int | None:
        """Of one that is damaged."""
        depth = 0
        for token in TOKEN.finditer(self._buffer, 0, LARGEST_VALUE):
            first = token[0][:1]
            if token[0] == b'"':
                return None
            if first in b"]}," and depth == 0:
                return token.start()
            depth += (first in b"[{") - (first in b"]}")
            if depth > DEEPEST:
                raise GputapError(f"{self.path} nests more than {DEEPEST} levels deep, which no trace does.")
            if depth == 0 and first in b"]}":
                return token.end()
            # Events do not nest, so a quote or a bracket is astray, and the rest would be read wrongly.
            if depth > 1 and first == b"{" and self._buffer.startswith(b'"ph"', self._after_space(token.end())):
                return None
        return None

    def _after_space(self, at: int) -> int:
        space = SPACE.match(self._buffer, at)
        return space.end() if space else at
