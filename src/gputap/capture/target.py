"""One process's part in a capture."""

import contextlib
import mmap
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from gputap.attach.inject import attach
from gputap.attach.memory_files import open_memory_file, path_inside
from gputap.capture.channel import Channel
from gputap.capture.cupti import choose_cupti
from gputap.capture.folder import Folder
from gputap.capture.protocol import DEVICE_ATTRIBUTES, STREAMS, Command, Control, Ending, Option
from gputap.capture.recording import Facts, Recording, Records
from gputap.capture.settings import Settings
from gputap.errors import GputapError
from gputap.jobs.roles import Member
from gputap.jobs.torch_version import is_known, torch_version
from gputap.version import __version__

ANSWER_PATIENCE = 10.0
LIMIT_MARGIN = 60.0  # after which the recorder stops even though gputap lives, as when that is suspended
NO_ANSWER = "Its recorder does not answer: the process is stopped, or stuck in the loader or the CUDA driver."
ALLOW_UNTESTED = "Upgrade gputap, or pass --allow-untested at the risk of crashing the job."


class Target:
    def __init__(self, member: Member, settings: Settings, folder: Folder) -> None:
        """Attaches, and settles what to record. Raises GputapError if that cannot be done."""
        self.member, self._settings = member, settings
        self._process = member.evidence.process
        self.problems: list[str] = []
        self.is_recording = False
        self.options = Option(0)
        self.facts = Facts(member.pid, member.evidence.thread_names.get(member.pid, "?"))
        self.reply = Control()  # a copy of the recorder's last word
        self.dropped = 0
        self.ended_at: int | None = None
        self._names = b""
        self._threads: dict[int, tuple[int, int, str]] = {}
        self._channel = Channel(attach(member.evidence))
        self._open = contextlib.ExitStack()
        self._open.callback(self._channel.close)
        self._spools = contextlib.ExitStack()
        try:
            self._files = {stream: self._spools.enter_context(folder.scratch_file()) for stream in STREAMS}
            self._choose_sources()
            self._channel.prepare(self.options)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._open.close()
        self._spools.close()

    def _ask_and_wait(self, command: Command) -> None:
        self._channel.ask(command)
        deadline = time.monotonic() + ANSWER_PATIENCE
        while not self._channel.has_answered() and not self._why_gone():
            if time.monotonic() > deadline:
                raise GputapError(NO_ANSWER)
            time.sleep(2e-4)
        if self._why_gone() or self._channel.control.ending == Ending.EXIT:
            raise GputapError("It has exited, or is exiting.")

    def _choose_sources(self) -> None:
        settings, evidence, control = self._settings, self.member.evidence, self._channel.control
        self._ask_and_wait(Command.INSPECT)
        if evidence.has_torch:
            self.facts.metadata["torch_version"] = version = torch_version(evidence)
            if settings.level != "kernels" and (is_known(version) or settings.allow_untested):
                self.options |= Option.OPS
            elif settings.level != "kernels":
                which = f"torch {version} is not known to this gputap" if version else "its torch's version is unknown"
                self.problems.append(f"No ops were recorded: {which}. {ALLOW_UNTESTED}")
        # A process that has only counted its GPUs may yet fork workers, and CUPTI must not be in it then.
        if settings.level != "ops" and control.driver_version and evidence.has_gpu_context:
            try:
                control.cupti_path = b"" if control.has_cupti else os.fsencode(self._provide_cupti())[:4095]
                self.options |= Option.GPU | (Option.CALLS if settings.level == "full" else 0)
            except GputapError as error:
                self.problems.append(f"No GPU activity was recorded. {error}")
        elif settings.level != "ops" and evidence.library("libamdhip64"):
            self.problems.append("No GPU activity was recorded: gputap traces only NVIDIA GPUs. Use --level ops.")

    def _provide_cupti(self) -> str:
        """A path under which the job can load it."""
        path = self._settings.cupti
        if path is None:
            path, is_the_jobs = choose_cupti(self.member.evidence, self._channel.control.driver_version)
            if is_the_jobs:
                return str(path)
        if self._process.sees(path) and self._process.uid == os.getuid():
            return str(path)
        self._ask_and_wait(Command.MAKE_FILE)
        number = self._channel.control.made_file
        if (handle := open_memory_file(self._process, number, "gputap-library")) is None:
            raise GputapError("It could not make a file for CUPTI. Raise its limit of open files.")
        with open(handle, "wb") as file:
            file.seek(0)
            file.write(Path(path).read_bytes())
        return path_inside(self._process, number)

    def start(self) -> None:
        control, settings = self._channel.control, self._settings
        control.options = (
            self.options
            | (Option.DETACH if settings.detach == "auto" else 0)
            | (Option.UNTESTED if settings.allow_untested else 0)
        )
        control.limit_ms = int((settings.seconds + LIMIT_MARGIN) * 1000)
        self._channel.ask(Command.START)
        self.is_recording = True

    def stop(self) -> None:
        if self.is_recording:
            self._channel.ask(Command.STOP)

    def is_awaited(self) -> bool:
        return self.is_recording and not self._channel.has_answered()

    def recorded_bytes(self) -> int:
        return sum(file.tell() for file in self._files.values())

    def cupti_fate(self) -> int:
        return int(self._channel.control.cupti_fate) if self.is_recording else 0

    def poll(self) -> None:
        """Takes in new records, and notices if the process has left."""
        if not self.is_recording:
            return
        if reason := self._why_gone():
            self.finish(reason)
            return
        try:
            self._drain(last=False)
        except OSError:
            self.finish()

    def note_threads(self) -> None:
        with contextlib.suppress(OSError):
            is_nested = len(self._process.inner_ids()) > 1
            for tid, name in self._process.thread_names().items():
                with contextlib.suppress(OSError):
                    inner = self._process.inner_ids(tid)[-1] if is_nested else tid
                    self._threads[inner] = (inner, tid, name)

    def finish(self, problem: str | None = None) -> None:
        """Takes the last records and lets go of the process."""
        if not self.is_recording:
            return
        self.is_recording = False
        if not self._channel.has_answered() or self._channel.control.ending == Ending.NONE:
            self._channel.ask(Command.STOP)
        try:
            self._drain(last=True)
        except OSError as error:
            problem = f"The window was cut short: {error.strerror} in the output folder. Free space, or use -o."
        self.reply = Control.from_buffer_copy(self._channel.control)
        self._names, self.dropped = self._channel.names(), self._channel.dropped()
        self.ended_at = self.reply.ended_at if self.reply.ending else time.time_ns()
        if problem is None and self.reply.ending == Ending.EXIT:
            problem = "It exited during the window. The trace ends there."
        if problem is None and self.reply.ending == Ending.ABANDONED:
            problem = "The recorder stopped early, because gputap was suspended for too long."
        if problem:
            self.problems.append(problem)
        self._open.close()

    def _why_gone(self) -> str | None:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(self._process.path(f"fd/{self._channel.number}")), self._channel.identity):
                return None
        try:
            mappings = self._process.mappings() if self._process.is_alive() else []
        except OSError:
            mappings = []
        if not mappings:
            return "It exited or was killed during the window. The trace ends there."
        if not any(mapping.path.startswith("/memfd:gputap-control") for mapping in mappings):
            return "It became another program (exec) during the window. The trace ends there."
        return None  # it has only closed our descriptor

    def _drain(self, *, last: bool) -> None:
        for stream, file in self._files.items():
            for piece in self._channel.drain(stream, last=last):
                start, rest = file.tell(), piece.cast("B")
                try:
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:
                    file.truncate(start)
                    file.seek(start)
                    raise

    def recording(self, start: int, end: int) -> Recording:
        self.facts.start, self.facts.end = start, max(start, min(end, self.ended_at or end))
        self.facts.threads = list(self._threads.values())
        self.facts.metadata |= self._metadata()
        return Recording(self.facts, self._names, **{stream: self._records(stream) for stream in STREAMS})

    def _records(self, stream: str) -> Records:
        file = self._files[stream]
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
        return np.frombuffer(data, np.dtype(STREAMS[stream][1]))

    def _metadata(self) -> dict[str, Any]:
        evidence, reply = self.member.evidence, self.reply
        devices = reply.devices[: reply.device_count] if Option.GPU in self.options else []
        metadata: dict[str, Any] = {
            "gputap": {"format": 1, "version": __version__, "level": self._settings.level},
            "host_name": os.uname().nodename,
            "deviceProperties": [
                {"id": index, "name": device.name.decode(errors="replace"), "totalGlobalMem": device.memory}
                | dict(zip(DEVICE_ATTRIBUTES, device.attributes, strict=False))
                for index, device in enumerate(devices)
            ],
        }
        if devices:
            metadata |= {"cupti_version": reply.cupti_version, "cuda_driver_version": reply.driver_version}
        rank, size = evidence.rank_and_size
        if self.member.rank is not None:
            known = {"backend": evidence.group and evidence.group.backend, "rank": rank, "world_size": size}
            metadata["distributedInfo"] = {key: value for key, value in known.items() if value is not None}
        return metadata
