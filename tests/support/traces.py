"""Reads captures with nothing but the standard library, so that the tests do not share gputap's mistakes."""

import bisect
import gzip
import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

from tests.support.processes import PATIENCE, gputap

OPS = ("cpu_op", "user_annotation")
CALLS = ("cuda_runtime", "cuda_driver")


class TraceFile:
    def __init__(self, path):
        self.path = Path(path)
        data = self.path.read_bytes()
        self.top = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data, parse_float=Decimal)
        self.events = self.top["traceEvents"]

    def slices(self, *categories):
        return [event for event in self.events if event["ph"] == "X" and event.get("cat") in categories]

    def names(self, *categories):
        return Counter(event["name"] for event in self.slices(*categories))

    def steps(self):
        found = [event for event in self.slices("user_annotation") if event["name"].startswith("ProfilerStep#")]
        return sorted(found, key=lambda event: event["ts"])

    def epoch_ns(self, microseconds):
        return self.top["baseTimeNanoseconds"] + int(microseconds * 1000)

    def launches(self):
        return {event["args"]["correlation"]: event for event in self.slices(*CALLS)}

    def by_step(self, events, when=lambda event: event["ts"]):
        steps = self.steps()
        edges = [step["ts"] for step in steps] + [steps[-1]["ts"] + steps[-1]["dur"]]
        groups = [[] for _ in range(len(edges) + 1)]
        for event in events:
            groups[bisect.bisect_right(edges, when(event))].append(event)
        return groups[1:-1]

    def ops_per_step(self):
        ops = [event for event in self.slices(*OPS) if not event["name"].startswith("ProfilerStep#")]
        return [Counter(event["name"] for event in group) for group in self.by_step(ops)]

    def launched_kernels(self):
        """Pairs of a kernel and its launch."""
        launches = self.launches()
        kernels = self.slices("kernel")
        return [(each, launches[key]) for each in kernels if (key := each["args"]["correlation"]) in launches]


class Capture:
    def __init__(self, folder, status, stdout, stderr):
        assert "Traceback" not in stderr and stdout, stderr
        self.folder, self.status, self.stderr = Path(folder), status, stderr
        self.manifest = json.loads(stdout)
        self.rows = {row["pid"]: row for row in self.manifest["processes"]}

    @classmethod
    def of(cls, pids, folder, *arguments, **options):
        pids = pids if isinstance(pids, list) else [pids]
        done = gputap("trace", *pids, "-o", folder, "--json", *arguments, **options)
        return cls(folder, done.returncode, done.stdout, done.stderr)

    @classmethod
    def finished(cls, tracer, folder):
        stdout, stderr = tracer.communicate(timeout=PATIENCE)
        return cls(folder, tracer.returncode, stdout, stderr)

    @property
    def row(self):
        (only,) = self.rows.values()
        return only

    def trace(self, pid=None):
        return TraceFile(self.folder / (self.rows[pid] if pid else self.row)["file"])

    def expect_ok(self):
        assert self.status == 0, self.stderr
        return self
