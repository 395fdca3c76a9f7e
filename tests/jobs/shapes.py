"""Jobs with several processes or threads: `shapes.py SHAPE`. Each process introduces itself with its true role."""

import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time

import torch
import torch.distributed as dist
from talk import introduce


def train(model=None, batches=None, pause=0.002, **who):
    model = model or torch.nn.Linear(32, 32)
    device = next(model.parameters()).device
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    for step in range(1 << 60):
        batch = next(batches) if batches else torch.ones(4, 32)
        optimizer.zero_grad()
        with torch.profiler.record_function(f"true step {step}"):
            model(batch.to(device)).sum().backward()
        optimizer.step()
        time.sleep(pause)
        if step == 2:
            introduce(role="worker", **who)


def data_parallel(backend="gloo", **group):
    dist.init_process_group(backend, **group)
    model = torch.nn.Linear(32, 32).to("cuda" if backend == "nccl" else "cpu")
    train(torch.nn.parallel.DistributedDataParallel(model), rank=dist.get_rank())


def accelerated(device=None):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=device == "cpu")
    rank = accelerator.process_index if accelerator.num_processes > 1 else None
    train(accelerator.prepare(torch.nn.Linear(32, 32)), rank=rank)


def wrapper(*command):
    introduce(role="launcher")
    sys.exit(subprocess.call(command))


def spawned_rank(rank, store, size=2, backend="gloo"):
    data_parallel(backend, init_method=f"file://{store}", rank=rank, world_size=size)


def spawn(size="2", backend="gloo"):
    """The ranks are arguments, and in no variable."""
    introduce(role="launcher")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(spawned_rank, (f"{folder}/store", int(size), backend), nprocs=int(size))


def in_children(method, count, target=train):
    children = [multiprocessing.get_context(method).Process(target=target) for _ in range(count)]
    for child in children:
        child.start()
    return children


def fork():
    introduce(role="launcher")
    for child in in_children("fork", 2):
        child.join()


def beside():
    in_children("fork", 1)
    train()


def beside_slowly():
    """The parent works too, but spends nearly all its time asleep."""
    in_children("fork", 1)
    introduce(role="worker")
    while True:
        torch.ones(2).add(1)
        time.sleep(0.3)


def idle_helper():
    introduce(role="helper")
    threading.Event().wait()


def loader(device="cpu"):
    model = torch.nn.Linear(32, 32).to(device)
    in_children("fork", 1, idle_helper)
    rows = torch.utils.data.TensorDataset(torch.ones(1, 32).expand(1 << 20, 32))
    batches = torch.utils.data.DataLoader(rows, 4, num_workers=2, worker_init_fn=lambda _: introduce(role="helper"))
    train(model, (batch for (batch,) in batches))


def serve(count=3):
    """The main thread only hands out requests."""
    model, requests = torch.nn.Linear(32, 32), queue.Queue(4)

    def handle(number):
        torch.multiprocessing._set_thread_name(f"handler-{number}")
        while True:
            with torch.inference_mode(), torch.profiler.record_function("request"):
                model(requests.get())

    for number in range(count):
        threading.Thread(target=handle, args=[number]).start()
    introduce(role="worker")
    request = torch.ones(4, 32)
    while True:
        requests.put(request)
        time.sleep(0.001)


def engine():
    """vLLM's shape: a busy front end that has imported torch, and the model in a spawned child's thread."""
    in_children("spawn", 1, serve)
    introduce(role="launcher")
    while True:
        sum(range(20000))
        time.sleep(0.002)


def churn():
    """Each op is on a new thread."""
    introduce(role="worker")
    while True:
        thread = threading.Thread(target=torch.ones, args=[2])
        thread.start()
        thread.join()


def stubborn():
    """Stays in one op, and keeps the GIL, once it is told to."""
    import ctypes

    introduce(role="worker")
    os.read(0, 1)
    with torch.profiler.record_function("never ends"):
        introduce(role="worker")
        ctypes.PyDLL(None).pause()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
