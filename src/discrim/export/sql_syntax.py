"""Builders for the SQL that SQLite and DuckDB have in common: identifiers, literals, sums and subqueries."""

import re
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

from discrim.core.runtime.errors import InputError

MAX_SELECTED_COLUMNS = 2000  # SQLite's limit on the columns of a result.
MAX_OPERANDS = 16  # Longer operator chains are parenthesized to limit the depth of the expression tree.
# Without an OFFSET, SQLite flattens a subquery and duplicates its expressions at every reference.
OPTIMIZATION_FENCE = f"LIMIT {2**62 - 1} OFFSET 0"
ALIAS_PATTERN = re.compile(r"\b[a-z_]+[0-9]+_[0-9]+\b")


def quote_identifier(name: str) -> str:
    if not name:
        raise InputError("A table or column name in SQL must not be empty.")
    return quote_string(name, '"')


def qualify_name(name: str) -> str:
    """SQLite treats an unknown unqualified identifier as a string literal, and raises no error."""
    return f"source.{quote_identifier(name)}"


def quote_string(value: str, quote: str = "'") -> str:
    if "\0" in value:
        raise InputError(f"SQL cannot represent the NUL character in {value!r}.")
    return quote + value.replace(quote, 2 * quote) + quote


def format_double(value: float) -> str:
    """Return a literal with an exponent, without which it would be parsed as an integer or a decimal."""
    digits = repr(float(value))
    return digits if "e" in digits else f"{digits}e0"


def format_literal(value: Any) -> str:
    if isinstance(value, int):
        return str(value).upper()  # Includes TRUE and FALSE.
    return format_double(value) if isinstance(value, float) else quote_string(str(value))


def build_sum(terms: Iterable[str]) -> str:
    operands = list(terms)
    while len(operands) > MAX_OPERANDS:
        operands = [f"({' + '.join(group)})" for group in batched(operands, MAX_OPERANDS, strict=False)]
    return " + ".join(operands) or "0e0"


def build_case(cases: Iterable[tuple[str, str]], default: str = "NULL", operand: str = "") -> str:
    """Return a CASE expression of (condition, value) pairs, or of (value of `operand`, value) pairs."""
    clauses = [f"WHEN {condition} THEN {value}" for condition, value in cases]
    return " ".join(filter(None, ["CASE", operand, *clauses, "" if default == "NULL" else f"ELSE {default}", "END"]))


def build_maximum(values: Sequence[str]) -> str:
    """Return an expression for the largest of `values`. No portable function exists."""
    conditions = (" AND ".join(f"{a} >= {b}" for b in values[i + 1 :]) or "TRUE" for i, a in enumerate(values))
    return build_case(zip(conditions, values, strict=True))


class QueryBuilder:
    """Builds a chain of common table expressions. Only the first one refers to the table's column names.

    Nested subqueries would overflow the parser stack of SQLite 3.40 at a depth of about 16.
    """

    def __init__(self, table: str) -> None:
        self._table = table
        self._steps: list[dict[str, str]] = [{}]  # The expression of each new column, by alias.

    def add_input(self, name: str, expression: str) -> str:
        """Add an expression of the table's columns to the first step, and return its alias."""
        alias = f"{name}0_{len(self._steps[0])}"
        self._steps[0][alias] = expression
        return alias

    def add_step(self, name: str, expressions: Sequence[str]) -> list[str]:
        """Add a step that computes `expressions` of any earlier aliases, and return their aliases."""
        self._steps.append({f"{name}{len(self._steps)}_{index}": value for index, value in enumerate(expressions)})
        return list(self._steps[-1])

    def build_select(self, columns: dict[str, str]) -> str:
        """Return the whole statement. The steps are in a subquery, so that it can be used wherever a SELECT can."""
        prefix = "step"
        while prefix in self._table.lower():  # A step with the table's name would shadow it.
            prefix += "_"
        source, definitions = f"{self._table} AS source", []
        for index, (step, passthrough) in enumerate(zip(self._steps, self._find_passthrough(columns), strict=True)):
            definitions.append(
                f"{prefix}{index} AS (\n{_format_select(step, passthrough, source)}\n{OPTIMIZATION_FENCE})"
            )
            source = f"{prefix}{index}"
        return _format_select(columns, [], f"(\nWITH {',\n'.join(definitions)}\nSELECT * FROM {source}) AS steps")

    def _find_passthrough(self, outputs: dict[str, str]) -> list[list[str]]:
        """Return, for each step, the aliases of earlier steps that a later step or `outputs` refers to."""
        last_uses: dict[str, int] = {}
        for index, step in enumerate([*self._steps[1:], outputs], start=1):
            last_uses |= dict.fromkeys(ALIAS_PATTERN.findall(" ".join(step.values())), index)
        passthrough: list[list[str]] = [[]]
        for index, step in enumerate(self._steps[:-1], start=1):
            passthrough.append([alias for alias in [*passthrough[-1], *step] if last_uses.get(alias, 0) > index])
        return passthrough


def _format_select(columns: dict[str, str], passthrough: Sequence[str], source: str) -> str:
    if (column_count := len(columns) + len(passthrough)) > MAX_SELECTED_COLUMNS:
        raise InputError(
            f"The query would select {column_count:,} columns at once, and SQLite allows "
            f"{MAX_SELECTED_COLUMNS:,}. Pass fewer columns in keep, or use discrim predict."
        )
    lines = [", ".join(passthrough)] if passthrough else []
    lines += [f"{expression} AS {alias}" for alias, expression in columns.items()]
    return f"SELECT\n  {',\n  '.join(lines)}\nFROM {source}"
