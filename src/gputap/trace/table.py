"""The one form that a trace has between its producers and its consumers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from gputap.trace.findings import Finding

Integers = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]

OPS = ("cpu_op", "user_annotation")
CALLS = ("cuda_runtime", "cuda_driver")
GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
STEP_PREFIX = "ProfilerStep#"
MISSING = -1  # stands for null in numpy

TEXT = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    [
        ("cat", TEXT),
        ("name", TEXT),
        ("pid", pa.int64()),
        ("tid", pa.int64()),
        ("ts", pa.int64()),  # nanoseconds since the epoch
        ("dur", pa.int64()),
        ("external_id", pa.int64()),  # an op's own id; on a call or GPU work, that of the op that made it
        ("correlation", pa.int64()),  # shared by a call and the GPU work that it launched
        ("device", pa.int64()),
        ("stream", pa.int64()),
        ("args", TEXT),  # a JSON object; the writer adds the four columns above, which a file's already holds
    ]
)


class Texts(NamedTuple):
    """A column of strings: each distinct value once, and an index for each row."""

    values: Sequence[str]
    indices: Integers

    def where(self, wanted: Collection[str]) -> Mask:
        return np.array([value in wanted for value in self.values], dtype=bool)[self.indices]


@dataclass
class Trace:
    events: pa.Table
    metadata: dict[str, Any] = field(default_factory=dict)  # the top-level keys of Kineto's format
    process_names: dict[int, tuple[str, str]] = field(default_factory=dict)  # name and label
    thread_names: dict[tuple[int, int], str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)  # the damage that reading its file met

    def numbers(self, column: str) -> Integers:
        numbers: Integers = self.events[column].fill_null(MISSING).to_numpy()
        return numbers

    def texts(self, column: str) -> Texts:
        array = self.events[column].combine_chunks()
        return Texts(array.dictionary.to_pylist(), array.indices.to_numpy())

    def is_in(self, categories: Collection[str]) -> Mask:
        return self.texts("cat").where(categories)


def make_events(count: int, **columns: Texts | str | npt.NDArray[np.integer[Any]] | int) -> pa.Table:
    """A table in SCHEMA. A single value stands for every row, and a column left out is empty."""
    arrays = []
    for column in SCHEMA:
        given = columns.pop(column.name, "{}" if column.type == TEXT else MISSING)
        if isinstance(given, str):
            given = Texts([given], np.zeros(count, np.int64))
        if isinstance(given, Texts):
            arrays.append(
                pa.DictionaryArray.from_arrays(given.indices.astype(np.int32), pa.array(given.values, pa.string()))
            )
        else:
            numbers = np.broadcast_to(given, count).astype(np.int64)
            arrays.append(pa.array(numbers, mask=None if column.name in ("ts", "dur") else numbers == MISSING))
    if columns:
        raise TypeError(f"no such columns: {', '.join(columns)}")
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def join_events(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).unify_dictionaries().combine_chunks()


def distinct(numbers: npt.NDArray[np.integer[Any]]) -> tuple[list[int], Integers]:
    """Each value once, and an index for each row, in the narrowest type. It hashes, where np.unique sorts."""
    encoded = pa.array(np.ascontiguousarray(numbers)).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    return values, encoded.indices.to_numpy().astype(np.min_scalar_type(len(values)))


def look_up(keys: Integers, wanted: Integers) -> Integers:
    """For each of `wanted`, the position of its first occurrence in `keys`, or MISSING."""
    if not len(keys):
        return np.full(len(wanted), MISSING, np.int64)
    order = np.argsort(keys, kind="stable")
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[found] == wanted, found, MISSING)


def launches_of(trace: Trace) -> tuple[Integers, Integers]:
    """The rows of GPU work whose launch is in the trace, and the row of that launch for each."""
    correlation = trace.numbers("correlation")
    calls = np.flatnonzero(trace.is_in(CALLS) & (correlation != MISSING))
    work = np.flatnonzero(trace.is_in(GPU_WORK))
    found = look_up(correlation[calls], correlation[work])
    return work[found != MISSING], calls[found[found != MISSING]]
