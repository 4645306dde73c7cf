"""The titled parts that the page is made of."""

from collections.abc import Iterable
from dataclasses import dataclass

from calm_service.render.document import Section, as_html, html_table, html_text
from calm_service.render.report.figure import Chart


@dataclass(frozen=True)
class Part:
    """A `title` and a `note`, which are text, above a `body` of HTML."""

    title: str
    note: str
    body: str

    @classmethod
    def of(cls, section: Section) -> "Part":
        """The part that is one table."""
        return cls(section.title, section.note, html_table(section))

    def html(self, anchor: str) -> str:
        """Write the part, which a link to `anchor` leads to."""
        note = f"<p>{html_text(self.note)}</p>" if self.note else ""
        return f'<section id="{anchor}"><h2>{html_text(self.title)}</h2>{note}{self.body}</section>'


def sheets(sections: Iterable[Section]) -> str:
    """Set tables side by side."""
    return f'<div class="sheets">{as_html(sections, heading="h3")}</div>'


def gallery(charts: Iterable[Chart], wide: bool = False) -> str:
    """Set charts in a grid. `wide` ones line up with the `sheets` above them."""
    figures = "\n".join(chart.html() for chart in charts)
    return f'<div class="gallery{" wide" * wide}">\n{figures}</div>'
