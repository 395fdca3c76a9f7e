"""After the window: decodes, checks and writes each target's trace."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

from gputap.analysis.overview import overview
from gputap.capture import reasons
from gputap.capture.budget import MOST_AT_ONCE
from gputap.capture.decode import decode
from gputap.capture.folder import Folder
from gputap.capture.manifest import ProcessRow, row_for
from gputap.capture.settings import Settings
from gputap.capture.steps import Steps, find_steps, line_up
from gputap.capture.target import Target
from gputap.capture.window import Window
from gputap.trace.check import check_trace
from gputap.trace.write import write_trace

HOST = re.sub(r"[^\w.-]", "_", os.uname().nodename, flags=re.ASCII)


def write_results(targets: list[Target], window: Window, settings: Settings, folder: Folder) -> list[ProcessRow]:
    def write(target: Target, steps: Steps) -> ProcessRow:
        row = _write(target, steps, window, settings, folder)
        row["notes"] = [*reasons.notes(target), *(["Ctrl-C ended the window early."] if window.was_interrupted else [])]
        return row

    with ThreadPoolExecutor(min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        steps = list(pool.map(lambda target: find_steps(target.recording(window.start, window.end)), targets))
        line_up(steps)
        return list(pool.map(write, targets, steps))


def _write(target: Target, steps: Steps, window: Window, settings: Settings, folder: Folder) -> ProcessRow:
    member = target.member
    if member.role_if_idle and _has_records(target, window):
        member.role = "worker"
    recording = target.recording(window.start, window.end)
    trace = decode(recording, steps)
    problems = list(reasons.problems(target))
    if not trace.events.num_rows:
        if member.role_if_idle and target.options and not problems:  # else its silence proves nothing
            member.role = member.role_if_idle
        if problems and member.role == "worker":
            return row_for(member, "failed", " ".join(problems).replace(" The trace ends there.", ""))
        if member.role != "worker":
            return row_for(member, "skipped", f"It is a {member.role}, and began no op and no GPU work in the window.")
        return row_for(member, "skipped", reasons.why_empty(target, settings))

    problems += [
        finding.message
        for finding in check_trace(trace)
        if finding.severity == "error" or finding.code == "kernel-before-launch"
    ]
    stem = f"{member.role if member.rank is None else f'rank{member.rank}'}.{HOST}.{member.pid}"
    name = folder.free_name(stem, ".pt.trace.json.gz")
    trace.metadata["traceName"] = name
    try:
        if settings.raw:
            with folder.new_file(folder.free_name(stem, ".recording.zip")) as file:
                recording.save(file)
        with folder.new_file(name) as file, ThreadPoolExecutor(1) as meanwhile:
            figures = meanwhile.submit(overview, trace)
            write_trace(trace, file)
    except OSError as error:
        return row_for(member, "failed", f"Its trace could not be written: {error.strerror}. Free space, or use -o.")
    row = row_for(member, "partial" if problems else "ok", " ".join(problems) or None)
    row["file"], row["overview"] = name, dict(figures.result())
    return row


def _has_records(target: Target, window: Window) -> bool:
    recording = target.recording(window.start, window.end)
    return bool((recording.ops["time"] >= window.start).any() or (recording.gpu["start"] >= window.start).any())
