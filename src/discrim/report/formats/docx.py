"""The report as a Word document, with its figures."""

import io
from datetime import UTC, datetime
from os import PathLike
from typing import Any
from xml.sax.saxutils import escape

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches, Mm, Pt, RGBColor

from discrim.analysis.result import Analysis
from discrim.io.atomic import replace_atomically
from discrim.io.output_kinds import add_archive_checksum
from discrim.report.content.blocks import Block, Gallery, Headline, Report, ReportTable, Section, convert_to_paragraph
from discrim.report.content.cells import FormattedColumn, split_table
from discrim.report.content.sections import build_report
from discrim.report.formats.images import WIDTH_INCHES, find_font_families, render_image
from discrim.report.labels import escape_unprintable

PAGE_SIZE, PAGE_MARGIN = (Mm(210), Mm(297)), Mm(20)
MAX_TABLE_WIDTH, MAX_LABEL_WIDTH, CHARACTER_TWIPS = 108, 72, 89  # A twip is a twentieth of a point.
MAX_UNBROKEN_ROWS = 32
RULE = 'w:val="single" w:sz="6" w:space="0" w:color="000000"'
NAMESPACE = nsdecls("w")
# The font size, the space before and the space after, in points.
PARAGRAPH_STYLES = {
    "Normal": (10, 0, 6),
    "Title": (18, 0, 6),
    "Heading 1": (13, 16, 4),
    "Caption": (9.5, 10, 3),
    "Note": (8.5, 3, 6),
    "Table Text": (8, 1, 1),
    "Contents": (9.5, 0, 0),
}


def write_docx(analysis: Analysis, path: str | PathLike[str]) -> None:
    names = analysis.sample.rows.names
    writer = DocumentWriter(find_font_families([*analysis.sample.classes, *([] if names is None else names)]))
    writer.write_report(build_report(analysis))
    writer.document.save(buffer := io.BytesIO())
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(add_archive_checksum(buffer))


class DocumentWriter:
    def __init__(self, font_families: list[str]) -> None:
        self.document: Any = docx.Document()
        self.font_families = font_families
        self.figure_count = self.bookmark_count = 0
        self.table_numbers: dict[str, int] = {}
        page, styles = self.document.sections[0], self.document.styles
        page.page_width, page.page_height = PAGE_SIZE
        page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = PAGE_MARGIN
        for name, (size, space_before, space_after) in PARAGRAPH_STYLES.items():
            if name not in styles:
                styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
            font, layout = styles[name].font, styles[name].paragraph_format
            font.name, font.size, font.color.rgb = "Calibri", Pt(size), RGBColor(0, 0, 0)
            layout.space_before, layout.space_after, layout.line_spacing = Pt(space_before), Pt(space_after), 1.0

    def write_report(self, report: Report) -> None:
        properties = self.document.core_properties
        properties.title, properties.author, properties.comments = report.title, "discrim", ""
        properties.created = properties.modified = datetime.now(UTC)
        tables = [*section.tables for section in report.sections]
        self.table_numbers = {table.key: number for number, table in enumerate(tables, start=1)}
        self._add_paragraph(report.title, "Title")
        self._add_paragraph(report.subtitle, "Note")
        for index, section in enumerate(report.sections):
            if index == 1:
                self._write_contents(report.sections[1:])
            self._add_bookmark(self._add_paragraph(section.title, "Heading 1"), section.key)
            for block in section.blocks:
                self._write_block(block)
        self._add_paragraph(report.footer, "Note")
        footer = self.document.sections[0].footer.paragraphs[0]
        footer._p.append(parse_xml(f'<w:fldSimple {NAMESPACE} w:instr="PAGE">{_format_run("1")}</w:fldSimple>'))

    def _add_paragraph(self, text: str, style: str | None = None, lead_in: str = "") -> Any:
        paragraph = self.document.add_paragraph(style=style)
        if lead_in:
            paragraph.add_run(escape_unprintable(lead_in) + " " * bool(text)).bold = True
        paragraph.add_run(escape_unprintable(text))
        return paragraph

    def _add_bookmark(self, paragraph: Any, name: str) -> None:
        self.bookmark_count += 1
        attributes = f'{NAMESPACE} w:id="{self.bookmark_count}"'
        paragraph._p.append(parse_xml(f'<w:bookmarkStart {attributes} w:name="{name}"/>'))
        paragraph._p.append(parse_xml(f"<w:bookmarkEnd {attributes}/>"))

    def _write_contents(self, sections: list[Section]) -> None:
        """Write links, which unlike a TOC field need no update when the file is opened."""
        self._add_paragraph("Contents", "Heading 1")
        for section in sections:
            links = [(section.title, section.key, 0)]
            links += [(self._get_caption(table), self._get_anchor(table), 6) for table in section.tables]
            for text, anchor, indent in links:
                paragraph = self._add_paragraph("", "Contents")
                paragraph.paragraph_format.left_indent = Mm(indent)
                run = _format_run(text, is_bold=not indent)
                paragraph._p.append(parse_xml(f'<w:hyperlink {NAMESPACE} w:anchor="{anchor}">{run}</w:hyperlink>'))

    def _get_caption(self, table: ReportTable) -> str:
        return f"Table {self.table_numbers[table.key]}. {table.title}"

    def _get_anchor(self, table: ReportTable) -> str:
        return f"table_{self.table_numbers[table.key]}"

    def _write_block(self, block: Block) -> None:
        if isinstance(block, ReportTable):
            self._write_table(block)
        elif isinstance(block, Gallery):
            self._write_gallery(block)
        else:
            paragraph = convert_to_paragraph(block)
            self._add_paragraph(paragraph.text, "Note" if paragraph.is_note else None, paragraph.lead_in)
            if isinstance(block, Headline):
                self._add_paragraph("", lead_in=block.metric.text)

    def _write_gallery(self, gallery: Gallery) -> None:
        for figure in gallery.build_figures():
            if (image := render_image(figure, self.font_families)).png is None:
                self._add_paragraph(image.caption, "Note", f"{image.title}.")
                continue
            self.figure_count += 1
            caption = self._add_paragraph(f"Figure {self.figure_count}. {image.title}", "Caption")
            picture = self.document.add_picture(io.BytesIO(image.png), width=Inches(WIDTH_INCHES))
            picture._inline.docPr.set("descr", escape_unprintable(image.title))
            for paragraph in (caption, self.document.paragraphs[-1]):
                paragraph.paragraph_format.keep_with_next = True
            self._add_paragraph(image.caption, "Note")

    def _write_table(self, table: ReportTable) -> None:
        caption = self._add_paragraph(self._get_caption(table), "Caption")
        caption.paragraph_format.keep_with_next = True
        self._add_bookmark(caption, self._get_anchor(table))
        groups = split_table(table, MAX_TABLE_WIDTH, MAX_LABEL_WIDTH)
        for columns in groups:
            # A paragraph must separate two tables, or Word merges them.
            text = f"{table.note} {table.truncation_note}".strip() if columns is groups[-1] else "(continued)"
            self._add_paragraph(text, "Note")._p.addprevious(parse_xml(_format_table(columns, table.highlighted_row)))


def _format_run(text: str, is_bold: bool = False) -> str:
    properties = "<w:rPr><w:b/></w:rPr>" * is_bold
    return f'<w:r>{properties}<w:t xml:space="preserve">{escape(escape_unprintable(text))}</w:t></w:r>'


def _format_table(columns: list[FormattedColumn], highlighted_row: int | None) -> str:
    """Return the XML of a table. Filling cells through python-docx takes time quadratic in their number."""
    widths = [column.width * CHARACTER_TWIPS for column in columns]
    row_count = len(columns[0].cells)

    def format_row(texts: list[str], is_header: bool, is_bold: bool) -> str:
        borders = f'<w:tcBorders><w:bottom {RULE}/></w:tcBorders><w:vAlign w:val="bottom"/>' * is_header
        keep_with_next = "<w:keepNext/>" * (is_header or row_count <= MAX_UNBROKEN_ROWS)
        cells = "".join(
            f'<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/>{borders}</w:tcPr>'
            f'<w:p><w:pPr><w:pStyle w:val="TableText"/>{keep_with_next}'
            f'<w:jc w:val="{"left" if column.is_text else "right"}"/></w:pPr>{_format_run(text, is_bold)}</w:p></w:tc>'
            for text, column, width in zip(texts, columns, widths, strict=True)
        )
        return f"<w:tr><w:trPr><w:cantSplit/>{'<w:tblHeader/>' * is_header}</w:trPr>{cells}</w:tr>"

    rows = format_row([column.heading for column in columns], True, True) + "".join(
        format_row([column.cells[index] for column in columns], False, index == highlighted_row)
        for index in range(row_count)
    )
    grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in widths)
    return (
        f'<w:tbl {NAMESPACE}><w:tblPr><w:tblW w:w="{sum(widths)}" w:type="dxa"/>'
        f'<w:tblBorders><w:top {RULE}/><w:bottom {RULE}/></w:tblBorders><w:tblLayout w:type="fixed"/>'
        '<w:tblCellMar><w:left w:w="50" w:type="dxa"/><w:right w:w="50" w:type="dxa"/></w:tblCellMar>'
        f"</w:tblPr><w:tblGrid>{grid}</w:tblGrid>{rows}</w:tbl>"
    )
