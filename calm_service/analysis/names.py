"""Finding a feature, a term or a reason from its name or its index."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from calm_service.errors import InputError, quoted


def find_name(names: Sequence[str], key: str | int, noun: str = "feature") -> int:
    """Return the index that `key` stands for. The error for a wrong name offers the nearest."""
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    near = "".join(f": did you mean {quoted(n)}?" for n in get_close_matches(str(key), names, 1))
    raise InputError(f"the model has no {noun} {quoted(key)}{near}")
