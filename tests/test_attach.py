"""Attaching, against a C program that checks its own registers, heap and system calls."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from gputap import GputapError
from gputap.attach import borrow
from gputap.jobs.process import Process
from tests.support.dying import attach_and_die, attach_to
from tests.support.processes import ROOT, footprint, has_recorder_mapped, wait_until

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="attaching needs x86-64")

WOKEN_BY_INPUT = {"read", "poll", "select", "ppoll", "epoll", "epoll-hour", "epoll-ticks", "wait", "last-thread"}
RUNNING = {"busy", "malloc", "tiny-stack", "fork", "handler", "full-stack", "writer"}
JEMALLOC = Path("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2")
MEMFD_CREATE, REBOOT = 319, 169


@pytest.fixture
def victim(start, programs):
    def start_victim(mode, prefix=(), **options):
        job = start([*prefix, programs / "victim", mode], **options).ready()
        job.mode = mode
        if mode not in RUNNING:
            wait_until(lambda: Process.find(job.pid).state() == "S", "it sleeps")
        return job

    return start_victim


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(borrow, "SEARCH_PATIENCE", 0.2)


def assert_unhurt(job):
    assert job.process.poll() is None, job.stderr()
    job.tell("wake") if job.mode in WOKEN_BY_INPUT else job.process.terminate()
    assert (job.wait(), job.stderr()) == (0, "")


def assert_refused(job, cause):
    before = footprint(job.pid)
    with pytest.raises(GputapError, match=cause):
        attach_to(job.pid)
    assert footprint(job.pid) == before and not has_recorder_mapped(job.pid)


@pytest.mark.parametrize("mode", ["busy", "malloc", "tiny-stack", "fork", "writer"])
def test_a_thread_that_never_rests(victim, mode):
    for _ in range(15):
        attach_to((job := victim(mode)).pid)
        assert has_recorder_mapped(job.pid)
        assert_unhurt(job)


@pytest.mark.skipif(not JEMALLOC.exists(), reason="needs libjemalloc2")
def test_a_thread_that_is_mostly_inside_another_allocator(victim):
    for _ in range(15):
        attach_to((job := victim("malloc", env={"LD_PRELOAD": JEMALLOC})).pid)
        assert_unhurt(job)


@pytest.mark.parametrize(
    "call", [*sorted(WOKEN_BY_INPUT - {"epoll-hour"}), "nanosleep", "pause", "sigwait", "recv-timeout"]
)
def test_a_sleeping_call_goes_on_sleeping(victim, call):
    job = victim(call)
    mask = Process.find(job.pid).status()["SigBlk"]
    attach_to(job.pid)
    asleep_in = wait_until(lambda: Process.find(job.pid).system_call(job.pid), "it sleeps again")
    if call in ("poll", "nanosleep"):
        assert asleep_in[0] == 219  # restart_syscall: with the time that was left, not from the start
    assert Process.find(job.pid).status()["SigBlk"] == mask
    assert_unhurt(job)


@pytest.mark.parametrize("mode", ["epoll-hour", "recv-all", "write", "handler", "full-stack"])
def test_a_thread_that_cannot_be_borrowed_without_harm_is_left_alone(victim, impatient, mode):
    assert_refused(job := victim(mode), "safe to borrow")
    assert_unhurt(job)


@pytest.mark.parametrize("mode", ["busy", "nanosleep", "select", "read"])
def test_gputap_killed_before_each_of_its_acts(victim, mode):
    act, survivors = 0, []
    while not attach_and_die((job := victim(mode)).pid, act):
        attach_to(job.pid)
        survivors.append(job)
        if mode == "busy":
            assert_unhurt(survivors.pop())
        act += 1
    assert act > 25
    expected = wait_until(lambda: footprint(job.pid)[0] == 2 and footprint(job.pid), "the loader's thread ends")
    for job in survivors:
        wait_until(lambda: footprint(job.pid) == expected, "an orphaned loader gives up", patience=20)  # noqa: B023
        assert_unhurt(job)


def test_no_signal_is_lost_or_doubled(victim):
    for act in [None, None, *range(2, 40, 3)]:
        job, sent, stop = victim("busy"), [0], threading.Event()

        def send(job=job, sent=sent, stop=stop):
            while not stop.wait(0.0002):
                os.kill(job.pid, signal.SIGRTMIN)  # these queue, so each one counts
                sent[0] += 1

        sender = threading.Thread(target=send)
        sender.start()
        try:
            attach_to(job.pid) if act is None else attach_and_die(job.pid, act)
        finally:
            stop.set()
            sender.join()
        wait_until(lambda job=job: int(Process.find(job.pid).status()["ShdPnd"], 16) == 0, "all are delivered")
        assert_unhurt(job)
        assert job.hear() == {"signals": sent[0]}


@pytest.mark.parametrize("moment", ["set_registers", "resume"])
def test_a_signal_that_comes_while_we_hold_the_thread_still_ends_its_sleep(victim, monkeypatch, moment):
    job, original = victim("nanosleep"), getattr(borrow.Thread, moment)

    def with_signal(*arguments):
        monkeypatch.undo()
        os.kill(job.pid, signal.SIGTERM)
        original(*arguments)

    monkeypatch.setattr(borrow.Thread, moment, with_signal)
    with contextlib.suppress(GputapError):
        attach_to(job.pid)
    assert (job.wait(), job.stderr()) == (0, "")


def test_ctrl_z_on_gputap_does_not_freeze_the_job(victim):
    job = victim("busy")
    script = f"""if True:
        import os, signal
        from gputap.attach.ptrace import Thread
        from tests.support.dying import attach_to

        os.setpgid(0, 0)
        read = Thread.registers
        Thread.registers = lambda thread: (os.kill(os.getpid(), signal.SIGTSTP), read(thread))[1]
        attach_to({job.pid})
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as tracer:
        try:
            wait_until(lambda: Process.find(tracer.pid).state() == "T", "gputap is suspended", patience=20)
            assert_unhurt(job)
        finally:
            tracer.kill()


def test_a_stopped_process_stays_stopped(victim):
    job = victim("nanosleep")
    job.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: Process.find(job.pid).state() == "T", "it stops")
    assert_refused(job, "kill -CONT")
    assert Process.find(job.pid).state() == "T"
    job.process.send_signal(signal.SIGCONT)
    attach_to(job.pid)
    assert_unhurt(job)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_process_under_a_debugger(victim):
    job = victim("read")
    with subprocess.Popen(["strace", "-qq", "-o", os.devnull, "-p", str(job.pid)]) as debugger:
        try:
            wait_until(lambda: Process.find(job.pid).status()["TracerPid"] != "0", "strace has it")
            assert_refused(job, f"strace .pid {debugger.pid}.")
        finally:
            debugger.terminate()
    assert_unhurt(job)


def test_a_pid_that_was_reused(programs, needs_root):
    script = """if True:
        import subprocess, sys
        from gputap.attach.inject import attach
        from gputap.jobs.evidence import examine
        from gputap.jobs.process import Process

        def start():
            open("/proc/sys/kernel/ns_last_pid", "w").write("99")
            job = subprocess.Popen([sys.argv[1], "pause"], stdout=subprocess.PIPE)
            job.stdout.readline()
            return job

        evidence = examine(Process.find((job := start()).pid))
        while Process.find(job.pid).started == evidence.process.started:
            job.kill(), job.wait()
            job = start()
        assert job.pid == evidence.process.pid
        try:
            attach(evidence)
        except Exception as error:
            print(error, len(Process.find(job.pid).threads()))
    """
    namespace = ["unshare", "--pid", "--fork", "--mount-proc"]
    assert (
        subprocess.check_output([*namespace, sys.executable, "-c", script, programs / "victim"])
        == b"It has exited. 1\n"
    )


@pytest.mark.parametrize("action", ["kill", "errno"])
def test_a_seccomp_filter_that_forbids_what_we_need(victim, programs, needs_root, action):
    assert_refused(job := victim("read", [programs / "forbid", MEMFD_CREATE, action]), "forbids memfd_create")
    assert_unhurt(job)


def test_a_seccomp_filter_that_forbids_something_else(victim, programs, needs_root):
    attach_to((job := victim("read", [programs / "forbid", REBOOT, "kill"])).pid)
    assert_unhurt(job)


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [([REBOOT], [REBOOT], ""), ([REBOOT], [REBOOT, MEMFD_CREATE], "may not read"), ([77], [77], "filter here forbids")],
)
def test_seccomp_filters_that_we_may_not_read(victim, programs, ours, theirs, outcome):
    def under(numbers):
        return [str(word) for number in numbers for word in (programs / "forbid", number, "kill")]

    job = victim("read", under(theirs))
    script = f"from tests.support.dying import attach_to; attach_to({job.pid})"
    done = subprocess.run([*under(ours), sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert outcome in done.stderr and has_recorder_mapped(job.pid) == (not outcome)
    assert_unhurt(job)


@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("NOFILE", 4, "ulimit -n"), ("FSIZE", 4096, "ulimit -f"), ("AS", 0, "memory")]
)
def test_a_process_at_its_limits(victim, limit, value, cause):
    job = victim("read")
    resource.prlimit(job.pid, getattr(resource, f"RLIMIT_{limit}"), (value, value))
    with pytest.raises(GputapError, match=cause):
        attach_to(job.pid)
    assert_unhurt(job)


def test_many_attaches_at_once_put_in_one_recorder(victim):
    job = victim("busy")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attach_to, [job.pid] * 4))
    wait_until(lambda: footprint(job.pid)[0] == 2, "only the control thread is left", patience=10)
    assert_unhurt(job)


def test_the_sleeping_recorder_blocks_signals_and_costs_nothing(victim):
    attach_to((job := victim("read")).pid)
    process = Process.find(job.pid)
    wait_until(lambda: len(process.threads()) == 2, "the loader's thread ends")
    tid = process.threads()[1]
    call = wait_until(lambda: process.system_call(tid), "it sleeps")
    assert (call[0], call[4]) == (202, 0)  # a futex with no timeout
    blocked = int(process.status(tid)["SigBlk"], 16)
    assert {number for number in signal.valid_signals() if not blocked >> (number - 1) & 1} == {
        signal.SIGKILL,
        signal.SIGSTOP,
    }
    assert sum(each.rss for each in psutil.Process(job.pid).memory_maps() if "gputap" in each.path) < 256 << 10
