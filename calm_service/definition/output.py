"""What a model predicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.errors import ModelError, quoted


@dataclass(frozen=True)
class Output:
    """A classifier's labels, and the name of what is predicted.

    Of two `classes`, the second is the positive one. `logit_source` is set only where there is no
    model of ours, and names whatever produces the logits.
    """

    classes: tuple[Any, ...] | None = None
    target: str | None = None
    logit_source: str | None = None

    def __post_init__(self) -> None:
        vars(self).update(classes=checked_classes(self.classes))


def checked_classes(classes: Iterable[Any] | None) -> tuple[Any, ...] | None:
    """Distinct labels as Python values, if a file and a reply can hold them as they are."""
    if classes is None:
        return None
    labels = [
        v.item() if isinstance(v, np.generic) and v.dtype.kind in "biufU" else v for v in classes
    ]
    shown = ", ".join(f"{quoted(label)} ({type(label).__name__})" for label in labels[:3])
    is_plain = (types := set(map(type, labels))) in ({str}, {bool}, {int}, {float}, {int, float})
    if len(labels) < 2 or (is_plain and len(set(labels)) < len(labels)):
        raise ModelError(f"a classifier has at least two distinct classes, not [{shown}]")
    if is_plain:
        stored = np.array(labels)
        if stored.dtype.kind in ("f" if float in types else "biU") and stored.tolist() == labels:
            return tuple(stored.tolist())
    raise ModelError(f"classes must be all text, all booleans or all 64-bit numbers, not {shown}")
