"""A formula's nodes as SQL expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.export.formula.nodes import Node, in_order
from calm_service.export.sql.dialect import SqlDialect
from calm_service.export.sql.fragments import Fragment, Sql, joined, sql

_OPERATORS = {
    "add": " + ",
    "subtract": " - ",
    "multiply": " * ",
    "divide": " / ",
    "less": " < ",
    "at_most": " <= ",
    "equal": " = ",
    "all_of": " AND ",
    "any_of": " OR ",
}
_MOST_COMPARED_RUNS = 4


def expressions(roots: Sequence[Node], dialect: SqlDialect) -> list[Sql]:
    written: dict[Node, Sql] = {}
    for node in in_order(roots):
        written[node] = _expression(node, [written[each] for each in node.arguments], dialect)
    return [written[root] for root in roots]


def _expression(node: Node, arguments: list[Sql], dialect: SqlDialect) -> Sql:
    match node.operation:
        case "given":
            given: Sql = node.detail
            return given
        case "constant":
            return dialect.literal(node.detail)
        case "scale":
            return dialect.scale(*arguments)
        case "search":
            return dialect.search(node.detail, *arguments)
        case "look_up":
            return _look_up(node.detail, arguments[0], dialect)
        case "choose":
            words = ["CASE WHEN ", " THEN ", *[" WHEN ", " THEN "] * (len(arguments) // 2 - 1)]
            pairs = zip([*words, " ELSE "], arguments, strict=True)
            return Fragment((*(part for pair in pairs for part in pair), " END"))
        case "absolute" | "exp" | "greatest" | "least":
            names = {"absolute": "abs", "greatest": dialect.greatest, "least": dialect.least}
            return joined(f"{names.get(node.operation, node.operation)}(", ", ", arguments, ")")
        case operation:
            return joined("(", _OPERATORS[operation], arguments, ")")


def _look_up(table: NDArray[Any], index: Sql, dialect: SqlDialect) -> Sql:
    if (table == table[0]).all():
        return dialect.literal(table[0].item())
    if table.dtype == bool:
        runs = np.flatnonzero(np.diff(table, prepend=False, append=False)).reshape(-1, 2).tolist()
        if len(runs) > _MOST_COMPARED_RUNS:
            return sql("({0} = 1)", dialect.element(table.astype(np.int64), index))
        tests = (sql(f"{{0}} BETWEEN {start} AND {end - 1}", index) for start, end in runs)
        return joined("(", " OR ", tests, ")")
    if len(table) <= dialect.most_scanned_entries:
        return dialect.switch(index, dict(enumerate(table.tolist())))
    return dialect.element(table, index)
