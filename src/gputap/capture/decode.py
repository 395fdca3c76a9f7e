"""Turns a Recording into a Trace."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from gputap.capture import decode_gpu
from gputap.capture.protocol import GpuKind, OpKind
from gputap.capture.recording import Recording, Records
from gputap.capture.spans import Spans, pair_ops
from gputap.capture.steps import Steps
from gputap.trace.lanes import untangle
from gputap.trace.nesting import Nest, lanes, tracks
from gputap.trace.table import (
    CALLS,
    MISSING,
    OPS,
    STEP_PREFIX,
    Integers,
    Texts,
    Trace,
    distinct,
    join_events,
    look_up,
    make_events,
)

EDGE_ARGUMENTS = ["{}", '{"began earlier":true}', '{"unfinished":true}', '{"began earlier":true,"unfinished":true}']
GPU_PID_OFFSET = 5_000_000  # for a process whose pid is also the number of a GPU


def decode(recording: Recording, steps: Steps) -> Trace:
    facts = recording.facts
    ops = pair_ops(recording, recording.ops)
    calls, work = _in_window(recording)
    launch = look_up(calls["correlation"].astype(np.int64), work["correlation"].astype(np.int64))
    op_of_call = _enclosing_ops(ops, calls)
    devices = np.unique(work["device"]).tolist()
    gpu_pid_offset = GPU_PID_OFFSET if facts.pid in devices else 0
    outer_ids = {inner: outer for inner, outer, _ in facts.threads}

    def outer(tids: Integers) -> Integers:
        values, indices = distinct(tids)
        return np.array([outer_ids.get(tid, tid) for tid in values], np.int64)[indices]

    call_names = _names(recording, calls["name"], lambda name: re.sub(r"_v\d{4,}$", "", name))
    is_driver_call = ~call_names.where({name for name in call_names.values if name.startswith("cuda")})
    events = [
        _step_events(steps, facts.pid, outer_ids.get(steps.tid, steps.tid), first_id=len(ops.start) + 1),
        make_events(
            len(ops.start),
            cat=Texts(OPS, ops.is_annotation.astype(np.int64)),
            # The job's own profiler numbers its steps otherwise, and tools must not find two series.
            name=_names(recording, ops.name, lambda name: name.replace(STEP_PREFIX, "torch.profiler step ")),
            pid=facts.pid,
            tid=outer(ops.tid),
            ts=ops.start,
            dur=ops.end - ops.start,
            external_id=np.arange(1, len(ops.start) + 1),
            args=Texts(EDGE_ARGUMENTS, ops.began_earlier + 2 * ops.is_unfinished.astype(np.int64)),
        ),
        make_events(
            len(calls),
            cat=Texts(CALLS, is_driver_call.astype(np.int64)),
            name=call_names,
            pid=facts.pid,
            tid=outer(calls["tid"]),
            ts=calls["start"],
            dur=np.minimum(calls["end"], facts.end) - calls["start"],
            external_id=op_of_call,
            correlation=calls["correlation"],
            args=Texts(EDGE_ARGUMENTS, 2 * (calls["end"] > facts.end).astype(np.int64)),
        ),
        make_events(
            len(work),
            cat=decode_gpu.categories(work),
            name=decode_gpu.names(recording, work),
            pid=work["device"].astype(np.int64) + gpu_pid_offset,
            tid=work["stream"],
            ts=work["start"],
            dur=work["end"] - work["start"],
            external_id=np.append(op_of_call, MISSING)[launch],
            correlation=work["correlation"],
            device=work["device"],
            stream=work["stream"],
            args=decode_gpu.arguments(recording, work),
        ),
    ]
    trace = Trace(join_events(events), {**facts.metadata, "baseTimeNanoseconds": facts.start - 10**9})
    trace.process_names[facts.pid] = (facts.process_name, "CPU")
    for tid, name in _thread_names(recording, np.concatenate([ops.tid, calls["tid"]])).items():
        trace.thread_names[facts.pid, outer_ids.get(tid, tid)] = f"thread {outer_ids.get(tid, tid)} ({name})"
    for device in devices:
        trace.process_names[device + gpu_pid_offset] = (facts.process_name, f"GPU {device}")
        for stream in np.unique(work["stream"][work["device"] == device]).tolist():
            trace.thread_names[device + gpu_pid_offset, stream] = f"stream {stream}"
    untangle(trace)
    return trace


def _in_window(recording: Recording) -> tuple[Records, Records]:
    """The calls that began in it; the GPU work that they launched, whenever it ran, and any other that ran in it."""
    opens, closes, calls, work = recording.facts.start, recording.facts.end, recording.calls, recording.gpu
    calls = calls[(calls["start"] >= opens) & (calls["start"] < closes) & (calls["end"] >= calls["start"])]
    is_known = (work["kind"] >= min(GpuKind)) & (work["kind"] <= max(GpuKind))
    ran_in_it = (work["start"] >= opens) & (work["start"] < closes)
    return calls, work[is_known & (ran_in_it | np.isin(work["correlation"], calls["correlation"]))]


def _enclosing_ops(ops: Spans, calls: Records) -> Integers:
    """For each call, the id of the innermost op that its thread was in."""
    found = np.full(len(calls), MISSING, np.int64)
    for rows in tracks(ops.tid, ops.start, ops.end) if len(calls) else ():
        own = np.flatnonzero(calls["tid"] == ops.tid[rows[0]])
        if len(own):
            rows = rows[lanes(ops.start[rows], ops.end[rows]) == 0]  # an asynchronous op encloses nothing
            position = Nest(ops.start[rows], ops.end[rows]).innermost_at(calls["start"][own])
            found[own] = np.where(position == MISSING, MISSING, rows[position] + 1)
    return found


def _names(recording: Recording, offsets: Integers, tidy: Callable[[str], str]) -> Texts:
    values, indices = distinct(offsets)
    return Texts([tidy(recording.name(offset)) for offset in values], indices)


def _step_events(steps: Steps, pid: int, tid: int, first_id: int) -> pa.Table:
    numbers = np.arange(max(len(steps.edges) - 1, 0))
    return make_events(
        len(numbers),
        cat="user_annotation",
        name=Texts([f"{STEP_PREFIX}{steps.first_number + number}" for number in numbers], numbers),
        pid=pid,
        tid=tid,
        ts=steps.edges[:-1],
        dur=np.diff(steps.edges),
        external_id=first_id + numbers,
    )


def _thread_names(recording: Recording, tids: Integers) -> dict[int, str]:
    introductions = recording.ops[recording.ops["kind"] == OpKind.THREAD_NAME]
    names = {int(record["tid"]): recording.name(int(record["name"])) for record in introductions}
    names |= {inner: name for inner, _, name in recording.facts.threads}
    return {tid: names.get(tid, "ended") for tid in distinct(tids)[0]}
