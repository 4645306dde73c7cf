"""The default fit on the panel of real tables, and on generated ones whose truth is known.

    python -m benchmarks.panel                     everything
    python -m benchmarks.panel PART [TABLE...]     tables, seeds, time; nulls, bands or growth
    python -m benchmarks.panel quick [TABLE...]    our fit alone, on some small tables by default
    python -m benchmarks.panel release [TABLE...]  keeps 1.0.0's results beside the peers'

The peers' losses come from `benchmarks.panel_peers`.
"""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean, geometric_mean, median
from typing import Any

import numpy as np

import calm_service
from benchmarks.fit import generated
from benchmarks.measure import HEADER, Figure, report
from benchmarks.panel_peers import TABLES, keep, kept_peers, loss, role
from benchmarks.tables import RealTable, load_table, recipes

QUICK = ("airfoil", "phoneme", "hmeq", "churn", "seoul", "bike", "housing", "heloc")
RELEASE = "1.0.0"
RIVALS = ("EBM", RELEASE, "LightGBM", "t-boost")

TITLE = "The default fit: the panel"
METHOD = (
    "Default estimators, with K ≤ 10, on fixed folds that keep identical rows together. Loss is "
    "RMSE or log loss. The rivals' losses are kept in `benchmarks/results/panel_peers.json`, with "
    "their versions and settings. The defaults were tuned on these tables, and on samples of "
    "them, so expect a little less on others. Travel is the "
    "sum of the rises and falls of all the numbers' curves. A pair's gain is what the search's "
    "steps added with it, and `a | b` is not `b | a`. CPU times are measured side by side."
)


def timed_fit(
    package: Any, table: RealTable, rows: np.ndarray, seed: int = 42, **params: Any
) -> tuple[Any, float]:
    """The fitted estimator of `package`, and the CPU seconds that it took."""
    estimator = getattr(package, f"CALM{role(table)}")(random_state=seed, **params)
    X, start = table.X.iloc[rows], time.process_time()
    return estimator.fit(X, table.y[rows]), time.process_time() - start


def travel(estimator: Any) -> float:
    curves = [curve for own in estimator.terms().features for curve in own.curves]
    return sum(float(np.abs(np.diff(c.y)).sum()) for c in curves if c.kind != "levels")


def cross_validated(package: Any, table: RealTable, **params: Any) -> dict[str, list[float]]:
    """For each fold: the loss, the CPU seconds, the travel and K."""
    result: dict[str, list[float]] = {"losses": [], "seconds": [], "travel": [], "k": []}
    for train, test in table.honest_folds():
        estimator, seconds = timed_fit(package, table, train, **params)
        result["losses"].append(loss(table, estimator, table.X.iloc[test], table.y[test]))
        result["seconds"].append(round(seconds, 2))
        result["travel"].append(travel(estimator))
        result["k"].append(estimator.n_conditional_interactions_)
    return result


def keep_release(names: Sequence[str]) -> None:
    from benchmarks.release import released_package

    with released_package() as release:
        for name in names:
            result = cross_validated(release, load_table(name))
            keep(RELEASE, {"version": RELEASE, "settings": "defaults"}, name, result)


def ratios_on(name: str, **params: Any) -> tuple[dict[str, list[float]], dict[str, float]]:
    """Our result on a table, and its ratios to what is kept of the rivals'."""
    ours, ratios = cross_validated(calm_service, load_table(name), **params), {}
    kept = {rival: own["tables"].get(name) for rival, own in kept_peers().items()}
    for rival in RIVALS:
        if theirs := kept.get(rival):
            ratios[rival] = fmean(ours["losses"]) / fmean(theirs["losses"])
    if theirs := kept.get(RELEASE):
        ratios |= {key: sum(ours[key]) / sum(theirs[key]) for key in ("travel", "seconds")}
    return ours, ratios


def quick(names: Sequence[str]) -> None:
    """Print a line for each table. Its seconds are over those of an earlier run of 1.0.0."""
    keys, rows = (*RIVALS, "travel", "seconds"), []
    print(f"{'':<18}{'loss':>10}{'K':>5}{'CPU s':>7}" + "".join(f"{'/' + k:>10}" for k in keys))
    for name in names:
        ours, ratios = ratios_on(name)
        rows.append(ratios)
        own = f"{fmean(ours['losses']):>10.5g}{fmean(ours['k']):>5.1f}{sum(ours['seconds']):>7.1f}"
        cells = "".join(f"{ratios.get(key, np.nan):>10.3f}" for key in keys)
        print(f"{name:<18}{own}{cells}", flush=True)
    means = [geometric_mean([r[key] for r in rows if r.get(key)] or [np.nan]) for key in keys]
    print(f"{'geometric mean':<40}" + "".join(f"{mean:>10.3f}" for mean in means))


def table_figures(names: Sequence[str] = TABLES) -> Iterable[Figure]:
    ratios = {}
    for name in names:
        ours, ratios[name] = ratios_on(name)
        own = f"{fmean(ours['losses']):.4g}, K {fmean(ours['k']):.1f}"
        shown = [f"{rival} {ratios[name][rival]:.3f}" for rival in RIVALS if rival in ratios[name]]
        yield Figure(f"{name}: loss over 1.0.0's", own, ", ".join(shown), ratios[name][RELEASE])

    def over(key: str) -> dict[str, float]:
        return {name: ratios[name][key] for name in names if key in ratios[name]}

    for rival, mean_target, worst_target in zip(
        RIVALS, (0.99, None, None, None), (1.08, 1.02, None, None), strict=True
    ):
        if each := over(rival):
            mean, worst = geometric_mean(each.values()), max(each, key=each.__getitem__)
            tables = f"{len(each)} tables"
            yield Figure("loss, geometric mean", tables, rival, mean, mean_target, at_most=True)
            yield Figure("loss, worst table", worst, rival, each[worst], worst_target, at_most=True)
    yield Figure("travel, median", "", RELEASE, median(over("travel").values()), 0.5, at_most=True)

    # A classifier has no link to choose, and keeps its ratios.
    for name in names:
        if recipes()[name]["task"] == "regression":
            ours, ratios[name] = ratios_on(name, loss="auto")
            own = f"{fmean(ours['losses']):.4g}, K {fmean(ours['k']):.1f}"
            yield Figure(f'{name}: loss with loss="auto"', own, "EBM", ratios[name]["EBM"])
    for rival in ("EBM", "LightGBM"):
        mean = geometric_mean(over(rival).values())
        yield Figure('loss with loss="auto", geometric mean', f"{len(names)} tables", rival, mean)


def pair_gains(estimator: Any) -> dict[tuple[int, int], float]:
    """Each pair of the model with its gain. A step's goes to its new pairs, else to its old."""

    def pairs(snapshot: Any) -> set[tuple[int, int]]:
        return {(j, k) for j, p in snapshot.partitions.items() for k in p.conditioning_features}

    gains: Counter[tuple[int, int]] = Counter()
    for before, after in pairwise(estimator.chain_):
        credited = pairs(after) - pairs(before) or {
            p for p in pairs(after) if p[0] == after.feature
        }
        for pair in credited:
            gains[pair] += max(after.r2 - before.r2, 0) / len(credited)
    return {pair: gains[pair] for pair in pairs(estimator.chain_.final)}


def seed_figures(names: Sequence[str] = TABLES) -> Iterable[Figure]:
    shares = []
    for table in map(load_table, names):
        rows = table.honest_folds()[0][0]
        first, second = (pair_gains(timed_fit(calm_service, table, rows, s)[0]) for s in (1, 2))
        # Two models with no regions have no pairs to share, and are left out.
        if total := sum(first.values()) + sum(second.values()):
            shares.append(100 * sum(first[p] + second[p] for p in first.keys() & second) / total)
            sizes = f"K {len(first)} and {len(second)}"
            yield Figure(
                f"{table.name}: pairs shared by two seeds", sizes, "", shares[-1], unit="%"
            )
    yield Figure("pairs shared by two seeds, mean", "", "", fmean(shares), 70, unit="%")


def additive(seed: int, strength: float, width: int = 6) -> tuple[Any, np.ndarray, np.ndarray]:
    """An estimator fitted on an additive truth, with its rows and their true terms.

    The seed chooses between the two tasks, and among three sizes. Only five features count.
    """
    random = np.random.default_rng(seed)
    X = random.normal(size=((1000, 3000, 8000)[seed % 3], width))
    X[:, 1] = 0.6 * X[:, 0] + 0.8 * X[:, 1]
    a, b, c, d, e, f = X.T[:6]
    terms = strength * np.column_stack([a, np.sin(2 * b), c > 0.5, 0.5 * np.abs(d), 0.2 * e, 0 * f])
    if seed % 2:
        y = random.logistic(size=len(X)) < terms.sum(axis=1) - 1
        return calm_service.CALMClassifier(random_state=seed).fit(X, y), X, terms
    y = terms.sum(axis=1) + random.normal(size=len(X))
    return calm_service.CALMRegressor(random_state=seed).fit(X, y), X, terms


def null_figures(seeds: int = 60) -> Iterable[Figure]:
    for name, strength in (("pure noise", 0), ("additive truth", 1)):
        # A wider table has more candidates to be lucky.
        fits = (additive(s, strength, (6, 12, 25)[s // 6 % 3])[0] for s in range(seeds))
        plain = sum(not fitted.n_conditional_interactions_ for fitted in fits)
        yield Figure(
            f"K = 0 on {name}", f"{plain} of {seeds}", "", 100 * plain / seeds, 95, unit="%"
        )


def band_figures(seeds: int = 18) -> Iterable[Figure]:
    """The share of training values at which a band holds the true, centred curve."""
    covered = []
    for seed in range(seeds):
        estimator, X, truth = additive(seed, 1)
        for own in estimator.terms().features:
            if not own.leaves:
                curve, x, true = own.curves[0], X[:, own.feature], truth[:, own.feature]
                half = calm_service.Curve(curve.x, curve.spread, curve.kind)(x)
                covered.append(
                    (own.feature, np.mean(np.abs(curve(x) - true + true.mean()) <= half))
                )
    each = [fmean(share for j, share in covered if j == feature) for feature in range(6)]
    shapes = ("line", "wave", "jump", "kink", "weak line", "none")
    shown = ", ".join(f"{shape} {share:.0%}" for shape, share in zip(shapes, each, strict=True))
    yield Figure("90% bands that cover the true curve", shown, "", 100 * fmean(each), 90, unit="%")


def time_figures(names: Sequence[str] = TABLES) -> Iterable[Figure]:
    from benchmarks.release import released_package

    tables, ratios = list(map(load_table, names)), {}
    rows = [table.honest_folds()[0][0] for table in tables]
    with released_package() as release:
        timed_fit(release, tables[0], rows[0])
        before = [timed_fit(release, *job)[1] for job in zip(tables, rows, strict=True)]
    timed_fit(calm_service, tables[0], rows[0])
    now = [timed_fit(calm_service, *job)[1] for job in zip(tables, rows, strict=True)]
    ratios = {name: ours / theirs for name, ours, theirs in zip(names, now, before, strict=True)}
    worst, against = max(ratios, key=ratios.__getitem__), f"{RELEASE}: {sum(before):.1f} s"
    total = sum(now) / sum(before)
    yield Figure("CPU time, all tables", f"{sum(now):.1f} s", against, total, 2, at_most=True)
    yield Figure("CPU time, worst table", worst, RELEASE, ratios[worst], 2, at_most=True)


def growth_figures() -> Iterable[Figure]:
    seconds = []
    for rows in (100_000, 1_000_000):
        X, y = generated(rows, 20)
        start = time.process_time()
        calm_service.CALMRegressor().fit(X, y)
        seconds.append(time.process_time() - start)
    small, large = seconds
    against = f"100k rows: {small:.1f} s"
    yield Figure("CPU time, 1M rows", f"{large:.1f} s", against, large / small, 10, at_most=True)


PARTS = {
    "tables": table_figures,
    "seeds": seed_figures,
    "nulls": null_figures,
    "bands": band_figures,
    "time": time_figures,
    "growth": growth_figures,
}


def measure() -> Iterable[Figure]:
    for part in PARTS.values():
        yield from part()


if __name__ == "__main__":
    warnings.simplefilter("ignore", calm_service.InputWarning)
    command, *names = sys.argv[1:] or [""]
    if command == "quick":
        quick(names or QUICK)
    elif command == "release":
        keep_release(names or TABLES)
    elif command:
        print(HEADER)
        for figure in PARTS[command](names) if names else PARTS[command]():
            print(figure.row(), flush=True)
    else:
        report(__name__)
