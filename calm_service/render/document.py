"""Titled tables, which the terminal, a notebook and the report all show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from rich.cells import cell_len

from calm_service.errors import printable
from calm_service.render.palette import DOWN, UP

_BAR_CELLS = 12


@dataclass(frozen=True)
class Bar:
    """A cell that draws `length`, from 0 to 1. A `signed` one runs from −1 to 1, about a line."""

    length: float
    signed: bool = False

    def text(self) -> str:
        """Draw the bar in block characters."""
        if not self.signed:
            return "█" * round(self.length * _BAR_CELLS)
        half = _BAR_CELLS // 2
        blocks = "█" * round(abs(self.length) * half)
        return f"{blocks:>{half}}│" if self.length < 0 else f"{'':{half}}│{blocks}"

    def html(self) -> str:
        """Draw the bar as an element that needs no style sheet."""
        width = abs(self.length) * (50 if self.signed else 100)
        left = 50 + min(self.length, 0) * 50 if self.signed else 0
        colour = UP if self.signed and self.length > 0 else DOWN
        return (
            '<div style="width:min(18vw,9em)"><div style="height:.7em;'
            f'margin-left:{left:.1f}%;width:{width:.1f}%;background:{colour}"></div></div>'
        )


@dataclass(frozen=True)
class Bounded:
    """A cell with a `figure`, and the `ends` of its interval in smaller type."""

    figure: str
    ends: str

    def text(self) -> str:
        """Write the interval in brackets."""
        return f"{self.figure} ({self.ends})"

    def html(self) -> str:
        """Write the interval as an element, which the page puts beside or beneath the figure."""
        return f"{html_text(self.figure)} <small>{html_text(self.ends)}</small>"


Row = Sequence[str | Bar | Bounded]


@dataclass(frozen=True)
class Section:
    """A table with a title. `align` has `<` or `>` for each column.

    Nothing is cut short, so long text belongs in the last column.
    """

    title: str
    align: str
    rows: Sequence[Row]
    header: Sequence[str] = ()
    note: str = ""


def as_text(sections: Iterable[Section]) -> str:
    """Lay sections out for a terminal, with control characters escaped."""
    return "\n\n".join("\n".join(_lines(section)) for section in sections)


def as_html(sections: Iterable[Section], heading: str = "h2") -> str:
    """Lay sections out as HTML, with each title in the tag `heading`."""
    parts = []
    for section in sections:
        note = f"<p>{html_text(section.note)}</p>" if section.note else ""
        parts.append(
            f"<section><{heading}>{html_text(section.title)}</{heading}>{note}"
            f"{html_table(section)}</section>"
        )
    return "\n".join(parts)


def html_table(section: Section) -> str:
    """Lay out a section's table alone."""
    rows = [_html_row(section.header, section.align, "th")] if section.header else []
    rows += [_html_row(row, section.align, "td") for row in section.rows]
    return f'<div style="overflow-x:auto"><table>{"".join(rows)}</table></div>'


def html_text(text: str) -> str:
    """Escape `text`. A notebook would typeset `$x$` unless the signs were in separate tags."""
    return escape(printable(text)).replace("$", "<span>$</span>")


def _lines(section: Section) -> list[str]:
    rows = [
        [printable(cell) if isinstance(cell, str) else cell.text() for cell in row]
        for row in ([section.header, *section.rows] if section.header else section.rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [printable(section.title)]
    for row in rows:
        line = ""
        for cell, width, side in zip(row, widths, section.align, strict=True):
            padding = " " * (width - cell_len(cell))
            line += "  " + (cell + padding if side == "<" else padding + cell)
        lines.append(line.rstrip())
    return [*lines, f"  {printable(section.note)}"] if section.note else lines


def _html_row(row: Row, align: str, tag: str) -> str:
    cells = []
    for cell, side in zip(row, align, strict=True):
        style = "text-align:left;white-space:pre-wrap" if side == "<" else "text-align:right"
        content = html_text(cell) if isinstance(cell, str) else cell.html()
        cells.append(f'<{tag} style="{style}">{content}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"
