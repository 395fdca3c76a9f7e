"""What a trace costs the job, beside stock Kineto on demand: `python -m benchmarks.overhead [cuda|cpu]`.

Each round has three fresh copies of the launch-bound job: one for each tracer, and a control that is
never traced. Only one runs at a time.
"""

import argparse
import contextlib
import gzip
import json
import re
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.stock_kineto import StockKineto
from tests.support.processes import Job, gputap, python

WINDOW, LONG_WINDOW = 2, 20
BLOCKS, STEPS_A_BLOCK = 20, 3


def relative_speed(job, control):
    """The job's median step over the control's, in short alternating blocks, since machines drift."""
    ratios = []
    for _ in range(BLOCKS):
        medians = []
        for each in job, control:
            each.ask("time_steps")
            each.ask("steps", STEPS_A_BLOCK)
            medians.append(statistics.median(length for _, length in each.ask("time_steps")))
        ratios.append(medians[0] / medians[1])
    return statistics.median(ratios)


@contextlib.contextmanager
def peak_growth(pid):
    process, done, growth = psutil.Process(pid), threading.Event(), [0]
    before = process.memory_info().rss

    def watch():
        while not done.wait(0.02):
            growth[0] = max(growth[0], process.memory_info().rss - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield growth
    finally:
        done.set()
        watcher.join()


def window_of(path):
    """The first and last op's start. By pattern, since stock's file takes long to parse."""
    data = Path(path).read_bytes()
    data = gzip.decompress(data) if str(path).endswith(".gz") else data
    base = int(re.search(rb'"baseTimeNanoseconds": (\d+)', data)[1])
    times = [float(time) for time in re.findall(rb'"cat": ?"cpu_op",[^{]*?"ts": ?([\d.]+)', data)]
    return base + min(times) * 1000, base + max(times) * 1000


def measure(job, control, trace):
    before = relative_speed(job, control)
    job.ask("pause", False)
    job.ask("time_steps")
    time.sleep(1.5)
    untraced = statistics.median(length for _, length in job.ask("time_steps"))
    with peak_growth(job.pid) as growth:
        began = time.monotonic()
        path = trace(job.pid, WINDOW)
        wait = time.monotonic() - began - WINDOW
    job.ask("pause", True)
    steps = job.ask("time_steps")
    opens, closes = window_of(path)
    traced = statistics.median(length for start, length in steps if opens <= start and start + length <= closes)
    return {
        "untraced step, ms": untraced / 1e6,
        "added step time, ms": (traced - untraced) / 1e6,
        "longest step over the untraced median, ms": (max(length for _, length in steps) - untraced) / 1e6,
        "wait beyond the window, s": wait,
        "memory growth, MB": growth[0] / 1e6,
        "step time afterwards, ratio": relative_speed(job, control) / before,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"], nargs="?", default="cuda")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    stock, results = StockKineto(), {"gputap": [], "stock": []}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def ours(pid, seconds):
            done = gputap("trace", pid, "--duration", f"{seconds}s", "--json", cwd=folder)
            assert done.returncode == 0, done.stderr
            manifest = json.loads(done.stdout)
            return f"{manifest['directory']}/{manifest['processes'][0]['file']}"

        def start(env=None):
            job = stack.enter_context(Job(python("train.py", arguments.device), env=env))
            job.tell("pause")
            return job

        rounds = [(start(), start(stock.environment)) for _ in range(arguments.rounds)]
        control, for_long_window = start(), start()
        for job in control, for_long_window, *(job for pair in rounds for job in pair):
            job.ready().hear()
            job.ask("steps", 30)
        for our_job, stock_job in rounds:
            stock.wait_for(stock_job.pid)
            for name, job, trace in ("gputap", our_job, ours), ("stock", stock_job, stock.trace):
                results[name].append(measure(job, control, trace))
                print(name, {key: round(value, 3) for key, value in results[name][-1].items()}, file=sys.stderr)
                job.kill()
        for_long_window.ask("pause", False)
        with peak_growth(for_long_window.pid) as long_growth:
            ours(for_long_window.pid, LONG_WINDOW)
    return report(results, long_growth[0] / 1e6)


def report(results, long_growth):
    def of(name, key, summary=statistics.median):
        return summary(each[key] for each in results[name])

    print(f"{'median (least to most)':<44}{'gputap':>28}{'stock':>28}")
    for key in results["gputap"][0]:
        cells = (f"{of(name, key):.3g} ({of(name, key, min):.3g} to {of(name, key, max):.3g})" for name in results)
        print(f"{key:<44}" + "".join(f"{cell:>28}" for cell in cells))
    added, longest, wait, memory, afterwards = list(results["gputap"][0])[1:]
    targets = [
        ("added step time over stock's", of("gputap", added) / of("stock", added), 0.75),
        ("wait over stock's", of("gputap", wait) / of("stock", wait), 0.2),
        (longest, of("gputap", longest, max), 50),
        (memory, of("gputap", memory, max), 256),
        (f"memory growth in a {LONG_WINDOW} s window, MB", long_growth, 256),
        (afterwards, of("gputap", afterwards), 1.03),
    ]
    for name, value, limit in targets:
        print(f"{'met   ' if value <= limit else 'MISSED'} {name}: {value:.3g} (at most {limit})")
    return int(any(value > limit for _, value, limit in targets))


if __name__ == "__main__":
    sys.exit(main())
