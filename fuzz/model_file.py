"""Fuzzes the model file through to scoring: `python -m fuzz.model_file --seconds 600`.

A file is either refused, or it scores as the plain reference does, shows itself and is saved again.
"""

import contextlib
import hashlib
import io
import json
import math
import random
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

from calm_service import Feature, Model, ModelError, load
from calm_service.generated.model_pb2 import ModelFile
from calm_service.storage import file
from calm_service.views.changes import find_changes
from calm_service.views.summary import summary_json
from fuzz.driver import Fuzzer, cause
from tests.models import random_model, random_rows
from tests.reference import score_row

ROWS = 70
FIXTURES = sorted((Path(__file__).parent.parent / "tests/storage/format_1").glob("*.calm"))
ORIGINALS = [path.read_bytes() for path in FIXTURES] + [
    random_model(seed)._to_bytes() for seed in range(len(FIXTURES))
]
ODD = {
    float: [0.0, -0.0, -1.0, 0.5, 2.0**53, 1e308, -1e308, 5e-324, math.nan, math.inf, -math.inf],
    int: [0, 1, 2, 3, 64, 2**31 - 1, 2**53 + 1, 2**63 - 1, -1],
    str: ["", " ", "hr", "HR", "plan", "logit", "category", "NA", "1", "\x00", "a\x00", "é" * 300],
    bytes: [b"", b"\xff" * 8],
    bool: [False, True],
}


def generate(rng: random.Random) -> bytes:
    message = file.unpack(rng.choice(ORIGINALS))
    if rng.random() < 0.15:
        graft(message, file.unpack(rng.choice(ORIGINALS)), rng)
    for _ in range(rng.choice([1, 1, 2, 4])):
        parts = [part for _, part in message.ListFields() if hasattr(part, "DESCRIPTOR")]
        # Protobuf itself refuses a number that does not fit its field.
        with contextlib.suppress(ValueError):
            spoil(rng.choice([message, *parts]), rng)
    return file.pack(message)


def graft(message: ModelFile, donor: ModelFile, rng: random.Random) -> None:
    """Give the message another's calibrator, summary or classes."""
    name = rng.choice(["calibrator", "summary", "classes"])
    getattr(message, name).CopyFrom(getattr(donor, name))
    message.calibrate_by = rng.choice(["extra", *(f.name for f in message.function.features)])


def spoil(message: Any, rng: random.Random) -> None:
    """Change, drop, add or repeat one value somewhere in the message."""
    filled = [field for field, _ in message.ListFields()]
    field = rng.choice(filled if filled and rng.random() < 0.7 else message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if rng.random() < 0.07:
        message.ClearField(field.name)
    elif type(value) in ODD:
        setattr(message, field.name, odd(value, rng))
    elif hasattr(value, "DESCRIPTOR"):
        spoil(value, rng)
    elif not value:
        with contextlib.suppress(TypeError):
            value.add() if field.message_type else value.append(rng.choice([0, 0.5, "a"]))
    elif rng.random() < 0.15:
        value.pop() if rng.random() < 0.5 else value.append(rng.choice(value))
    else:
        at = rng.choice([0, -1, rng.randrange(len(value))])
        if field.message_type:
            spoil(value[at], rng)
        else:
            value[at] = odd(value[at], rng)


def odd(value: Any, rng: random.Random) -> Any:
    if type(value) is float and rng.random() < 0.4:
        return rng.choice([-value, value * 1e300, value / 1e300, math.nextafter(value, math.inf)])
    if type(value) is bytes and value and rng.random() < 0.9:
        cells = np.frombuffer(value, "<f8", len(value) // 8).copy()
        cells[rng.randrange(len(cells) or 1) :][:1] = rng.choice([*ODD[float], 1e59, -1e59])
        return cells.tobytes()
    return rng.choice(ODD[type(value)])


def resealed(data: bytes) -> bytes:
    """With the length and checksum of its body, so that changed bytes reach the parser."""
    body = data[52:]
    return data[:12] + len(body).to_bytes(8, "little") + hashlib.sha256(body).digest() + body


def check(data: bytes) -> str:
    if data != resealed(data):
        with contextlib.suppress(ModelError):
            file.unpack(data)
            raise AssertionError("an altered file passed its checksum")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.calm")
        path.write_bytes(resealed(data))
        try:
            model = load(path)
        except ModelError as error:
            return cause(str(error).partition(" cannot be loaded: ")[2])
        coded, table = rows_for(model)
        check_scores(model, coded, table)
        model.save(path)
        assert load(path)._to_bytes() == path.read_bytes()
        show(model, table, path.with_suffix(".html"))
    return f"scored, {type(model._calibrator).__name__}"


def rows_for(model: Model) -> tuple[np.ndarray, dict[str, Any]]:
    """Coded rows, and a table that means them."""
    coded, table = random_rows(model, ROWS), {}
    if model.logit_source is not None:
        coded = np.nan_to_num(coded)
    for j, feature in enumerate(model._card().inputs):
        if feature.levels is None:
            table[feature.name] = coded[:, j]
            continue
        codes, table[feature.name] = level_cells(feature, j)
        if j < len(model.schema):
            coded[:, j] = codes
    return coded, table


def level_cells(feature: Feature, seed: int) -> tuple[np.ndarray, list[Any]]:
    """Levels, missing values and a level that is unseen."""
    cells = [*feature.levels, None, "unheard of" if feature.kind == "text" else math.inf]
    picks = np.random.default_rng(seed).integers(len(cells), size=ROWS)
    return np.append(feature.codes, [np.nan, np.inf])[picks], [cells[pick] for pick in picks]


def check_scores(model: Model, coded: np.ndarray, table: dict[str, Any]) -> None:
    plain = [score_row(model.terms(), row) for row in coded.tolist()]
    score, amounts, regions = map(np.array, zip(*plain, strict=True))
    scores = model.score_batch(table, contributions=True, reasons=1)
    assert_array_equal(scores.score, score)
    assert_array_equal(model.decision_function(table), score)
    assert_array_equal(scores.contributions, amounts)
    assert_array_equal(scores.reasons.feature[:, 0], amounts.argmax(axis=1))
    assert_array_equal(scores.reasons.region[:, 0], regions[range(ROWS), amounts.argmax(axis=1)])
    if model.classes is not None:
        labels = [model.classes[int(p > 0.5)] for p in scores.probability]
        assert scores.prediction.tolist() == labels
        near = np.isclose(probabilities(model, score), scores.probability, 1e-12, equal_nan=True)
        assert near.any(axis=0).all()
        assert not np.isnan(scores.probability[~np.isnan(score)]).any()


def probabilities(model: Model, score: np.ndarray) -> np.ndarray:
    """A row for each category that the calibrator tells apart."""
    if model.link != "logit":
        return score.clip(0, 1)[None]
    if model._calibrator is None:
        return 1 / (1 + np.exp(-score[None]))
    lines = model._calibrator._table()
    logits = lines.slopes[:, None] * np.nan_to_num(score, nan=np.nan) + lines.biases[:, None]
    return (1 / (1 + np.exp(-logits))).clip(*lines.clip)


def show(model: Model, table: dict[str, Any], report: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        model.print_summary()
        model.print_prediction({name: column[:1] for name, column in table.items()})
    assert model.digest in printed.getvalue()
    json.dumps(summary_json(model._card()), allow_nan=False)
    find_changes(load(FIXTURES[0])._card(), model._card())
    model.save_report(report, table)


FUZZER = Fuzzer(generate, check)

if __name__ == "__main__":
    FUZZER.main()
