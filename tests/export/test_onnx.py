import sys

import numpy as np
import onnx
import pyarrow as pa
import pytest

from calm_service import Feature, Model, ModelError
from calm_service.calibration.table import CalibrationTable
from calm_service.errors import MissingExtraError
from tests.export.cases import Lines, additive, awkward_case, random_case, refused_case
from tests.export.engines import check_onnx, run_onnx
from tests.models import churn_model, churn_table, rides_model, rides_table
from tests.targets import calibrated_models, probabilities_case, targets_table


@pytest.mark.parametrize("seed", range(15))
def test_a_random_model_gives_the_predictors_scores(seed):
    check_onnx(*random_case(seed))


def test_awkward_names_and_levels_stay_text():
    check_onnx(*awkward_case(), missing_text="<null>")


def test_thousands_of_levels_are_each_found_in_any_case():
    levels = [f"Job title {i}" for i in range(1500)]
    cells = [*levels, *map(str.upper, levels), "job", None]
    check_onnx(additive([Feature("job", tuple(levels))]), pa.table({"job": cells}))


@pytest.mark.parametrize("rows", [0, 1, 200])
def test_any_number_of_rows_is_scored(rows):
    check_onnx(rides_model(), pa.table(rides_table().to_dict("list"))[:rows])
    check_onnx(churn_model(), pa.table(churn_table().to_dict("list"))[:rows])


@pytest.mark.parametrize("case", [awkward_case(), random_case(2), random_case(4)])
def test_the_graph_is_valid_and_has_only_standard_operators_and_doubles(case):
    exported = case[0].to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    assert [value.name for value in exported.graph.input] == list(case[0].input_names)
    assert {node.domain for node in exported.graph.node} <= {"", "ai.onnx.ml"}
    values = onnx.shape_inference.infer_shapes(exported).graph.value_info
    types = {value.type.tensor_type.elem_type for value in values}
    assert onnx.TensorProto.DOUBLE in types
    assert onnx.TensorProto.FLOAT not in types
    assert {p.key: p.value for p in exported.metadata_props}["digest"] == case[0].digest


def test_a_row_that_the_predictor_refuses_stops_the_run_and_its_column_is_named():
    model, table = refused_case()
    check_onnx(model, table[:1])
    for fault in model.bad_rows(table)[3:]:
        with pytest.raises(Exception, match=f'"{fault.column}" needs a finite number'):
            run_onnx(model, table.take([0, fault.row]))


def test_a_calibrator_alone_needs_its_logit():
    model = Model.of_logits(Lines(CalibrationTable(("a",), [2.0, 0.0], [0.5, 1.0])))
    check_onnx(model, pa.table({"logit": [0.3, np.inf, -np.inf], "category": ["A", "a", None]}))
    with pytest.raises(Exception, match='"logit" needs a number'):
        run_onnx(model, pa.table({"logit": [np.nan], "category": ["a"]}))


@pytest.mark.parametrize("name", ["claims", "plans", "exams", "yes_or_no"])
def test_a_fitted_calibrator_of_counts_or_of_many_classes_is_applied(name):
    check_onnx(calibrated_models()[name], pa.table(targets_table(40).to_dict("list")))


def test_a_prefix_keeps_the_outputs_apart_from_an_input():
    model = additive([Feature("score")])
    with pytest.raises(ModelError, match='the input "score" has an output'):
        model.to_onnx()
    assert run_onnx(model, pa.table({"score": [0.5]}), prefix="new_")["new_score"] == [0.5]


def test_what_cannot_be_exact_is_refused_by_name():
    with pytest.raises(ModelError, match=r'"note" has the level "", .* another missing_text'):
        additive([Feature("note", ("", "a"), verbatim=True)]).to_onnx()
    with pytest.raises(ModelError, match="empty or has a NUL"):
        additive([Feature("")]).to_onnx()
    numbered = Lines(CalibrationTable((7,), [1.0, 1.0], [0.0, 1.0]))
    with pytest.raises(ModelError, match='"plan" is text'):
        churn_model().with_calibrator(numbered, "plan").to_onnx()


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "calm_service.export.onnx.model", raising=False)
    with pytest.raises(MissingExtraError, match=r"\[onnx\]"):
        churn_model().to_onnx()


@pytest.mark.parametrize("classes", [2, 4])
def test_a_row_of_probabilities_is_refused(classes):
    model, table, refused = probabilities_case(classes)
    assert run_onnx(model, table[: refused[0]])
    for row in refused[::10]:
        with pytest.raises(Exception, match="probabilities, not logits"):
            run_onnx(model, table.take([0, row]))
