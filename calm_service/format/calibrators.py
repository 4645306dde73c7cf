"""Calibrators to and from their messages."""

from collections.abc import Sequence

import numpy as np

from calm_service._kernels import calibration as kernels
from calm_service.calibration.anchor import AnchorCalibrator
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.categories import Categories
from calm_service.calibration.category import fixed_calibrator
from calm_service.calibration.histograms import Histograms
from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.calibration.table import CalibrationTable, Calibrator
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature, Level
from calm_service.errors import ModelError
from calm_service.generated import calibrator_pb2 as pb

# Far above what events can add up to, and far below where the fit's products overflow.
_LARGEST_CELL = 1e60
_LARGEST_COUNT = 2**62


def to_message(calibrator: Calibrator) -> pb.Calibrator:
    """The calibrator, with all that it needs to score and to go on learning."""
    table = calibrator.table()
    if isinstance(calibrator, StreamingCalibrator):
        return histograms_message(calibrator, _lines_message(table))
    message = categories_message(tuple(table.categories))
    if isinstance(calibrator, AnchorCalibrator):
        message.anchor.CopyFrom(_anchor_message(calibrator))
    else:
        message.lines.CopyFrom(_lines_message(table))
    return message


def from_message(message: pb.Calibrator) -> BaseCalibrator:
    """The calibrator of a message, or a `ModelError` that says what is wrong with it."""
    categories = categories_of(message)
    match message.WhichOneof("method"):
        case "anchor":
            return _anchor(message.anchor, categories)
        case "lines":
            return fixed_calibrator(_table_of_any_link(message.lines, categories))
        case "streaming":
            return _streaming(message.streaming, categories, None)
        case "resumed":
            start = message.resumed.start
            table = _table(start, categories[: max(len(start.slopes) - 1, 0)])
            return _streaming(message.resumed.streaming, categories, table)
    raise ModelError("the calibrator is of a kind that this release does not know")


def histograms_message(
    calibrator: StreamingCalibrator, lines: pb.Calibrator.Lines | None = None
) -> pb.Calibrator:
    """The calibrator's histograms, with its `lines` only if they are given: they take a fit."""
    histograms = calibrator.histograms
    message = categories_message(histograms.categories.levels)
    streaming = pb.Calibrator.Streaming(
        lines=lines,
        half_life=calibrator.half_life,
        max_categories=calibrator.max_categories,
        counts=histograms.clocks.tolist(),
        histograms=histograms.cells.astype("<f8", copy=False).tobytes(),
        unsettled=list(histograms.settled),
        settled_histograms=np.array(list(histograms.settled.values()), "<f8").tobytes(),
    )
    if histograms.start is None:
        message.streaming.CopyFrom(streaming)
    else:
        message.resumed.streaming.CopyFrom(streaming)
        message.resumed.start.CopyFrom(_lines_message(histograms.start))
    return message


def categories_message(categories: tuple[Level, ...]) -> pb.Calibrator:
    """A message that holds only `categories`."""
    fields = {"text": "text", "boolean": "boolean", "numeric_level": "number"}
    message = pb.Calibrator()
    kind = Feature("category", categories[:1]).kind
    getattr(message, f"{fields[kind]}_categories").extend(categories)
    return message


def categories_of(message: pb.Calibrator) -> tuple[Level, ...]:
    """A message's categories, in the order of their codes."""
    lists: list[Sequence[Level]]
    lists = [message.text_categories, message.number_categories, message.boolean_categories]
    if sum(map(bool, lists)) > 1:
        raise ModelError("the calibrator has categories of more than one type")
    return Feature("category", (*lists[0], *lists[1], *lists[2])).levels or ()


def _lines_message(table: CalibrationTable) -> pb.Calibrator.Lines:
    lines = pb.Calibrator.Lines(
        slopes=table.slopes.tolist(),
        biases=table.biases.ravel("F").tolist(),
        log_link=table.link == "log",
    )
    if table.with_exposure is not None:
        lines.with_exposure = table.with_exposure
    return lines


def _table_of_any_link(
    lines: pb.Calibrator.Lines, categories: tuple[Level, ...]
) -> CalibrationTable:
    slopes, biases = np.array(lines.slopes), np.array(lines.biases)
    if lines.log_link:
        exposed = lines.with_exposure if lines.HasField("with_exposure") else None
        return CalibrationTable(categories, slopes, biases, link="log", with_exposure=exposed)
    if len(biases) > len(slopes) > 0 and len(biases) % len(slopes) == 0:
        return CalibrationTable(
            categories, slopes, biases.reshape(-1, len(slopes)).T, link="softmax"
        )
    return CalibrationTable(categories, slopes, biases)


def _table(lines: pb.Calibrator.Lines, categories: tuple[Level, ...]) -> CalibrationTable:
    table = _table_of_any_link(lines, categories)
    if table.link != "logit":
        raise ModelError("a streaming calibrator is for two classes, but its lines are not")
    return table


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
    message: pb.Calibrator.Streaming, categories: tuple[Level, ...], start: CalibrationTable | None
) -> StreamingCalibrator:
    half_life = message.half_life if message.HasField("half_life") else None
    calibrator = StreamingCalibrator(half_life, max_categories=message.max_categories)
    rows = len(categories) + 1
    if len(categories) > message.max_categories:
        raise ModelError("the calibrator has more categories than its limit")
    if len(message.counts) != rows or max(message.unsettled, default=0) >= rows:
        raise ModelError("the calibrator needs a count and a histogram for each category")
    if max(message.counts) > _LARGEST_COUNT:
        raise ModelError("the calibrator has a count that is NaN or too large")
    settled = _cells(message.settled_histograms, len(message.unsettled))
    calibrator.histograms = Histograms(
        Categories(categories, message.max_categories),
        start,
        _cells(message.histograms, rows),
        np.array(message.counts, np.uint64),
        _table(message.lines, categories) if message.HasField("lines") else None,
        dict(zip(message.unsettled, settled, strict=True)),
    )
    return calibrator


def _cells(stored: bytes, rows: int) -> Floats:
    if len(stored) != 8 * rows * kernels.CELLS:
        raise ModelError("the calibrator needs a count and a histogram for each category")
    cells = np.frombuffer(stored, "<f8").astype(np.float64).reshape(rows, kernels.CELLS)
    if not (np.abs(cells) < _LARGEST_CELL).all():
        raise ModelError("the calibrator has a count that is NaN or too large")
    return cells
