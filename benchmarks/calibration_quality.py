"""How near `CategoryCalibrator` comes to the true probabilities, and whether it ever harms."""

import csv
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.calibration_settings import BALANCED, RARE, Rows, World, platt, sigmoid
from benchmarks.measure import Figure, report
from benchmarks.tables import SHARED
from calm_service import AnchorCalibrator, CategoryCalibrator, InputError
from calm_service.calibration.metrics import log_loss

TITLE = "Quality of calibration"
METHOD = (
    "Held-out log loss of `CategoryCalibrator`, over 20 seeds, against the best of the raw logit "
    "and pooled Platt scaling. The generated settings have 50 categories, with 5% (rare) or 50% "
    "(balanced) positives; in a shifted one each category's slope and bias are off at random. "
    "MMLU is LLaMA-13B's confidence in 16 exam subjects, derived from ConformalLLM "
    "(B. Kumar, C. Lu and others, arXiv 2305.18404). Harm to a model with few categories is a "
    "mean that rare, unlucky samples dominate: one seed in some hundreds loses over 10%. So 200 "
    "seeds pick the three worst settings, and 2,000 others measure those."
)
SEEDS = range(20)


class Losses(NamedTuple):
    truth: float
    raw: float
    pooled: float
    anchor: float
    ours: float

    @property
    def against_plain(self):
        return self.ours / min(self.raw, self.pooled)

    @property
    def gap_closed(self):
        return (self.raw - self.ours) / (self.raw - self.truth)


def _mean_losses(splits):
    losses = []
    for train, test in splits:
        slope, bias = platt(train.logits, train.labels)
        calibrators = AnchorCalibrator("fisher"), CategoryCalibrator()
        fits = [c.fit_transform(*train[:3], test.logits, test.category) for c in calibrators]
        plain = [test.truth, sigmoid(test.logits), sigmoid(slope * test.logits + bias)]
        losses.append([log_loss(p, test.truth) for p in plain + fits])
    return Losses(*np.mean(losses, axis=0))


def generated(centre, shifted, labels):
    worlds = (World(seed, centre, shifted) for seed in SEEDS)
    return _mean_losses((world.draw(labels), world.draw(1000)) for world in worlds)


def few_categories_harm(centre, categories, labels, seeds):
    """The mean relative rise in a calibrated model's log loss. A fit that is refused does none."""
    rises = []
    for seed in seeds:
        world = World(seed, centre, shifted=False, categories=categories)
        train, test = world.draw(labels), world.draw(200)
        try:
            fit = CategoryCalibrator().fit_transform(*train[:3], test.logits, test.category)
        except InputError:
            fit = test.truth
        rises.append(log_loss(fit, test.truth) / log_loss(test.truth, test.truth) - 1)
    return np.mean(rises)


def mmlu(labels):
    with (SHARED / "data" / "mmlu_logits.csv").open() as file:
        subjects, logits, correct = map(np.array, zip(*list(csv.reader(file))[1:], strict=True))
    columns = logits.astype(float), correct.astype(float), subjects, correct.astype(float)

    def split(seed):
        rng, chosen = np.random.default_rng(seed), np.zeros(len(logits), bool)
        for subject in np.unique(subjects):
            chosen[rng.choice(np.flatnonzero(subjects == subject), labels, replace=False)] = True
        return [Rows(*(column[rows] for column in columns)) for rows in (chosen, ~chosen)]

    return _mean_losses(map(split, SEEDS))


def _figure(setting, labels, losses):
    others = f"raw {losses.raw:.4f}, Platt {losses.pooled:.4f}, anchor {losses.anchor:.4f}"
    name, rise = f"{setting}, {labels} labels a category", 100 * (losses.against_plain - 1)
    return Figure(name, f"{losses.ours:.4f}", others, rise, 0.5, at_most=True, unit="%")


def measure():
    for labels in (5, 20, 50):
        yield _figure("MMLU", labels, mmlu(labels))
    settings = [
        ("rare", RARE, False),
        ("rare, shifted", RARE, True),
        ("balanced, shifted", BALANCED, True),
    ]
    for setting, centre, shifted in settings:
        for labels in (20, 200):
            yield _figure(setting, labels, losses := generated(centre, shifted, labels))
        if shifted:
            truth, closed = f"truth {losses.truth:.4f}", 100 * losses.gap_closed
            yield Figure("the same: gap to the truth closed", "", truth, closed, 80, unit="%")
    for categories in (2, 3, 5):
        grid = product((RARE, -1.5, BALANCED), (5, 10, 20, 50, 100, 200))
        settings = [(centre, categories, labels) for centre, labels in grid]
        settings.sort(key=lambda setting: few_categories_harm(*setting, range(200)))
        worst = max(few_categories_harm(*setting, range(200, 2200)) for setting in settings[-3:])
        name = f"harm to a calibrated model, {categories} categories of 5 to 200 labels"
        yield Figure(name, "the worst of 18 settings", "2,000 seeds", 100 * worst, 0.3, True, "%")


if __name__ == "__main__":
    report(__name__)
