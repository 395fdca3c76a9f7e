"""The aarch64 recorder, under `gputap run`'s preloading, in an emulator and against a stand-in for torch."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.native import NATIVE, RECORDER, compile_c
from tests.support.traces import Capture


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
def test_ops_are_recorded(start, folders, tmp_path):
    flags = {"CC": "aarch64-linux-gnu-gcc", "CFLAGS": "-Werror"}
    subprocess.run([sys.executable, RECORDER / "build.py", tmp_path], env=os.environ | flags, check=True)
    torch = tmp_path / "libtorch_cpu.so"
    compile_c(torch, "-shared", "-fPIC", NATIVE / "stand_in_torch.cpp", compiler="aarch64-linux-gnu-g++")
    program = compile_c(tmp_path / "loop", NATIVE / "op_loop.c", compiler=flags["CC"])
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_PRELOAD={tmp_path}/libgputap_preload.so"]
    job = start([*emulator, program, torch]).ready()
    trace = Capture.of(job.pid, folders(), "--duration", "200ms", "--allow-untested").expect_ok().trace()
    assert len(trace.steps()) > 3
    assert all(step == {"aten::mm": 1, "Optimizer.step#SGD.step": 1} for step in trace.ops_per_step())
    assert set(trace.names("cpu_op")) == {"aten::mm"}
