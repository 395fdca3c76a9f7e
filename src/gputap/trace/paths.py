"""The trace files that a command's PATH arguments name."""

from pathlib import Path

from gputap.errors import GputapError


def trace_files(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        found = sorted(
            each
            for each in path.iterdir()
            if each.name.lower().endswith((".json", ".json.gz"))
            and each.name != "manifest.json"
            and not each.name.startswith(".")  # such as the ._ files that macOS leaves
        )
    except OSError as error:
        raise GputapError(f"Cannot read {path}: {error.strerror}.") from None
    if not found:
        raise GputapError(f"{path} holds no .json or .json.gz file. Name a trace, or the folder that has them.")
    return found
