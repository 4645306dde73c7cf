"""How fast an imported EBM scores in onnxruntime, beside ebm2onnx's graph of the same EBM."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.importing import default_ebm
from benchmarks.measure import Figure, paired, report
from benchmarks.tables import load_table
from calm_service.importers import import_model

TITLE = "ONNX"
METHOD = (
    "interpret's default EBM, with its pairs, is fitted on up to 3,000 rows with two bags. It is "
    "imported and exported with `to_onnx`, and converted by ebm2onnx, with probabilities for a "
    "classifier. Both graphs run in onnxruntime on one thread, on the same rows, with every "
    "output fetched. Ours is in double precision, and also gives the score and the flags; "
    "ebm2onnx's adds in single precision. A difference is the largest from the `Predictor`'s score."
)
_TABLES = ("phoneme", "bike", "adult")
_BATCHES = {"20,000 rows": (20_000, 1), "100 rows": (100, 40), "one row": (1, 200)}


def onnx_session(exported: Any) -> Any:
    """On one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def repeated(session: Any, columns: dict[str, np.ndarray], rows: int, times: int) -> None:
    for start in range(0, rows * times, rows):
        session.run(None, {name: values[start : start + rows] for name, values in columns.items()})


def figures(name: str) -> Iterable[Figure]:
    import ebm2onnx

    ebm = default_ebm(name)
    model = import_model(ebm)
    X = load_table(name).X.sample(20_000, replace=True, random_state=0, ignore_index=True)
    columns = {
        f.name: X[f.name].astype(str).to_numpy(object, na_value="")
        if f.kind == "text"
        else X[f.name].to_numpy(np.float64)
        for f in model.inputs
    }
    # ebm2onnx reads every category as text, so it is given text and spared the cast.
    is_text = {f.name: f.levels is not None for f in model.inputs}
    types = {column: "str" if text else "double" for column, text in is_text.items()}
    their_columns = columns | {
        column: X[column].astype(str).to_numpy(object, na_value="nan")
        for column in filter(is_text.get, X)
    }
    is_classifier = model.classes is not None
    if not is_classifier:
        ebm.classes_ = [0.0]  # ebm2onnx counts the classes of any model with pairs.
    ours = onnx_session(model.to_onnx())
    converted = ebm2onnx.to_onnx(ebm, types, predict_proba=is_classifier)
    del converted.graph.output[1 + is_classifier :]  # A regressor's terms, which ours leaves out.
    theirs = onnx_session(converted)

    title, scores = f"{name}, {len(model.terms().pairs)} pairs", model.score_batch(X)
    theirs_found = theirs.run(None, their_columns)[is_classifier]
    if is_classifier:
        np.testing.assert_allclose(theirs_found[:, 1], scores.probability, atol=1e-4)
    else:
        np.testing.assert_allclose(theirs_found, scores.score, atol=1e-4 * np.ptp(scores.score))
    difference = np.abs(ours.run(["score"], columns)[0] - scores.score).max()
    yield Figure(title, f"{len(X):,} rows", "`Predictor`", difference, 1e-9, at_most=True, unit="")
    for batch, (rows, times) in _BATCHES.items():
        sides = (ours, columns), (theirs, their_columns)
        seconds = paired(*(partial(repeated, *side, rows, times) for side in sides), 5)
        rates = (f"{rows * times / each:,.0f} rows/s" for each in seconds)
        yield Figure(f"{title}, {batch}", *rates, seconds[1] / seconds[0], 1)


def measure() -> Iterable[Figure]:
    for name in _TABLES:
        yield from figures(name)


if __name__ == "__main__":
    report(__name__)
