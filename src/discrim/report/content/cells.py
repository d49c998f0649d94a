"""Formatting of typed cells as text, and the splitting of a table that is wider than the page."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from discrim.core.runtime.number_formatting import format_p_value, format_percent
from discrim.report.content.blocks import CellType, Column, ReportTable
from discrim.report.labels import estimate_proportional_width, truncate_label

MISSING_CELL = "\N{EN DASH}"
MAX_FIXED_POINT = 1e9  # Larger magnitudes use scientific notation.
COLUMN_PADDING, MAX_UNWRAPPED_HEADING_WIDTH, MAX_TEXT_WIDTH = 2, 11, 28  # In characters. Longer text wraps.

type TextMeasure = Callable[[str], float]


@dataclass(frozen=True, slots=True)
class FormattedColumn:
    heading: str
    cells: list[str]
    is_text: bool
    width: int  # In characters, including the padding.


def format_number(value: Any, trailing_zeros: bool = False) -> str:
    """Format to four significant digits or, for magnitudes from 1,000 to 1e9, as an integer."""
    if math.isnan(value):
        return MISSING_CELL
    if abs(value) < MAX_FIXED_POINT and (abs(value) >= 999.95 or value == 0):
        return f"{round(value):,}"
    return format(value, "#.4g" if trailing_zeros else ".4g").replace("inf", "∞")


def format_apa_p_value(p: float) -> str:
    """Format as "p = .012", "p < .001" or "p > .999"."""
    return format_p_value(p, decimals=3).replace("0.", ".").replace("= 1.000", "> .999")


def format_cell(value: Any, column: Column) -> str:
    if column.cell_type is CellType.TEXT:
        return str(value)
    if not math.isfinite(value):
        return format_number(value)
    match column.cell_type:
        case CellType.P_VALUE:
            return format_apa_p_value(value).removeprefix("p ").removeprefix("= ")  # The heading says "p".
        case CellType.RATE:
            return format_percent(value)
        case CellType.INTEGER:
            return f"{value:z,.0f}"
    if column.decimals is None or abs(value) >= MAX_FIXED_POINT:
        return format_number(value, trailing_zeros=True)
    return f"{value:z,.{column.decimals}f}"


def split_table(
    table: ReportTable,
    max_width: int,
    max_label_width: int = 40,
    measure_text: TextMeasure = estimate_proportional_width,
) -> list[list[FormattedColumn]]:
    """Return groups of columns of similar width that fit in `max_width` characters. Each starts with the row labels.

    Names longer than `max_label_width` lose their middle.
    """
    labels = [_format_column(column, max_label_width, measure_text) for column in table.label_columns]
    columns = [_format_column(column, max_label_width, measure_text) for column in table.value_columns]
    available_width = max(max_width - sum(column.width for column in labels), 1)
    group_count = len(_pack_columns(columns, available_width))
    width = min(sum(column.width for column in columns) // group_count, available_width)
    while len(groups := _pack_columns(columns, width)) > group_count:  # The least width that needs no extra group.
        width += 1
    return [labels + group for group in groups]


def _pack_columns(columns: list[FormattedColumn], max_width: int) -> list[list[FormattedColumn]]:
    groups, width = [list[FormattedColumn]()], 0
    for column in columns:
        if groups[-1] and width + column.width > max_width:
            groups.append([])
            width = 0
        groups[-1].append(column)
        width += column.width
    return groups


def _format_column(column: Column, max_label_width: int, measure_text: TextMeasure) -> FormattedColumn:
    heading, is_text = truncate_label(column.heading, max_label_width), column.cell_type is CellType.TEXT
    cells = [format_cell(value, column) for value in column.values]
    if is_text:
        cells = [truncate_label(cell, max_label_width) for cell in cells]
    cell_width = max(map(measure_text, cells if is_text else [max(cells, key=len, default="")]), default=0)
    if (heading_width := measure_text(heading)) > MAX_UNWRAPPED_HEADING_WIDTH:
        heading_width = max([heading_width / 2 + 1, *map(measure_text, heading.split())])
    width = min(math.ceil(max(cell_width, heading_width, 1)), MAX_TEXT_WIDTH)
    return FormattedColumn(heading, cells, is_text, width + COLUMN_PADDING)
