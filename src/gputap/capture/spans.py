"""Pairs the beginnings and ends of ops."""

from typing import NamedTuple

import numpy as np

from gputap.capture.protocol import OpKind
from gputap.capture.recording import Recording, Records
from gputap.trace.table import Integers, Mask, distinct


class Spans(NamedTuple):
    tid: Integers
    start: Integers
    end: Integers
    name: Integers
    is_annotation: Mask
    began_earlier: Mask
    is_unfinished: Mask


def pair_ops(recording: Recording, records: Records) -> Spans:
    """Those of `records` that overlap the window, cut to it.

    A key is the op's address, which no other op has until this one ends. Ring order is the true order
    for one key, so after a stable sort an op's end comes right after its beginning.
    """
    opens, closes = recording.facts.start, recording.facts.end
    order = np.argsort(distinct(records["key"])[1], kind="stable")
    kind, key, time = records["kind"][order], records["key"][order], records["time"][order]
    begins = np.flatnonzero((kind == OpKind.BEGIN) | (kind == OpKind.ANNOTATION_BEGIN))
    following = np.minimum(begins + 1, len(order) - 1)
    has_next = (following != begins) & (key[following] == key[begins])
    has_end = has_next & (kind[following] == OpKind.END)
    start, end = time[begins], np.where(has_end, time[following], np.iinfo(np.int64).max)
    # With another beginning next, its end was dropped, and there is no telling how long it took.
    keep = (has_end | ~has_next) & (start < closes) & (end > opens) & (end >= start)
    rows, start, end = order[begins[keep]], start[keep], end[keep]
    by_time = np.argsort(rows)
    rows, start, end = rows[by_time], start[by_time], end[by_time]
    return Spans(
        tid=records["tid"][rows].astype(np.int64),
        start=np.maximum(start, opens),
        end=np.minimum(end, closes),
        name=records["name"][rows].astype(np.int64),
        is_annotation=records["kind"][rows] == OpKind.ANNOTATION_BEGIN,
        began_earlier=start < opens,
        is_unfinished=end > closes,
    )
