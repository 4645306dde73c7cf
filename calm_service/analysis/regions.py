"""A feature's regions: the rule of each in words, and what its curve adds."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calm_service.analysis.names import find_name
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.definition import Definition
from calm_service.definition.jumps import condition_jumps, curve_jumps
from calm_service.definition.rules import Condition, LevelSet, Rule
from calm_service.definition.wording import FALLBACK_WORDS, describe_rule
from calm_service.errors import InputError, quoted

FALLBACK = -1
"""The index of the region that takes the rows which no rule claims."""

_NO_REASON = -1


@dataclass(frozen=True)
class Region:
    """One curve of a feature, with the rows that take it.

    Attributes
    ----------
    index : int
        The region's number, as in `Reasons.region`.
    rule : str
        The rule in words. It is empty for the one curve of an unsplit feature.
    share : float or None
        The share of the training rows that are in the region, if it is known.
    curve : Curve
        What the feature adds in the region.
    missing : float
        What a missing value adds.
    own : Condition or None
        The rule's condition on the feature itself.
    """

    index: int
    rule: str
    share: float | None
    curve: Curve
    missing: float
    own: Condition | None

    @property
    def jumps(self) -> Floats:
        """The numbers at which `heights` may differ sharply from its value just below."""
        jumps = np.union1d(curve_jumps(self.curve), condition_jumps(self.own) if self.own else [])
        return np.asarray(jumps[np.isfinite(jumps)])

    def heights(self, values: Floats) -> Floats:
        """Return what each coded value adds, or NaN where the region's rule excludes it."""
        heights = np.where(np.isnan(values), self.missing, self.curve(values))
        return heights if self.own is None else np.where(self.own.contains(values), heights, np.nan)


def rule_words(
    definition: Definition, feature: int, region: int, present: Container[int] = ()
) -> str:
    """Put a region's rule in words, leaving out "(or missing)" for the features in `present`."""
    terms = definition.terms[0].features[feature]
    if not FALLBACK <= region < len(terms.curves):
        raise InputError(f"{quoted(definition.schema[feature].name)} has no region {region}")
    if not terms.leaves:
        return ""
    if region == FALLBACK:
        return FALLBACK_WORDS
    conditions = dict(terms.leaves[region].rule.conditions)
    for j, condition in conditions.items():
        if j in present and condition != LevelSet([], missing=True):
            conditions[j] = replace(condition, missing=False)
    return describe_rule(Rule(conditions), definition.schema, definition.summary)


def describe_region(definition: Definition, reason: str | int, region: int) -> str:
    """Put a reason's region in words. A group and an empty place have none.

    An index counts in `reason_names`. A name may also be that of a feature in a group.
    """
    if not isinstance(reason, str):
        if reason == _NO_REASON:
            return ""
        reason = definition.reason_names[find_name(definition.reason_names, reason, "reason")]
    if any(group.name == reason for group in definition.reason_groups):
        return ""
    return rule_words(definition, find_name(definition.feature_names, reason), region)


def with_rule(words: str, rule: str) -> str:
    """Add a region's rule to `words`, if there is one."""
    return f"{words}, when {rule}" if rule else words


def for_class(words: str, label: Any) -> str:
    """Add an output's class to `words`, unless the label is `None`."""
    return words if label is None else f"{words}, for class {label}"
