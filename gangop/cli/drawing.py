"""Tables, trees and bars, which rich draws."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rich.bar import FULL_BLOCK, Bar
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gangop.cli.options import has_colour
from gangop.reports.words import clean

AXIS = 44
# rich cuts what is wider than the console, and a name that was cut is of no use to anyone.
_UNLIMITED_WIDTH = 1_000_000


def text(words: str, style: str = "") -> Text:
    """Text that neither rich nor the terminal takes for markup."""
    return Text(clean(words), style)


def lines(drawing: RenderableType) -> list[str]:
    colours: Literal["standard"] | None = "standard" if has_colour() else None
    console = Console(width=_UNLIMITED_WIDTH, force_terminal=False, color_system=colours)
    with console.capture() as captured:
        console.print(drawing)
    # Where stdout is not UTF-8, rich draws trees and progress bars in ASCII, but not a Bar.
    drawn = captured.get().replace(FULL_BLOCK, "#" if console.options.ascii_only else FULL_BLOCK)
    return [line.rstrip() for line in drawn.splitlines()]


def table(rows: Iterable[Sequence[RenderableType]]) -> list[str]:
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return lines(grid)


def interval(start: float, seconds: float, span: float, colour: str = "default") -> Bar:
    """A bar on an axis of `span` seconds. It is one cell wide at least, so that it can be seen."""
    scale = AXIS / max(span, 1e-6)
    first = min(int(start * scale), AXIS - 1)
    last = max(round((start + seconds) * scale), first + 1)
    return Bar(AXIS, first, last, width=AXIS, color=colour)
