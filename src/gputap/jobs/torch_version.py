"""Which torch a process has loaded, and whether the recorder's view of its layout is known to hold."""

import os
import re
import stat

from gputap.jobs.evidence import TORCH_LIBRARY, Evidence
from gputap.jobs.process import Process

OLDEST_KNOWN, NEWEST_KNOWN = (2, 1), (2, 16)
KNOWN_VERSIONS = "{}.{} to {}.{}".format(*OLDEST_KNOWN, *NEWEST_KNOWN)


def torch_version(evidence: Evidence) -> str | None:
    library = evidence.library(TORCH_LIBRARY)
    if library is None or library.endswith(" (deleted)"):  # the files beside it are another version's now
        return None
    folder = os.path.dirname(library)
    places = [
        (f"{folder}/../version.py", r"__version__\s*=\s*['\"]"),
        (f"{folder}/../build-version", r"^"),  # libtorch for C++
        (f"{folder}/../include/torch/csrc/api/include/torch/version.h", r'TORCH_VERSION\s+\\?\s*"'),
        # conda-forge and Debian keep the library apart from the Python package.
        (f"{os.path.dirname(evidence.library('_C.cpython') or '')}/version.py", r"__version__\s*=\s*['\"]"),
    ]
    for path, before in places:
        if found := re.search(before + r"(\d{1,3}\.\d{1,3}[\w.+]{0,40})", _read_head(evidence.process, path)):
            return found[1]
    return None


def is_known(version: str | None) -> bool:
    numbers = re.match(r"(\d+)\.(\d+)", version or "")
    return numbers is not None and OLDEST_KNOWN <= (int(numbers[1]), int(numbers[2])) <= NEWEST_KNOWN


def _read_head(process: Process, path: str) -> str:
    """The job chose this path: open it only if it is a plain file on a disk, and read little."""
    try:
        handle = process.locate(path)
    except OSError:
        return ""
    try:
        found = os.fstat(handle)
        if not stat.S_ISREG(found.st_mode) or not found.st_size:
            return ""
        with open(f"/proc/self/fd/{handle}", "rb") as file:
            return file.read(4096).decode("ascii", "replace")
    except OSError:
        return ""
    finally:
        os.close(handle)
