"""A batch of table rows with parsed numeric columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.row_errors import RowError, RowErrorKind, RowErrors
from discrim.io.numbers import NumberFormat

type TextData = dict[str, pd.Categorical]  # By column name: verbatim values, with NaN for an empty cell.

MAX_DISPLAY_LENGTH = 60


@dataclass(frozen=True, eq=False)
class Chunk:
    numbers: FloatArray  # (n, len(numeric_columns)), with NaN for a missing value.
    numeric_columns: Sequence[str]
    texts: TextData
    row_numbers: IndexArray  # 1-based, counting data rows only.
    row_errors: RowErrors
    file_fraction: float = 1.0  # The fraction of the file that this chunk covers.
    trailing_text_rows: Sequence[Sequence[Any]] = ()  # The text cells of the last rows, unrequested columns included.
    unmasked_texts: TextData = field(default_factory=dict)  # The `texts` with per-column missing codes, as stored.

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """`numbers` and `texts` as one frame. A column that is in both is text here."""
        frame = pd.DataFrame(self.numbers, columns=list(self.numeric_columns), copy=False)
        numeric_frame = frame.drop(columns=[name for name in self.texts if name in frame.columns])
        return pd.concat([numeric_frame, pd.DataFrame(self.texts, index=frame.index)], axis=1)

    def select_rows(self, indices: IndexArray) -> Chunk:
        """Return the rows at `indices`, which must be ascending."""
        if len(indices) == len(self):
            return self
        error_indices = np.flatnonzero(np.isin(indices, list(self.row_errors))).tolist()
        return replace(
            self,
            numbers=self.numbers[indices],
            texts={name: values[indices] for name, values in self.texts.items()},
            unmasked_texts={name: values[indices] for name, values in self.unmasked_texts.items()},
            row_numbers=self.row_numbers[indices],
            row_errors={i: self.row_errors[int(indices[i])] for i in error_indices},
        )

    def split(self, max_rows: int) -> Iterator[Chunk]:
        for start in range(0, len(self), max_rows):
            indices = np.arange(start, min(start + max_rows, len(self)))
            yield replace(self.select_rows(indices), file_fraction=self.file_fraction * len(indices) / len(self))


def parse_chunk(frame: pd.DataFrame, columns: Sequence[str], texts: TextData, number_format: NumberFormat) -> Chunk:
    """Parse `frame` as the numeric columns named `columns`. A row's first invalid cell is its error."""
    matrix, is_invalid = number_format.parse_frame(frame)
    errors: RowErrors = {}
    if is_invalid.any():
        invalid_rows = np.flatnonzero(is_invalid.any(axis=1))
        indices, positions = np.unique_inverse(is_invalid[invalid_rows].argmax(axis=1))
        cells = frame.iloc[:, indices].to_numpy(dtype=object)[invalid_rows, positions]
        for i, j, cell in zip(invalid_rows.tolist(), indices[positions].tolist(), cells, strict=True):
            errors[i] = RowError(RowErrorKind.NOT_NUMERIC, columns[j], format_cell(cell))
    chunk = build_chunk(matrix, columns, texts, number_format)
    return replace(chunk, row_errors=chunk.row_errors | errors)


def build_chunk(matrix: FloatArray, columns: Sequence[str], texts: TextData, number_format: NumberFormat) -> Chunk:
    """Replace the missing-value codes in `matrix` with NaN, and record infinite values as row errors."""
    errors: RowErrors = {}
    if missing_codes := number_format.missing_numbers:
        matrix = np.where(np.isin(matrix, missing_codes), np.nan, matrix)
    if (is_infinite := np.isinf(matrix)).any():
        for i, j in np.argwhere(is_infinite).tolist():
            errors.setdefault(i, RowError(RowErrorKind.INFINITE, columns[j]))
        matrix = np.where(is_infinite, np.nan, matrix)
    return Chunk(matrix, columns, texts, np.arange(1, len(matrix) + 1), errors)


def format_cell(cell: Any) -> str:
    """Quote `cell` for a message, truncated to MAX_DISPLAY_LENGTH characters."""
    text = str(cell)
    return repr(text if len(text) <= MAX_DISPLAY_LENGTH else f"{text[:MAX_DISPLAY_LENGTH]}...")
