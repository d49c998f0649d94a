"""Options that override format detection. This module has no expensive imports."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, cast

from discrim.core.runtime.errors import InputError

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
OPTION_CHOICES = {"decimal": (".", ","), "thousands": (".", ",", " ", "'"), "labels": ("exact", "fold")}
QUOTED_NAME, PLAIN_NAME = r'\s*"(?:[^"]|"")+"\s*', r"[^,=]*\w[^,=]*"
# An item of --na that names a column. A marker such as <=5 names none.
COLUMN_ITEM_PATTERN = re.compile(rf"(?:{QUOTED_NAME}|[^=]*\w[^=]*)=.+")
COLUMN_CODES_PATTERN = re.compile(rf"({QUOTED_NAME}|{PLAIN_NAME})=(.*?)(?:,(?=(?:{QUOTED_NAME}|{PLAIN_NAME})=)|$)")


@dataclass(frozen=True, slots=True)
class Condition:
    """A test that a row's value in `column` is one of `values` or, if `is_negated`, none of them."""

    column: str
    values: tuple[str, ...]
    is_negated: bool = False

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.is_negated else '='}{','.join(self.values)}"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. An option that is not given is detected from the file.

    Parameters
    ----------
    encoding
        The text encoding, such as cp1251 or shift_jis.
    sep
        The character between fields, or tab or space.
    decimal
        The decimal mark: a point or a comma.
    thousands
        The mark between thousands.
    header
        The line or sheet row that holds the column names, from 1, or 0 if none does.
    sheet
        The sheet of a workbook: its name, or its number from 1.
    labels
        Whether labels that differ in letter case stay apart (exact) or are merged (fold).
    na
        Additional missing-value markers, such as 999 or unknown, separated by commas. age=999 is for one column.
    categorical
        Columns to read as categories whatever they hold, separated by commas.
    numeric
        Columns to read as numbers, such as codes with value labels, separated by commas.
    where
        Read only the rows that match, like site=A,B. If it is repeated, all conditions must hold.
    transpose
        The table has one sample in each column, and the variable names in its first column.
    """

    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: int | None = None
    sheet: str | None = None
    labels: Literal["exact", "fold"] | None = None
    na: list[str] | None = None
    categorical: list[str] | None = None
    numeric: list[str] | None = None
    where: list[str] | None = None
    transpose: bool = False

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                b"a".decode(codecs.lookup(self.encoding).name, "ignore")
            except LookupError as error:
                raise InputError(f"--encoding must be a text encoding, got {self.encoding!r}.") from error
        if (separator := self.separator) is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise InputError(f"--sep must be tab, space or an ASCII character (no quote or newline), got {self.sep!r}.")
        for name, choices in OPTION_CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"--{name} must be {' or '.join(map(repr, choices))}, got {value!r}.")
        if not isinstance(self.transpose, bool):
            raise InputError(f"transpose must be True or False, got {self.transpose!r}.")
        parse_conditions(self.where, "--where")
        if self.decimal is not None and self.decimal == self.thousands:
            raise InputError(f"--decimal and --thousands must differ, got {self.decimal!r} for both.")
        if self.header is not None and not (isinstance(self.header, int) and self.header >= 0):
            raise InputError(f"--header must be a 1-based line number, or 0 for no header, got {self.header!r}.")

    @classmethod
    def from_mapping(cls, options: ReadOptions | Mapping[str, Any] | None) -> ReadOptions:
        """Build options from keyword arguments. An unknown name raises InputError."""
        if isinstance(options, ReadOptions):
            return options
        valid_names = [field.name for field in fields(cls)]
        if unknown_names := [name for name in options or () if name not in valid_names]:
            raise InputError(f"There is no option {unknown_names[0]!r}. The file options are {', '.join(valid_names)}.")
        return cls(**(options or {}))

    @property
    def separator(self) -> str | None:
        return None if self.sep is None else (SEPARATOR_NAMES | {r"\t": "\t"}).get(self.sep, self.sep)

    @property
    def requires_known_units(self) -> bool:
        """Whether a first row of words is data unless it has a recognizable unit."""
        return False

    @property
    def missing_markers(self) -> frozenset[str]:
        """The missing-value markers of all columns."""
        return frozenset(part.strip() for item in self.global_na for part in item.split(","))

    @property
    def global_na(self) -> list[str]:
        """The items of `na` that name no column."""
        items = [] if isinstance(self.na, Mapping) else as_list(self.na)
        return [item for item in items if not COLUMN_ITEM_PATTERN.fullmatch(item)]

    @property
    def column_missing_markers(self) -> list[tuple[str, list[str]]]:
        """The column name and the markers of each item of `na` that names a column."""
        if isinstance(na := cast("Any", self.na), Mapping):
            return [(str(name), as_list(codes)) for name, codes in na.items()]
        return [*_parse_column_codes(item) for item in as_list(na) if COLUMN_ITEM_PATTERN.fullmatch(item)]

    def require_unambiguous_na(self) -> None:
        """Reject an `na` item such as 99,9, which is ambiguous in a file with decimal commas."""
        for item in as_list(self.na):
            if match := re.search(r"(-?\d+),(\d+)", re.sub(f"{QUOTED_NAME}=", "=", item)):
                raise InputError(
                    f"The file has decimal commas, so --na {item!r} could mean one value or two. "
                    f"Write {match[1]}.{match[2]} for one, or repeat --na for two."
                )


class ModelInputOptions(ReadOptions):
    """The options for rows to classify, where an invalid row gets a note but a skipped row shifts all later results."""

    @property
    def requires_known_units(self) -> bool:
        return True


def format_column_code(name: str, code: str) -> str:
    """Return the item of --na that declares `code` in the column `name`."""
    needs_quotes = '"' in name or not re.fullmatch(PLAIN_NAME, name) or name != name.strip()
    return f'"{name.replace('"', '""')}"={code}' if needs_quotes else f"{name}={code}"


def _parse_column_codes(item: str) -> Iterator[tuple[str, list[str]]]:
    """Parse an item of --na such as age=99,999,"mass, dry"=0."""
    offset = 0
    while offset < len(item):
        if not (match := COLUMN_CODES_PATTERN.match(item, offset)) or not match[2]:
            raise InputError(
                f"--na mixes {item[offset:].partition(',')[0]!r} with COLUMN=CODE in one value. Repeat --na for each, "
                "or put a column name that contains a comma in double quotes."
            )
        name, offset = match[1].strip(), match.end()
        name = name[1:-1].replace('""', '"') if re.fullmatch(QUOTED_NAME, name) else name
        yield name, [code.strip() for code in match[2].split(",")]


def parse_conditions(items: Any, option: str) -> list[Condition]:
    """Parse strings such as "site=A,B" and "site!=C", or a mapping from column name to values."""
    if isinstance(items, Mapping):
        return [Condition(str(name), tuple(as_list(values)) or ("",)) for name, values in items.items()]
    conditions = []
    for item in as_list(items):
        if not (match := re.fullmatch(r"([^=]*?[^=<>!\s])\s*(!=|==?)(.*)", item)):
            raise InputError(f"{option} must be like COLUMN=A,B or COLUMN!=A,B, got {item!r}.")
        values = next(csv.reader([match[3]], skipinitialspace=True)) or [""]
        conditions.append(Condition(match[1], tuple(values), match[2] == "!="))
    return conditions


def as_list(items: Any) -> list[str]:
    """Convert None, a scalar or an iterable to a list of strings."""
    if items is None:
        return []
    return [str(items)] if isinstance(items, str) or not isinstance(items, Iterable) else [str(item) for item in items]
