"""The report as an Excel workbook: a summary sheet, and one sheet of unrounded numbers for each table."""

import io
import math
import re
from os import PathLike
from typing import Any

import xlsxwriter

from discrim.analysis.result import Analysis
from discrim.io.atomic import replace_atomically
from discrim.io.output_kinds import add_archive_checksum
from discrim.report.content.blocks import CellType, Column, Gallery, Headline, Report, ReportTable, convert_to_paragraph
from discrim.report.content.cells import MAX_FIXED_POINT, format_cell, format_number
from discrim.report.content.columns import format_heading
from discrim.report.content.sections import build_report
from discrim.report.content.table_truncation import WORKBOOK_LIMITS
from discrim.report.labels import compute_text_width, escape_unprintable

SUMMARY_SHEET_NAME, MAX_SHEET_NAME_LENGTH = "Summary", 31
SUMMARY_WIDTH, MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH = 130, 9, 45  # In characters.
LINE_HEIGHT, MAX_ROW_HEIGHT = 15, 409  # In points.
HEADER_ROW, WIDTH_SAMPLE_ROWS, PRINTED_COLUMNS = 3, 1000, 14
NUMBER_FORMATS = {CellType.INTEGER: "0", CellType.P_VALUE: '[<0.001]"< .001";[>=0.9995]"> .999";.000'}


def write_excel(analysis: Analysis, path: str | PathLike[str]) -> None:
    report, buffer = build_report(analysis, WORKBOOK_LIMITS), io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        workbook.set_properties({"title": report.title, "author": "discrim"})
        WorkbookWriter(workbook).write_report(report)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(add_archive_checksum(buffer))


class WorkbookWriter:
    def __init__(self, workbook: Any) -> None:
        self.workbook = workbook
        self.formats: dict[frozendict[str, Any], Any] = {}
        self.summary = workbook.add_worksheet(SUMMARY_SHEET_NAME)
        self.summary_row = 0

    def write_report(self, report: Report) -> None:
        self.summary.hide_gridlines(2)
        self.summary.set_column(0, 0, SUMMARY_WIDTH)
        self.summary.fit_to_pages(1, 0)
        self._append_summary(report.title, bold=True, font_size=14)
        self._append_summary(report.subtitle)
        for section in report.iterate_sections(with_figures=False):
            self.summary_row += 1
            self._append_summary(section.title, bold=True, font_size=12, bottom=1)
            for block in section.blocks:
                if isinstance(block, ReportTable):
                    link = f"internal:'{self._write_table(block)}'!A1"
                    self.summary.write_url(self.summary_row, 0, link, string=escape_unprintable(block.title))
                    self.summary_row += 1
                elif not isinstance(block, Gallery):
                    paragraph = convert_to_paragraph(block)
                    self._append_summary(f"{paragraph.lead_in} {paragraph.text}".strip(), italic=paragraph.is_note)
                    if isinstance(block, Headline):
                        self._append_summary(block.metric.text, bold=True)
        self.summary_row += 1
        self._append_summary(report.footer, italic=True)

    def _get_format(self, **properties: Any) -> Any:
        if (key := frozendict(properties)) not in self.formats:
            self.formats[key] = self.workbook.add_format(properties)
        return self.formats[key]

    def _write_text(self, sheet: Any, row: int, column: int, text: str, **properties: Any) -> None:
        """Write a string cell. The quote prefix keeps text such as =1+1 from becoming a formula when it is edited."""
        cell_format = self._get_format(quote_prefix=text.startswith(("=", "+", "-", "@")), **properties)
        sheet.write_string(row, column, escape_unprintable(text), cell_format)

    def _append_summary(self, text: str, font_size: int = 11, **properties: Any) -> None:
        line_count = 1 + compute_text_width(text) * font_size // (11 * SUMMARY_WIDTH)
        self.summary.set_row(self.summary_row, min(LINE_HEIGHT * line_count * font_size / 11 + 4, MAX_ROW_HEIGHT))
        properties |= {"font_size": font_size, "text_wrap": True, "valign": "top"}
        self._write_text(self.summary, self.summary_row, 0, text, **properties)
        self.summary_row += 1

    def _write_table(self, table: ReportTable) -> str:
        """Write `table` to a new sheet, and return the sheet's name."""
        sheet = self.workbook.add_worksheet(self._choose_sheet_name(table.key))
        self._write_text(sheet, 0, 0, table.title, bold=True, font_size=12)
        self._write_text(sheet, 1, 0, f"{table.truncation_note} {table.note}".strip(), italic=True)
        sheet.set_landscape()
        sheet.fit_to_pages(math.ceil(len(table.columns) / PRINTED_COLUMNS), 0)
        sheet.freeze_panes(HEADER_ROW + 1, len(table.label_columns))
        for index, column in enumerate(table.columns):
            is_text = column.cell_type is CellType.TEXT
            properties = {"bold": True, "bottom": 1, "text_wrap": True, "align": "left" if is_text else "right"}
            self._write_text(sheet, HEADER_ROW, index, column.heading, **properties)
            texts = [*column.heading.split(), *(format_cell(v, column) for v in column.values[:WIDTH_SAMPLE_ROWS])]
            width = max([MIN_COLUMN_WIDTH, *map(compute_text_width, texts)]) + 3
            sheet.set_column(index, index, min(width, MAX_COLUMN_WIDTH))
            for row, value in enumerate(column.values, start=HEADER_ROW + 1):
                if is_text:
                    self._write_text(sheet, row, index, value)
                elif math.isfinite(value):
                    sheet.write_number(row, index, value, self._get_format(num_format=_choose_format(value, column)))
                elif math.isinf(value):
                    self._write_text(sheet, row, index, format_number(value), align="right")
        return str(sheet.name)

    def _choose_sheet_name(self, key: str) -> str:
        """Return a name that Excel accepts, and that differs from the others even if case is ignored."""
        base_name = re.sub(r"[^\w ()-]", " ", format_heading(key)).strip() or "Table"
        used_names = {"history", *(sheet.name.casefold() for sheet in self.workbook.worksheets())}
        suffixes = ("" if number == 1 else f" {number}" for number in range(1, len(used_names) + 2))
        names = (base_name[: MAX_SHEET_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
        return next(name for name in names if name.casefold() not in used_names)


def _choose_format(value: float, column: Column) -> str:
    """Return the number format that displays the digits of `format_cell`."""
    if column.cell_type in NUMBER_FORMATS:
        return NUMBER_FORMATS[column.cell_type]
    if column.cell_type is CellType.RATE:
        return "0.0%" if value == 0 or value >= 0.001 else "0.000%"
    exponent = math.floor(math.log10(abs(value))) if value else 3
    if abs(value) >= MAX_FIXED_POINT or (column.decimals is None and exponent < -4):
        return "0.000E+00"
    return f"#,##0.{'0' * (column.decimals or 3 - exponent)}".rstrip(".")
