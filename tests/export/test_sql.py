import numpy as np
import pyarrow as pa
import pytest

from calm_service import (
    Curve,
    Feature,
    FeatureTerms,
    InputError,
    Model,
    ModelError,
    ModelTerms,
    PairTerm,
)
from calm_service.calibration.table import CalibrationTable
from tests.export import sql_checks
from tests.export.cases import Lines, additive, rows_at_every_cut
from tests.export.engines import DuckDb, PostgreSql, Sqlite, check_sql
from tests.feedback_events import postgres  # noqa: F401
from tests.models import churn_model, churn_table
from tests.targets import calibrated_models, probabilities_case, targets_table


@pytest.fixture(scope="module")
def database(request):
    engine = PostgreSql(request.getfixturevalue("postgres").new_database())
    with engine.connection:
        yield engine


@pytest.fixture(scope="module", params=["duckdb", "postgresql", "sqlite"])
def engine(request):
    if request.param == "postgresql":
        return request.getfixturevalue("database")
    return DuckDb() if request.param == "duckdb" else Sqlite()


def of_curves(*curves, link="identity"):
    terms = [FeatureTerms.unsplit(j, curve) for j, curve in enumerate(curves)]
    return Model(ModelTerms(0.0, link, terms), [f"x{j}" for j in range(len(curves))])


def at_every_cut(model):
    return pa.table(list(rows_at_every_cut(model).T), model.feature_names)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_model_gives_the_predictors_scores_and_reasons(engine, seed):
    sql_checks.check_random_model(engine, seed)


def test_awkward_names_and_levels_stay_text(engine):
    sql_checks.check_awkward_text(engine)


def test_a_column_of_any_type_means_what_it_does_in_process(engine):
    sql_checks.check_column_types(engine)


def test_a_row_that_the_predictor_refuses_has_no_score(engine):
    sql_checks.check_refused_rows(engine)


def test_thousands_of_cuts_of_any_size_are_exact(engine):
    rng = np.random.default_rng(0)
    cuts = rng.normal(size=1300) * 10.0 ** rng.integers(-320, 299, 1300)
    cuts = np.unique([*cuts, 5e-324, 0.1, 2.0**63, 1e22, 1e23])
    # With so many cuts, SQLite searches the second curve in another way than the first.
    model = of_curves(*(Curve(cuts, rng.normal(size=len(cuts) + 1)) for _ in range(2)))
    check_sql(engine, model, at_every_cut(model))


def test_thousands_of_levels_are_each_found(engine):
    levels = [f"job {i}" for i in range(1500)]
    cells = [*levels, "JOB 77", "job", "job 1500", "zzz", None]
    check_sql(engine, additive([Feature("job", tuple(levels))]), pa.table({"job": cells}))


def test_a_sum_of_hundreds_of_terms_is_within_the_engines_limits(engine):
    axis, rng = Curve([0.5], [0, 1], missing=0), np.random.default_rng(0)
    terms = of_curves(axis, axis).terms()
    pairs = [PairTerm((0, 1), (axis, axis), rng.normal(size=(2, 2))) for _ in range(1050)]
    model = Model(ModelTerms(0.0, "identity", terms.features, pairs), ["x0", "x1"])
    check_sql(engine, model, pa.table({"x0": [0, 1, 1], "x1": [0, 0, 1]}))


@pytest.mark.parametrize("direction", ["up", "down", "either"])
def test_equal_reasons_keep_their_order_and_rounding_error_is_none(engine, direction):
    steps = [[-0.3, 0.3, 0.1], [0.3, 0.3, 0.2], [-0.3, 1e-17, 0.3], [0.3, -0.3, 0.1 + 0.2]]
    model = of_curves(*(Curve([1, 2], y) for y in steps))
    grid = np.indices((3, 3, 3, 3)).reshape(4, -1)
    table = pa.table(list(grid), model.feature_names)
    check_sql(engine, model, table, 4, direction)
    check_sql(engine, model.with_reason_groups({"x0 and x1": ["x0", "x1"]}), table, 3, direction)


@pytest.mark.parametrize("link", ["log", "logit"])
def test_scores_beyond_the_range_of_exp_raise_no_error(engine, link):
    model = of_curves(Curve([0], [0], "linear", slopes=(0.25, 0.25)), link=link)
    sizes = np.array([0, 5e-324, 2830, 2834, 2838, 3000, 1e300, np.inf])
    check_sql(engine, model, pa.table({"x0": [*sizes, *-sizes]}))


def test_a_calibrator_alone_and_special_values_that_training_lacked(engine):
    lines = Lines(CalibrationTable(("a", "b"), [2.0, 0.0, 1.5], [0.5, 1.0, -1.0]))
    logits = [0.3, np.inf, -np.inf, -1e5, 2.0]
    table = pa.table({"logit": logits, "category": ["a", "a", "b", "c", None]})
    check_sql(engine, Model.of_logits(lines), table, 1)
    model = of_curves(Curve([0], [1, 2], unseen=(-9, 99)))
    check_sql(engine, model, pa.table({"x0": [-9, -8, 99, None]}))


@pytest.mark.parametrize("name", ["claims", "plans", "exams", "yes_or_no"])
def test_a_fitted_calibrator_of_counts_or_of_many_classes_is_applied(engine, name):
    check_sql(engine, calibrated_models()[name], pa.table(targets_table(40).to_dict("list")), 2)


def test_each_logit_of_a_calibrator_alone_is_needed(engine):
    table = pa.table({"A": [0.5, 0.5, None], "B": [1.0, None, 1.0], "category": ["a"] * 3})
    assert engine.score(calibrated_models()["yes_or_no"], table)["flags"] == [0, 4, 4]


def test_the_query_can_be_a_view_that_is_filtered(engine):
    model, table = churn_model(), pa.table(churn_table(50).to_dict("list"))
    engine.load(table)
    query = model.to_sql("applicants", engine.dialect, reasons=3)
    engine.connection.execute(f"CREATE TEMPORARY VIEW scored AS {query}")
    filtered = "FROM scored WHERE probability > 0.3 AND reason_3_amount IS NULL AND calls < 3"
    found = engine.run(f"SELECT count(*) AS n {filtered}")["n"]
    engine.connection.execute("DROP VIEW scored")
    scores = model.score_batch(table, reasons=3)
    wanted = (scores.probability > 0.3) & (scores.reasons.feature[:, 2] < 0)
    assert found == [np.sum(wanted & (table["calls"].to_numpy() < 3))] != [0]


def test_a_tables_own_score_column_is_never_taken_for_the_new_one(engine):
    model, table = additive([Feature("x")]), pa.table({"x": [0.5], "score": [700.0]})
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        engine.score(model, table)
    found = engine.score(model, table, prefix="new_")
    assert (found["score"], found["new_score"]) == ([700], [0.5])


def test_an_absent_column_is_an_error(engine):
    with pytest.raises(Exception, match="income"):
        engine.score(additive([Feature("income", ("income",))]), pa.table({"x": ["a"]}))


def test_sqlite_gives_the_same_in_utf16():
    sql_checks.check_random_model(Sqlite("UTF-16le"), 1)
    sql_checks.check_awkward_text(Sqlite("UTF-16le"))


def test_duckdb_tells_levels_apart_under_a_collation():
    engine = DuckDb()
    engine.connection.execute("SET default_collation = 'nocase.noaccent'")
    sql_checks.check_awkward_text(engine)


def test_postgresqls_settings_give_the_same_or_an_error(database):
    try:
        database.connection.execute("SET standard_conforming_strings = off")
        sql_checks.check_awkward_text(database)
        database.connection.execute("SET extra_float_digits = 0")
        with pytest.raises(Exception, match="SET extra_float_digits = 1"):
            sql_checks.check_random_model(database, 0)
    finally:
        database.connection.execute("RESET ALL")


def test_postgresql_reads_long_names_and_names_that_differ_by_case(database):
    model = additive([Feature("Age"), Feature("age"), Feature("é" * 40)])
    table = pa.table({"Age": [0.0], "age": [0.5], "é" * 40: [1.0]})
    assert database.score(model, table)["score"] == model.decision_function(table).tolist()


def test_a_table_is_named_by_its_parts():
    model, engine = additive([Feature("x")]), DuckDb()
    engine.connection.execute('CREATE SCHEMA risk; CREATE TABLE risk."a""; --" AS SELECT 0.5 x')
    engine.connection.execute('CREATE TABLE "v1.2" AS SELECT 1 x')
    assert engine.run(model.to_sql('risk.a"; --'))["score"] == [0.5]
    assert engine.run(model.to_sql(["v1.2"]))["score"] == [2.25]


def three_classes(*classes):
    terms = additive([Feature("x")]).terms()
    return Model([ModelTerms(0, "softmax", terms.features)] * 3, ["x"], classes=classes)


@pytest.mark.parametrize(
    ("model", "dialect", "words"),
    [
        (additive([Feature("Age"), Feature("age")]), "duckdb", '"Age" and "age" apart'),
        (additive([Feature("É"), Feature("é")]), "spark", '"É" and "é" apart'),
        (additive([Feature("n" * 63 + end) for end in "ab"]), "postgresql", "apart"),
        (additive([Feature("Score")]), "sqlite", 'input "Score" has a score column'),
        (additive([Feature("a\0b")]), "duckdb", "NUL"),
        (additive([Feature("")]), "postgresql", "empty"),
        (three_classes("a", "A", "b"), "sqlite", '"score_a" and "score_A" apart'),
        (three_classes("a", "b", "c" * 60), "postgresql", "63 bytes"),
        (three_classes("a", "b", "${x}"), "spark", "as a variable"),
        (additive([Feature("x")], "logit", classes=("a", "b\0c")), "postgresql", "NUL"),
        (additive([Feature(f"x{j}") for j in range(1601)]), "postgresql", "columns at once"),
    ],
)
def test_what_an_engine_cannot_hold_is_refused_by_name(model, dialect, words):
    with pytest.raises(ModelError, match=words):
        model.to_sql("applicants", dialect)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dialect": "oracle"}, 'one of duckdb, postgresql, sqlite, spark, not "oracle"'),
        ({"reasons": 5}, "from 0 to 4"),
        ({"direction": "down"}, "no reasons"),
        ({"table": "risk."}, "not a table's name"),
    ],
)
def test_a_bad_argument_is_named(arguments, words):
    with pytest.raises(InputError, match=words):
        churn_model().to_sql(**{"table": "applicants"} | arguments)


@pytest.mark.parametrize("classes", [2, 3, 4, 9])
def test_a_row_of_probabilities_has_no_score(engine, classes):
    model, table, refused = probabilities_case(classes)
    flags = engine.score(model, table, reasons=0, direction="up")["flags"]
    assert flags == [4 * (row in refused) for row in range(len(table))]
