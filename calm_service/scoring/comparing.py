"""Scoring one table with two models."""

from collections import Counter
from typing import Any

import numpy as np

from calm_service.errors import InputError
from calm_service.model.schema import Schema
from calm_service.scoring.model import Model
from calm_service.views.card import ModelCard
from calm_service.views.comparison import Move, Movement


def shared_inputs(old: ModelCard, new: ModelCard) -> Schema:
    """Both models' inputs. Where they disagree on a column it is text, which either can read."""
    inputs = sorted([*old.inputs, *new.inputs], key=lambda feature: feature.kind == "text")
    return tuple({feature.name: feature for feature in inputs}.values())


def measure_movement(old: Model, new: Model, X: Any) -> Movement:
    before, after = (model.score_batch(X, contributions=True) for model in (old, new))
    if not len(after):
        raise InputError("there are no rows to compare the models on")
    moves, flips, features = {}, None, {}
    if old.link == new.link:
        moves["score"] = Move.between(before.score, after.score)
        assert before.contributions is not None and after.contributions is not None
        olds = dict(zip(old.feature_names, before.contributions.T, strict=True))
        news = dict(zip(new.feature_names, after.contributions.T, strict=True))
        for name in olds | news:
            features[name] = float(np.mean(np.abs(news.get(name, 0) - olds.get(name, 0))))
    if before.probability is not None and after.probability is not None:
        moves["probability"] = Move.between(before.probability, after.probability)
    if old.classes is not None and set(old.classes) == set(new.classes or ()):
        pairs = Counter(zip(before.prediction.tolist(), after.prediction.tolist(), strict=True))
        flips = {f"{was} to {now}": count for (was, now), count in pairs.items() if was != now}
    unseen = {"old": before.unseen, "new": after.unseen}
    return Movement(len(after), moves, flips, features, unseen)
