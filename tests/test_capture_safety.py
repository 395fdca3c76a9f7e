"""What happens to the job, or to gputap, in the middle of a window."""

import ctypes
import os
import signal
import struct

import psutil
import pytest

import gputap as package
from gputap.attach.control_file import open_control_file
from gputap.capture import budget, protocol
from gputap.jobs import torch_version
from gputap.jobs.process import Process
from tests.support.processes import has_recorder_mapped, python, start_trace, wait_until
from tests.support.traces import OPS, Capture, TraceFile

BRIEF, UNTIL_TOLD = ("--duration", "100ms"), ("--duration", "2m")
HAS_CALLBACKS = """if True:
    import ctypes
    self.library = ctypes.CDLL(os.path.dirname(torch.__file__) + "/lib/libtorch_cpu.so")
    self.library._ZN2at18hasGlobalCallbacksEv.restype = ctypes.c_bool
    self.has_callbacks = self.library._ZN2at18hasGlobalCallbacksEv
"""


@pytest.fixture
def job(start):
    return start(python("train.py")).ready()


def interrupt(tracer, folder):
    tracer.send_signal(signal.SIGINT)
    return Capture.finished(tracer, folder)


def shared_memory(pid):
    return int(Process.find(pid).status()["RssShmem"].split()[0]) << 10


def test_ctrl_c_ends_the_window_and_keeps_the_trace(trainer, folders):
    tracer = start_trace(trainer.pid, folder := folders(), *UNTIL_TOLD)
    trainer.ask("steps", 4)
    capture = interrupt(tracer, folder).expect_ok()
    assert len(capture.trace().steps()) >= 3 and "Ctrl-C" in capture.row["notes"][0]


@pytest.mark.parametrize(
    ("code", "status", "reason"),
    [
        ("sys.exit(7)", 7, "exited"),
        ("os._exit(8)", 8, "exited or was killed"),
        ("os.kill(os.getpid(), 9)", -9, "exited or was killed"),
        ("os.execvp('sh', ['sh', '-c', 'read line; exit 9'])", 9, "exec"),
    ],
)
def test_a_job_that_ends_in_the_window(job, folders, code, status, reason):
    tracer = start_trace(job.pid, folder := folders(), *UNTIL_TOLD)
    job.ask("steps", 4)
    if "exec" not in code:
        tracer.send_signal(signal.SIGSTOP)  # its end does not wait for gputap
        job.tell("evaluate", code)
        job.wait()
        tracer.send_signal(signal.SIGCONT)
    else:
        job.tell("evaluate", code)
    capture = Capture.finished(tracer, folder)
    job.process.stdin.close()
    assert (job.wait(), job.stderr()) == (status, "")
    assert (capture.status, capture.row["status"]) == (3, "partial") and reason in capture.row["reason"]
    assert len(capture.trace().steps()) >= 3


def test_a_job_that_is_stopped_in_the_window(trainer, folders):
    tracer = start_trace(trainer.pid, folder := folders(), *UNTIL_TOLD)
    trainer.ask("steps", 4)
    trainer.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: Process.find(trainer.pid).state() == "T", "it stops")
        capture = interrupt(tracer, folder)
        assert "kill -CONT" in Capture.of(trainer.pid, folders()).row["reason"]
    finally:
        trainer.process.send_signal(signal.SIGCONT)
    assert capture.row["status"] == "partial" and "stopped" in capture.row["reason"] and capture.trace().steps()
    Capture.of(trainer.pid, folders(), *BRIEF).expect_ok()


def test_a_job_that_hangs_holding_the_gil(start, folders):
    job = start(python("shapes.py", "stubborn")).ready()
    tracer = start_trace(job.pid, folder := folders(), *UNTIL_TOLD)
    job.tell("hang")
    job.hear()
    (op,) = interrupt(tracer, folder).expect_ok().trace().slices("user_annotation")
    assert (op["name"], op["args"]["unfinished"]) == ("never ends", True)
    assert "hung" in Capture.of(job.pid, folders(), *BRIEF).row["reason"]


def test_a_dataloader_that_restarts_its_workers(start, folders):
    job = start(python("train.py", "cpu", "loader")).ready()
    tracer = start_trace(job.pid, folder := folders(), *UNTIL_TOLD)
    job.ask("steps", 30)
    trace = interrupt(tracer, folder).expect_ok().trace(job.pid)
    assert len(trace.steps()) >= 29 and job.stderr() == ""
    assert {op["tid"] for op in trace.slices(*OPS)} == {job.pid}, "no child wrote into our ring"


def test_a_forked_child_drops_the_recorder_and_can_be_attached_afresh(job, folders):
    job.ask("evaluate", HAS_CALLBACKS)
    tracer = start_trace(job.pid, folder := folders(), *UNTIL_TOLD)
    assert job.ask("has_callbacks")
    job.ask("evaluate", "(child := os.fork()) and os.waitpid(child, 0)")  # the child answers from here on
    (child,) = psutil.Process(job.pid).children()
    wait_until(lambda: not job.ask("has_callbacks"), "the child has dropped the callbacks", patience=20)
    assert not has_recorder_mapped(child.pid)
    assert Capture.of(child.pid, folders(), *BRIEF).expect_ok().trace().steps()
    assert child.pid not in {op["tid"] for op in interrupt(tracer, folder).trace().slices(*OPS)}


def test_recording_stops_and_frees_its_memory_when_gputap_is_killed(trainer, folders):
    trainer.ask("evaluate", HAS_CALLBACKS)
    with start_trace(trainer.pid, folder := folders(), *UNTIL_TOLD) as tracer:
        assert trainer.ask("has_callbacks") and shared_memory(trainer.pid) > 1 << 20
        tracer.kill()
    wait_until(lambda: not trainer.ask("has_callbacks"), "the callbacks are gone", patience=20)
    wait_until(lambda: shared_memory(trainer.pid) < 1 << 20, "the memory is freed", patience=20)
    assert not list(folder.iterdir())


def test_a_full_ring_drops_records_and_says_so(trainer, folders):
    tracer = start_trace(trainer.pid, folder := folders(), *UNTIL_TOLD)
    tracer.send_signal(signal.SIGSTOP)
    trainer.ask("evaluate", "one = torch.ones(1)\nfor _ in range(600_000): one.neg_()")
    tracer.send_signal(signal.SIGCONT)
    capture = interrupt(tracer, folder)
    assert (capture.status, capture.row["status"]) == (3, "partial") and "records were dropped" in capture.row["reason"]
    Capture.of(trainer.pid, folders(), *BRIEF).expect_ok()


def test_a_disk_that_fills(trainer, tmp_path, needs_root):
    small = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', tmp_path]
    capture = Capture.of(trainer.pid, tmp_path, *UNTIL_TOLD, prefix=small)
    assert capture.status in (1, 3) and "No space left on device" in capture.row["reason"]
    Capture.of(trainer.pid, tmp_path, *BRIEF).expect_ok()


def test_the_window_ends_before_decoding_would_exhaust_a_containers_memory(trainer, folders, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{100 << 20}\n")
    (tmp_path / "memory.stat").write_text(f"anon {60 << 20}\nfile 999999999\nshmem {10 << 20}\n")
    monkeypatch.setattr(budget, "CGROUPS", tmp_path)
    assert budget.spare_memory() == 30 << 20
    (row,) = package.capture(trainer.pid, folders(), duration="2m")["processes"]
    assert row["status"] == "partial" and "fit in memory" in row["reason"] and row["overview"]["steps"]


def test_no_memory_for_the_ring(trainer, folders, programs):
    capture = Capture.of(trainer.pid, folders(), prefix=[programs / "forbid", "285", "errno"])  # fallocate
    assert capture.row["status"] == "failed" and "no memory for its records" in capture.row["reason"]


def test_a_job_that_closes_our_descriptors_keeps_its_own_files(job, folders, tmp_path):
    tracer = start_trace(job.pid, folder := folders(), *UNTIL_TOLD)
    job.ask(
        "evaluate", f"os.closerange(3, 1024); os.dup2(os.open({str(tmp_path / 'own')!r}, os.O_CREAT | os.O_RDWR), 200)"
    )
    job.ask("evaluate", "if not os.fork(): os.write(200, b'child'); os._exit(0)\nos.wait()")
    interrupt(tracer, folder).expect_ok()
    assert Capture.of(job.pid, folders(), *BRIEF).expect_ok().trace().steps()
    assert (tmp_path / "own").read_text() == "child"


def test_the_jobs_own_profiler_before_during_and_after(trainer, folders, tmp_path):
    def profile(name):
        trainer.ask("profile", tmp_path / name, 2)
        return TraceFile(tmp_path / name).names(*OPS)

    before = profile("before.json")
    tracer = start_trace(trainer.pid, folder := folders(), *UNTIL_TOLD)
    assert profile("during.json") == before
    trainer.ask("steps", 2)
    ours = interrupt(tracer, folder).expect_ok().trace()
    assert profile("after.json") == before
    assert all(step + step == before for step in ours.ops_per_step())

    theirs = TraceFile(tmp_path / "during.json")
    (their_start, _) = (theirs.epoch_ns(op["ts"]) for op in theirs.slices(*OPS) if op["name"] == "forward")
    assert min(abs(ours.epoch_ns(op["ts"]) - their_start) for op in ours.slices(*OPS) if op["name"] == "forward") < 2e6


def test_a_recorder_of_another_version(trainer, folders):
    Capture.of(trainer.pid, folders(), *BRIEF)
    with open(open_control_file(Process.find(trainer.pid)).descriptor, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), struct.pack("I", 77), protocol.Control.version.offset)
        try:
            assert "another gputap in it (protocol 77" in Capture.of(trainer.pid, folders()).row["reason"]
        finally:
            os.pwrite(file.fileno(), struct.pack("I", protocol.VERSION), protocol.Control.version.offset)


def test_numbers_that_the_job_has_scrambled_are_not_followed(job, folders):
    tracer = start_trace(job.pid, folder := folders(), *UNTIL_TOLD)
    job.ask("steps", 4)
    job.ask("pause")
    with open(open_control_file(Process.find(job.pid)).descriptor, "r+b", buffering=0) as file:
        first = protocol.Control.ops.offset
        os.pwrite(file.fileno(), b"\xff" * (ctypes.sizeof(protocol.Control) - first), first)
        with pytest.raises(PermissionError):
            file.truncate(0)
    assert interrupt(tracer, folder).row["status"] == "partial"
    assert job.ask("steps", 2)


def test_a_torch_of_unknown_layout_is_not_called(trainer, folders, monkeypatch):
    monkeypatch.setattr(torch_version, "NEWEST_KNOWN", (2, 5))
    (row,) = package.capture(trainer.pid, folders(), duration=0.05)["processes"]
    assert row["status"] == "failed" and "--allow-untested" in row["reason"]
    assert package.capture(trainer.pid, folders(), duration=0.05, allow_untested=True)["processes"][0]["status"] == "ok"


def test_a_version_file_that_is_a_pipe_a_device_or_a_way_out_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "device").symlink_to("/dev/zero")
    (tmp_path / "plain").write_text("2.13")
    (tmp_path / "way out").symlink_to(f"/proc/{os.getpid()}/root{tmp_path}/plain")
    heads = {path.name: torch_version._read_head(Process.current(), str(path)) for path in tmp_path.iterdir()}
    assert heads == {"pipe": "", "device": "", "plain": "2.13", "way out": ""}
