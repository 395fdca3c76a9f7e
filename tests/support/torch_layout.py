import subprocess

from tests.support.native import NATIVE, compile_c


def assert_torch_layout(torch_folder, scratch):
    include = torch_folder / "include"
    flags = "-std=c++20", "-O0", "-w", "-fno-access-control", f"-I{include}", f"-I{include}/kineto"
    # Nothing of torch's is called, so nothing needs linking.
    unlinked = "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
    program = compile_c(scratch / "layout", *flags, *unlinked, NATIVE / "torch_layout.cpp", compiler="c++")
    assert subprocess.run([program]).returncode == 0
