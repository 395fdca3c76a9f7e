"""Attaches and traces over and over, killing gputap as it goes: `python -m benchmarks.soak`.

Three long-lived CPU jobs take most cycles. Every so often a fresh job takes a first attach that is
killed just before its Nth act, for each N in turn. In the end no job has died, hung, printed or leaked,
and each one's losses are bit for bit those of a run that was never traced.
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil

import gputap
from gputap.capture.api import _warm_up
from gputap.jobs.process import Process
from tests.support.dying import attach_and_die
from tests.support.processes import Job, footprint, python, wait_until

MODES = ["eager", "threads", "loader"]
FRESH_EVERY = 15
MOST_GROWTH = 8 << 20


def in_child(pid, kill_after=None):
    """One capture, in a fork of this process. Returns how it ended, and how long it took."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        if not (child := os.fork()):
            try:
                rows = gputap.capture(pid, folder, duration=0.06)["processes"]
                assert rows[0]["status"] == "ok" or "idle" in rows[0]["reason"], rows[0]
                os._exit(0 if rows[0]["file"] else 2)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if kill_after is not None:
            time.sleep(kill_after)
            os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {0: "traced", 2: "idle", -signal.SIGKILL: "killed at random"}[status], time.monotonic() - began


def recorder_footprint(pid):
    """Ours alone, since a DataLoader's threads and files come and go."""
    files = Counter()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[os.readlink(descriptor).startswith("/memfd:gputap")] += 1
    return list(Process.find(pid).thread_names().values()).count("gputap"), files[True]


def private_memory(pid):
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


def finish(job, reference):
    """Returns how many steps' losses were compared."""
    wait_until(lambda: recorder_footprint(job.pid) == (1, 2), "one thread and two files of ours are left", 20)
    job.ask("pause")
    steps = job.ask("steps", 50)
    reference.ask("steps", max(0, steps - reference.ask("steps")))
    ours = job.ask("fingerprints")
    assert ours and ours == reference.ask("fingerprints")[: len(ours)], "the losses differ"
    job.tell("evaluate", "sys.exit(7)")
    assert (job.wait(), job.stderr()) == (7, "")
    return 50 * len(ours)


def soak(cycles, seed, first_act):
    chance, counts, usual = random.Random(seed), Counter(), 0.2
    acts = itertools.count(first_act)
    _warm_up()
    with contextlib.ExitStack() as stack:

        def start(mode):
            job = stack.enter_context(Job(python("train.py", "cpu", mode)))
            job.tell("pause")
            return job

        # The side threads do not touch the model, so one reference serves two modes.
        references = {"eager": start("eager"), "loader": start("loader")}
        jobs, baselines = {mode: start(mode) for mode in MODES}, {}
        for job in *references.values(), *jobs.values():
            job.ready().hear()
        references["threads"] = references["eager"]
        for cycle in range(cycles):
            if cycle % FRESH_EVERY == 0:
                with Job(python("train.py", "cpu", chance.choice(MODES[:2]))) as fresh:
                    completed = attach_and_die(fresh.ready().pid, next(acts))
                    counts["first attach, not killed" if completed else "first attach, killed"] += 1
                    assert in_child(fresh.pid)[0] == "traced"
                    counts["steps compared"] += finish(fresh, references["eager"])
                continue
            job = jobs[mode := MODES[cycle % len(MODES)] if cycle < 10 else chance.choice(MODES)]
            job.ask("pause", False)
            is_killed = mode in baselines and chance.random() < 0.4
            outcome, seconds = in_child(job.pid, chance.uniform(0, usual) if is_killed else None)
            usual = usual if is_killed else seconds
            counts[outcome] += 1
            job.ask("pause")
            if mode not in baselines:
                job.ask("steps", 100)
                baselines[mode] = footprint(job.pid), private_memory(job.pid)
        for mode, job in jobs.items():
            before, memory = baselines[mode]
            assert mode == "loader" or footprint(job.pid) == before, "threads or files have leaked"
            counts[f"memory growth of {mode}, KiB"] = (growth := private_memory(job.pid) - memory) >> 10
            assert growth < MOST_GROWTH, counts
            counts["steps compared"] += finish(job, references[mode])
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-act", type=int, default=0)
    arguments = parser.parse_args()
    for what, count in sorted(soak(arguments.cycles, arguments.seed, arguments.first_act).items()):
        print(f"{count:>8}  {what}")
    print(f"All jobs came through {arguments.cycles} cycles unhurt.")


if __name__ == "__main__":
    sys.exit(main())
