"""Traces each kind of GPU job many times over: `python -m benchmarks.soak_gpu`."""

import argparse
import signal
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.processes import Job, python, start_trace
from tests.support.traces import Capture

MODES = ["eager", "threads", "graph", "idle-graph", "loader"]


def soak(mode, cycles):
    outcomes, memory = Counter(), []
    # MALLOC_PERTURB_ turns a use of freed memory into a crash.
    with Job(python("train.py", "cuda", mode), env={"MALLOC_PERTURB_": 165}) as job:
        job.ready()
        expected = job.ask("replay_spare_graph") if mode == "idle-graph" else None
        for cycle in range(cycles):
            try:
                with tempfile.TemporaryDirectory() as folder:
                    if cycle % 10 == 9:
                        with start_trace(job.pid, folder, "--duration", "1m") as tracer:
                            tracer.send_signal(signal.SIGKILL)
                    row = Capture.of(job.pid, folder, "--duration", "200ms").rows[job.pid]
                outcomes[(row["status"], row["reason"], *row["notes"])] += 1
                job.ask("steps", 2)
                if expected is not None:
                    assert job.ask("replay_spare_graph") == expected, "the idle graph now computes something else"
                memory.append(psutil.Process(job.pid).memory_info().rss >> 20)
            except (AssertionError, BrokenPipeError, KeyError) as error:
                print(f"{mode}: FAILED in cycle {cycle}: {str(error)[-1500:]}\n  {dict(outcomes)}", flush=True)
                return False
        job.tell("evaluate", "sys.exit(7)")
        status = job.wait()
        print(
            f"{mode}: survived {cycles} cycles, exit status {status}, resident MB {memory[cycles // 5]} to {memory[-1]}"
        )
        for outcome, count in outcomes.items():
            print(f"  {count:>3} x {' | '.join(filter(None, outcome))}", flush=True)
        return status == 7 and all(outcome[0] == "ok" for outcome in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=MODES)
    parser.add_argument("--cycles", type=int, default=50)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(len(arguments.modes)) as pool:
        return int(not all(list(pool.map(lambda mode: soak(mode, arguments.cycles), arguments.modes))))


if __name__ == "__main__":
    sys.exit(main())
