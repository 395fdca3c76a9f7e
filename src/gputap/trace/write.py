"""Writes a Trace in Kineto's Chrome format."""

import functools
import itertools
import json
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from gputap.trace.lanes import LANE_STEP
from gputap.trace.table import Trace, distinct, launches_of

BATCH_ROWS = 16384
BATCH_BYTES = 256 << 20  # at worst, if every row has the longest name
ARGUMENT_NAMES = {"external_id": "External id", "correlation": "correlation", "device": "device", "stream": "stream"}
FORMATTERS = 3

# Makes a batch of lines, each beginning with the comma that parts it from the one before.
Lines = Callable[[], pa.Array]


def write_trace(trace: Trace, file: BinaryIO) -> None:
    """Gzipped. Times are written exactly, as microseconds after `baseTimeNanoseconds`."""
    earliest = pc.min(trace.events["ts"]).as_py() or 0
    base = min(trace.metadata.get("baseTimeNanoseconds", earliest), earliest) // 10**9 * 10**9
    header = {"schemaVersion": 1, **trace.metadata, "displayTimeUnit": "ms", "baseTimeNanoseconds": base}
    events = trace.events.combine_chunks().append_column("track", _tracks(trace))
    with igzip.IGzipFile(filename="", fileobj=file, mode="wb", compresslevel=1) as out:
        # One key a line and a space after each colon: HolisticTraceAnalysis finds the rank by pattern.
        members = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in header.items())
        names = ",\n".join(map(json.dumps, _name_events(trace)))
        out.write(f'{{\n{members}"traceEvents": [\n{names}'.encode())
        skip = 0 if names else len(",\n")
        for batch in _in_parallel(itertools.chain(_slices(trace, events, base), _flows(trace, events, base))):
            offsets = np.frombuffer(batch.buffers()[1], np.int32)
            out.write(memoryview(batch.buffers()[2])[offsets[0] + skip : offsets[len(batch)]])
            skip = 0
        out.write(b"\n]}\n")


def _in_parallel(batches: Iterator[Lines]) -> Iterator[pa.Array]:
    """In order, a few ahead of the compressor."""
    with ThreadPoolExecutor(FORMATTERS) as pool:
        waiting = deque(map(pool.submit, itertools.islice(batches, FORMATTERS)))
        while waiting:
            waiting.extend(map(pool.submit, itertools.islice(batches, 1)))
            yield waiting.popleft().result()


def _name_events(trace: Trace) -> Iterator[dict[str, Any]]:
    def event(name: str, pid: int, tid: int, /, **args: object) -> dict[str, Any]:
        return {"name": name, "ph": "M", "ts": 0, "pid": pid, "tid": tid, "args": args}

    for position, (pid, (name, label)) in enumerate(trace.process_names.items()):
        yield event("process_name", pid, 0, name=name)
        yield event("process_labels", pid, 0, labels=label)
        yield event("process_sort_index", pid, 0, sort_index=position)
    beside_their_own = sorted(trace.thread_names, key=lambda key: (key[1] % LANE_STEP, key[1]))
    for position, (pid, tid) in enumerate(beside_their_own):
        yield event("thread_name", pid, tid, name=trace.thread_names[pid, tid])
        yield event("thread_sort_index", pid, tid, sort_index=position)


def _join(*parts: object) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _microseconds(nanoseconds: pa.Array) -> pa.Array:
    """In text, because a float64 cannot hold every nanosecond."""
    digits = pc.ascii_lpad(pc.cast(nanoseconds, pa.string()), 4, "0")
    return pc.binary_replace_slice(digits, -3, -3, ".")


def _tracks(trace: Trace) -> pa.Array:
    """For each event, its text from `pid` up to the value of `ts`. Joining few long parts is much faster."""
    pids, pid_indices = distinct(trace.numbers("pid"))
    tids, tid_indices = distinct(trace.numbers("tid"))
    pairs, indices = distinct(pid_indices.astype(np.int64) * len(tids) + tid_indices)
    texts = [f',"pid":{pids[pair // len(tids)]},"tid":{tids[pair % len(tids)]},"ts":' for pair in pairs]
    return pa.DictionaryArray.from_arrays(indices.astype(np.int32), pa.array(texts, pa.string()))


def _place(batch: pa.RecordBatch, base: int) -> tuple[pa.Array, pa.Array]:
    return batch["track"].dictionary_decode(), _microseconds(pc.subtract(batch["ts"], base))


def _slices(trace: Trace, events: pa.Table, base: int) -> Iterator[Lines]:
    quoted = {
        "cat": [f',\n{{"ph":"X","cat":{json.dumps(text)},"name":' for text in trace.texts("cat").values],
        "name": [json.dumps(text) for text in trace.texts("name").values],
        "args": [text[1:-1] for text in trace.texts("args").values],
    }
    longest = sum(max(map(len, texts), default=0) for texts in quoted.values())
    values = {column: pa.array([text or None for text in texts], pa.string()) for column, texts in quoted.items()}

    def lines(batch: pa.RecordBatch) -> pa.Array:
        text = {column: values[column].take(batch[column].indices) for column in values}
        arguments = text["args"]
        for column, name in reversed(ARGUMENT_NAMES.items()):
            if batch[column].null_count < len(batch):
                member = _join(f'"{name}":', pc.cast(batch[column], pa.string()))
                is_alone = arguments.null_count == len(batch)
                arguments = member if is_alone else pc.coalesce(_join(member, ",", arguments), member, arguments)
        duration = ',"dur":', _microseconds(batch["dur"])
        return _join(
            text["cat"], text["name"], *_place(batch, base), *duration, ',"args":{', arguments.fill_null(""), "}}"
        )

    for batch in events.to_batches(max(1, min(BATCH_ROWS, BATCH_BYTES // (longest + 256)))):
        if len(batch):
            yield functools.partial(lines, batch)


def _flows(trace: Trace, events: pa.Table, base: int) -> Iterator[Lines]:
    """An arrow from each launch to the GPU work that it caused."""

    def lines(batch: pa.RecordBatch, phase: str, tail: str) -> pa.Array:
        head = f',\n{{"ph":"{phase}","cat":"ac2g","name":"ac2g","id":'
        return _join(head, pc.cast(batch["correlation"], pa.string()), *_place(batch, base), tail)

    work, launches = launches_of(trace)
    places = events.select(["track", "ts", "correlation"])
    for phase, rows, tail in ("s", np.unique(launches), "}"), ("f", work, ',"bp":"e"}'):
        for batch in places.take(rows).to_batches(BATCH_ROWS):
            if len(batch):
                yield functools.partial(lines, batch, phase, tail)
