"""A process's place in torch.distributed, read from its memory.

A job that passes its rank to `init_process_group` has it in no variable. But each gloo or NCCL group
has threads of its own, which keep a pointer to it on their stacks.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from gputap.jobs.memory import Memory, first_symbol, loaded_libraries
from gputap.jobs.process import Mapping, Process

# Backend: the prefix of its threads' names, its library, and its class's virtual table.
BACKENDS = {
    "nccl": ("pt_nccl_watch", "libtorch_cuda.so", "_ZTVN4c10d16ProcessGroupNCCLE"),
    "gloo": ("pt_gloo_runloop", "libtorch_cpu.so", "_ZTVN4c10d16ProcessGroupGlooE"),
}
STACK_WORDS = 512
MOST_THREADS = 32


class ProcessGroup(NamedTuple):
    backend: str
    rank: int
    size: int


def has_process_group(thread_names: dict[int, str]) -> bool:
    return any(name.startswith(("pt_gloo", "pt_nccl", "gloo_tcp_loop")) for name in thread_names.values())


def find_process_group(
    process: Process, memory: Memory, mappings: list[Mapping], thread_names: dict[int, str]
) -> ProcessGroup | None:
    """The largest group, which is the world; of equal ones the oldest."""
    groups = []
    # A stray word may point into a device's memory, which reading would disturb.
    heap = [edge for each in mappings if each.path in ("", "[heap]") for edge in (each.start, each.end)]
    for backend, (prefix, library, virtual_table) in BACKENDS.items():
        threads = [tid for tid, name in thread_names.items() if name.startswith(prefix)][:MOST_THREADS]
        paths = [mapping.path for mapping in mappings if threads and mapping.file_name == library]
        table = first_symbol(loaded_libraries(memory, mappings, paths), virtual_table)
        for tid in threads if table else ():
            for words in _objects_near(process, memory, heap, tid):
                # After the virtual table's pointer and the reference counts come `rank_` and `size_`.
                if table and words[0] == table + 16 and (rank := words[2] & 0xFFFFFFFF) < (size := words[2] >> 32):
                    groups.append(ProcessGroup(backend, rank, size))
                    break
    return max(groups, key=lambda group: group.size, default=None)


def _objects_near(process: Process, memory: Memory, heap: list[int], tid: int) -> Iterator[tuple[int, ...]]:
    """The first words of what a sleeping thread's stack points to, and of what those point to."""
    try:
        call = process.system_call(tid) or process.system_call(tid)
    except OSError:
        return
    pointers = set(memory.words(call[7], STACK_WORDS)) if call else set()
    for _ in range(2):
        in_heap = (at for at in pointers if at % 8 == 0 and bisect.bisect_right(heap, at) % 2)
        found = [words for at in in_heap if len(words := memory.words(at, 8)) == 8]
        yield from found
        pointers = {word for words in found for word in words} - pointers
