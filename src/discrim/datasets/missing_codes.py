"""The `suspected_missing_code` finding, with the --na option that declares the codes."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray
from discrim.core.runtime.findings import Finding, format_columns, format_list
from discrim.datasets.missing_code_detection import CodesByColumn, find_suspected_codes
from discrim.io.options import format_column_code

MAX_SAMPLE_VALUES = 2**19
MIN_SAMPLE_ROWS = 16


@dataclass(frozen=True, slots=True, eq=False)
class SuspectedCodes:
    matrix: FloatArray  # (n, p), with NaN for a declared missing value.
    names: Sequence[str]
    columns: IndexArray  # The numeric features among the p columns.
    by_column: CodesByColumn

    @classmethod
    def from_matrix(cls, matrix: FloatArray, names: Sequence[str], columns: IndexArray) -> SuspectedCodes:
        return cls(matrix, names, columns, find_suspected_codes(matrix, columns))

    def build_mask(self) -> BoolArray | None:
        """Return the (n, p) mask of the suspected values, or None if there are none."""
        if not self.by_column:
            return None
        mask = np.zeros(self.matrix.shape, dtype=bool)
        for column, codes in self.by_column.items():
            mask[:, column] = np.isin(self.matrix[:, column], codes)
        return mask

    def build_findings(self, text_numbers: Collection[float] | None, is_sample: bool = False) -> list[Finding]:
        """Return the finding, if there are suspected codes.

        A global --na also applies outside the numeric features. `text_numbers` has the numbers among the labels and
        categories, or is None if further columns are in use, so that only --na by column is safe.
        """
        if (mask := self.build_mask()) is None:
            return []
        columns_by_code = defaultdict[float, list[int]](list)
        for column, codes in self.by_column.items():
            for code in codes:
                columns_by_code[code].append(column)
        low = np.fmin.reduce(self.matrix, axis=0, where=~mask, initial=np.inf)[self.columns]
        high = np.fmax.reduce(self.matrix, axis=0, where=~mask, initial=-np.inf)[self.columns]
        descriptions, items = [], []
        for code, columns in columns_by_code.items():
            text, is_code = _format_code(code), self.matrix[:, columns] == code
            row_count, names = is_code.any(axis=1).sum(), format_columns(columns, np.array(self.names, dtype=object))
            is_joint = len(columns) > 1 and is_code.all(axis=1).sum() == row_count
            rows = f"{row_count:,} row{'' if row_count == 1 else 's'}"
            descriptions.append(f"{text} in {names} ({'together, in ' if is_joint else ''}{rows})")
            is_global = text_numbers is not None and code not in text_numbers and code != 0
            is_global = is_global and not ((low <= code) & (code <= high)).any()
            items += [text] if is_global else [format_column_code(self.names[column], text) for column in columns]
        # A value that starts with a minus sign needs the equals sign, or it is parsed as an option.
        options = " ".join(f"--na{'=' if item.startswith('-') else ' '}{shlex.quote(item)}" for item in items)
        scope = f", in a sample of {len(self.matrix):,} rows" if is_sample else ""
        text = (
            f"Some repeated values lie apart from the rest of their columns and look like codes for a missing value"
            f"{scope}: {format_list(descriptions)}. They were used as measurements. "
            f"If they are codes, declare them with {options}"
        )
        return [Finding("suspected_missing_code", "warning", text)]


class RowSample:
    """A mergeable uniform sample of a stream's numeric rows, of bounded size."""

    def __init__(self, column_count: int) -> None:
        self.values, self.random_keys = np.empty((0, column_count)), np.empty(0)
        self.max_rows = max(MAX_SAMPLE_VALUES // max(column_count, 1), MIN_SAMPLE_ROWS)
        self.max_key = 1.0  # Every row with a smaller key is in the sample.
        self._generator = np.random.default_rng(0)

    def update(self, values: FloatArray) -> None:
        self._add_rows(values, self._generator.random(len(values)))

    def merge(self, other: RowSample) -> None:
        self.max_key = min(self.max_key, other.max_key)
        self._add_rows(other.values, other.random_keys)

    def _add_rows(self, values: FloatArray, keys: FloatArray) -> None:
        while (self.random_keys < self.max_key).sum() + (keys < self.max_key).sum() > self.max_rows:
            self.max_key /= 2
        is_kept, is_added = self.random_keys < self.max_key, keys < self.max_key
        self.values = np.concatenate([self.values if is_kept.all() else self.values[is_kept], values[is_added]])
        self.random_keys = np.concatenate([self.random_keys[is_kept], keys[is_added]])


def _format_code(code: float) -> str:
    """Return the shortest text that --na matches with `code`, which can be a number's float32 rounding."""
    text = repr(code + 0.0).removesuffix(".0")
    if len(text) > 12 and abs(code) < np.finfo(np.float32).max.item() and float(np.float32(code)) == code:
        return str(np.float32(code))
    return text
