"""What differs between two models. Features, levels and classes are matched by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from calm_service.analysis.band_changes import BandChange, find_band_changes
from calm_service.analysis.deviance import Deviance
from calm_service.analysis.profile import CalibratorProfile, ModelProfile
from calm_service.analysis.term_changes import (
    TermChanges,
    find_term_changes,
    real_moves,
    shared_outputs,
)
from calm_service.definition.schema import Level
from calm_service.definition.terms import Link
from calm_service.scoring.predictor import Predictor

FEW_BANDS = 40
"""Between two models that were each fitted, more bands than this differ, and are not listed."""


@dataclass(frozen=True)
class FactChange:
    """Something that has one value in the old model and another in the new."""

    name: str
    old: Any
    new: Any


@dataclass(frozen=True)
class LevelChange:
    """The levels of a feature that only the old model has, and that only the new one has."""

    feature: str
    lost: list[Level]
    gained: list[Level]


@dataclass(frozen=True)
class InputChanges:
    """The columns that come and go, and the shared features whose order, kind or levels differ."""

    removed: list[str]
    added: list[str]
    reordered: bool
    kinds: list[FactChange]
    levels: list[LevelChange]


@dataclass(frozen=True)
class Changes:
    """Every difference between two models.

    Attributes
    ----------
    facts : list of FactChange
        Changes to the model as a whole, such as its link or its K.
    starts : list of FactChange
        Changes to the intercept, and to the baseline where it does not just follow the intercept.
    recalibrated : list
        The categories whose calibration differs. `None` stands for any other category.
    inputs : InputChanges
    terms : TermChanges
    edited : {"old", "new"} or None
        The model that was edited from the other.
    bands : list of BandChange or None
        Every band whose value differs: after an edit, or where only a few do.
    unit : str
        The link that both models have, or else the identity, in which a move is a plain number.
    """

    facts: list[FactChange]
    starts: list[FactChange]
    recalibrated: list[Level | None]
    inputs: InputChanges
    terms: TermChanges
    edited: str | None
    bands: list[BandChange] | None
    unit: Link


def find_changes(old: Predictor, new: Predictor) -> Changes:
    """Compare two models, without scoring any row."""
    before, after = ModelProfile(old), ModelProfile(new)
    had, has = _facts(before), _facts(after)
    facts = [FactChange(name, had.get(name), has.get(name)) for name in had | has]
    recalibrated = []
    if before.calibrator and after.calibrator:
        recalibrated = _recalibrated(before.calibrator, after.calibrator)
        facts.append(
            FactChange("clipping", before.calibrator.table.clip, after.calibrator.table.clip)
        )
    edited = "new" if _parent(new) == old.digest else "old" if _parent(old) == new.digest else None
    edited = None if old.digest == new.digest else edited
    bands = list(islice(find_band_changes(before, after), None if edited else FEW_BANDS + 1))
    if edited is None:
        facts.append(FactChange("edited from", *(_parent(m)[:12] or None for m in (old, new))))
    return Changes(
        [fact for fact in facts if fact.old != fact.new],
        list(_start_changes(before, after)),
        recalibrated,
        _input_changes(old, new),
        find_term_changes(before, after),
        edited,
        bands if edited or len(bands) <= FEW_BANDS else None,
        new.definition.link if old.definition.link == new.definition.link else "identity",
    )


def _parent(predictor: Predictor) -> str:
    provenance = predictor.definition.provenance
    return provenance.parent_digest if provenance else ""


def _facts(profile: ModelProfile) -> dict[str, Any]:
    definition = profile.definition
    return {
        "digest": profile.predictor.digest[:12],
        "task": profile.task,
        "source of logits": definition.logit_source,
        "target": definition.target,
        "classes": definition.classes,
        "link": definition.link,
        "loss": Deviance.of(definition).name if definition.link == "log" else None,
        "offset": definition.inputs.offset,
        "exposure": definition.inputs.exposure,
        "K": definition.terms[0].n_conditional_interactions,
        "calibrator": profile.calibrator and profile.calibrator.words,
        **{f"constraint on {name}": way for name, way in profile.constraints.items()},
        **{
            f"reason group {name}": ", ".join(sorted(members))
            for name, members in profile.reason_groups.items()
        },
    }


def _start_changes(old: ModelProfile, new: ModelProfile) -> Iterator[FactChange]:
    for label, i, j in shared_outputs(old.definition, new.definition):
        of_class = "" if label is None else f" of class {label}"
        intercepts = old.definition.terms[i].intercept, new.definition.terms[j].intercept
        baselines = float(old.predictor.baseline[i]), float(new.predictor.baseline[j])
        if real_moves(*intercepts, new.definition.link):
            yield FactChange(f"intercept{of_class}", *intercepts)
        # Rounding leaves the baseline of a centred model a little way from its intercept.
        apart = abs((baselines[1] - intercepts[1]) - (baselines[0] - intercepts[0]))
        if apart > 1e-9 * max(1.0, *map(abs, baselines)) and baselines[0] != baselines[1]:
            yield FactChange(f"baseline{of_class}", *baselines)


def _recalibrated(old: CalibratorProfile, new: CalibratorProfile) -> list[Level | None]:
    before, after = old.corrections, new.corrections
    return [
        category
        for category in before | after
        if before.get(category, before[None]) != after.get(category, after[None])
    ]


def _input_changes(old: Predictor, new: Predictor) -> InputChanges:
    olds, news = ({f.name: f for f in model.definition.schema} for model in (old, new))
    shared, kinds, levels = [name for name in news if name in olds], [], []
    for before, after in ((olds[name], news[name]) for name in shared):
        had, has = before.levels or (), after.levels or ()
        if before.kind != after.kind:
            kinds.append(FactChange(after.name, before.kind, after.kind))
        elif set(had) != set(has):
            levels.append(LevelChange(after.name, _without(had, has), _without(has, had)))
    return InputChanges(
        removed=_without(old.input_names, new.input_names),
        added=_without(new.input_names, old.input_names),
        reordered=shared != [name for name in olds if name in news],
        kinds=kinds,
        levels=levels,
    )


def _without(values: tuple[Any, ...], others: tuple[Any, ...]) -> list[Any]:
    unwanted = set(others)
    return [value for value in values if value not in unwanted]
