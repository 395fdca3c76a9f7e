"""Copies a trace, mending what `check` finds. Every other event is kept byte for byte."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from gputap.trace.clocks import Shift, clock_shifts
from gputap.trace.lanes import LANE_STEP, extra_lanes
from gputap.trace.read import NO_TIME, Ids, Reading, nanoseconds
from gputap.trace.scan import Event, Scanner
from gputap.trace.table import GPU_WORK
from gputap.trace.values import corrections, rows_with_impossible_arguments

Fields = dict[str, msgspec.Raw]
FLOWS = ("s", "t", "f")


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


class Repair:
    def __init__(self, path: Path, reading: Reading) -> None:
        trace, origins = reading.trace, reading.origins
        self._path, self._reading, self._pids, self._tids = path, reading, Ids(), Ids()
        self._shifts = clock_shifts(trace)
        backwards = origins[trace.numbers("dur") < 0]
        self._dropped = {*reading.dropped.tolist(), *backwards.tolist()}
        self._impossible = set(origins[rows_with_impossible_arguments(trace)].tolist())
        # Only GPU work moves to other lanes: on the host that would change which op a call seems to belong to.
        work = np.flatnonzero(trace.is_in(GPU_WORK) & (trace.numbers("dur") >= 0))
        pid, tid, start, duration = (trace.numbers(column)[work] for column in ("pid", "tid", "ts", "dur"))
        lane = extra_lanes(pid, tid, start, start + duration)
        moved = np.flatnonzero(lane)
        self._lanes = dict(zip(origins[work[moved]].tolist(), lane[moved].tolist(), strict=True))
        self._lanes_by_place = {(int(pid[at]), int(tid[at]), int(start[at])): int(lane[at]) for at in moved}
        self._new_tracks: dict[tuple[Any, int], str] = {}
        self._changed: Counter[str] = Counter()

    def write(self, file: BinaryIO) -> list[str]:
        """Returns what it changed, which the file also holds under `gputapRepairs`."""
        metadata = dict(self._reading.trace.metadata)
        earlier = metadata.pop("gputapRepairs", [])
        members = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in metadata.items())
        file.write(f'{{\n{members}"traceEvents": [\n'.encode())
        separator = b""
        for events in filter(None, self._batches()):
            file.write(separator + b",\n".join(events))
            separator = b",\n"
        damage = [each for each in self._reading.trace.findings if each.code in ("invalid-json", "truncated")]
        changes = [each.message.partition(". ")[0] for each in damage]
        changes += [f"{what}: {count} events" for what, count in self._changed.items()]
        record = [*earlier, *changes] if isinstance(earlier, list) else changes
        file.write(f'\n],\n"gputapRepairs": {json.dumps(record)}\n}}\n'.encode())
        return changes

    def _batches(self) -> Iterator[list[bytes]]:
        origin = 0
        for batch in Scanner(self._path).batches():
            texts = msgspec.json.decode(batch.text, type=list[msgspec.Raw])
            times = nanoseconds([event.ts for event in batch.events]).tolist()
            mended = map(self._mend, range(origin, origin + len(texts)), batch.events, texts, times)
            yield [text for text in mended if text]
            origin += len(texts)
        yield [
            json.dumps({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}).encode()
            for (pid, tid), name in self._new_tracks.items()
        ]

    def _mend(self, origin: int, event: Event, text: msgspec.Raw, time: int) -> bytes | None:
        if origin in self._dropped:
            self._changed["dropped, as their times are unusable"] += 1
            return None
        changes: Fields = {}
        absolute = time + self._reading.base
        for shift in self._shifts if time != NO_TIME else ():
            if self._is_moved_by(shift, event, absolute):
                whole, fraction = divmod(abs(time + shift.by), 1000)
                changes["ts"] = msgspec.Raw(f"{'-' * (time + shift.by < 0)}{whole}.{fraction:03}")
                self._changed[f"moved later by an estimated {shift.by} ns"] += 1
        lane = self._lanes.get(origin)
        if self._lanes and event.ph in FLOWS:
            lane = self._lanes_by_place.get((self._pids[event.pid], self._tids[event.tid], absolute))
        if lane:
            tid = abs(self._tids[event.tid]) + lane * LANE_STEP
            changes["tid"] = _raw(tid)
            self._new_tracks[event.pid, tid] = f"stream {self._tids[event.tid]} (overlap {lane})"
            self._changed["moved to a track of their own, since viewers drop what overlaps in part"] += 1
        if origin in self._impossible:
            args = msgspec.json.decode(event.args, type=Fields)
            for name, value in corrections(json.loads(bytes(event.args)), self._reading.trace.metadata).items():
                self._changed[f'"{name}" {"dropped" if value is None else "worked out again"}'] += 1
                args[name] = _raw(value)
                if value is None:
                    del args[name]
            changes["args"] = _raw(args)
        return msgspec.json.encode(msgspec.json.decode(text, type=Fields) | changes) if changes else bytes(text)

    def _is_moved_by(self, shift: Shift, event: Event, time: int) -> bool:
        return self._pids[event.pid] in shift.pids if shift.pids else shift.first <= time <= shift.last
