"""Which cells match a category's levels.

A cell's *slot* is `MISSING`, `UNSEEN`, or `FIRST_LEVEL` more than its level's index. The kernels
are asked for the slot of each spelling, so that what a cell means is still decided in one place.
"""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.data.coding import encode
from calm_service.definition.arrays import Floats
from calm_service.definition.jumps import isolating
from calm_service.definition.schema import Feature
from calm_service.export.formula import nodes
from calm_service.export.formula.bins import binned_number
from calm_service.export.formula.nodes import Node

MISSING, UNSEEN, FIRST_LEVEL = range(3)

MISSING_WORDS = (
    *("", "na", "n/a", "nan", "null", "?"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
)
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
"""What the kernels trim from a cell."""


def slot_codes(feature: Feature) -> Floats:
    """Each slot's coded value."""
    return np.concatenate([[np.nan, np.inf], feature.codes])


def slots_of(feature: Feature, cells: NDArray[Any]) -> list[int]:
    coded = encode({feature.name: cells}, [feature])[:, 0].tolist()
    slots = {code: slot for slot, code in enumerate(slot_codes(feature).tolist())}
    return [slots.get(code, MISSING) for code in coded]


def text_slots(feature: Feature, texts: Iterable[str]) -> dict[str, int]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(distinct, slots_of(feature, np.array(distinct, object)), strict=True))


def level_texts(feature: Feature) -> dict[str, int]:
    return {str(level): slot for slot, level in enumerate(feature.levels or (), FIRST_LEVEL)}


def loose_slots(feature: Feature) -> dict[str, int]:
    """The slot of a text that is no level, by its folded form. Any other such text is unseen."""
    exact, slots = level_texts(feature), {}
    for text in [*exact, *MISSING_WORDS]:
        probe = text + " "
        while probe in exact:
            probe += " "
        slots[unicodedata.normalize("NFC", text.strip(SPACES).lower())] = probe
    found = text_slots(feature, slots.values())
    return {key: found[probe] for key, probe in slots.items() if found[probe] != UNSEEN}


def slots_by_value(feature: Feature, value: Node) -> tuple[Node, Node | None]:
    """The slot of a number, and that of a float32 one if it may differ."""
    numbers = _level_numbers(feature)
    binned = binned_number(value, isolating(numbers))
    is_listed = np.isin(binned.samples, numbers)
    wide = np.where(np.isnan(binned.samples), MISSING, UNSEEN)
    wide[is_listed] = slots_of(feature, numbers)
    with np.errstate(over="ignore"):
        narrowed = binned.samples.astype(np.float32)
    narrow, is_float32 = wide.copy(), is_listed & (narrowed == binned.samples)
    narrow[is_float32] = slots_of(feature, narrowed[is_float32])
    other = None if np.array_equal(wide, narrow) else nodes.look_up(narrow, binned.bin)
    return nodes.look_up(wide, binned.bin), other


def _level_numbers(feature: Feature) -> Floats:
    """The numbers that may match a level: its value, and that rounded to or printed as float32."""
    values = []
    for level in feature.levels or ():
        with suppress(ValueError):
            values.append(float(level))
    with np.errstate(over="ignore"):
        narrowed = np.array(values, np.float32)
    printed = [float(str(value)) for value in narrowed]
    numbers: Floats = np.unique(np.concatenate([values, narrowed, printed]) + 0.0)
    return numbers[~np.isnan(numbers)]


def other_forms(character: str) -> str:
    """The other characters that fold to this one, such as its capital."""
    return _forms().get(character, "")


@cache
def _forms() -> dict[str, str]:
    forms: dict[str, str] = {}
    # The planes above these have no capitals and no second encodings.
    for character in map(chr, range(0x30000)):
        if (folded := unicodedata.normalize("NFC", character.lower())) != character:
            forms[folded] = forms.get(folded, "") + character
    return forms
