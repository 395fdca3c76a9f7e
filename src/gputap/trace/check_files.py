"""Checks and repairs, from file to file."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from isal import igzip

from gputap.errors import GputapError
from gputap.trace.check import check_ranks, check_trace, rank_and_size
from gputap.trace.findings import Finding
from gputap.trace.paths import trace_files
from gputap.trace.read import read
from gputap.trace.repair import Repair


class Checked(NamedTuple):
    file: Path
    findings: list[Finding]
    rank_and_size: tuple[int | None, int | None] = (None, None)

    def as_json(self) -> dict[str, object]:
        keys = "code", "severity", "count", "message"
        return {"file": str(self.file), "findings": [dict(zip(keys, each, strict=True)) for each in self.findings]}


def check_file(path: Path) -> Checked:
    try:
        trace = read(path).trace
    except GputapError as error:  # one such file must not hide the others' results
        return Checked(path, [Finding("unreadable", "error", 0, str(error))])
    return Checked(path, list(check_trace(trace)), rank_and_size(trace.metadata))


def check_paths(paths: list[Path]) -> list[Checked]:
    results = []
    for path in paths:
        checked = [check_file(file) for file in trace_files(path)]
        if path.is_dir() and (absent := check_ranks([each.rank_and_size for each in checked])):
            checked[0].findings.append(absent)
        results += checked
    return results


def repair_file(path: Path, output: Path) -> tuple[Checked, list[str], Checked]:
    """The findings before, what was changed, and the findings after."""
    if os.path.lexists(output):
        raise GputapError(f"{output} exists, and repair replaces nothing. Name a new file.")
    reading = read(path)
    try:
        with tempfile.NamedTemporaryFile(dir=output.parent, prefix=".gputap-", suffix=".partial", delete=False) as file:
            try:
                os.fchmod(file.fileno(), path.stat().st_mode & 0o666 | 0o600)
                packed = igzip.IGzipFile("", "wb", 1, file) if output.suffix == ".gz" else contextlib.nullcontext(file)
                with packed as out:
                    changes = Repair(path, reading).write(cast(BinaryIO, out))
                file.flush()
                os.rename(file.name, output)
            except BaseException:
                os.unlink(file.name)
                raise
    except OSError as error:
        raise GputapError(f"Cannot write {output}: {error.strerror}. Name another file.") from None
    return Checked(path, list(check_trace(reading.trace))), changes, check_file(output)
