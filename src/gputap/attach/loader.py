"""Places the code of recorder/loader_x86_64.S in a process, and hands it the library."""

import os
import struct
import time
from typing import NamedTuple

from gputap.attach.memory_files import numbers_of, open_memory_file, path_inside
from gputap.attach.safe_points import is_system_library
from gputap.errors import GputapError
from gputap.jobs.memory import PAGE, PT_LOAD, Library, Memory, first_symbol, is_libc
from gputap.jobs.process import Process

FILE_NAME = "gputap-recorder"
MARK = b"gputap loader "
MAILBOX, MAILBOX_BYTES = 0x100000, 128
ANSWER = MAILBOX + MAILBOX_BYTES
FUNCTIONS = ["pthread_create", "pthread_detach", "__errno_location", "__register_atfork", "dlopen", "dlsym", "dlerror"]
# Besides libc's own and the program itself, these are not unloaded in practice.
LASTING = ("libm.so", "libm-2.", "libpython", "libstdc++", "libc10.so", "libtorch")
EXECUTABLE, WRITABLE = 1, 2
FILE_PATIENCE, LOAD_PATIENCE = 2.0, 10.0


class Loader(NamedTuple):
    address: int
    code: bytes
    entry: int
    finished: int  # where the borrowed thread is after its last system call


def plan_loader(process: Process, memory: Memory, libraries: list[Library], image: bytes) -> Loader:
    """Finds room for the code in the unused end of a library's last page of code. Writes nothing."""
    start = image.index(MARK)
    size, entry, finished, table = struct.unpack_from("<4H", image, start + 16)
    system = [each for each in libraries if is_system_library(each.first.file_name)]
    if not any(is_libc(each.first.file_name) for each in system):
        raise GputapError("It does not use glibc as a shared library, which the recorder needs.")
    addresses = []
    for name in FUNCTIONS:
        if (address := first_symbol(system, name)) is None:
            raise GputapError(f"Its C library has no {name}. Start the job with `gputap run -- ...`.")
        addresses.append(address)

    program = os.readlink(process.path("exe"))
    hosts = [
        *system,
        *(each for each in libraries if each.first.path == program or each.first.file_name.startswith(LASTING)),
    ]
    # The dynamic loader hands out the end of its own data, and a program's heap may begin at the end of its.
    data_hosts = [each for each in hosts if each.first.path != program and not each.first.file_name.startswith("ld-")]
    for flag in _spare_ends(data_hosts, WRITABLE, 1)[:1]:
        code = bytearray(image[start : start + size])
        struct.pack_into("<8Q", code, table, *addresses, flag)
        for address in _spare_ends(hosts, EXECUTABLE, size):
            there = memory.read(address - address % PAGE, PAGE)
            # Another version's loader may be running, and its fork handler stays in use.
            if MARK not in there or memory.read(address, size) == code:
                return Loader(address, bytes(code), address + entry, address + finished)
    raise GputapError("Its libraries have no spare room for the loader. Start the job with `gputap run -- ...`.")


def _spare_ends(libraries: list[Library], flag: int, size: int) -> list[int]:
    """Addresses of `size` bytes that are mapped with a segment of this kind but belong to none."""
    places = []
    for library in libraries:
        loaded = [segment for segment in library.segments if segment.kind == PT_LOAD]
        for segment in loaded:
            page_end = -(-segment.end // PAGE) * PAGE
            place = (page_end - size) & -16
            is_shared = any(segment.end <= other.start < page_end for other in loaded)
            is_last = segment == loaded[-1]  # an earlier writable one is made read-only after loading
            if segment.flags & flag and place >= segment.end and not is_shared and (is_last or flag != WRITABLE):
                places.append(place)
    return places


def wait_for_earlier_loaders(process: Process) -> set[int]:
    """A gputap that died may have left one at work. Returns the inodes of all loaders' files."""
    inodes = set()
    for number in numbers_of(process, FILE_NAME):
        if (file := open_memory_file(process, number, FILE_NAME)) is not None:
            with open(file, "rb"):
                inodes.add(os.fstat(file).st_ino)
                if os.fstat(file).st_size == ANSWER:
                    _await_answer(process, file)
    return inodes


def hand_over(process: Process, image: bytes, earlier: set[int]) -> None:
    """Fills the file that the loader's thread makes, and waits until the recorder runs."""
    number, file = _await_file(process, earlier)
    with open(file, "rb"):
        os.pwrite(file, image, 0)
        os.pwrite(file, path_inside(process, number).encode().ljust(MAILBOX_BYTES, b"\0"), MAILBOX)
        answer = _await_answer(process, file)
    if len(answer) > 1:
        complaint = answer.partition(b"\0")[0].decode(errors="replace")
        raise GputapError(
            f"It could not load the recorder ({complaint}). The job needs /proc, and the right to run code from "
            "a memory file; or start it with `gputap run -- ...`."
        )
    if answer[0]:
        raise GputapError(f"The recorder could not start in it: {os.strerror(answer[0])}. Check the job's ulimits.")


def _await_file(process: Process, earlier: set[int]) -> tuple[int, int]:
    deadline = time.monotonic() + FILE_PATIENCE
    while time.monotonic() < deadline:
        for number in numbers_of(process, FILE_NAME):
            if (file := open_memory_file(process, number, FILE_NAME)) is None:
                continue
            # The loader moves the file to its final number, and only then gives it a size.
            found = os.fstat(file)
            if found.st_ino not in earlier and found.st_size == MAILBOX and _is_at(process, number, found):
                return number, file
            os.close(file)
        time.sleep(2e-4)
    raise GputapError("The loader could not make a file in it. Raise the job's ulimit -n and ulimit -f.")


def _is_at(process: Process, number: int, file: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(process.path(f"fd/{number}")), file)
    except FileNotFoundError:
        return False


def _await_answer(process: Process, file: int) -> bytes:
    deadline = time.monotonic() + LOAD_PATIENCE
    while not (answer := os.pread(file, 256, ANSWER)):
        if not process.is_alive():
            raise ProcessLookupError
        if time.monotonic() > deadline:
            raise GputapError("It is still loading a library of its own, and the recorder has to wait. Try again.")
        time.sleep(2e-4)
    return answer
