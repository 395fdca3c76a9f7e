"""Which intervals lie inside which."""

import heapq
from collections.abc import Iterator

import numpy as np

from gputap.trace.table import MISSING, Integers, distinct


def tracks(keys: Integers, start: Integers, end: Integers) -> Iterator[Integers]:
    """The rows of each key in turn, by start, and outer before inner."""
    order = np.argsort(distinct(keys)[1], kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
        rows = rows[np.argsort(start[rows], kind="stable")]  # fast, as they are nearly in order
        if np.any((np.diff(start[rows]) == 0) & (np.diff(end[rows]) > 0)):
            rows = rows[np.lexsort((-end[rows], start[rows]))]
        yield rows


class Nest:
    """The intervals of one track, in the order that `tracks` gives. No two may overlap only in part."""

    def __init__(self, start: Integers, end: Integers) -> None:
        self._start = start
        self._ends = np.sort(np.maximum(end, start + 1))
        self._position = np.arange(len(start))
        self._depth = self._position - np.searchsorted(self._ends, start, "right")
        narrow = self._depth.astype(np.min_scalar_type(self._depth.max(initial=0)))  # gets a radix sort
        self._by_depth = np.argsort(narrow, kind="stable")
        self._keys = self._depth[self._by_depth] * len(start) + self._by_depth

    def _last(self, depth: Integers, before: Integers) -> Integers:
        found = self._by_depth[np.searchsorted(self._keys, depth * len(self._start) + before) - 1]
        return np.where(depth >= 0, found, MISSING)

    def parents(self) -> Integers:
        return self._last(self._depth - 1, self._position)

    def innermost_at(self, times: Integers) -> Integers:
        begun = np.searchsorted(self._start, times, "right")
        return self._last(begun - np.searchsorted(self._ends, times, "right") - 1, begun)


def lanes(start: Integers, end: Integers) -> Integers:
    """For one track: 0, or the extra lane of an interval that outlasts one in which it began.

    Viewers drop such an interval unless it has a lane of its own.
    """
    lane = np.zeros(len(start), np.int64)
    parent = Nest(start, end).parents()
    if np.all((parent == MISSING) | (end <= end[parent])):
        return lane
    open_ends: list[int] = []
    extra: list[tuple[int, int]] = []  # when each lane is free again, soonest first
    for position, (begins, ends) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
        while open_ends and open_ends[-1] <= begins:
            open_ends.pop()
        if not open_ends or ends <= open_ends[-1]:
            open_ends.append(ends)
            continue
        number = heapq.heappop(extra)[1] if extra and extra[0][0] <= begins else len(extra) + 1
        heapq.heappush(extra, (ends, number))
        lane[position] = number
    return lane


def covered_time(start: Integers, end: Integers) -> int:
    """The length of the intervals' union."""
    order = np.argsort(start)
    start, reach = start[order], np.maximum.accumulate(end[order])
    return int(np.sum(reach - np.maximum(start, np.concatenate([start[:1], reach[:-1]]))))
