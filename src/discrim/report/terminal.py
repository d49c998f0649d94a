"""The terminal summary of an analysis."""

import re
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from discrim.analysis.model_tables import TABLE_KEYS_BY_MODEL
from discrim.analysis.result import Analysis
from discrim.core.runtime.findings import Finding, escape_control_characters
from discrim.report.content.blocks import Block, Headline, Paragraph, ReportTable, Section, convert_to_paragraph
from discrim.report.content.cells import COLUMN_PADDING, split_table
from discrim.report.content.narrative import describe_classical_differences
from discrim.report.content.rule_details import build_coefficient_table
from discrim.report.content.sections import build_summary_sections, describe_size
from discrim.report.content.table_truncation import TERMINAL_LIMITS, TableBuilder
from discrim.report.labels import compute_text_width

MAX_PERCENTAGE_CLASSES = 3  # With more classes, the classification tables have only counts.
MAX_COLUMN_GROUPS, MAX_SPLIT_COLUMNS = 2, 12  # A table that exceeds both is not printed.
INDENT = 2
SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "dim"}
# The terminal leaves these tables to the documents, and prints all others.
DOCUMENT_ONLY_TABLES = {
    *("group_statistics", "univariate", "within_correlations", "class_spread", "box_m", "eigenvalues", "wilks"),
    *("manova", "raw_coefficients", "standardized_coefficients", "structure", "centroids", "distances"),
    *("classification_functions", "casewise", "fisher"),
    *(key for keys in TABLE_KEYS_BY_MODEL.values() for key in keys),  # The summary has the recommended rule's.
}
# The classical tables that the terminal prints, without their notes and the columns that match these patterns.
OMITTED_COLUMN_PATTERNS = {
    "normality": "count|.*_(chi2|df|z)",
    **dict.fromkeys(["classification", "leave_one_out"], "percent: .*"),
    **dict.fromkeys(["classification_summary", "pairwise", "stepwise"], ""),
}


def print_analysis(analysis: Analysis, console: Console) -> None:
    builder, dataset = TableBuilder.for_classical_tables(analysis, TERMINAL_LIMITS), analysis.dataset
    sections = build_summary_sections(analysis, builder)
    excluded_keys = DOCUMENT_ONLY_TABLES | {table.key for section in sections for table in section.tables}
    keys = [key for key in analysis.tables if key not in excluded_keys]
    rule_tables = [builder.build(key) for key in keys if key not in OMITTED_COLUMN_PATTERNS]
    description = f"{dataset.source or 'Table'}: {describe_size(analysis)} in {dataset.label!r}. {dataset.read_note}"
    sections.insert(2, Section("data", "Data", [Paragraph(description.strip())]))
    sections.append(Section("rule_tables", "Tables", [*rule_tables, build_coefficient_table(analysis, builder)]))
    blocks: list[Block] = [_build_brief_table(key, builder) for key in keys if key in OMITTED_COLUMN_PATTERNS]
    notes = [*filter(None, [analysis.validity]), *describe_classical_differences(analysis)]
    notes += ["These tables use only the complete rows."] * (dataset.incomplete_data is not None)
    if blocks and notes:
        blocks.insert(0, Paragraph(" ".join(notes)))
    advice = Paragraph("--html, --docx, --xlsx and --latex write all the tables, with their notes.", is_note=True)
    sections.append(Section("tables", "Classical tables", [*blocks, advice]))
    for index, section in enumerate(sections):
        console.line(int(index > 0))
        console.print(_escape_text(section.title, "bold"))
        for block in section.blocks:
            _print_block(console, block, section)


def _build_brief_table(key: str, builder: TableBuilder) -> ReportTable:
    table, frame, pattern = builder.tables.entries[key], builder.tables[key], OMITTED_COLUMN_PATTERNS[key]
    if key not in ("classification", "leave_one_out") or len(frame) > MAX_PERCENTAGE_CLASSES:
        frame = frame[[column for column in frame.columns if not re.fullmatch(pattern, column, re.DOTALL)]]
    return builder.convert(key, replace(table, frame=frame, note=""), "")


def _escape_text(value: Any, style: str = "") -> Text:
    """Return text with no Rich markup or terminal control characters."""
    return Text(escape_control_characters(str(value)), style)


def _print_text(console: Console, text: str, style: str = "", indent: int = INDENT) -> None:
    if text:
        console.print(Padding.indent(_escape_text(text, style), indent))


def _print_block(console: Console, block: Block, section: Section) -> None:
    match block:
        case Finding():
            _print_text(console, f"{block.severity}: {block.code}", SEVERITY_STYLES[block.severity])
            _print_text(console, block.text, indent=2 * INDENT)
        case Headline() | Paragraph():
            paragraph = convert_to_paragraph(block)
            _print_text(console, f"{paragraph.lead_in} {paragraph.text}".strip(), "dim" * paragraph.is_note)
        case ReportTable():
            if block.title != section.title:
                console.line(int(block is not section.blocks[0]))
                _print_text(console, block.title, "bold")
            _print_table(console, block)


def _print_table(console: Console, table: ReportTable) -> None:
    groups = split_table(table, console.width - INDENT, measure_text=compute_text_width)
    if len(groups) > MAX_COLUMN_GROUPS and len(table.columns) > MAX_SPLIT_COLUMNS:
        _print_text(console, "It is too wide for the terminal. The HTML report has it.", "dim")
        return
    for columns in groups:
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in columns:
            justify: Any = "left" if column.is_text else "right"
            grid.add_column(
                _escape_text(column.heading), justify=justify, overflow="fold", max_width=column.width - COLUMN_PADDING
            )
        for index, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
            grid.add_row(*map(_escape_text, row), style="bold" if index == table.highlighted_row else None)
        console.print(Padding.indent(grid, INDENT))
    _print_text(console, f"{table.note} {table.truncation_note}".strip(), "dim")
