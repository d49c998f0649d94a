"""The block types that make up a report. Every renderer handles all of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from discrim.core.runtime.findings import Finding


class CellType(Enum):
    TEXT = auto()
    INTEGER = auto()
    NUMBER = auto()
    RATE = auto()  # A fraction, displayed as a percentage.
    P_VALUE = auto()


class FigureSize(Enum):
    """(width, height) in points."""

    SHORT = (400, 220)
    HALF = (400, 290)
    THIRD = (290, 270)
    FULL = (820, 600)
    WIDE = (820, 280)


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    heading: str
    cell_type: CellType
    values: Sequence[Any]  # Strings for TEXT. Otherwise unrounded numbers, with NaN for a missing value.
    decimals: int | None = None  # For NUMBER. None means four significant digits.


@dataclass(frozen=True, slots=True, eq=False)
class ReportTable:
    key: str
    title: str
    note: str
    label_columns: list[Column]  # They identify the rows, and are repeated if the table is split.
    value_columns: list[Column]
    truncation_note: str = ""
    highlighted_row: int | None = None

    @property
    def columns(self) -> list[Column]:
        return self.label_columns + self.value_columns


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str
    lead_in: str = ""  # Emphasized text that precedes `text`.
    is_note: bool = False


@dataclass(frozen=True, slots=True)
class Metric:
    value: str
    label: str
    detail: str

    @property
    def text(self) -> str:
        return f"{self.value} {self.label} ({self.detail})"


@dataclass(frozen=True, slots=True)
class Headline:
    advice: str
    reasons: str
    metric: Metric  # The quantity by which the rules were judged.
    is_negative: bool


@dataclass(frozen=True, slots=True)
class Figure:
    plot: Callable[..., Any]  # Takes the keyword `ax`. If it raises InputError, the message replaces the figure.
    caption: str
    size: FigureSize = FigureSize.HALF


@dataclass(frozen=True, slots=True)
class Gallery:
    build_figures: Callable[[], list[Figure]]  # Deferred, so that formats without figures never import matplotlib.


type Block = Headline | Finding | Paragraph | ReportTable | Gallery


@dataclass(frozen=True, slots=True)
class Section:
    key: str
    title: str
    blocks: list[Block]

    @property
    def tables(self) -> list[ReportTable]:
        return [block for block in self.blocks if isinstance(block, ReportTable)]


@dataclass(frozen=True, slots=True)
class Report:
    title: str
    subtitle: str
    sections: list[Section]
    footer: str

    def iterate_sections(self, with_figures: bool) -> Iterator[Section]:
        """Yield the sections. Without figures, omit those that have only figures and notes on them."""
        for section in self.sections:
            is_figure_only = all(
                isinstance(block, Gallery) or (isinstance(block, Paragraph) and block.is_note)
                for block in section.blocks
            )
            if with_figures or not is_figure_only:
                yield section


def convert_to_paragraph(block: Headline | Finding | Paragraph) -> Paragraph:
    """Return the text of `block`, for formats that have no special layout for it."""
    match block:
        case Headline():
            return Paragraph(block.reasons, block.advice)
        case Finding():
            return Paragraph(block.text, f"{block.code.replace('_', ' ').capitalize()} ({block.severity}).")
        case Paragraph():
            return block
