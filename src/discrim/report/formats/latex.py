"""The report as one LaTeX document, without figures, for pdfLaTeX, LuaLaTeX and XeLaTeX."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from importlib.resources import files
from os import PathLike

from discrim.analysis.result import Analysis
from discrim.io.atomic import replace_atomically
from discrim.io.output_kinds import add_latex_checksum
from discrim.report.content.blocks import Block, Gallery, Headline, ReportTable, Section, convert_to_paragraph
from discrim.report.content.cells import COLUMN_PADDING, MAX_TEXT_WIDTH, FormattedColumn, split_table
from discrim.report.content.sections import build_report
from discrim.report.formats.latex_text import escape_cell, escape_latex
from discrim.report.labels import estimate_proportional_width

MAX_TABLE_WIDTH, MAX_LABEL_WIDTH = 116, 72  # In characters.
MAX_UNBROKEN_ROWS = 32
GREEK_SYMBOLS = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
GREEK_SYMBOLS += "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
MATH_SYMBOLS = {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx"} | {
    unicodedata.lookup(f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.replace('ambda', 'amda')}"): name
    for name in GREEK_SYMBOLS.split()
}


def write_latex(analysis: Analysis, path: str | PathLike[str]) -> None:
    report = build_report(analysis)
    lines = [rf"{{\raggedright\Large\bfseries {_escape_prose(report.title)}\par}}", escape_latex(report.subtitle), ""]
    for index, section in enumerate(report.iterate_sections(with_figures=False)):
        lines += [r"\tableofcontents"] * (index == 1)
        lines.append(rf"\section{{{_escape_prose(section.title)}}}")
        lines += [*_render_block(block, section) for block in section.blocks]
    body = "\n".join([*lines, _render_note(report.footer)])
    preamble = files("discrim.report").joinpath("templates/preamble.tex").read_text(encoding="utf-8")
    declarations = "".join(map(_declare_character, sorted(set(re.findall(r"[^\x00-\x7f]", body)))))
    document = f"{preamble}{declarations}\\begin{{document}}\n{body}\n\\end{{document}}\n"
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(add_latex_checksum(document.encode()))


def _declare_character(character: str) -> str:
    """Return the definition of what to print if no font has `character`: a math symbol, or its code point."""
    code = f"{ord(character):04X}"
    fallback = rf"\ensuremath{{\{MATH_SYMBOLS[character]}}}" if character in MATH_SYMBOLS else rf"\codepoint{{{code}}}"
    return f"\\declarecharacter{{{character}}}{{{code}}}{{{fallback}}}\n"


def _escape_prose(text: str) -> str:
    """Escape `text`, and allow line breaks within words that are too long for TeX to hyphenate."""
    parts = re.split(rf"(\S{{{MAX_TEXT_WIDTH}}})(?=\S)", text)
    return "".join(escape_latex(part) + r"\allowbreak{}" * (index % 2) for index, part in enumerate(parts))


def _render_note(text: str) -> str:
    return f"{{\\small {_escape_prose(text)}\\par}}\n" if text else ""


def _render_block(block: Block, section: Section) -> Iterator[str]:
    if isinstance(block, ReportTable):
        yield from _render_table(block, has_heading=block.title != section.title)
    elif not isinstance(block, Gallery):
        paragraph = convert_to_paragraph(block)
        lead_in = rf"\textbf{{{_escape_prose(paragraph.lead_in)}}} " * bool(paragraph.lead_in)
        text = lead_in + _escape_prose(paragraph.text)
        yield f"{{\\small {text}\\par}}\n" if paragraph.is_note else f"{text}\n"
        if isinstance(block, Headline):
            yield f"\\textbf{{{escape_latex(block.metric.text)}}}\n"


def _render_table(table: ReportTable, has_heading: bool) -> Iterator[str]:
    if has_heading:
        yield rf"\subsection{{{_escape_prose(table.title)}}}"
    for columns in split_table(table, MAX_TABLE_WIDTH, MAX_LABEL_WIDTH):
        is_long = len(columns[0].cells) > MAX_UNBROKEN_ROWS
        alignment = "".join("l" if column.is_text else "r" for column in columns)
        environment = "longtable" if is_long else "tabular"
        yield rf"{{\footnotesize\begin{{{environment}}}{'[l]' if is_long else '[t]'}{{{alignment}}}"
        headings = " & ".join(_wrap_cell(column.heading, column) for column in columns)
        yield rf"\toprule {headings} \\ \midrule" + r"\endhead" * is_long
        for index in range(len(columns[0].cells)):
            cells = [_render_cell(column, index) for column in columns]
            yield " & ".join(rf"\textbf{{{c}}}" if index == table.highlighted_row else c for c in cells) + r" \\"
        yield f"\\bottomrule\\end{{{environment}}}\\par}}\n"
    yield _render_note(f"{table.note} {table.truncation_note}".strip())


def _render_cell(column: FormattedColumn, index: int) -> str:
    cell = column.cells[index]
    return _wrap_cell(cell, column) if column.is_text else escape_cell(cell, is_text=False)


def _wrap_cell(text: str, column: FormattedColumn) -> str:
    """Escape `text`. If it is wider than `column`, stack its lines, which needs no package or column type."""
    if (fraction := (column.width - COLUMN_PADDING) / max(estimate_proportional_width(text), 1)) >= 1:
        return escape_latex(text)
    line_length = math.ceil(len(text) * fraction)
    lines = textwrap.wrap(text, line_length, break_long_words=column.width > MAX_TEXT_WIDTH, break_on_hyphens=False)
    stack = r"\\".join(map(escape_latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}{'l' if column.is_text else 'r'}@{{}}}}{stack}\end{{tabular}}"
