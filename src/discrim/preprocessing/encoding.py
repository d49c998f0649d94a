"""Encoding of one input column, numeric or categorical, as numbers."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.runtime.arrays import BoolArray, FloatArray

MISSING_LEVEL, UNSEEN_LEVEL = -1, -2
WHOLE_NUMBER_PATTERN = re.compile(r"(-?(?:0|[1-9][0-9]*))([.,]0)?")


@dataclass(frozen=True, slots=True)
class MissingValueCodes:
    """The codes for a missing value that the training rows were read with: as typed, and as numbers."""

    words: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    by_column: tuple[tuple[str, MissingValueCodes], ...] = ()  # Additional codes, with the column that they apply to.

    def select_column(self, name: str) -> MissingValueCodes:
        """Return all the codes that apply to the column `name`."""
        codes = dict(self.by_column).get(name, MissingValueCodes())
        return MissingValueCodes(self.words + codes.words, self.numbers + codes.numbers)


@dataclass(frozen=True, slots=True)
class ColumnEncoding:
    """A numeric column or, with `categories`, a categorical one whose first category is the baseline."""

    name: str
    categories: tuple[str, ...] | None = None
    variant_spellings: tuple[tuple[str, str], ...] = ()  # (spelling seen in training, category)

    @property
    def encoded_names(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={name}" for name in self.categories[1:]]

    def map_levels(self, missing_codes: MissingValueCodes) -> dict[str, int]:
        """Map each spelling of a category to its index, and each missing-value code to `MISSING_LEVEL`."""
        levels = dict.fromkeys(missing_codes.words, MISSING_LEVEL)
        levels |= {category: level for level, category in enumerate(self.categories or ())}
        levels |= {spelling: levels[category] for spelling, category in self.variant_spellings}
        # One missing value turns an integer column into floats, in pandas and in databases.
        matches = filter(None, map(WHOLE_NUMBER_PATTERN.fullmatch, levels))
        return {match[1] + suffix: levels[match[0]] for match in matches for suffix in ("", ".0")} | levels

    def encode(self, values: Any, missing_codes: MissingValueCodes) -> tuple[FloatArray, BoolArray]:
        """Return (n, len(encoded_names)) numbers with NaN for missing values, and the mask of unseen categories."""
        if self.categories is None:
            if missing_codes.words and values.dtype.kind == "O":
                values = values.mask(values.astype("str").str.strip().isin(missing_codes.words))
            numbers = as_feature_matrix(pd.DataFrame({self.name: values}, copy=False)).read_dense()
            if missing_codes.numbers:
                numbers = np.where(np.isin(numbers, missing_codes.numbers), np.nan, numbers)
            return numbers, np.zeros(len(numbers), dtype=bool)
        (codes, distinct_values), known_levels = pd.Series(values).factorize(), self.map_levels(missing_codes)
        levels = [known_levels.get(str(value), UNSEEN_LEVEL) for value in distinct_values]
        row_levels = np.array([*levels, MISSING_LEVEL])[codes]
        numbers = np.equal.outer(row_levels, np.arange(1, len(self.categories))).astype(np.float64)
        numbers[row_levels < 0] = np.nan
        return numbers, row_levels == UNSEEN_LEVEL


def convert_to_pandas(table: Any) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow table as a pandas one whose column names are strings."""
    if not isinstance(table, pd.DataFrame):
        table = table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
    return table.set_axis([str(name) for name in table.columns], axis=1)
