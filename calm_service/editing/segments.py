"""Least-squares arithmetic on ordered cells: the best few runs of them, and isotonic values."""

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats


def best_runs(
    sums: Floats, weights: Floats, sizes: Floats, prices: Floats, most: int
) -> NDArray[np.intp]:
    """For each cell, its run among the at most `most` runs that leave the least squared error.

    `sums` and `weights` are by cell and column, and each column has its own mean in each run.
    The `sizes` of a run's cells add up to at least 1, or to all that there is. `prices[i]` is added
    to the error if a run ends after cell `i`. This is optimal segmentation's dynamic programme.
    """
    cells = len(sums)
    sums = sums - weights * (sums.sum(axis=0) / weights.sum(axis=0))
    # `gains[a, b]` is the error that one run over the cells from a to b takes away.
    gains, is_run = np.zeros((cells, cells)), np.tri(cells, dtype=bool).T
    for column in zip(sums.T, weights.T, strict=True):
        # Each run is summed from its own start, so that a light one is not lost to rounding.
        total, weight = (np.cumsum(is_run * values, axis=1) for values in column)
        gains += np.divide(total**2, weight, out=total, where=is_run)
    held = np.cumsum(is_run * sizes, axis=1)
    gains[~is_run | (held < min(held[0, -1], 1))] = -np.inf
    gains[1:] -= prices[:, None]
    best, starts, totals = gains[0], [np.zeros(cells, np.intp)], [gains[0, -1]]
    for _ in range(min(most, cells) - 1):
        options = best[:-1, None] + gains[1:]
        if (options.max(axis=0) <= best).all():
            break
        best = options.max(axis=0)
        starts.append(options.argmax(axis=0) + 1)
        totals.append(best[-1])
    runs, end = np.zeros(cells, np.intp), cells
    for run in range(int(np.argmax(totals)), 0, -1):
        start = starts[run][end - 1]
        runs[start:end], end = run, start
    return runs


def isotonic(values: Floats, weights: Floats) -> Floats:
    """The rising values nearest to `values`, by pooling adjacent violators."""
    blocks: list[tuple[float, float, int]] = []
    for mean, weight in zip(values.tolist(), weights.tolist(), strict=True):
        size = 1
        while blocks and blocks[-1][0] > mean:
            other, heft, count = blocks.pop()
            mean += (other - mean) * heft / (weight + heft)
            weight, size = weight + heft, size + count
        blocks.append((mean, weight, size))
    return np.repeat([mean for mean, _, _ in blocks], [size for _, _, size in blocks])
