"""Escaping of text and table cells for LaTeX."""

import re
import unicodedata
from typing import Any

import pandas as pd

from discrim.report.content.blocks import CellType, Column
from discrim.report.content.cells import format_cell
from discrim.report.content.columns import build_label_columns, build_value_columns, find_name_keys
from discrim.report.labels import escape_unprintable

# These need no package, and work in every font encoding.
REPLACEMENTS = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # After a row's end, [ and * would be arguments of \\.
    "]": "{]}",
    "*": "{*}",
    "\N{EN DASH}": r"\textendash{}",
    "…": r"\dots{}",
    "∞": r"$\infty$",
}
TRANSLATION_TABLE = str.maketrans(REPLACEMENTS)


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints `text` literally."""
    text = unicodedata.normalize("NFC", escape_unprintable(text)).translate(TRANSLATION_TABLE)
    text = re.sub(r"(?<![^\s(])'(?=\S.*')", "`", text)  # An opening quotation mark.
    return re.sub(r"([-,'])(?=\1)", r"\1{}", text)  # Prevents ligatures.


def escape_cell(cell: str, is_text: bool) -> str:
    """Escape a formatted cell. A number gets a minus sign in place of a hyphen."""
    return escape_latex(cell) if is_text else re.sub("^-", "$-$", escape_latex(cell))


def format_frame_for_latex(frame: pd.DataFrame, options: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a frame of escaped text, and the `options` of `DataFrame.to_latex` that remain to be applied."""
    options, names = dict(options), find_name_keys(frame)
    if (selected := options.pop("columns", None)) is not None:
        frame = frame[list(selected)]
    float_format, missing_text = options.pop("float_format", None), options.pop("na_rep", None)

    def format_value(value: Any, column: Column) -> str:
        if missing_text is not None and pd.isna(value):
            return str(missing_text)
        if float_format is not None and column.cell_type in (CellType.NUMBER, CellType.RATE) and not pd.isna(value):
            return str(float_format(value) if callable(float_format) else float_format % value)
        return escape_cell(format_cell(value, column), column.cell_type is CellType.TEXT)

    columns = build_label_columns(frame) * bool(options.get("index", True))
    label_count = len(columns)
    columns += build_value_columns(frame, names)
    headings = [escape_latex(column.heading) for column in columns]
    if pd.api.types.is_list_like(options.get("header")):
        headings[label_count:] = options.pop("header")
    rows = zip(*([format_value(value, column) for value in column.values] for column in columns), strict=True)
    alignment = "".join("l" if column.cell_type is CellType.TEXT else "r" for column in columns)
    return pd.DataFrame(rows, columns=headings), {
        "column_format": alignment,
        **options,
        "index": False,
        "escape": False,
    }
