"""The query that scores a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from calm_service.definition.wording import FALLBACK_WORDS, describe_rule
from calm_service.errors import InputError, ModelError, quoted
from calm_service.export.formula import nodes
from calm_service.export.formula.nodes import Node
from calm_service.export.formula.reasons import EMPTY, ranked_reasons
from calm_service.export.formula.scores import Formula
from calm_service.export.sql.cells import SqlCells
from calm_service.export.sql.dialect import ScoreColumn, SqlDialect
from calm_service.export.sql.duckdb import DuckDbDialect
from calm_service.export.sql.expressions import expressions
from calm_service.export.sql.fragments import Stages, sql
from calm_service.export.sql.postgresql import PostgresDialect
from calm_service.export.sql.spark import SparkDialect
from calm_service.export.sql.sqlite import SqliteDialect
from calm_service.export.table.points import PointScale
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import Direction, check_reasons

DIALECTS: Mapping[str, type[SqlDialect]] = {
    "duckdb": DuckDbDialect,
    "postgresql": PostgresDialect,
    "sqlite": SqliteDialect,
    "spark": SparkDialect,
}
REFUSED_FLAG = 4


class _Result(NamedTuple):
    name: str
    value: Node
    labels: Mapping[int, Any] | None = None
    is_filled: Node | None = None


def scoring_query(
    predictor: Predictor,
    table: str | Sequence[str],
    dialect_name: str,
    reasons: int,
    direction: Direction,
    prefix: str,
    points: Sequence[float] | None = None,
) -> str:
    """See `Model.to_sql`."""
    check_reasons(reasons, direction)
    if reasons > (most := len(predictor.definition.reasons)):
        raise InputError(f"reasons must be from 0 to {most}, but is {reasons}")
    path = table.split(".") if isinstance(table, str) else list(table)
    if not path or not all(path):
        raise InputError(f"{quoted(table)} is not a table's name")
    dialect = _dialect(dialect_name, [*path, *predictor.input_names, prefix])
    cells = SqlCells(dialect, predictor.definition.inputs.columns)
    formula = Formula(predictor, cells)
    results = [*_scores(formula), *_points(formula, points), *_reasons(formula, reasons, direction)]
    _check_names(dialect, predictor.input_names, [prefix + result.name for result in results])

    conditions = [*(requirement.holds for requirement in formula.requirements), *cells.readable]
    is_scored = nodes.all_of(conditions)
    tests = [
        is_scored if result.is_filled is None else nodes.all_of([is_scored, result.is_filled])
        for result in results
    ]
    written = expressions([*tests, *(result.value for result in results)], dialect)
    columns = []
    for result, test, value in zip(results, written, written[len(results) :], strict=False):
        otherwise = f" ELSE {REFUSED_FLAG}" if result.value is formula.flags else ""
        value = sql("CASE WHEN {0} THEN {1}{2} END", test, value, otherwise)
        is_float = result.value.kind == "float"
        columns.append(ScoreColumn(prefix + result.name, value, is_float, result.labels))
    stages = Stages([column.value for column in columns], dialect.alias)
    query = dialect.query(dialect.table(path), stages, columns)
    return f"/* calm-service model {predictor.digest}, for {dialect.title} */\n{query}"


def _dialect(name: str, users_names: Sequence[str]) -> SqlDialect:
    key = {"postgres": "postgresql"}.get(str(name).lower(), str(name).lower())
    if key not in DIALECTS:
        raise InputError(f"the dialect is one of {', '.join(DIALECTS)}, not {quoted(name)}")
    alias = "_calm"
    while any(taken.lower().startswith(alias) for taken in users_names):
        alias += "x"
    return DIALECTS[key](alias)


def _check_names(dialect: SqlDialect, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    taken: dict[bytes, int] = {}
    for place, name in enumerate(names := [*inputs, *outputs]):
        if (first := taken.setdefault(dialect.name_key(name), place)) == place:
            continue
        if first < len(inputs) <= place:
            raise ModelError(
                f"the input {quoted(names[first])} has a score column's name; give those a prefix"
            )
        both = f"{quoted(names[first])} and {quoted(name)}"
        raise ModelError(f"{dialect.title} cannot tell the columns {both} apart")


def _scores(formula: Formula) -> Iterator[_Result]:
    classes = formula.definition.classes
    labels = None if classes is None else dict(enumerate(classes))
    yield _Result("prediction", formula.linked.prediction, labels)
    for name, values in (("score", formula.scores), ("probability", formula.linked.probabilities)):
        endings = [""] if len(values) == 1 else [f"_{label}" for label in classes or ()]
        yield from map(_Result, (name + ending for ending in endings), values)
    yield _Result("flags", formula.flags)


def _points(formula: Formula, scale: Sequence[float] | None) -> Iterator[_Result]:
    if scale is not None:
        start, rate = PointScale.under(formula.definition.link, scale).line
        yield _Result("points", nodes.add(start, nodes.multiply(rate, formula.scores[0])))


def _reasons(formula: Formula, count: int, direction: Direction) -> Iterator[_Result]:
    if not count:
        return
    definition, words, places = formula.definition, list[str](), {}
    for index, reason in enumerate(definition.reasons):
        if reason not in definition.reason_groups:
            leaves = definition.terms[0].features[j := reason.features[0]].leaves
            places[index] = nodes.add(len(words), formula.regions[j]) if leaves else len(words)
            rules = [
                describe_rule(leaf.rule, definition.schema, definition.summary) for leaf in leaves
            ]
            words += [FALLBACK_WORDS, *rules] if leaves else ["always"]
    for rank, (chosen, amount) in enumerate(ranked_reasons(formula, count, direction), 1):
        region = nodes.choose([(nodes.equal(chosen, i), at) for i, at in places.items()], EMPTY)
        yield _Result(f"reason_{rank}_feature", chosen, dict(enumerate(definition.reason_names)))
        yield _Result(f"reason_{rank}_region", region, dict(enumerate(words)))
        is_filled = nodes.less(EMPTY, chosen)
        yield _Result(f"reason_{rank}_amount", amount, is_filled=is_filled)
        if definition.link == "log":
            yield _Result(f"reason_{rank}_factor", nodes.exp(amount), is_filled=is_filled)
