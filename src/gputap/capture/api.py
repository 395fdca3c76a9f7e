"""`gputap.capture`. Heavy libraries are imported only once it runs."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from gputap.capture import manifest
from gputap.capture.cupti import named_cupti
from gputap.capture.folder import Folder
from gputap.capture.manifest import Manifest, ProcessRow, row_for
from gputap.capture.selection import select
from gputap.capture.settings import DEFAULT_DURATION, Detach, Level, Settings, parse_duration
from gputap.errors import GputapError, UsageError
from gputap.jobs.roles import Member

Progress = Callable[[str, float], None]


def capture(
    pids: int | Iterable[int] = (),
    output: str | os.PathLike[str] | None = None,
    *,
    duration: str | float = DEFAULT_DURATION,
    level: Level = "full",
    all_processes: bool = False,
    detach: Detach = "auto",
    cupti: str | os.PathLike[str] | None = None,
    allow_untested: bool = False,
    raw: bool = False,
    progress: Progress | None = None,
) -> Manifest:
    """Traces the workers among `pids` and their descendants, or the one job that is running.

    The arguments are those of `gputap trace`. A `duration` is text such as "500ms", or seconds.
    `progress` is told the stage (attaching, recording or writing) and how much of it is done.
    What goes wrong with one process is in the manifest; GputapError means that there is no manifest.
    """
    named = [pids] if isinstance(pids, int) else list(pids)
    if not all(isinstance(pid, int) and pid > 0 for pid in named):
        raise UsageError(f"A PID is a whole number above 0, but {named} was given.")
    library = None if cupti is None else named_cupti(Path(cupti))
    settings = Settings(parse_duration(duration), level, detach, library, all_processes, allow_untested, raw)
    with contextlib.closing(Folder(None if output is None else Path(output))) as folder:
        members, unmatched = select(named)
        rows = _trace(members, settings, folder, progress or (lambda stage, done: None))
        result = Manifest(version=manifest.VERSION, directory=str(folder.path), processes=rows + unmatched)
        if members or output is not None:
            _save(result, folder)
        return result


def _trace(members: list[Member], settings: Settings, folder: Folder, progress: Progress) -> list[ProcessRow]:
    from gputap.capture.target import Target
    from gputap.capture.window import record

    rows: dict[int, ProcessRow] = {}
    targets = []
    with contextlib.ExitStack() as cleanup:
        for done, member in enumerate(members):
            progress("attaching", done / len(members))
            is_wanted = member.role == "worker" or settings.all_processes
            skipped = f"It is a {member.role}: it {member.why}. --all traces it too."
            if not is_wanted and not member.role_if_idle:
                rows[member.pid] = row_for(member, "skipped", skipped)
                continue
            try:
                targets.append(cleanup.enter_context(contextlib.closing(Target(member, settings, folder))))
            except (GputapError, OSError) as error:
                is_failure = is_wanted and not member.evidence.is_disabled
                rows[member.pid] = row_for(
                    member, "failed" if is_failure else "skipped", str(error) if is_wanted else skipped
                )
        if targets:
            threading.Thread(target=_warm_up).start()
            window = record(targets, settings.seconds, lambda done: progress("recording", done))
            progress("writing", 0.0)
            from gputap.capture.results import write_results

            rows |= {row["pid"]: row for row in write_results(targets, window, settings, folder)}
    return [rows[member.pid] for member in members]


def _warm_up() -> None:
    """Imports what decoding needs while we would otherwise only wait. pyarrow imports more on first use."""
    import gputap.capture.results  # noqa: F401
    from gputap.trace.table import make_events

    make_events(0)


def _save(result: Manifest, folder: Folder) -> None:
    try:
        with folder.new_file(manifest.FILE_NAME) as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")
    except OSError as error:
        raise GputapError(
            f"Cannot write the manifest to {folder.path}: {error.strerror}. Free space, or use -o."
        ) from None
