import itertools

from tests.support.traces import CALLS


def assert_sound(trace):
    """Kernels have launches, come after them, and lie on the same clock as the ops."""
    pairs = trace.launched_kernels()
    assert len(pairs) > 0.5 * len(trace.slices("kernel")) > 0
    assert min(kernel["ts"] - launch["ts"] for kernel, launch in pairs) >= 0
    assert max(kernel["ts"] - launch["ts"] for kernel, launch in pairs) < 1_000_000
    if ops := trace.slices("cpu_op"):
        assert abs(min(op["ts"] for op in ops) - min(call["ts"] for call in trace.slices(*CALLS))) < 1_000_000
        assert {launch["tid"] for _, launch in pairs} <= {op["tid"] for op in ops}


def kernels_by_step(trace, mode):
    pairs = trace.launched_kernels()
    if mode != "graph":
        return [[kernel for kernel, _ in step] for step in trace.by_step(pairs, lambda pair: pair[1]["ts"])]
    # No optimizer step is seen in a graph, so a step ends with its launch.
    steps = [[]]
    for _, group in itertools.groupby(sorted(pairs, key=lambda pair: pair[1]["ts"]), lambda pair: pair[1]["ts"]):
        kernels, launches = zip(*group, strict=True)
        steps[-1] += kernels
        if launches[0]["name"] == "cudaGraphLaunch":
            steps.append([])
    return steps[1:-1]
