"""What every chart on the page has: a frame with its title and notes, and data for the pointer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.render.document import html_text

ROWS_A_CARD = 15
"""So many levels or groups fill one row of the gallery."""


@dataclass(frozen=True)
class Chart:
    """One figure of the report.

    Attributes
    ----------
    title, caption : str
        The text at the left and at the right of its head.
    body : str
        The drawing, as HTML.
    notes : list of str
        The text at its foot.
    hover : dict
        What `hover.js` reads values from.
    span : int
        The number of the gallery's rows that it takes.
    """

    title: str
    caption: str
    body: str
    notes: Sequence[str]
    hover: dict[str, Any]
    span: int = 1

    def html(self) -> str:
        """Write the figure, with all its text escaped."""
        data = escape(json.dumps(self.hover, separators=(",", ":")))
        notes = "".join(f"<p>{html_text(note)}</p>" for note in self.notes)
        return (
            f'<figure style="grid-row:span {self.span}" data-hover="{data}"><figcaption>'
            f"<h3>{html_text(self.title)}</h3><small>{html_text(self.caption)}</small></figcaption>"
            f"{self.body}{notes}</figure>"
        )


def stretched_svg(kind: str, shapes: str) -> str:
    """Wrap shapes on a square of side 1,000 in an SVG that takes the shape of its box."""
    return f'<svg class="{kind}" viewBox="0 0 1000 1000" preserveAspectRatio="none">{shapes}</svg>'


def rounded(values: Floats, digits: int = 7) -> list[float | None]:
    """Shorten values for JSON, which has null in place of NaN."""
    return [None if np.isnan(v) else float(f"{v:.{digits}g}") for v in values.tolist()]
