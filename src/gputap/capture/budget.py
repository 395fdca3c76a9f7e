"""How much gputap may record. Decoding takes memory, and running out of it could get the job killed."""

import contextlib
import re
from pathlib import Path

DECODED_PER_RECORDED_BYTE = 8  # measured: 6.5
MOST_AT_ONCE = 8  # processes that are decoded in parallel
CGROUPS = Path("/sys/fs/cgroup")


def spare_memory() -> int:
    """Bytes left on the host, and under each limit of our control group, which may be the job's too."""
    available = re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    spare = [int(available[1]) << 10 if available else 1 << 32]
    own = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    group = Path(own[1] if own else "")
    places = [(CGROUPS / each, "memory.max", "anon") for each in (group, *group.parents)]
    for folder, limit, used in [*places, (CGROUPS / "memory", "memory.limit_in_bytes", "total_rss")]:
        with contextlib.suppress(OSError, ValueError, KeyError):  # no such controller, or no limit
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            shared = usage.get("shmem") or usage.get("total_shmem") or 0
            spare.append(int((folder / limit).read_text()) - int(usage[used]) - int(shared))
    return min(spare)


def is_too_much(recorded: list[int], spare: int) -> bool:
    """Whether decoding these many bytes from each process would take over half of the spare memory."""
    return DECODED_PER_RECORDED_BYTE * sum(sorted(recorded)[-MOST_AT_ONCE:]) > spare // 2
