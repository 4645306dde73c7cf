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

from calm_service import Feature, InputError, Model, ModelError, _kernels, load
from calm_service.analysis.changes import find_changes
from calm_service.format import file
from calm_service.generated.model_pb2 import ModelFile
from calm_service.render.summary import summary_json
from fuzz.driver import Fuzzer, cause
from tests.models import random_model, random_rows
from tests.reference import score_row

ROWS = 70
# Every row's offset and exposure.
FURTHER = 0.5
FIXTURES = sorted((Path(__file__).parent.parent / "tests/format").glob("format_*/*.calm"))
ORIGINALS = [path.read_bytes() for path in FIXTURES] + [
    random_model(seed).to_bytes() for seed in range(5)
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
        # The server's predictor reads a file with none of Python's checks before it.
        with contextlib.suppress(ModelError, InputError):
            alone = _kernels.CompiledPredictor.from_body(_kernels.unpack(resealed(data)))
            piece = slice(0, 3), np.ones((3, len(alone.input_names)))
            alone.score(3, [piece], (True, True, 1, "up", False), (True, True, 1, True))
        try:
            model = load(path)
        except ModelError as error:
            return cause(str(error).partition(" cannot be loaded: ")[2])
        coded, table = rows_for(model)
        check_scores(model, coded, table)
        model.save(path)
        assert load(path).to_bytes() == path.read_bytes()
        show(model, table, path.with_suffix(".html"))
    return f"scored, {type(model.calibrator).__name__}"


def rows_for(model: Model) -> tuple[np.ndarray, dict[str, Any]]:
    """Coded rows, and a table that means them."""
    coded, table = random_rows(model, ROWS), {}
    if model.logit_source is not None:
        coded = np.nan_to_num(coded)
    for j, feature in enumerate(model.predictor.inputs):
        if feature.levels is None:
            table[feature.name] = coded[:, j] if j < len(model.schema) else np.full(ROWS, FURTHER)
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
    outputs, rows = model.definition.terms, coded.tolist()
    plain = [[score_row(terms, row) for terms in outputs] for row in rows]
    score, amounts = (np.array([[of[part] for of in row] for row in plain]) for part in (0, 1))
    offset = 0.0 if model.definition.inputs.offset is None else FURTHER
    scores = model.score_batch(table, contributions=True, reasons=1, term_values=True)
    assert_array_equal(scores.score.reshape(ROWS, -1), score + offset)
    assert_array_equal(model.decision_function(table), scores.score)
    assert_array_equal(np.atleast_3d(scores.term_values), amounts.transpose(0, 2, 1))
    assert ((scores.reasons.amount > 0) == (scores.reasons.feature >= 0)).all()
    if model.link == "softmax":
        assert set(scores.prediction.tolist()) <= set(model.classes)
    elif model.classes is not None:
        labels = [model.classes[int(p > 0.5)] for p in scores.probability]
        assert scores.prediction.tolist() == labels
        expected = probabilities(model, scores.score)
        assert np.isclose(expected, scores.probability, 1e-12, equal_nan=True).any(axis=0).all()
        assert not np.isnan(scores.probability[~np.isnan(scores.score)]).any()


def probabilities(model: Model, score: np.ndarray) -> np.ndarray:
    """A row for each category that the calibrator tells apart."""
    if model.link != "logit":
        return score.clip(0, 1)[None]
    if model.calibrator is None:
        return 1 / (1 + np.exp(-score[None]))
    lines = model.calibrator.table()
    logits = lines.slopes[:, None] * np.nan_to_num(score, nan=np.nan) + lines.biases[:, None]
    return (1 / (1 + np.exp(-logits))).clip(*lines.clip)


def show(model: Model, table: dict[str, Any], report: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        model.print_summary()
        model.print_prediction({name: column[:1] for name, column in table.items()})
    assert model.digest in printed.getvalue()
    json.dumps(summary_json(model.predictor), allow_nan=False)
    find_changes(load(FIXTURES[0]).predictor, model.predictor)
    model.save_report(report, table)


FUZZER = Fuzzer(generate, check)

if __name__ == "__main__":
    FUZZER.main()
