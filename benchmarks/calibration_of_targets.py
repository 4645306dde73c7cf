"""`CategoryCalibrator` on many classes, counts and amounts: what it gains, and whether it harms."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from benchmarks.measure import Figure, report
from benchmarks.tables import DATA
from calm_service import CategoryCalibrator, InputError
from calm_service.calibration.metrics import row_class_losses, row_deviances, softmax

TITLE = "Calibration of many classes, counts and amounts"
METHOD = """
Held-out log loss, averaged over 100 random samples of labels, against the better of no calibration
and scikit-learn's temperature scaling. CIFAR-10 has a VGG16's probabilities (A. Kumar, P. Liang, T.
Ma; images and labels by A. Krizhevsky), and MMLU has LLaMA-13B's for four answers (ConformalLLM: B.
Kumar, C. Lu and others). The prior of the temperature was chosen with these two tables in view, and
that of the biases after a first run on these very samples. Harm is the mean rise in the expected
loss of a generated model that is already calibrated, in the worst of the settings: 1 or 5
categories, and 20 to 1,000 labels (for counts and amounts, 100 to 10,000 rows). In a shifted
setting, 20 categories are off at random.
"""
SEEDS = range(1000, 1100)
TEST_ROWS = 3000


class Logits(ClassifierMixin, BaseEstimator):
    """Hands its input to scikit-learn as a classifier's logits."""

    def fit(self, X, y=None):
        self.classes_ = np.arange(X.shape[1])
        return self

    def decision_function(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def temperature_scaled(logits, labels, others):
    rows = np.arange(len(labels))
    frozen = FrozenEstimator(Logits().fit(logits))
    scaling = CalibratedClassifierCV(frozen, method="temperature", cv=[(rows, rows)])
    return scaling.fit(logits, labels).predict_proba(others)


def real_losses(name, count, by=None, seeds=SEEDS):
    """The mean losses of no calibration, of temperature scaling, and of ours."""
    frame = pd.read_csv(DATA / f"{name}.csv.gz")
    logits, labels = np.log(frame.filter(regex=r"^p\d").to_numpy()), frame["label"].to_numpy()
    losses = []
    for seed in seeds:
        order = np.random.default_rng(seed).permutation(len(labels))
        train, test = order[:count], order[count : count + TEST_ROWS]
        known, asked = (by and frame[by].to_numpy()[rows] for rows in (train, test))
        fits = [
            softmax(logits[test]),
            temperature_scaled(logits[train], labels[train], logits[test]),
            CategoryCalibrator().fit_transform(
                logits[train], labels[train], known, logits[test], asked
            ),
        ]
        losses.append([row_class_losses(fit, labels[test]).mean() for fit in fits])
    return np.mean(losses, axis=0)


def class_losses(classes, spread, categories, count, seeds, shift=0.0):
    """The expected losses of the truth, of the raw logits, and of ours."""
    losses = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        logits = rng.normal(0, spread, (count + 500, classes))
        category = rng.integers(categories, size=len(logits))
        slopes = np.exp(rng.normal(0, shift / 2, (categories, 1)))[category]
        true = slopes * logits + rng.normal(0, shift, (categories, classes))[category]
        labels = (true + rng.gumbel(size=true.shape)).argmax(axis=1)
        known = logits[:count], labels[:count], category[:count]
        ours = CategoryCalibrator().fit_transform(*known, logits[count:], category[count:])
        fits = softmax(true[count:]), softmax(logits[count:]), ours
        losses.append([-(fits[0] * np.log(fit)).sum(axis=1).mean() for fit in fits])
    return np.mean(losses, axis=0)


OUTCOMES = {
    "counts": (-2.3, lambda rng, means: rng.poisson(means)),
    "Gamma amounts": (7.0, lambda rng, means: means * rng.gamma(1.0, size=len(means))),
    "log-normal amounts": (7.0, lambda rng, means: means * rng.lognormal(-1.125, 1.5, len(means))),
    "Tweedie amounts": (5.0, lambda rng, means: rng.gamma(rng.poisson(means / 1000), 1000.0)),
}


def amount_losses(outcome, categories, count, seeds, shift=0.0):
    """As `class_losses`, of the Poisson deviance."""
    (centre, draw), losses = OUTCOMES[outcome], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        scores, years = rng.normal(centre, 0.5, count + 2000), rng.uniform(0.1, 1, count + 2000)
        category = rng.integers(categories, size=len(scores))
        raw = years * np.exp(scores)
        true = raw * np.exp(rng.normal(0, shift, categories))[category]
        labels, calibrator = draw(rng, true), CategoryCalibrator("log")
        try:
            calibrator.fit(scores[:count], labels[:count], category[:count], exposure=years[:count])
            ours = calibrator.transform(scores, category, exposure=years)
        except InputError:
            ours = raw
        least = row_deviances(true, labels).mean()
        losses.append(
            [least + row_deviances(fit, true)[count:].mean() for fit in (true, raw, ours)]
        )
    return np.mean(losses, axis=0)


def _harm(name, settings, target):
    worst = max(ours / raw - 1 for _, raw, ours in settings)
    return Figure(f"harm to a calibrated model: {name}", "", "", 100 * worst, target, True, "%")


def _gain(name, losses):
    truth, raw, ours = losses
    against, closed = f"raw {raw:.4g}, truth {truth:.4g}", 100 * (raw - ours) / (raw - truth)
    return Figure(f"{name}: gap to the truth closed", f"{ours:.4g}", against, closed, unit="%")


def measure():
    tables = [
        ("CIFAR-10", "cifar10_vgg16_probs", None),
        ("MMLU", "mmlu_llama13b_probs", None),
        ("MMLU by subject", "mmlu_llama13b_probs", "subject"),
    ]
    for (title, name, by), count in product(tables, (100, 200, 500, 2000)):
        raw, scaled, ours = real_losses(name, count, by)
        others, rise = f"raw {raw:.4f}, scikit-learn {scaled:.4f}", ours / min(raw, scaled) - 1
        yield Figure(f"{title}, {count:,} labels", f"{ours:.4f}", others, 100 * rise, 0, True, "%")
    few = SEEDS[:50]
    for classes, spread, right in ((3, 1, 60), (4, 2.5, 73), (10, 4, 74), (10, 12, 91)):
        grid = product((1, 5), (20, 100, 1000))
        settings = (class_losses(classes, spread, *setting, few) for setting in grid)
        yield _harm(f"{classes} classes, {right}% right", settings, 0.5)
    for outcome in OUTCOMES:
        grid = product((1, 5), (100, 1000, 10_000))
        yield _harm(outcome, (amount_losses(outcome, *setting, few) for setting in grid), 0.5)
    yield _gain(
        "4 classes, shifted, 200 labels each", class_losses(4, 1.5, 20, 4000, few[:20], 0.6)
    )
    for outcome in OUTCOMES:
        losses = amount_losses(outcome, 20, 40_000, few[:20], 0.4)
        yield _gain(f"{outcome}, shifted, 2,000 rows each", losses)


if __name__ == "__main__":
    report(__name__)
