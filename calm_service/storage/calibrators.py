"""Calibrators to and from their messages."""

from collections.abc import Sequence

import numpy as np

from calm_service._kernels import calibration as kernels
from calm_service.calibration.anchor import AnchorCalibrator
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.categories import Categories
from calm_service.calibration.category import CategoryCalibrator
from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.calibration.table import CalibrationTable, Calibrator
from calm_service.errors import ModelError
from calm_service.generated import calibrator_pb2 as pb
from calm_service.model.schema import Feature, Level

# Far above what events can add up to, and far below where the fit's products overflow.
_LARGEST_CELL = 1e60
_LARGEST_COUNT = 2**62


def to_message(calibrator: Calibrator) -> pb.Calibrator:
    table = calibrator._table()
    if isinstance(calibrator, StreamingCalibrator):
        message = histograms_message(calibrator)
        message.streaming.lines.CopyFrom(_lines_message(table))
        return message
    message = categories_message(tuple(table.categories))
    if isinstance(calibrator, AnchorCalibrator):
        message.anchor.CopyFrom(_anchor_message(calibrator))
    else:
        message.lines.CopyFrom(_lines_message(table))
    return message


def from_message(message: pb.Calibrator) -> BaseCalibrator:
    categories = categories_of(message)
    match message.WhichOneof("method"):
        case "anchor":
            return _anchor(message.anchor, categories)
        case "lines":
            return CategoryCalibrator._of(_table(message.lines, categories))
        case "streaming":
            return _streaming(message.streaming, categories)
    raise ModelError("the calibrator is of a kind that this release does not know")


def histograms_message(calibrator: StreamingCalibrator) -> pb.Calibrator:
    """The calibrator without its lines, which take a fit."""
    message = categories_message(calibrator._categories.levels)
    streaming = pb.Calibrator.Streaming(
        half_life=calibrator.half_life,
        max_categories=calibrator.max_categories,
        counts=calibrator._clocks.tolist(),
        histograms=calibrator._cells.astype("<f8", copy=False).tobytes(),
    )
    message.streaming.CopyFrom(streaming)
    return message


def categories_message(categories: tuple[Level, ...]) -> pb.Calibrator:
    fields = {"text": "text", "boolean": "boolean", "numeric_level": "number"}
    message = pb.Calibrator()
    kind = Feature("category", categories[:1]).kind
    getattr(message, f"{fields[kind]}_categories").extend(categories)
    return message


def categories_of(message: pb.Calibrator) -> tuple[Level, ...]:
    lists: list[Sequence[Level]]
    lists = [message.text_categories, message.number_categories, message.boolean_categories]
    if sum(map(bool, lists)) > 1:
        raise ModelError("the calibrator has categories of more than one type")
    return Feature("category", (*lists[0], *lists[1], *lists[2])).levels or ()


def _lines_message(table: CalibrationTable) -> pb.Calibrator.Lines:
    return pb.Calibrator.Lines(slopes=table.slopes.tolist(), biases=table.biases.tolist())


def _table(lines: pb.Calibrator.Lines, categories: tuple[Level, ...]) -> CalibrationTable:
    return CalibrationTable(categories, np.array(lines.slopes), np.array(lines.biases))


def _anchor_message(anchor: AnchorCalibrator) -> pb.Calibrator.Anchor:
    return pb.Calibrator.Anchor(
        gate=anchor.gate,
        lam_t_max=anchor.lam_T_max,
        kappa=anchor.kappa,
        lam_bias=anchor.lam_bias,
        bias_alpha=anchor.bias_alpha,
        clip_range=anchor.clip_range,
        t_bounds=anchor.T_bounds,
        temperatures=[*anchor.T_by_cat.values(), anchor.T_global],
        biases=[*(anchor.bias_by_cat.get(c, 0.0) for c in anchor.T_by_cat), anchor.bias_global],
    )


def _anchor(message: pb.Calibrator.Anchor, categories: tuple[Level, ...]) -> AnchorCalibrator:
    if not len(message.temperatures) == len(message.biases) == len(categories) + 1:
        raise ModelError("the calibrator needs a temperature and a bias for each category")
    if not len(message.clip_range) == len(message.t_bounds) == 2:
        raise ModelError("the calibrator's clip_range and T_bounds need two values each")
    if not np.isfinite([message.temperatures, message.biases]).all():
        raise ModelError("the calibrator has a temperature or a bias that is not finite")
    if min(message.temperatures) <= 0:
        raise ModelError("the calibrator has a temperature that is not positive")
    anchor = AnchorCalibrator(
        message.gate,
        message.lam_t_max,
        message.kappa,
        message.lam_bias,
        message.bias_alpha,
        (message.clip_range[0], message.clip_range[1]),
        (message.t_bounds[0], message.t_bounds[1]),
    )
    *temperatures, anchor.T_global = message.temperatures
    *biases, anchor.bias_global = message.biases
    anchor.T_by_cat = dict(zip(categories, temperatures, strict=True))
    anchor.bias_by_cat = dict(zip(categories, biases, strict=True))
    return anchor


def _streaming(
    message: pb.Calibrator.Streaming, categories: tuple[Level, ...]
) -> StreamingCalibrator:
    half_life = message.half_life if message.HasField("half_life") else None
    calibrator = StreamingCalibrator(half_life, max_categories=message.max_categories)
    rows, histograms = len(categories) + 1, message.histograms
    if len(categories) > message.max_categories:
        raise ModelError("the calibrator has more categories than its limit")
    if len(message.counts) != rows or len(histograms) != 8 * rows * kernels.CELLS:
        raise ModelError("the calibrator needs a count and a histogram for each category")
    cells = np.frombuffer(histograms, "<f8").astype(np.float64).reshape(rows, kernels.CELLS)
    if not (np.abs(cells) < _LARGEST_CELL).all() or max(message.counts) > _LARGEST_COUNT:
        raise ModelError("the calibrator has a count that is NaN or too large")
    calibrator._categories = Categories(categories, message.max_categories)
    calibrator._cells, calibrator._clocks = cells, np.array(message.counts, np.uint64)
    if message.HasField("lines"):
        calibrator._fitted = _table(message.lines, categories)
    return calibrator
