"""Arguments that cannot be right, and what they should be."""

import math
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gputap.trace.table import GPU_WORK, Integers, Trace

OCCUPANCY = "est. achieved occupancy %"
NEVER_NEGATIVE = ("blocks per SM", "warps per SM", OCCUPANCY, "registers per thread", "shared memory", "bytes")
NEGATIVE = rf'"({"|".join(NEVER_NEGATIVE)})"\s*:\s*-[0.]*[1-9]'
OVER_100 = rf'"{OCCUPANCY}"\s*:\s*([1-9]\d{{3}}|[2-9]\d\d|1[1-9]\d|10[1-9]|100\.0*[1-9])'


def rows_with_impossible_arguments(trace: Trace) -> Integers:
    flags = [
        pc.match_substring_regex(chunk.dictionary, f"{NEGATIVE}|{OVER_100}").take(chunk.indices).to_numpy(False)
        for chunk in trace.events["args"].chunks
    ]
    return np.flatnonzero(np.concatenate([np.zeros(0, bool), *flags]) & trace.is_in(GPU_WORK))


def launch_size(grid: list[int], block: list[int], multiprocessors: int, warp: int = 32) -> dict[str, float]:
    blocks = math.prod(grid) / multiprocessors
    return {"blocks per SM": round(blocks, 6), "warps per SM": round(blocks * math.prod(block) / warp, 6)}


def corrections(args: dict[str, Any], metadata: dict[str, Any]) -> dict[str, float | None]:
    """For each impossible argument its right value, or None where that cannot be worked out."""
    try:
        (device,) = (each for each in metadata["deviceProperties"] if each["id"] == args["device"])
        known = launch_size(args["grid"], args["block"], device["numSms"], device.get("warpSize", 32))
    except (KeyError, TypeError, ValueError, ArithmeticError):
        known = {}
    return {
        name: known[name] if known.get(name, -1) >= 0 else None
        for name in NEVER_NEGATIVE
        if isinstance(value := args.get(name), int | float) and (value < 0 or (name == OCCUPANCY and value > 100))
    }
