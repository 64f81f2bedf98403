"""Fits sentences and tables to the width of a page, and cuts no name short to do so."""

import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.segment import Segment

from gangop.cli.drawing import GAP, Cell, table
from gangop.cli.options import styled
from gangop.terminal import clean

MARGIN = 9
_NARROWEST, _WIDEST = 80, 100
# The longest reason fits in this.
_LEAST_FOR_REMARKS = 28
# No name of Kubernetes has one of these signs, so a line may end after it.
_AFTER_SIGN = re.compile(r"(?<=[/,=])")


class Row(NamedTuple):
    cells: Sequence[str | Cell]
    remarks: Sequence[str] = ()
    """The last column. Each remark begins a line, and is wrapped."""
    stem: str = ""
    """What the further lines of the row have in the column of names."""


def page_width() -> int:
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDEST
    return max(min(columns, _WIDEST), _NARROWEST)


def wrapped(words: str, width: int, longest: int | None = None) -> list[str]:
    """A name may overrun `width`, on a line of its own. It is broken only beyond `longest`."""
    words, longest = clean(words), longest or width
    if cell_len(words) <= width:
        return [words]
    lines = [""]
    for word in words.split():
        parts = [word] if cell_len(word) <= width else _AFTER_SIGN.split(word)
        for position, piece in enumerate(p for part in parts for p in chop_cells(part, longest)):
            joined = lines[-1] + (" " if lines[-1] and not position else "") + piece
            if lines[-1] and cell_len(joined) > width:
                lines.append(piece)
            else:
                lines[-1] = joined
    return lines


def titled(title: str, words: str, colour: str | None = None) -> Iterator[str]:
    return beside_title(title, wrapped(words, page_width() - MARGIN), colour)


def beside_title(title: str, lines: Sequence[str], colour: str | None) -> Iterator[str]:
    for position, line in enumerate(lines):
        yield styled(("" if position else title).ljust(MARGIN), bold=True, fg=colour) + line


def fits(rows: Sequence[Sequence[str | Cell]]) -> bool:
    return sum(_widths(rows)) - GAP <= page_width()


def fitted(rows: Sequence[Row], *, names: int = 0, optional: int | None = None) -> list[str]:
    """A table whose first row is the header.

    Short of room, it first drops the `optional` column. Then a long cell of the column `names`
    ends its line, and the rest of its row follows below. Those before it must be plain text.
    """
    page, widths = page_width(), _widths([row.cells for row in rows])
    longest = max((cell_len(clean(each)) for row in rows for each in row.remarks), default=0)
    room = page - min(longest, _LEAST_FOR_REMARKS)
    if sum(widths) > room and optional is not None:
        fewer = [r._replace(cells=[*r.cells[:optional], *r.cells[optional + 1 :]]) for r in rows]
        return fitted(fewer, names=names)
    most = max(room - sum(widths) + widths[names] - GAP, _length(rows[0].cells[names]))
    staying = (row.cells[names] if _length(row.cells[names]) <= most else row.stem for row in rows)
    widths[names] = max(map(_length, staying)) + GAP

    def body(row: Row) -> list[str | Cell]:
        cells = [*row.cells, *[""] * (len(widths) - len(row.cells))]
        if _length(cells[names]) > most:
            cells[: names + 1] = [*[""] * names, row.stem]
        return cells

    start, indent, lines = sum(widths), sum(widths[:names]), list[str]()
    remarks = [
        [x for r in row.remarks if r for x in wrapped(r, page - start, page)] for row in rows
    ]
    firsts = [own.pop(0) if own and cell_len(own[0]) <= page - start else "" for own in remarks]
    drawn = table([*body(row), first] for row, first in zip(rows, firsts, strict=True))
    for row, line, rest in zip(rows, drawn, remarks, strict=True):
        if isinstance(name := row.cells[names], str) and _length(name) > most:
            before = "".join(
                clean(str(cell)).ljust(width)
                for cell, width in zip(row.cells[:names], widths, strict=False)
            )
            first, *later = wrapped(name, page - indent)
            lines += [before + first, *(" " * indent + each for each in later)]
        lines.append(line)
        lines += (_at(start, each, " " * indent + row.stem, page) for each in rest)
    return lines


def _at(column: int, words: str, stem: str, page: int) -> str:
    """The words begin in that column, or as far left of it as they must to end on the page."""
    column = min(column, page - cell_len(words))
    return stem[:column].ljust(column) + words


def _length(cell: str | Cell) -> int:
    return cell_len(clean(cell)) if isinstance(cell, str) else Segment.get_line_length(cell)


def _widths(rows: Sequence[Sequence[str | Cell]]) -> list[int]:
    columns = range(max(map(len, rows)))
    return [max(_length(row[n]) for row in rows if n < len(row)) + GAP for n in columns]
