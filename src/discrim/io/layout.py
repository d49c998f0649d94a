"""Detection of the separator, the header row and the first data row of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from discrim.core.runtime.errors import InputError
from discrim.io.numbers import is_missing_marker, looks_numeric
from discrim.io.spelling import normalize_text

type Cells = list[str]

SEPARATORS = "\t;|,"  # In tie-breaking order: an earlier one is rarer inside a cell.
MAX_SAMPLE_ROWS, MAX_SAMPLE_COLUMNS = 200, 60
DELIMITER_PATTERN = re.compile(f'[{SEPARATORS}"]')
CODE_FENCE_PATTERN = re.compile(r"```\w*")
# A first row without numbers is data, not units, if it has a malformed number, a no-result marker or an identifier.
MALFORMED_NUMBER_PATTERN = re.compile(r"[<>~]?[-+]?[\d.,]+\s*[^\d/]*$")
NO_RESULT_PATTERN = re.compile(r"(?i)unknown|missing|error|failed|pending|not \w+|no data|n\.?d\.?")
IDENTIFIER_PATTERN = re.compile(r"[A-Za-z]+[-_]?\d+")
UNIT_SYMBOLS = (
    r"[kcdmµμunpf]?(?:[mg]|[lL]|mol|s)|[kMG]?(?:Hz|Pa|J|W|V|N)|m?[IV]?[UV]|°[CF]?|[KM%‰]|pp[mb]|mmHg|bpm|dB|k?cal"
    r"|in|ft|lbs?|oz|ha|min|sec|h|hrs?|d|yrs?|deg|(?:day|week|month|year|hour|cell|count|degree|gram)s?|percent|USD|EUR"
)
# A unit symbol with an optional factor, exponent and denominator, such as cm, [m²], 1/s, g/100g or 10^9/L.
UNIT_PATTERN = re.compile(rf"[(\[]?(?:x?10*(?:\^\d+|[³⁶⁹])?/)?(?:{UNIT_SYMBOLS})(?:\^?-?[123²³])?(?:/[\w^]+)*[)\]]?")
# A unit that is spelled out, or a character that occurs only in units.
UNIT_WORD_PATTERN = re.compile(
    r"(?i)[%°²³µμ^$€£]|\w\w/\w|\b(?:kilo|centi|milli|micro|nano)?(?:met(?:er|re)|gram(?:me)?|lit(?:er|re)|second|minute"
    r"|hour|day|year|inch(?:es)?|feet|pound|ounce|mile|volt|watt|degree|celsius|kelvin|dollar|euro|percent|count|point"
    r"|score|ratio|unit(?:less)?|dimensionless)s?\b"
)


def split_rows(text: str, separator: str) -> Iterator[tuple[Cells, int]]:
    """Yield the cells of every row, with the character offset of the row's end."""
    lines = io.StringIO(text, newline="")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield cells, lines.tell()


def is_blank(cells: Cells) -> bool:
    """A Markdown code fence counts as blank, because a table that is copied from a web page often includes one."""
    return not any(map(str.strip, cells)) or (len(cells) == 1 and bool(CODE_FENCE_PATTERN.match(cells[0])))


def detect_separator(text: str) -> str:
    """Return the character that splits `text` into rows of equal length, with no other separator left in the cells."""
    header, *values = text.splitlines()[:MAX_SAMPLE_ROWS] or [""]
    if "," not in header and all(map(looks_numeric, filter(None, values))) and "," in "".join(values):
        return ";"  # A single column with decimal commas.
    if not any(separator in text for separator in f"{SEPARATORS} " if separator != ","):
        return ","
    scores = {separator: _score_separator(text, separator) for separator in SEPARATORS}
    if max(scores.values()) > 0:
        return max(scores, key=scores.__getitem__)
    return " " if _score_separator(text, " ") > 0.5 else ","


def _score_separator(text: str, separator: str) -> float:
    if separator not in text:
        return 0
    rows = [cells for cells, _ in islice(split_rows(text, separator), MAX_SAMPLE_ROWS) if not is_blank(cells)]
    field_count, regular_rows = _select_regular_rows(rows)
    if field_count < 2 or len(regular_rows) < 2 < len(rows):
        return 0
    cells = [*row[:MAX_SAMPLE_COLUMNS] for row in regular_rows]
    clean_count = len(cells) - sum(not looks_numeric(cell) for cell in filter(DELIMITER_PATTERN.search, cells))
    return len(regular_rows) / len(rows) * (clean_count + 1) / (len(cells) + 1)


def _select_regular_rows(rows: Sequence[Cells]) -> tuple[int, list[Cells]]:
    """Return the most common field count (the largest, in a tie), and the rows that have it."""
    frequencies = Counter(map(len, rows))
    field_count = max(frequencies, key=lambda count: (frequencies[count], count), default=0)
    return field_count, [cells for cells in rows if len(cells) == field_count]


def detect_layout(
    rows: Sequence[Cells], header_index: int | None, source_name: str, requires_known_units: bool = False
) -> tuple[Cells, int, list[str]]:
    """Return a name for every field ("" if the header has none), the index of the first data row, and notes.

    `header_index` is a row index, -1 for no header, or None to detect it. With `requires_known_units`, arbitrary
    words below the header are data.
    """
    nonblank_indices = [i for i, cells in enumerate(rows) if not is_blank(cells)][:MAX_SAMPLE_ROWS]
    if not nonblank_indices:
        raise InputError(f"{source_name} is empty.")
    profile = _ColumnProfile([rows[i] for i in nonblank_indices[len(nonblank_indices) // 2 :]])
    if header_index == -1:
        return [f"column{j + 1}" for j in range(profile.field_count)], 0, []
    notes = []
    if header_index is None:
        header_index = _detect_header(rows, nonblank_indices, profile, source_name)
        if skipped_count := nonblank_indices.index(header_index):
            notes.append(f"skipped {skipped_count} {'row' if skipped_count == 1 else 'rows'} above the header")
    elif header_index >= len(rows) or is_blank(rows[header_index]):
        raise InputError(f"{source_name} has no column names on the line that --header specifies.")
    names, data_start = [normalize_text(cell) for cell in rows[header_index]], header_index + 1
    body_indices = [i for i in range(data_start, min(data_start + MAX_SAMPLE_ROWS, len(rows))) if not is_blank(rows[i])]
    if body_indices:
        profile = _ColumnProfile([rows[i] for i in body_indices[1:] or body_indices])
    if body_indices and profile.is_units_row(rows[body_indices[0]], len(body_indices) == 1, requires_known_units):
        notes.append("skipped a row of units")
        data_start = body_indices[0] + 1
    if body_indices and profile.has_row_names(names):
        names = ["", *names]
    elif profile.nonempty_columns and profile.nonempty_columns[-1] >= len(names):
        return names, data_start, notes  # The rows have extra fields, which the parser reports as errors.
    return names + [""] * (profile.field_count - len(names)), data_start, notes


def _detect_header(rows: Sequence[Cells], indices: list[int], profile: _ColumnProfile, source_name: str) -> int:
    """Return the header's index among `indices`, the nonblank rows."""
    # One line of export metadata can end in a number, as "Rows,150" does. Two consecutive numeric rows are data.
    numeric_pairs = (
        i for i, j in pairwise([*indices, indices[-1]]) if all(map(profile.is_numeric_row, (rows[i], rows[j])))
    )
    data_start = next(numeric_pairs, indices[-1] + 1)
    numeric_rows = {i for i in indices if i <= data_start and profile.is_numeric_row(rows[i])}
    name_counts = {i: profile.count_names(rows[i]) for i in indices if i < data_start}
    candidates = [i for i, count in name_counts.items() if count > len(profile.nonempty_columns) / 2]
    candidates = [i for i in candidates if i not in numeric_rows] or candidates
    if not candidates and data_start in numeric_rows:  # A header can consist mostly of one repeated name.
        text_indices = [i for i in name_counts if i not in numeric_rows and name_counts[i] > 1]
        candidates = [i for i in text_indices if profile.is_text_row(rows[i])]
    if not candidates:
        if data_start in numeric_rows and profile.is_data_row(rows[data_start]) and len(indices) > 1:
            raise InputError(
                f"{source_name} seems to have no column names. Specify their line number with --header, or use "
                "--header 0 to name them column1, column2 and so on."
            )
        return data_start if data_start in numeric_rows else indices[0]
    if not profile.numeric_columns:
        return candidates[0]
    # A blank row separates export metadata from the table, and a row of units follows the names.
    starts = [i for i in candidates[1:] if is_blank(rows[i - 1]) and name_counts[i] == len(profile.nonempty_columns)]
    table_start = max(starts, default=0)
    return max((i for i in candidates if i >= table_start), key=name_counts.__getitem__)


class _ColumnProfile:
    """The values and types of the columns, from rows that are known to be data. Columns are field indices."""

    def __init__(self, rows: Sequence[Cells]) -> None:
        self.field_count, regular_rows = _select_regular_rows(rows)
        indices = [j for j in range(self.field_count) if any(cells[j].strip() for cells in regular_rows)]
        del indices[MAX_SAMPLE_COLUMNS // 2 : -MAX_SAMPLE_COLUMNS // 2]  # Keep only both ends of a wide table.
        self.nonempty_columns = indices
        self.values = {j: [row[j].strip() for row in regular_rows if not is_missing_marker(row[j])] for j in indices}
        self.numeric_columns = [j for j in indices if _is_mostly_numeric(self.values[j])]
        self.text_columns = [j for j in indices if j not in self.numeric_columns]

    def count_names(self, cells: Cells) -> int:
        """Count the columns that would have a distinct name if `cells` were the header."""
        if self.has_row_names(cells):
            return len(self.nonempty_columns)
        names = set(_select_cells(cells, self.nonempty_columns)) - {""}
        return len(names) + (len(names) > 1 and self.nonempty_columns[0] == 0 and not cells[0].strip())

    def has_row_names(self, names: Cells) -> bool:
        """R writes no header field, not even an empty one, for its row names."""
        first_column = self.values.get(0, [])
        lacks_one_field = len(names) == self.field_count - 1 > 1 and self.nonempty_columns[-1] == self.field_count - 1
        return lacks_one_field and all(names) and 0 < len(first_column) == len(set(first_column))

    def is_numeric_row(self, cells: Cells) -> bool:
        return len(cells) >= self.field_count - 1 and _is_mostly_numeric(self._select_numeric_cells(cells))

    def is_text_row(self, cells: Cells) -> bool:
        """Return whether every column has a cell that is not a number, a missing-value marker or a known value."""
        names = _select_cells(cells, self.nonempty_columns)
        return not (any(map(is_missing_marker, names)) or any(map(looks_numeric, names)) or self._has_known_text(cells))

    def is_data_row(self, cells: Cells) -> bool:
        """Distinguish a data row from a header of numeric names, such as wavelengths."""
        if self.text_columns:
            return self._has_known_text(cells)
        is_numeric = all(map(looks_numeric, _select_cells(cells, self.nonempty_columns)))
        return is_numeric and any("." in cell for cell in cells)

    def is_units_row(self, cells: Cells, is_only_row: bool, requires_known_units: bool) -> bool:
        """`is_only_row` means that the profile is of `cells` itself, so that no column's type is known."""
        if is_only_row:
            return _is_row_of_symbols(cells)
        units, text_cells = self._select_numeric_cells(cells), _select_cells(cells, self.text_columns)
        if self._has_known_text(cells):
            return False
        if all(len(self.values[j]) < 2 for j in self.text_columns) and _is_row_of_symbols(cells):
            return True
        if not units or any(map(IDENTIFIER_PATTERN.fullmatch, text_cells)):
            return False
        symbols = [unit for unit in units if unit != "1"]  # 1 is the unit of a dimensionless quantity.
        if symbols and all(map(UNIT_PATTERN.fullmatch, symbols)):
            return True
        if any(map(looks_numeric, units)) or any(map(MALFORMED_NUMBER_PATTERN.match, units)):
            return False  # The parser must report malformed numbers.
        if any(map(NO_RESULT_PATTERN.fullmatch, units)):
            return False
        has_known_unit = any(UNIT_PATTERN.fullmatch(unit) or UNIT_WORD_PATTERN.search(unit) for unit in units)
        is_plausible = len(units) > 1 and (has_known_unit or not requires_known_units)
        return is_plausible or (bool(text_cells) and not any(text_cells)) or units[0][0] in "(["

    def _select_numeric_cells(self, cells: Cells) -> Cells:
        return [cell for cell in _select_cells(cells, self.numeric_columns) if not is_missing_marker(cell)]

    def _has_known_text(self, cells: Cells) -> bool:
        return any(cells[j].strip() in self.values[j] for j in self.text_columns if j < len(cells))


def _is_row_of_symbols(cells: Cells) -> bool:
    """Recognize units without the column types. Capital letters, such as M, could be categories."""
    symbols = [cell.strip() for cell in cells if cell.strip() not in ("", "-")]
    is_ambiguous = all(len(symbol) == 1 for symbol in symbols) or any(re.fullmatch("[A-Z]", s) for s in symbols)
    return len(symbols) > 1 and not is_ambiguous and all(map(UNIT_PATTERN.fullmatch, symbols))


def _is_mostly_numeric(cells: Cells) -> bool:
    return next(islice(filter(looks_numeric, cells), len(cells) // 2, None), None) is not None


def _select_cells(cells: Cells, indices: Sequence[int]) -> Cells:
    return [cells[j].strip() if j < len(cells) else "" for j in indices]
