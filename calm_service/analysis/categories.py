"""Dividing rows by a category: the calibrator's, or a feature's."""

from calm_service.analysis.groups import Groups
from calm_service.analysis.names import find_name
from calm_service.analysis.profile import ModelProfile
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.levels import level_places
from calm_service.definition.wording import describe_level
from calm_service.errors import InputError, quoted


def row_categories(profile: ModelProfile, X: TableLike, by: str | None = None) -> Groups | None:
    """Divide the rows by the feature `by`, else by the calibrator's category if there is one."""
    feature = profile.calibrator.category if profile.calibrator else None
    if by is not None and (feature is None or by != feature.name):
        feature = profile.definition.schema[find_name(profile.definition.feature_names, by)]
    if feature is None:
        return None
    if feature.levels is None:
        raise InputError(f"{quoted(by)} is a number, and only a category can group rows")
    names = [f"{feature.name} = {describe_level(level)}" for level in feature.levels]
    places = level_places(feature, encode(X, [feature])[:, 0])
    return Groups([*names, f"any other {feature.name}"], places)
