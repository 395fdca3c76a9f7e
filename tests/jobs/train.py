"""A seeded training job: `train.py [cpu|cuda] [eager|graph|idle-graph|threads|compile|loader]`.

On the GPU it is bound by launches, which is the worst case for a tracer.
"""

import hashlib
import os
import sys
import threading
import time

import torch
from talk import introduce, obey
from torch import nn


class Trainer:
    def __init__(self, device="cpu", mode="eager"):
        torch.manual_seed(0)
        self.device, self.mode = device, mode
        width, layers, shape = (512, 6, (16, 128)) if device == "cuda" else (16, 1, (2, 8))
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        self.model = nn.TransformerEncoder(layer, 1 if mode == "compile" else layers).to(device, dtype)
        self.forward = torch.compile(self.model) if mode == "compile" else self.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), capturable=mode == "graph")
        self.batch = torch.randn(*shape, width).to(device, dtype)
        self.losses, self.log, self.paused, self.profiler = hashlib.sha256(), None, False, None
        self.count, self.checkpoints = 0, []
        self.work = self.train
        if mode == "graph":
            self.work = self.graphed(self.train)
        if mode == "idle-graph":
            self.spare_graph = self.graphed(lambda: (self.batch @ self.batch.mT).float().mean())
        if mode == "loader":
            self.batches = self.endless_epochs()
        for _ in range(4 if mode == "threads" else 0):
            threading.Thread(target=self.compute_on_the_side).start()

    def graphed(self, function):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            result = function()
        graph.replay()
        return lambda: (graph.replay(), result)[1]

    def compute_on_the_side(self):
        with torch.cuda.stream(torch.cuda.Stream() if self.device == "cuda" else None):
            square = torch.ones(256, 256, device=self.device)
            while threading.main_thread().is_alive():
                assert (square @ square).sum().item() == 256**3
                if self.device == "cpu":
                    time.sleep(0.005)

    def endless_epochs(self):
        """Its workers are forked anew every few steps."""
        loader = torch.utils.data.DataLoader(list(self.batch.cpu()) * 8, len(self.batch), num_workers=2)
        while True:
            yield from loader

    def train(self):
        batch = next(self.batches).to(self.device) if self.mode == "loader" else self.batch
        self.optimizer.zero_grad()
        with torch.profiler.record_function("forward"):
            loss = self.forward(batch).float().pow(2).mean()
        loss.backward()
        self.optimizer.step()
        return loss

    def step(self):
        began = time.time_ns()
        self.losses.update(repr(self.work().item()).encode())
        self.count += 1
        if self.count % 50 == 0:
            self.checkpoints.append(self.losses.hexdigest()[:16])
        if self.log is not None:
            self.log.append((began, time.time_ns() - began))

    # Commands.

    def steps(self, count=0):
        for _ in range(count):
            self.step()
        return self.count

    def pause(self, paused=True):
        self.paused = paused

    def time_steps(self):
        """The start and length of each step since the last call."""
        log, self.log = self.log, []
        return log

    def fingerprints(self):
        """Of all losses so far, every 50 steps."""
        return self.checkpoints

    def replay_spare_graph(self):
        return self.spare_graph().item()

    def start_profiler(self):
        self.profiler = torch.profiler.profile()
        self.profiler.start()

    def stop_profiler(self, path):
        self.profiler.stop()
        self.profiler.export_chrome_trace(path)

    def profile(self, path, count):
        self.start_profiler()
        self.steps(count)
        self.stop_profiler(path)

    def evaluate(self, code):
        exec(code, {"os": os, "sys": sys, "torch": torch, "self": self})

    def run(self):
        self.steps(3)
        introduce(torch=torch.__version__)
        while True:
            obey(self, wait=self.paused)
            if not self.paused:
                self.step()


if __name__ == "__main__":
    Trainer(*sys.argv[1:]).run()
