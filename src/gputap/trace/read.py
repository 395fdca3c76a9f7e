"""Reads any of Kineto's dialects into a Trace, exact to the nanosecond."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputap.errors import GputapError
from gputap.trace.findings import Finding
from gputap.trace.scan import Event, Scanner
from gputap.trace.table import MISSING, SCHEMA, Integers, Texts, Trace, make_events

OLD_CATEGORIES = {
    "Operator": "cpu_op",
    "Runtime": "cuda_runtime",
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
}
NO_TIME = np.iinfo(np.int64).min
LATEST = 1 << 62  # the year 2116; sums of times stay inside int64
STRAY_GAP = 60 * 10**9
NUMBER = r"^-?\d{1,19}(\.\d{1,18})?([eE][-+]?\d{1,2})?$"
ID = re.compile(r"(?:stream )?(\d{1,18})(?:\.0+)?")


class Arguments(msgspec.Struct, gc=False, rename={"external_id": "External id", "old_external_id": "external id"}):
    external_id: Any = None
    old_external_id: Any = None
    correlation: Any = None
    device: Any = None
    stream: Any = None


class Reading(NamedTuple):
    trace: Trace
    origins: Integers  # for each row, the position of its event among all the file's readable ones
    dropped: Integers  # the positions of events that make no row because their times are unusable
    base: int


def nanoseconds(microseconds: Sequence[msgspec.Raw]) -> Integers:
    """From JSON numbers, which may be quoted; NO_TIME for anything else."""
    texts = pc.ascii_trim(pa.array(list(map(bytes, microseconds)), pa.binary()).cast(pa.string()), '"')
    texts = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None)
    try:
        scaled = pc.cast(texts, pa.decimal128(38, 3))
    except pa.ArrowInvalid:  # some are finer than a nanosecond, or absurd
        numbers = [text and Decimal(text) for text in texts.to_pylist()]
        rounded = [round(number, 3) if number is not None and abs(number) < LATEST else None for number in numbers]
        scaled = pa.array(rounded, pa.decimal128(38, 3))
    low, high = np.frombuffer(scaled.buffers()[1], np.int64, 2 * len(scaled)).reshape(-1, 2).T
    is_usable = (
        scaled.is_valid().to_numpy(zero_copy_only=False) & (high == low >> 63) & (low > -LATEST) & (low < LATEST)
    )
    return np.where(is_usable, low, NO_TIME)


class Numbering(dict[Any, int]):
    """Gives each key the next number when it is first asked for."""

    def __missing__(self, key: object) -> int:
        self[key] = len(self)
        return self[key]

    def of(self, keys: list[Any]) -> Integers:
        return np.fromiter(map(self.__getitem__, keys), np.int32, len(keys))


class Ids(dict[Any, int]):
    """Process or thread ids. One that is text, such as "Spans", gets a number below MISSING."""

    def __missing__(self, key: object) -> int:
        digits = ID.fullmatch(str(key))
        self[key] = int(digits[1]) if digits else MISSING - 1 - len(self)
        return self[key]


_arguments = msgspec.json.Decoder(list[Arguments | list[Any] | str | float | bool | None], float_hook=str)


def _whole_numbers(values: list[Any]) -> Integers:
    try:
        numbers: Integers = pa.array(values, pa.int64()).fill_null(MISSING).to_numpy()
        return numbers
    except (pa.ArrowException, TypeError, OverflowError):
        return np.array(
            [int(found[1]) if (found := ID.fullmatch(str(value))) else MISSING for value in values], np.int64
        )


class _Reader:
    def __init__(self) -> None:
        self.categories, self.names, self.pids, self.tids = Numbering(), Numbering(), Ids(), Ids()
        self.columns: dict[str, list[Any]] = {name: [] for name in (*SCHEMA.names, "origin")}
        self.labels: list[Event] = []
        self.edges: list[tuple[int, Event]] = []
        self.count = self.with_phase = 0

    def add(self, events: list[Event]) -> None:
        slices = [at for at, event in enumerate(events) if event.ph == "X"]
        for at, event in enumerate(events) if len(slices) < len(events) else ():
            if event.ph in ("M", "B", "E"):  # these are kept, and a view would keep their whole batch
                event.ts, event.dur, event.args = event.ts.copy(), event.dur.copy(), event.args.copy()
            if event.ph == "M":
                self.labels.append(event)
            elif event.ph in ("B", "E"):
                self.edges.append((self.count + at, event))
        self.add_slices([events[at] for at in slices], np.array(slices, np.int64) + self.count)
        self.count += len(events)
        self.with_phase += any(event.ph for event in events)

    def add_slices(self, events: list[Event], origins: Integers, durations: Integers | None = None) -> None:
        raw = [bytes(event.args) for event in events]
        empty = Arguments()
        try:
            decoded = _arguments.decode(b"[%b]" % b",".join(raw))
        except (RecursionError, msgspec.MsgspecError):
            decoded = [_one_set_of_arguments(text) for text in raw]
        arguments = [each if isinstance(each, Arguments) else empty for each in decoded]
        texts = pa.array(raw, pa.binary()).cast(pa.string())
        new = {
            "cat": self.categories.of([OLD_CATEGORIES.get(event.cat or "", event.cat or "") for event in events]),
            "name": self.names.of([event.name for event in events]),
            "pid": np.array([self.pids[event.pid] for event in events], np.int64),
            "tid": np.array([self.tids[event.tid] for event in events], np.int64),
            "ts": nanoseconds([event.ts for event in events]),
            "dur": nanoseconds([event.dur for event in events]) if durations is None else durations,
            "external_id": _whole_numbers([each.old_external_id or each.external_id for each in arguments]),
            "correlation": _whole_numbers([each.correlation for each in arguments]),
            "device": _whole_numbers([each.device for each in arguments]),
            "stream": _whole_numbers([each.stream for each in arguments]),
            "args": pc.if_else(pc.starts_with(texts, "{"), texts, "{}"),
            "origin": origins,
        }
        for name, values in new.items():
            self.columns[name].append(values)

    def pair_edges(self) -> int:
        """Makes slices of B and E events, and returns how many had no partner."""
        times = nanoseconds([event.ts for _, event in self.edges]).tolist()
        stacks: dict[tuple[int, int], list[int]] = {}
        pairs = []
        for at in sorted(range(len(times)), key=times.__getitem__):
            event = self.edges[at][1]
            stack = stacks.setdefault((self.pids[event.pid], self.tids[event.tid]), [])
            if event.ph == "B" and times[at] != NO_TIME:
                stack.append(at)
            elif event.ph == "E" and stack:
                pairs.append((*self.edges[stack[-1]], times[at] - times[stack.pop()]))
        origins, durations = (np.array([pair[column] for pair in pairs], np.int64) for column in (0, 2))
        self.add_slices([pair[1] for pair in pairs], origins, durations)
        return len(self.edges) - 2 * len(pairs)

    def name_tracks(self, trace: Trace) -> None:
        for key, pid in self.pids.items():
            if pid < MISSING:
                trace.process_names[pid] = (str(key), "")
        for event in self.labels:
            try:
                args = msgspec.json.decode(event.args, type=dict[str, Any])
            except (RecursionError, msgspec.MsgspecError):
                continue
            pid = self.pids[event.pid]
            name, label = trace.process_names.get(pid, ("", ""))
            if event.name == "thread_name":
                trace.thread_names[pid, self.tids[event.tid]] = str(args.get("name", ""))
            elif event.name in ("process_name", "process_labels"):
                trace.process_names[pid] = (str(args.get("name", name)), str(args.get("labels", label)))


def _one_set_of_arguments(text: bytes) -> Any:
    try:
        return _arguments.decode(b"[%b]" % text)[0]
    except (RecursionError, msgspec.MsgspecError):
        return None


def read(path: Path) -> Reading:
    scanner, reader = Scanner(path), _Reader()
    for batch in scanner.batches():
        reader.add(batch.events)
    if reader.count and not reader.with_phase:
        raise GputapError(f'{path} is not a trace: nothing in it has a "ph". Give a Chrome trace in JSON.')
    unpaired = reader.pair_edges()
    base = _whole_numbers([_as_whole(scanner.metadata.get("baseTimeNanoseconds", 0))])[0].item()
    base = base if 0 < base < LATEST // 2 else 0

    arguments = pa.chunked_array(reader.columns.pop("args"), pa.string())
    columns = {name: np.concatenate(reader.columns.pop(name)) for name in list(reader.columns)}
    origins = columns.pop("origin")
    is_bad = _has_bad_time(columns["ts"], columns["dur"], base)
    if is_bad.any():
        columns = {name: values[~is_bad] for name, values in columns.items()}
        arguments = arguments.filter(pa.array(~is_bad))
    events = make_events(
        len(arguments),
        cat=Texts(list(reader.categories), columns.pop("cat")),
        name=Texts(["" if name is None else str(name) for name in reader.names], columns.pop("name")),
        ts=columns.pop("ts") + base,
        **columns,
    )
    # Nearly every event's arguments differ, so each has its own entry in the dictionary.
    chunks = [
        pa.DictionaryArray.from_arrays(np.arange(len(chunk), dtype=np.int32), chunk) for chunk in arguments.chunks
    ]
    events = events.set_column(
        SCHEMA.get_field_index("args"), "args", pa.chunked_array(chunks, SCHEMA.field("args").type)
    )
    trace = Trace(events, scanner.metadata)
    reader.name_tracks(trace)
    trace.findings = [*scanner.findings(), *_findings(int(is_bad.sum()), unpaired)]
    return Reading(trace, origins[~is_bad], origins[is_bad], base)


def _as_whole(value: object) -> object:
    return int(value) if isinstance(value, float) else value


def _has_bad_time(start: Integers, duration: Integers, base: int) -> Any:
    is_bad = (start == NO_TIME) | (duration == NO_TIME) | (start > LATEST - base) | (duration > LATEST // 2)
    positive = start[~is_bad & (start > 0)]
    # Zero is a fine time in a trace that begins there. Far from all others, it is a field that was never filled.
    if len(positive) and positive.min() > STRAY_GAP:
        is_bad |= start <= 0
    return is_bad


def _findings(bad: int, unpaired: int) -> Iterator[Finding]:
    if bad:
        message = (
            f"{bad} events have a start or length that is zero, missing or no number, and are left out. CUPTI writes "
            "zero for work that had not finished when tracing stopped. Use --repair to drop them."
        )
        yield Finding("bad-timestamp", "error", bad, message)
    if unpaired:
        message = f"{unpaired} B or E events have no partner, and are left out: they cross an edge of the window."
        yield Finding("unpaired", "warning", unpaired, message)
