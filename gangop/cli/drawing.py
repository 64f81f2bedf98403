"""Tables, trees and bars, which rich draws.

Its Table and Tree take seconds for thousands of rows. So each distinct bar and guide is rendered
once, and a table only pads the finished cells.
"""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import zip_longest

from rich.bar import FULL_BLOCK, Bar
from rich.console import Console, RenderableType
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.style import Style
from rich.tree import Tree

from gangop.cli.options import has_colour
from gangop.terminal import clean

AXIS = 44
BAR = 10
GAP = 2
Cell = list[Segment]


def text(words: str, style: str = "") -> Cell:
    """Text that neither rich nor the terminal takes for markup."""
    return [Segment(clean(words), Style.parse(style) if style else None)]


def table(rows: Iterable[Sequence[str | Cell]]) -> list[str]:
    plain = cache(text)
    cells = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    columns = zip_longest(*cells, fillvalue=text(""))
    widths = [max(map(Segment.get_line_length, column)) + GAP for column in columns]
    segments: list[Segment] = []
    for row in cells:
        for cell, width in zip(row, widths, strict=False):
            segments += Segment.adjust_line_length(cell, width)
        segments.append(Segment.line())
    console = Console(force_terminal=False, color_system="standard" if has_colour() else None)
    with console.capture() as captured:
        console.print(Segments(segments), crop=False)
    # Where stdout is not UTF-8, rich draws trees and progress bars in ASCII, but not a Bar.
    drawn = captured.get().replace(FULL_BLOCK, "#" if console.options.ascii_only else FULL_BLOCK)
    return [line.rstrip() for line in drawn.splitlines()]


def _rendered(drawing: RenderableType, width: int) -> list[Cell]:
    return Console(width=width, color_system=None).render_lines(drawing)


@cache
def guide(*is_last: bool) -> str:
    """The lines to the left of a tree's node. At each level, its branch is the last or is not."""
    node = root = Tree("")
    for last in is_last:
        parent, node = node, node.add("")
        if not last:
            parent.add("")
    line = _rendered(root, AXIS)[len(is_last)]
    return "".join(segment.text for segment in line).rstrip() + " "


def stem(*is_last: bool) -> str:
    """The lines that pass below that node, on their way to the later ones."""
    return guide(*is_last, True).removesuffix(guide(True))


@lru_cache(maxsize=1024)
def progress(done: int, total: int) -> Cell:
    bar = ProgressBar(total, done, complete_style="yellow", finished_style="green")
    (line,) = _rendered(bar, BAR) or [[Segment(" " * BAR)]]  # An empty bar has no line.
    return [Segment("["), *line, Segment("]")]


def interval(start: float, seconds: float, span: float, colour: str = "default") -> Cell:
    """A bar on an axis of `span` seconds. It is one cell wide at least, so that it can be seen."""
    scale = AXIS / max(span, 1e-6)
    first = min(int(start * scale), AXIS - 1)
    last = max(round((start + seconds) * scale), first + 1)
    (line,) = _rendered(Bar(AXIS, first, last, color=colour), AXIS)
    return [Segment("|"), *line, Segment("|")]
