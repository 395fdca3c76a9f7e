"""What is wrong with a trace."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    code: str
    severity: Severity
    events: int  # how many it concerns
    message: str  # what, the likely cause, and the fix
