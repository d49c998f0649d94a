"""Translation of an expression graph to SQL, with one SQL expression for each of a node's values."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from discrim.export import sql_syntax as sql
from discrim.export.description import expressions as nodes
from discrim.export.description.expressions import Expression
from discrim.export.sql_inputs import parse_category, parse_number

PRECEDENCES = {"<": 0, ">": 0, ">=": 0, "=": 0, "+": 1, "-": 1, "*": 2, "/": 2}
ATOM_PRECEDENCE = 3
FUNCTIONS = {"abs": "ABS({})", "exp": "EXP({})", "log": "LN({})", "sqrt": "SQRT({})", "square": "POWER({}, 2e0)"}


class SqlTranslator:
    """Adds a step to `query` for each `Variable`, and inlines every other node."""

    def __init__(self, query: sql.QueryBuilder, is_large_query: bool) -> None:
        self.input_names: list[str] = []
        self._query = query
        self._cache: dict[Expression, list[str]] = {}
        # SQLite compares each constant with all earlier ones, which takes minutes in a large query.
        # It skips expressions that refer to a column.
        self._constant_format = f"COALESCE({{}}, {query.add_input('zero', '0e0')})" if is_large_query else "{}"

    def translate(self, node: Expression) -> list[str]:
        if node not in self._cache:
            self._cache[node] = self._translate_node(node)
        return self._cache[node]

    def _translate_node(self, node: Expression) -> list[str]:
        match node:
            case nodes.NumericInputs():
                return self._add_inputs(
                    node.names, list(map(parse_number, node.names, node.missing_codes, strict=True))
                )
            case nodes.CategoricalInputs():
                return self._add_inputs(node.names, list(map(parse_category, node.names, node.levels, strict=True)))
            case nodes.Constant():
                return list(map(self._format_constant, node.values))
            case nodes.BinaryOperation():
                precedence = PRECEDENCES[node.operator]
                left = self._translate_operand(node.left, node.width, precedence)
                right = self._translate_operand(node.right, node.width, precedence + 1)
                return [f"{a} {node.operator} {b}" for a, b in zip(left, right, strict=True)]
            case nodes.FunctionCall():
                return list(map(FUNCTIONS[node.name].format, self.translate(node.operand)))
            case nodes.MatrixProduct():
                values = self._translate_operand(node.operand, node.operand.width, ATOM_PRECEDENCE)
                return [
                    sql.build_sum(f"{self._format_constant(column[j])} * {values[j]}" for j in np.flatnonzero(column))
                    for column in node.matrix.T
                ]
            case nodes.Reduction():
                return [self._translate_reduction(node)]
            case nodes.Conditional():
                return self._translate_conditional(node)
            case nodes.Gather():
                return list(map(self.translate(node.operand).__getitem__, node.indices))
            case nodes.Concatenation():
                return [*self.translate(part) for part in node.parts]
            case nodes.Variable():
                return self._query.add_step(node.name, self.translate(node.operand))
        raise TypeError(f"node has the unknown type {type(node).__name__}.")

    def _add_inputs(self, names: Sequence[str], expressions: Sequence[str]) -> list[str]:
        self.input_names += names
        return [self._query.add_input("input", expression) for expression in expressions]

    def _format_constant(self, value: float) -> str:
        return "NULL" if np.isnan(value) else self._constant_format.format(sql.format_double(value))

    def _translate_operand(self, node: Expression, width: int, min_precedence: int = 0) -> list[str]:
        """Broadcast `node` to `width`, and parenthesize it if its precedence is below `min_precedence`."""
        values = self.translate(node)
        if _get_precedence(node) < min_precedence:
            values = [f"({value})" for value in values]
        return values if len(values) == width else values * width

    def _translate_reduction(self, node: nodes.Reduction) -> str:
        if node.name == "sum":
            return sql.build_sum(self._translate_operand(node.operand, node.operand.width, PRECEDENCES["*"]))
        values = self.translate(node.operand)
        if node.name == "first_true":
            return sql.build_case((condition, str(index)) for index, condition in enumerate(values))
        while len(values) > sql.MAX_OPERANDS:  # A tree reduction keeps the query short.
            groups = batched(values, sql.MAX_OPERANDS, strict=False)
            values = self._query.add_step("maximum", list(map(sql.build_maximum, groups)))
        return sql.build_maximum(values)

    def _translate_conditional(self, node: nodes.Conditional) -> list[str]:
        cases = [zip(*(self._translate_operand(part, node.width) for part in case), strict=True) for case in node.cases]
        defaults = self._translate_operand(node.default, node.width)
        return list(map(sql.build_case, zip(*cases, strict=True), defaults, strict=True))


def _get_precedence(node: Expression) -> int:
    match node:
        case nodes.BinaryOperation():
            return PRECEDENCES[node.operator]
        case nodes.MatrixProduct() | nodes.Reduction(name="sum"):
            return PRECEDENCES["+"]
        case nodes.Gather():
            return _get_precedence(node.operand)
        case nodes.Concatenation():
            return min(map(_get_precedence, node.parts))
    return ATOM_PRECEDENCE
