"""Values for a model's inputs: mostly such as it knows, and some of every odd kind."""

import math
import random

from calm_service import Model

WORDS = ["", "input", "1", "-1", "9" * 5000, "²", "../churn", "\0", "PLAN", "é" * 3000, "score"]

_NUMBERS = [0, 1, 2, 3, 7, 0.35, 160.5, 300, -0.0, math.nan, math.inf, -1e308, 5e-324, 2**53 + 2]
_TEXTS = ["", " Basic ", "NA", "None", "<NA>", "nan", "?", "TRUE", "007", "1e999", "é", "x" * 40]


def rarely(rng: random.Random, usual, odd: list, chance: float = 0.02):
    return rng.choice(odd) if rng.random() < chance else usual


def row_count(rng: random.Random) -> int:
    """Either side of a vector's lanes, of a bitmap's byte and of the kernel's shortcuts."""
    return rarely(rng, rng.choice([0, 1, 1, 2, 5, 8, 9, 17]), [64, 300, 1100])


def numbers(rng: random.Random, rows: int) -> list[float]:
    return rng.choices(_NUMBERS[: rng.choice([2, 8, None])], k=rows)


def texts(rng: random.Random, rows: int, model: Model, name: str) -> list[str]:
    levels = {feature.name: feature.levels for feature in model.schema}
    usual = levels.get(name, ["retail", "business"]) or _NUMBERS
    return [rarely(rng, str(cell), _TEXTS, 0.04) for cell in rng.choices(usual, k=rows)]
