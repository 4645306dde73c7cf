"""A model on its way to the workers of Spark or Ray."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from calm_service.errors import InputError
from calm_service.files.sources import Location
from calm_service.model import Model, load
from calm_service.offline.scorer import Scorer
from calm_service.scoring.scores import Options


@dataclass(frozen=True)
class ShippedModel:
    """Tasks unpickle this again and again, but a process compiles the model in it only once."""

    pickled: bytes
    request: Options

    @classmethod
    def of(cls, model: Model | Location, request: Options) -> "ShippedModel":
        shipped = cls(pickle.dumps(model if isinstance(model, Model) else load(model)), request)
        shipped.scorer.output_schema(beside=())  # A wrong request fails now, and not in a task.
        return shipped

    @property
    def scorer(self) -> Scorer:
        return _loaded(self)

    def columns(self, inputs: Sequence[pa.Array | pa.ChunkedArray]) -> dict[str, pa.Array]:
        """The score columns, for `inputs` in the order of the model's `input_names`."""
        scorer = self.scorer
        try:
            return scorer.columns(scorer.score(pa.table(list(inputs), list(scorer.input_names))))
        except InputError as error:
            # A row's place in some batch would tell the user nothing.
            raise InputError(error.reason, column=error.column) from None


@lru_cache(maxsize=8)
def _loaded(shipped: ShippedModel) -> Scorer:
    return Scorer.local(pickle.loads(shipped.pickled), shipped.request)
