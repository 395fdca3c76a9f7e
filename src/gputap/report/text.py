"""Text from a job, made safe for a terminal, and figures made short."""

from rich.console import Console
from rich.text import Text


def make_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 160)
    return console


def plain(text: str, style: str = "") -> Text:
    """Control characters are spelt out, so that a name cannot move the cursor or set the title."""
    return Text("".join(each if each.isprintable() else ascii(each)[1:-1] for each in text), style=style)


def duration(microseconds: float) -> str:
    if microseconds >= 999_500:
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds / 1e3:.3g} ms" if microseconds >= 999.5 else f"{microseconds:.3g} us"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
