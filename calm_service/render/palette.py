"""Colours that stay apart for colour-blind readers: Okabe and Ito's, with grey for yellow."""

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
DOWN, UP = COLOURS[:2]
INK, MUTED, FAINT = "#1f2328", "#656d76", "#d5d9de"


def colour(index: int) -> str:
    """Return the colour of a series. After the eighth, colours come round again."""
    return COLOURS[index % len(COLOURS)]


def shade(fraction: float) -> str:
    """Return a heat map's colour, which runs from `DOWN` at −1 through white to `UP` at 1."""
    end = bytes.fromhex((UP if fraction > 0 else DOWN)[1:])
    return "#" + bytes(round(255 + (part - 255) * abs(fraction)) for part in end).hex()
