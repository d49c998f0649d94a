"""The interface that the reader of every format implements, and the validation that they have in common."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import pandas as pd

from discrim.core.runtime.errors import InputError
from discrim.io.chunk import Chunk
from discrim.io.numbers import NumberFormat

MAX_COLUMNS = 200_000
HEAD_ROWS = 5000
REPEATED_NAME_PATTERN = re.compile(r"\(column \d+\) (.+)")


class Reader(Protocol):
    head: pd.DataFrame  # The first rows of all columns, as text or in the format's native types.
    number_format: NumberFormat
    notes: list[str]  # One clause for every decision that was made by detection.

    def read_chunks(self, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Iterator[Chunk]:
        """Yield the rows in order. `Chunk.row_numbers` restarts at 1 in every chunk."""


def format_unnamed_column(index: int) -> str:
    return f"(column {index + 1})"


def validate_column_names(names: Sequence[str], source_name: str) -> list[str]:
    """Return `names` with a placeholder for every empty name. Repeated names get it as a prefix."""
    validate_column_count(len(names), source_name)
    columns = [name or format_unnamed_column(j) for j, name in enumerate(names)]
    while len(counts := Counter(columns)) < len(columns):
        columns = [f"{format_unnamed_column(j)} {name}" if counts[name] > 1 else name for j, name in enumerate(columns)]
    return columns


def group_repeated_columns(columns: Iterable[str]) -> dict[str, list[str]]:
    """Map every name that `validate_column_names` disambiguated to those of `columns` that share it."""
    groups: dict[str, list[str]] = {}
    for match in filter(None, map(REPEATED_NAME_PATTERN.fullmatch, columns)):
        groups.setdefault(match[1], []).append(match[0])
    return {name: group for name, group in groups.items() if len(group) > 1}


def validate_column_count(column_count: int, source_name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
