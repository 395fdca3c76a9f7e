"""What is in the trace of a real CPU job."""

import itertools
import time

import psutil
import pytest

from tests.support.perfetto import assert_whole_in_perfetto
from tests.support.processes import python
from tests.support.traces import OPS, Capture, TraceFile


@pytest.fixture(scope="module")
def capture(paused_trainer, tmp_path_factory):
    paused_trainer.ask("pause", False)
    began = time.time_ns()
    capture = Capture.of(paused_trainer.pid, tmp_path_factory.mktemp("capture"), "--duration", "200ms").expect_ok()
    capture.began, capture.ended = began, time.time_ns()
    paused_trainer.ask("pause")
    return capture


def test_ops_per_step_equal_torch_profilers(trainer, capture, tmp_path):
    trainer.ask("profile", tmp_path / "theirs.json", 1)
    theirs, ours = TraceFile(tmp_path / "theirs.json"), capture.trace()
    assert len(ours.steps()) >= 3
    for step in ours.ops_per_step():
        assert step == theirs.names(*OPS)
    assert {name for name in ours.names("user_annotation") if "ProfilerStep" not in name} == set(
        theirs.names("user_annotation")
    )


def test_steps_run_from_one_optimizer_steps_end_to_the_next(capture):
    trace = capture.trace()
    optimizer_steps = [
        event for event in trace.slices("user_annotation") if event["name"] == "Optimizer.step#AdamW.step"
    ]
    ends = [event["ts"] + event["dur"] for event in optimizer_steps if not event["args"].get("unfinished")]
    assert [(step["ts"], step["ts"] + step["dur"]) for step in trace.steps()] == list(itertools.pairwise(ends))
    assert [step["name"] for step in trace.steps()] == [f"ProfilerStep#{number}" for number in range(len(ends) - 1)]


def test_events_lie_in_the_window_on_the_wall_clock(trainer, capture):
    trace = capture.trace()
    ops = trace.slices(*OPS)
    first, last = min(op["ts"] for op in ops), max(op["ts"] + op["dur"] for op in ops)
    assert capture.began < trace.epoch_ns(first) < trace.epoch_ns(last) < capture.ended
    assert last - first <= 200_000
    assert {(op["pid"], op["tid"]) for op in ops} == {(trainer.pid, trainer.pid)}
    assert "distributedInfo" not in trace.top


def test_the_overview_agrees_with_the_trace(capture):
    trace, overview = capture.trace(), capture.row["overview"]
    assert overview["steps"] == len(trace.steps()) and overview["gpu_busy_us"] is None
    for entry in overview["top_cpu"]:
        whole = sum(op["dur"] for op in trace.slices(*OPS) if op["name"] == entry["name"])
        assert entry["count"] == trace.names(*OPS)[entry["name"]] and 0 < entry["time_us"] <= float(whole) + 1e-6


def test_perfetto_shows_every_event(trainer, capture):
    assert (
        f"thread {trainer.pid} ({psutil.Process(trainer.pid).name()})"
        in assert_whole_in_perfetto(capture.trace())["threads"]
    )


def test_holistic_trace_analysis_loads_it(capture):
    from hta.trace_analysis import TraceAnalysis

    trace = capture.trace()
    analysis = TraceAnalysis(
        trace_files={0: trace.path.name}, trace_dir=str(capture.folder), include_last_profiler_step=True
    )
    assert analysis.get_profiler_steps() == list(range(len(trace.steps())))
    frame, symbols = analysis.t.get_trace(0), analysis.t.symbol_table.get_sym_id_map()
    in_first_step = frame[(frame["iteration"] == 0) & (frame["name"] == symbols["aten::mm"])]
    assert len(in_first_step) == trace.ops_per_step()[0]["aten::mm"] > 0


ODD_NAMES = ['quote" back\\slash\n', "\x1b]0;title\x07[red]<b>", "é名😀", "x" * 40000, "ProfilerStep#900", ""]
ODD_JOB = f"""if True:
    class Twice(torch.optim.SGD):
        def step(self):
            super().step()

    torch.optim.SGD(self.model.parameters()).step()
    optimizer, record = Twice(self.model.parameters(), lr=0), torch.profiler.record_function

    def work():
        with record("around the optimizer"):
            optimizer.step()
            for name in {ODD_NAMES!r}:
                with record(name):
                    sum(range(20000 if "title" in name else 0))
        return torch.ones(1)

    self.work = work
"""


def test_odd_names_and_nesting(start, folders):
    job = start(python("train.py")).ready()
    job.ask("evaluate", ODD_JOB)
    capture = Capture.of(job.pid, folders(), "--duration", "100ms").expect_ok()
    trace = capture.trace()
    expected = [*ODD_NAMES[:3], "x" * 32768, "torch.profiler step 900", "", "around the optimizer"]
    for step in trace.ops_per_step():
        assert [step[name] for name in expected] == [1] * len(expected)
        assert step["Optimizer.step#Twice.step"] == 2
    assert_whole_in_perfetto(trace)
    assert "\x1b" not in capture.stderr and r"\x1b]0;title\x07[red]<b>" in capture.stderr
