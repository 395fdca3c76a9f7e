"""Finds a CUPTI for a process that has not loaded one."""

import glob
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gputap.errors import GputapError, UsageError
from gputap.jobs.evidence import Evidence

OLDEST_MAJOR = 12
IN_PACKAGES = ["nvidia/cu*/lib"]
IN_TOOLKIT = ["lib64", "lib", "extras/CUPTI/lib64", "targets/*/lib"]
TOOLKITS = ["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"]
SYSTEM = ["/usr/lib/*-linux-gnu", "/usr/lib64"]


class Cupti(NamedTuple):
    path: Path
    is_the_jobs: bool  # whether `path` is as the job sees it, or as we do


def named_cupti(path: Path) -> Path:
    """What --cupti names: the library, or its folder."""
    found = sorted(path.glob("libcupti.so*")) if path.is_dir() else [path]
    try:
        with open(found[-1], "rb") as file:
            if file.read(4) == b"\x7fELF":
                return found[-1].resolve()
    except (OSError, IndexError):
        pass
    raise UsageError(f"{path} is not a readable libcupti.so, or a folder with one.")


def choose_cupti(evidence: Evidence, driver_version: int) -> Cupti:
    """Of the driver's major version if there is one, since older ones do not know the newest GPUs."""
    driver_major = driver_version // 1000
    for major in range(min(driver_major, 99), OLDEST_MAJOR - 1, -1):
        root = evidence.process.path("root")
        for pattern in _places_in_job(evidence):
            if found := glob.glob(f"{root}{pattern}/libcupti.so.{major}"):
                return Cupti(Path(max(found).removeprefix(root)), is_the_jobs=True)
        for pattern in _places_here():
            if found := glob.glob(f"{pattern}/libcupti.so.{major}"):
                return Cupti(Path(max(found)).resolve(), is_the_jobs=False)
    extra = f"`pip install '.[cuda{driver_major}]'` in gputap's source, or " if driver_major in (12, 13) else ""
    raise GputapError(
        f"It has no CUPTI loaded, and none was found for its CUDA {driver_major} driver. Use {extra}--cupti PATH."
    )


def _places_in_job(evidence: Evidence) -> Iterator[str]:
    environment = evidence.environment
    packages = (mapping.path.rpartition("-packages/")[0] for mapping in evidence.mappings)
    for prefix in dict.fromkeys(filter(None, packages)):
        yield from (f"{glob.escape(prefix)}-packages/{place}" for place in IN_PACKAGES)
    for folder in environment.get("LD_LIBRARY_PATH", "").split(":")[:64]:
        if folder.startswith("/"):
            yield glob.escape(folder)
    named = (environment.get(name, "") for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"))
    yield from _in_toolkits([glob.escape(folder) for folder in named if folder.startswith("/")])


def _places_here() -> Iterator[str]:
    yield from (
        f"{glob.escape(folder)}/{place}" for folder in sys.path if os.path.isabs(folder) for place in IN_PACKAGES
    )
    yield from _in_toolkits([])


def _in_toolkits(named: list[str]) -> Iterator[str]:
    yield from (f"{toolkit}/{place}" for toolkit in named + TOOLKITS for place in IN_TOOLKIT)
    yield from SYSTEM
