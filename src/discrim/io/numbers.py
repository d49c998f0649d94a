"""Parsing of localized numbers: decimal marks, thousands separators and missing-value markers."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from discrim.core.runtime.arrays import Array, BoolArray, FloatArray
from discrim.io.options import ReadOptions

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#NULL!", "#REF!", "#NAME?")
NULL_LITERALS = ("NA", "NaN", "-NaN", "-nan(ind)", "<NA>", "NULL", "None")
MISSING_MARKERS = frozenset(map(str.lower, ("", "N/A", ".", "?", "-", *NULL_LITERALS, *SPREADSHEET_ERRORS)))
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
TYPED_NUMBERS = (float, int, Decimal, np.floating, np.integer, np.bool_)
MIN_THOUSANDS_VOTES = 3
OPPOSITE_MARK = {".": ",", ",": "."}
ASCII_EQUIVALENTS = str.maketrans("\u2212\u2019\u00a0\u202f\u2009", "-'   ")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
INFINITY_PATTERN = re.compile(r"(?ai)[-+]?inf(inity)?")


def _build_number_pattern(decimal: str, thousands: str) -> str:
    """Accept `thousands` only between complete digit groups, so that 1,5 is never parsed as 15."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{2}})*(?:[{thousands}][0-9]{{3}})+"
    mantissa = rf"(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return rf"[-+]?(?:{mantissa})(?:[eE][-+]?[0-9]+)?"


DECIMAL_POINT_PATTERN = re.compile(_build_number_pattern(".", ", '"))
DECIMAL_COMMA_PATTERN = re.compile(_build_number_pattern(",", ". '"))


def looks_numeric(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    cell = _normalize_cell(cell)
    return bool(DECIMAL_POINT_PATTERN.fullmatch(cell) or DECIMAL_COMMA_PATTERN.fullmatch(cell))


def is_missing_marker(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKERS


def is_boolean_column(cells: Iterable[str]) -> bool:
    values = (cell.strip().lower() for cell in cells if not is_missing_marker(cell))
    return next(values, None) in BOOLEAN_DIGITS and all(value in BOOLEAN_DIGITS for value in values)


def convert_boolean_to_digit(cell: Any) -> Any:
    return BOOLEAN_DIGITS.get(str(cell).strip().lower(), cell)


@dataclass(frozen=True, slots=True)
class NumberFormat:
    decimal: str = "."
    thousands: str = " '"  # Any of these characters.
    missing_words: frozenset[str] = frozenset()  # The values of --na.
    ambiguous_cells: Mapping[str, str] = field(default_factory=dict)  # By column name: an example, such as 1,234.
    note: str = ""

    @classmethod
    def from_options(cls, options: ReadOptions) -> NumberFormat:
        decimal = options.decimal or OPPOSITE_MARK.get(options.thousands or "", ".")
        implied_thousands = OPPOSITE_MARK[decimal] if options.decimal else ""
        return cls(decimal, options.thousands or f"{implied_thousands} '", options.missing_markers)

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        """The numeric missing-value codes: `missing_words` parsed in this format, or with a decimal point."""
        if not (markers := sorted(self.missing_words)):
            return ()
        local_codes, point_codes = self.parse_cells(markers)[0], NumberFormat().parse_cells(markers)[0]
        codes = np.r_[local_codes, point_codes[np.isnan(local_codes) | (point_codes % 1 > 0)]].tolist()
        codes += [float(marker) for marker in markers if INFINITY_PATTERN.fullmatch(marker)]
        with np.errstate(over="ignore"):
            float32_codes = np.array(codes, dtype=np.float32).tolist()
        # Also match a code's float32 rounding, unless that has at most 9 digits and so could be a real value.
        codes += [code for code in float32_codes if float(f"{code:.9g}") != code]
        return tuple(sorted({code for code in codes if not np.isnan(code)}))

    def parse_cells(self, cells: Any) -> tuple[FloatArray, Array]:
        """Return the values (NaN for a non-number), and a mask of the cells that are neither numbers nor missing."""
        objects = pd.Series(cells, dtype=object, copy=False)
        if pd.api.types.infer_dtype(objects) != "string":
            is_typed = np.array([isinstance(cell, TYPED_NUMBERS) for cell in objects], dtype=bool)
            if is_typed.any():  # The decimal and thousands marks apply only to text.
                values, is_invalid = self.parse_cells(objects.mask(is_typed, ""))
                values[is_typed] = objects[is_typed].to_numpy().astype(np.float64)
                return values, is_invalid
            objects = objects.astype("str")
        text = pa.array(objects, pa.large_string()).fill_null("")
        # Arrow converts the plain numbers directly, several times faster than the general path.
        is_plain = pc.match_substring_regex(text, rf"^-?[0-9]+(?:[{self.decimal}][0-9]+)?$")
        digits = text.filter(is_plain)
        digits = digits if self.decimal == "." else pc.replace_substring(digits, self.decimal, ".")
        values, is_invalid = np.empty(len(text)), np.zeros(len(text), dtype=bool)
        is_other = ~is_plain.to_numpy(zero_copy_only=False)
        values[~is_other] = digits.cast(pa.float64()).to_numpy()
        if is_other.any():
            values[is_other], is_invalid[is_other] = self._parse_text(pd.Series(text.filter(is_other), dtype="str"))
        return values, is_invalid

    def parse_frame(self, frame: pd.DataFrame) -> tuple[FloatArray, Array]:
        """Apply `parse_cells` to a table. Columns with a numeric dtype need no parsing."""
        is_numeric = find_numeric_dtypes(frame)
        is_invalid = np.zeros(frame.shape, dtype=bool)
        if is_numeric.all():
            return frame.to_numpy(dtype=np.float64), is_invalid
        matrix = np.empty(frame.shape, order="F")
        matrix[:, is_numeric] = frame.loc[:, is_numeric].to_numpy(dtype=np.float64)
        cells = frame.loc[:, ~is_numeric].to_numpy(dtype=object)
        parsed = self.parse_cells(cells.ravel())
        matrix[:, ~is_numeric], is_invalid[:, ~is_numeric] = (array.reshape(cells.shape) for array in parsed)
        return matrix, is_invalid

    def _parse_text(self, text: pd.Series) -> tuple[FloatArray, Array]:
        if not text.str.isascii().all():
            text = text.str.normalize("NFKC").str.translate(ASCII_EQUIVALENTS)
        text = text.str.strip()
        is_number = text.str.fullmatch(_build_number_pattern(self.decimal, self.thousands)).to_numpy(dtype=bool)
        is_missing = (text.str.lower().isin(MISSING_MARKERS) | text.isin(self.missing_words)).to_numpy()
        digits = text[is_number].str.replace(f"[{self.thousands}]", "", regex=True)
        values = np.full(len(text), np.nan)
        values[is_number] = digits.str.replace(self.decimal, ".").to_numpy().astype(np.float64)
        return values, ~is_number & ~is_missing


def find_numeric_dtypes(frame: pd.DataFrame) -> BoolArray:
    """Return the mask of the columns that have a real or Boolean dtype."""
    return np.array([dtype.kind in "fiub" for dtype in frame.dtypes.tolist()], dtype=bool)


def _normalize_cell(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(ASCII_EQUIVALENTS)).strip()


def _can_vote_for(mark: str, text: str) -> bool:
    """Return whether a cell in `text` may imply the decimal `mark`, by having it or by repeating the opposite mark."""
    opposite = re.escape(OPPOSITE_MARK[mark])
    return mark in text or bool(re.search(rf"{opposite}[0-9]{{2,3}}{opposite}[0-9]{{3}}(?![0-9])", text))


def detect_number_format(head: pd.DataFrame, separator: str, options: ReadOptions) -> NumberFormat:
    """Infer the decimal mark by a vote among the unambiguous cells, unless `options` or `separator` determines it."""
    matrix = head.to_numpy()
    text = "\n".join(map("\n".join, matrix.tolist()))
    if options.decimal or options.thousands or (separator == "," and "," not in text):
        return NumberFormat.from_options(options)
    votes: Counter[str] = Counter()
    ambiguous_cells, seen_characters = {}, set[str]()
    candidate_count = sum(_can_vote_for(mark, text) for mark in OPPOSITE_MARK)
    for name, cells in zip(head.columns.tolist(), matrix.T, strict=True):
        if candidate_count == 0 or (candidate_count == 1 and votes.total() >= MIN_THOUSANDS_VOTES):
            break  # The remaining columns cannot change the result.
        distinct_cells = [cell for cell in dict.fromkeys(map(_normalize_cell, cells)) if not is_missing_marker(cell)]
        numeric_cells = list(filter(looks_numeric, distinct_cells))
        if 2 * len(numeric_cells) < len(distinct_cells):
            continue
        marked_cells = [cell for cell in numeric_cells if "." in cell or "," in cell]
        seen_characters.update("".join(marked_cells))
        candidates = list(filter(AMBIGUOUS_NUMBER_PATTERN.fullmatch, marked_cells))
        votes.update("." if DECIMAL_POINT_PATTERN.fullmatch(cell) else "," for cell in {*marked_cells} - {*candidates})
        # Unless the separator is a semicolon, 1.234 has a decimal point if its column has no integer such as 987.
        is_point_decimal = separator == "," or (separator != ";" and len(marked_cells) == len(numeric_cells))
        if examples := [cell for cell in candidates if "," in cell or not is_point_decimal]:
            ambiguous_cells[name] = examples[0]
    if not votes:
        decimal = "," if separator == ";" else "."
        return NumberFormat(decimal, missing_words=options.missing_markers, ambiguous_cells=ambiguous_cells)
    decimal = "," if votes[","] > votes["."] else "."
    # One or two votes may be typos, which must not scale a column by 1000.
    thousands = OPPOSITE_MARK[decimal] if len(votes) == 1 and votes.total() >= MIN_THOUSANDS_VOTES else ""
    note = "took commas as decimal marks" if decimal == "," else ""
    if thousands in seen_characters:
        note = f"took {decimal!r} as the decimal mark, with {thousands!r} between thousands"
    return NumberFormat(decimal, f"{thousands} '", options.missing_markers, note=note)
