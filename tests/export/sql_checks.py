"""What must hold on every engine. Spark's test runs some, in the session that it has."""

import pyarrow as pa
import pytest

from tests.export.cases import awkward_case, random_case, refused_case, typed_case
from tests.export.engines import check_sql


def check_random_model(engine, seed):
    model, table = random_case(seed)
    reasons = min(len(model.reason_names), 3)
    check_sql(engine, model, table, reasons, ("up", "down", "either")[seed % 3])


def check_awkward_text(engine):
    check_sql(engine, *awkward_case(with_nul=engine.dialect != "postgresql"), reasons=2)


def check_column_types(engine):
    model, table = typed_case()
    if engine.dialect == "sqlite":
        held = {pa.float32(): pa.float64(), pa.bool_(): pa.int64()}
        table = table.cast(pa.schema((f.name, held.get(f.type, f.type)) for f in table.schema))
    check_sql(engine, model, table)


def check_refused_rows(engine):
    model, table = refused_case()
    refused = len(table) - 1
    assert [fault.row for fault in model.bad_rows(table)] == list(range(1, len(table)))
    found = engine.score(model, table, reasons=1, direction="either")
    assert found.pop("flags") == [0] + [4] * refused
    assert found["score"][0] == pytest.approx(model.decision_function(table[:1])[0])
    for name in found.keys() - table.column_names:
        assert found[name][0] is not None
        assert found[name][1:] == [None] * refused, name
