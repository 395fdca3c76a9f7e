"""The vectorised interval code and the writer, against plain loops."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gputap.analysis.overview import overview
from gputap.capture.steps import Steps, line_up
from gputap.trace.check import check_trace
from gputap.trace.lanes import untangle
from gputap.trace.nesting import Nest, covered_time
from gputap.trace.table import Texts, Trace, make_events
from gputap.trace.write import write_trace
from tests.support.traces import TraceFile

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
intervals = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 15)), min_size=1, max_size=12)
EPOCH = 1_790_000_000_123_456_789


def trace_of(spans, **columns):
    start, duration = np.array(spans).T
    return Trace(make_events(len(spans), **{"cat": "cpu_op", "pid": 1, "tid": 1, **columns}, ts=start, dur=duration))


@seeded
@given(intervals)
def test_untangled_tracks_nest_and_parents_are_found(spans):
    untangle(trace := trace_of(spans))
    tids = trace.numbers("tid")
    for tid in set(tids):
        track = sorted(
            ((start, start + length) for start, length in np.array(spans)[tids == tid]),
            key=lambda span: (span[0], -span[1]),
        )
        assert not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(track, 2))
        nest = Nest(*np.array(track).T)
        enclosing = [
            [at for at, (_, end) in enumerate(track[:index]) if end > start] for index, (start, _) in enumerate(track)
        ]
        assert nest.parents().tolist() == [max(found, default=-1) for found in enclosing]
        open_at = [[at for at, (start, end) in enumerate(track) if start <= time < end] for time in range(46)]
        assert nest.innermost_at(np.arange(46)).tolist() == [max(found, default=-1) for found in open_at]


@seeded
@given(intervals)
def test_covered_time(spans):
    start, duration = np.array(spans).T
    assert covered_time(start, start + duration) == len(
        {at for begin, length in spans for at in range(begin, begin + length)}
    )


@seeded
@given(st.lists(st.tuples(st.integers(0, 10**15), st.integers(0, 10**12), st.text()), min_size=1, max_size=5))
def test_what_is_written_is_exact(tmp_path_factory, events):
    names = Texts([name for *_, name in events], np.arange(len(events)))
    path = tmp_path_factory.getbasetemp() / "exact.json.gz"
    with path.open("wb") as file:
        write_trace(trace_of([(EPOCH + start, length) for start, length, _ in events], name=names), file)
    written = TraceFile(path)
    assert [
        (written.epoch_ns(each["ts"]) - EPOCH, each["dur"] * 1000, each["name"]) for each in written.events
    ] == events


def test_self_time_leaves_out_what_is_inside():
    names = Texts(["outer", "inner"], np.array([0, 1, 1]))
    assert overview(trace_of([(0, 10_000), (1000, 3000), (5000, 4000)], name=names))["top_cpu"] == [
        {"name": "inner", "count": 2, "time_us": 7.0},
        {"name": "outer", "count": 1, "time_us": 3.0},
    ]


def test_a_kernel_before_its_launch_is_found():
    def findings(kernel_start):
        categories = Texts(["cuda_runtime", "kernel"], np.arange(2))
        return [
            finding.code
            for finding in check_trace(trace_of([(100, 5), (kernel_start, 5)], cat=categories, correlation=9))
        ]

    assert (findings(99), findings(100)) == (["kernel-before-launch"], [])


def test_ranks_that_saw_different_first_steps_agree_on_numbers():
    meetings = [[1000, 2000, 3000, 4000], [2010, 3010, 4010, 5010], [3020, 0, 5020], []]
    ranks = [Steps(np.zeros(0), 0, np.array(times, np.int64)) for times in meetings]
    line_up(ranks[::-1])
    assert [steps.first_number for steps in ranks] == [0, 1, 2, 0]
