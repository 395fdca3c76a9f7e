"""What a capture is asked for."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from gputap.errors import UsageError

Level = Literal["kernels", "ops", "full"]
Detach = Literal["auto", "never"]

DEFAULT_DURATION = "500ms"
SHORTEST, LONGEST = 0.001, 600.0
SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0}


@dataclass(frozen=True)
class Settings:
    seconds: float
    level: Level
    detach: Detach
    cupti: Path | None
    all_processes: bool
    allow_untested: bool
    raw: bool

    def __post_init__(self) -> None:
        for name, value, choices in ("level", self.level, Level), ("detach", self.detach, Detach):
            if value not in get_args(choices):
                raise UsageError(f"The {name} is {value!r}; it must be one of {', '.join(get_args(choices))}.")


def parse_duration(duration: str | float) -> float:
    """Seconds, from a number of them or from text such as `500ms`."""
    if isinstance(duration, str):
        found = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*([a-z]+)\s*", duration.lower())
        if not found or found[2] not in SECONDS_IN:
            raise UsageError(f"{duration!r} is not a duration. Write a number and a unit, such as 500ms, 2s or 1m.")
        seconds = float(found[1]) * SECONDS_IN[found[2]]
    else:
        seconds = float(duration)
    if not SHORTEST <= seconds <= LONGEST:
        raise UsageError(f"The duration is {duration!r}; it must be between 1ms and 10m.")
    return seconds
