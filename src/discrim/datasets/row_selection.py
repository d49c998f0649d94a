"""Validation of row conditions, and the division of a table into training rows and test rows."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_labels
from discrim.io.options import Condition, ReadOptions, parse_conditions
from discrim.io.source import Source, is_non_workbook_file, open_source

MAX_LISTED_VALUES = 1000


@dataclass(frozen=True, slots=True, eq=False)
class HoldoutTable:
    """The source of the test rows."""

    data: Any
    options: ReadOptions  # Those of the training table, with the test sheet.
    conditions: list[Condition]  # From --test-where.
    is_training_table: bool = False

    @classmethod
    def from_arguments(
        cls, data: Any, options: ReadOptions, test: Any, test_where: Any, test_sheet: Any
    ) -> HoldoutTable | None:
        """Interpret the arguments of `analyze`. Without `test`, the test rows are in `data`."""
        conditions = parse_conditions(test_where, "--test-where")
        if test is None and test_sheet is None and not conditions:
            return None
        if test is None and _is_path(data) and (data == "-" or (Path(data).exists() and Path(data).is_fifo())):
            raise InputError("--test-where and --test-sheet read the table twice, so they need a file, not a pipe.")
        test = data if test is None else test
        if test_sheet is not None and not _is_path(test):
            raise InputError(f"test_sheet={test_sheet!r} needs a workbook, got an in-memory table.")
        if test_sheet is not None and is_non_workbook_file(test):
            raise InputError(f"--test-sheet {test_sheet!r} needs a workbook, got {str(test)!r}.")
        is_same_data = test is data or (
            _is_path(test) and _is_path(data) and Path(test).resolve() == Path(data).resolve()
        )
        sheet = options.sheet if test_sheet is None else str(test_sheet)
        is_same_sheet = str(sheet) == str(options.sheet)
        return cls(test, replace(options, sheet=sheet), conditions, is_same_data and is_same_sheet)

    def open(self) -> Source:
        """Open the table without the options that name columns, which `select_rows` applies where it has them."""
        return open_source(self.data, replace(self.options, where=None, na=self.options.global_na))

    def select_rows(self, source: Source) -> list[Finding]:
        """Apply --test-where, and the --where conditions on other columns that any test row can satisfy.

        Return a finding for each condition that none can.
        """
        selection = source.selection
        source.add_missing_codes(self.options.column_missing_markers)
        conditions = selection.resolve_conditions(self.conditions)
        require_condition_values([source], conditions, "--test-where")
        overridden_columns, findings = {condition.column for condition in conditions}, []
        for condition in parse_conditions(self.options.where, "--where"):
            reason = f"the test table has no column {condition.column!r}"
            if source.has_column(condition.column):
                (resolved,) = selection.resolve_conditions([condition])
                if resolved.column in overridden_columns:
                    continue
                if _matches_any_row(source, resolved):
                    conditions.append(resolved)
                    continue
                reason = "no row of the test table satisfies it"
            text = f"--where {condition} was not applied to the test rows, because {reason}. --test-where selects them."
            findings.append(Finding("rows_dropped", "info", text))
        selection.conditions = conditions
        require_selected_rows([source])
        return findings


def require_condition_values(sources: Sequence[Source], conditions: Iterable[Condition], option: str) -> None:
    """Raise InputError for a value that occurs in no source, since a typo would otherwise lose rows silently."""
    for condition in conditions:
        unseen_values, seen_values = list(condition.values), dict[str, None]()
        for source in sources:
            column = source.find_column(condition.column)
            for chunk in source.read_all_rows([], [column]) if unseen_values else ():
                cells = chunk.texts[column].unique()
                unseen_values = [
                    v for v in unseen_values if not source.selection.match_values(column, cells, [v]).any()
                ]
                if not unseen_values:
                    break
                if len(seen_values) < MAX_LISTED_VALUES:
                    seen_values |= dict.fromkeys(cells.dropna())
        if unseen_values:
            raise InputError(
                f"{option} names {unseen_values[0]!r}, which does not occur in column {condition.column!r}. "
                f"Its values are {format_labels(list(seen_values))}."
            )


def require_selected_rows(sources: Sequence[Source]) -> None:
    """Raise InputError if the conditions leave no row in any source."""
    selection = sources[0].selection
    if selection.filters_rows and not any(chunk for source in sources for chunk in source.read_chunks([], [], True)):
        message = f"{sources[0].display_name} has no row"
        if selection.conditions:
            message += f" that satisfies {_format_conditions(selection.conditions)}"
        if selection.exclusion:
            message += f" besides the test rows, where {_format_conditions(selection.exclusion)}"
        raise InputError(f"{message}.")


def validate_selection(sources: Sequence[Source], holdout: HoldoutTable | None = None) -> None:
    """Check --where against `sources`, exclude the test rows from them, and record both in their notes."""
    require_condition_values(sources, sources[0].selection.conditions, "--where")
    if holdout is not None and holdout.is_training_table:
        for source in sources:
            source.selection.exclusion = source.selection.resolve_conditions(holdout.conditions)
            require_condition_values([source], source.selection.exclusion, "--test-where")
    require_selected_rows(sources)
    for source in sources:
        if conditions := source.selection.conditions:
            source.notes.append(f"read only the rows where {_format_conditions(conditions)}")
        if conditions := source.selection.exclusion:
            source.notes.append(f"held out the rows where {_format_conditions(conditions)}")


def _format_conditions(conditions: Iterable[Condition]) -> str:
    return " and ".join(map(str, conditions))


def _matches_any_row(source: Source, condition: Condition) -> bool:
    column, match_values = condition.column, source.selection.match_values
    masks = (
        match_values(column, chunk.texts[column], condition.values) for chunk in source.read_all_rows([], [column])
    )
    return any((mask != condition.is_negated).any() for mask in masks)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)
