"""Colours that stay apart for colour-blind readers: Okabe and Ito's, with grey for yellow."""

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
DOWN, UP = COLOURS[:2]
INK, MUTED, FAINT = "#1f2328", "#656d76", "#d5d9de"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]
