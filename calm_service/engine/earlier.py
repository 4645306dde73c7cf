"""An earlier model's regions, restated for a new table. Features and levels match by name."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from calm_service.data.coding import encode
from calm_service.data.columns import folded
from calm_service.definition.rules import Condition, LevelSet, Partition, Rule
from calm_service.definition.schema import Feature
from calm_service.engine.boosting.bins import as_float32
from calm_service.engine.data.training import TrainingData
from calm_service.errors import InputError, ModelError, quoted
from calm_service.model import Model

_NAMED = 10


def regions_of(model: Model, data: TrainingData) -> dict[int, Partition]:
    """Partitions of `data` that put each row in the region where `model` puts it.

    So a level that `model` has not seen goes where it sends an unseen one.
    """
    if model.logit_source is not None:
        raise ModelError("the earlier model is a calibrator alone, and has no regions")
    _warn_of_changes(model, data)
    terms, partitions = model.terms(0), {}
    if terms.pairs:
        pairs = ", ".join(map(quoted, model.term_names[len(model.schema) :]))
        warnings.warn(f"only regions are kept, not the pair tables {pairs}", stacklevel=2)
    for feature, term in zip(model.schema, terms.features, strict=True):
        if not term.leaves:
            continue
        host, name = _place(model, term.feature, data), quoted(feature.name)
        if host is None:
            warnings.warn(f"the table has no {name}, so its regions are left out", stacklevel=2)
        elif len(term.leaves) == 1:
            warnings.warn(f"{name} had one region only, so it gets one curve", stacklevel=2)
        else:
            try:
                partitions[host] = Partition(_rule(leaf.rule, model, data) for leaf in term.leaves)
            except ModelError as error:
                raise ModelError(f"the earlier model's regions of {name}: {error}") from None
    return partitions


def inherited(model: Model, data: TrainingData, params: Mapping[str, Any]) -> dict[str, Any]:
    """The booster's `params`, with the model's constraints and special values where they are
    silent. A direction of 0 lifts a constraint."""
    target, sign = data.target, 1
    classes = None if target is None or target.classes is None else tuple(target.classes)
    if model.link == "logit" and model.classes and classes == model.classes[::-1]:
        sign = -1
        warnings.warn(
            f"the earlier model's positive class was {quoted(model.classes[1])}, but this one's is "
            f"{quoted(model.classes[0])}, so scores and constraints run the other way",
            stacklevel=2,
        )
    monotone: dict[Any, int] = {}
    special = {}
    for term in model.terms(0).features:
        if (j := _place(model, term.feature, data)) is None or data.is_category(j):
            continue
        if term.monotone:
            monotone[j] = sign * term.monotone
        if len(codes := np.array([c for own in term.curves for c in own.special + own.unseen])):
            # A code's float32 rounding is listed beside it, and the booster adds that again.
            rounded = as_float32(codes)
            special[j] = np.setdiff1d(codes, rounded[rounded != codes]).tolist()
    merged = {"special_values": special, **params} if special else dict(params)
    if monotone and isinstance(given := params.get("monotone", {}), Mapping):
        merged["monotone"] = monotone | {data.index(key): way for key, way in given.items()}
    return merged


def has_constraints(model: Model) -> bool:
    """Whether the model has a monotone constraint or a special value."""
    return any(t.monotone or t.curves[0].special for t in model.terms(0).features)


def _warn_of_changes(model: Model, data: TrainingData) -> None:
    """Say where a refit is another kind of model: a new feature may well give the target away."""
    kept = {_place(model, j, data) for j in range(len(model.schema))}
    if new := [quoted(name) for j, name in enumerate(data.names) if j not in kept]:
        more = f" and {len(new) - _NAMED} more" if len(new) > _NAMED else ""
        message = f"the earlier model did not have the features {', '.join(new[:_NAMED])}{more}"
        warnings.warn(message, stacklevel=3)
    if data.target is None:
        return
    if model.link == "log" and not data.target.power:
        warnings.warn("the earlier model had a log link, and this one has none", stacklevel=3)
    for role in ("exposure", "offset"):
        if (was := getattr(model.definition.inputs, role)) and not getattr(data.target, role):
            message = f"the earlier model had the {role} {quoted(was)}, and this one has none"
            warnings.warn(message, stacklevel=3)


def _place(model: Model, j: int, data: TrainingData) -> int | None:
    """Where the table has the model's feature `j`. An array has the model's order."""
    if not data.named and len(data.names) == len(model.schema):
        return j
    name = model.schema[j].name
    return data.index(name) if folded(name) in map(folded, data.names) else None


def _rule(rule: Rule, model: Model, data: TrainingData) -> Rule:
    conditions = {}
    for j, condition in rule.conditions.items():
        old, place = model.schema[j], _place(model, j, data)
        if place is None:
            raise ModelError(f"they depend on {quoted(old.name)}, which the table lacks")
        conditions[place] = _condition(condition, old, place, data)
    return Rule(conditions)


def _condition(condition: Condition, old: Feature, place: int, data: TrainingData) -> Condition:
    new, name = data.schema[place], quoted(old.name)
    if new.levels is None:
        if old.kind == "text":
            raise ModelError(f"{name} was text, but is now a number: make it a category")
        return condition
    try:
        inside = _holds(condition, old, new)
        takes_unseen = old.levels is not None and bool(condition.contains(np.inf))
        full = data.full_schema[place]
        for level, holds in zip(full.levels or (), _holds(condition, old, full), strict=True):
            if holds != takes_unseen and level not in new.levels:
                message = f"{quoted(level)} of {name} is now rare, so it goes with unseen levels"
                warnings.warn(message, stacklevel=2)
    except InputError as error:
        raise ModelError(f"the earlier model cannot read the table: {error.reason}") from None
    return LevelSet(new.codes[inside != takes_unseen], condition.missing, negated=takes_unseen)


def _holds(condition: Condition, old: Feature, new: Feature) -> np.ndarray:
    """Which levels of `new` satisfy a condition on `old`, read as the earlier model reads them."""
    return condition.contains(encode({old.name: list(new.levels or ())}, (old,))[:, 0])
