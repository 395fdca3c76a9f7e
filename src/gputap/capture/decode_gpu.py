"""Kernels, copies and memsets, with the names and arguments that Kineto gives them."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from gputap.capture.demangle import demangle
from gputap.capture.protocol import GpuKind
from gputap.capture.recording import Recording, Records
from gputap.trace.table import GPU_WORK, Texts
from gputap.trace.values import launch_size

# By CUPTI's numbers.
COPY_KINDS = dict(enumerate(["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"], 1))
MEMORY_KINDS = dict(
    enumerate(["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"], 1)
)


def categories(records: Records) -> Texts:
    return Texts(GPU_WORK, records["kind"].astype(np.int64) - GpuKind.KERNEL)


def names(recording: Recording, records: Records) -> Texts:
    def name(record: np.void) -> str:
        target = MEMORY_KINDS.get(record["target_kind"], "Unknown")
        if record["kind"] == GpuKind.KERNEL:
            return demangle(recording.name(int(record["name"])))
        if record["kind"] == GpuKind.MEMSET:
            return f"Memset ({target})"
        source = MEMORY_KINDS.get(record["source_kind"], "Unknown")
        return f"Memcpy {COPY_KINDS.get(record['copy_kind'], 'Unknown')} ({source} -> {target})"

    return _for_each_distinct(
        records, [records[key] for key in ("kind", "name", "copy_kind", "source_kind", "target_kind")], name
    )


def arguments(recording: Recording, records: Records) -> Texts:
    multiprocessors = {
        device["id"]: device["numSms"] for device in recording.facts.metadata.get("deviceProperties", ())
    }

    def describe(record: np.void) -> str:
        args: dict[str, Any] = {"context": int(record["context"])}
        if record["kind"] == GpuKind.KERNEL:
            grid, block = record["grid"].tolist(), record["block"].tolist()
            args |= {"registers per thread": int(record["registers"]), "shared memory": int(record["bytes"])}
            if count := multiprocessors.get(int(record["device"])):
                args |= launch_size(grid, block, count)
            args |= {"grid": grid, "block": block}
        else:
            args["bytes"] = int(record["bytes"])
            if duration := int(record["end"] - record["start"]):
                args["memory bandwidth (GB/s)"] = round(args["bytes"] / duration, 6)
        if record["graph"]:
            args["graph id"] = int(record["graph"])
        return json.dumps(args, separators=(",", ":"))

    copy_time = np.where(records["kind"] == GpuKind.KERNEL, 0, records["end"] - records["start"])
    fields = [records[key] for key in ("kind", "device", "context", "graph", "registers", "bytes")]
    return _for_each_distinct(records, [*fields, *records["grid"].T, *records["block"].T, copy_time], describe)


def _for_each_distinct(records: Records, columns: list[Any], text_of: Callable[[np.void], str]) -> Texts:
    """A job repeats a few hundred launches, so Python sees only one record of each."""
    rows = np.stack([column.astype(np.int64) for column in columns], axis=1)
    packed = np.ascontiguousarray(rows).view(f"V{8 * len(columns)}").ravel()
    _, first, indices = np.unique(packed, return_index=True, return_inverse=True)
    return Texts([text_of(records[row]) for row in first], indices)
