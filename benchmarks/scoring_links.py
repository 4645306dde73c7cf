"""What the log link and the softmax cost, beside the identity link and two classes."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import calm_service as calm
from benchmarks.measure import Figure, report
from benchmarks.scoring import pinned

TITLE = "Scoring counts, amounts and many classes"
METHOD = """
Generated models of 8 and of 30 numeric features with 63 or 255 cuts each, of which every fourth
has two regions, on 500,000 rows of float64 columns. Each row compares the same curves and regions
under two links. Times are the medians of a thread's CPU time, over interleaved runs on one thread.
"""
ROWS = 500_000
SHAPES = ((8, 63), (30, 255))


def terms_of(features: int, cuts: int, link: Any, seed: int = 0) -> calm.ModelTerms:
    """Every seed has the same cuts and regions, as the classes of one model do."""
    places, heights = np.random.default_rng(0), np.random.default_rng([1, seed])
    terms = []
    for j in range(features):
        x = np.sort(places.normal(size=cuts))
        first, second = (calm.Curve(x, heights.normal(0, 0.2, cuts + 1)) for _ in range(2))
        if j % 4:
            terms.append(calm.FeatureTerms.unsplit(j, first))
        else:
            sides = calm.Interval(hi=0.0), calm.Interval(lo=0.0, missing=True)
            rules = [calm.Rule({j + 1: side}) for side in sides]
            terms.append(calm.FeatureTerms(j, [first, second], rules, first))
    return calm.ModelTerms(0.0, link, terms)


def cpu_seconds(*calls: Callable[[], Any], repeats: int = 15) -> list[float]:
    seconds = np.empty((repeats, len(calls)))
    for repeat, place in np.ndindex(seconds.shape):
        start = time.thread_time()
        calls[place]()
        seconds[repeat, place] = time.thread_time() - start
    return np.median(seconds, axis=0).tolist()


def _rate(seconds: float) -> str:
    return f"{ROWS / seconds / 1e6:.3g} M rows/s"


def of_shape(features: int, cuts: int) -> Iterable[Figure]:
    rng, names = np.random.default_rng(2), [f"x{j}" for j in range(features)]
    X = {name: rng.normal(size=ROWS) for name in names} | {"years": rng.random(ROWS)}
    terms = terms_of(features, cuts, "identity")
    plain, log = calm.Model(terms, names), replace(terms, link="log")
    for words, exposure in (("log link", None), ("log link and exposure", "years")):
        models = calm.Model(log, names, exposure=exposure), plain
        ours, other = cpu_seconds(*(partial(pinned(model).predict, X) for model in models))
        name, against = f"{features} features, {words}: `predict`", f"identity, {_rate(other)}"
        yield Figure(name, _rate(ours), against, 100 * other / ours, 85, unit="%")
    two = pinned(calm.Model(replace(terms, link="logit"), names))
    for classes in (4, 5, 10):
        each = [terms_of(features, cuts, "softmax", seed) for seed in range(classes)]
        many = pinned(calm.Model(each, names))
        for method in ("predict_proba", "score_batch"):
            ours, other = cpu_seconds(*(partial(getattr(m, method), X) for m in (many, two)))
            name = f"{features} features, {classes} classes: time of `{method}`"
            against = f"two classes, {_rate(other)}"
            yield Figure(name, _rate(ours), against, ours / other, classes / 2, at_most=True)


def measure() -> Iterable[Figure]:
    for shape in SHAPES:
        yield from of_shape(*shape)


if __name__ == "__main__":
    report(__name__)
