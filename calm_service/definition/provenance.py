"""Where a model came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """How a model was made. It holds no clock time, so the same fit gives the same file.

    Attributes
    ----------
    release : str
        The release of calm-service that made the model.
    settings : mapping of str to str
        The settings of the fit, by name.
    rows : int
        The number of training rows.
    table_hash : str
        A SHA-256 of the training table, in hex.
    held_out : mapping of str to float
        Scores on rows that were held out, by the measure's name.
    parent_digest : str
        The digest of the model that this one was edited from.
    """

    release: str = ""
    settings: Mapping[str, str] = field(default_factory=dict, hash=False)
    rows: int = 0
    table_hash: str = ""
    held_out: Mapping[str, float] = field(default_factory=dict, hash=False)
    parent_digest: str = ""

    def __post_init__(self) -> None:
        for name in ("settings", "held_out"):
            vars(self)[name] = MappingProxyType(dict(getattr(self, name)))

    def __reduce__(self) -> tuple[Any, ...]:
        fields = vars(self) | {"settings": dict(self.settings), "held_out": dict(self.held_out)}
        return Provenance, tuple(fields.values())
