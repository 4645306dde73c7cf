"""The columns of a training table that are no features: an offset and an exposure."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from calm_service.data.columns import match_names
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError, ModelError, quoted


@dataclass(frozen=True, eq=False)
class RoleColumn:
    """An offset's or an exposure's name and values."""

    name: str
    values: Floats

    def take(self, rows: NDArray[Any]) -> "RoleColumn":
        return RoleColumn(self.name, self.values[rows])


@dataclass(frozen=True)
class Roles:
    """The names of the columns that hold the offset and the exposure, where there are any."""

    offset: str | None = None
    exposure: str | None = None

    def __post_init__(self) -> None:
        for role, name in vars(self).items():
            if not isinstance(name, str | None):
                given = f"is of type {type(name).__name__}"
                raise ModelError(f"{role} is the name of a column of X, but {given}")

    def places(self, names: list[str], is_named: bool) -> dict[str, int]:
        """Each role's column among `names`. A table that `is_named` may have them anywhere."""
        places: dict[str, int] = {}
        for role, name in vars(self).items():
            try:
                places |= {} if name is None else {role: match_names(names, [name])[0]}
            except InputError as error:
                raise InputError(f"the {role}: {error.reason}", column=name) from None
        if len(set(places.values())) < len(places):
            raise ModelError(f"{quoted(self.offset)} cannot be both the offset and the exposure")
        if places and len(places) == len(names):
            raise InputError(f"the table has no columns to fit on but the {' and '.join(places)}")
        # The saved model would otherwise read the same array in another order.
        if not is_named and [*places.values()] != [*range(len(names) - len(places), len(names))]:
            last = " and then the ".join(places)
            raise InputError(f"an array must end with the {last}: move it, or give a data frame")
        return places
