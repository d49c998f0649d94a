"""A linear rule that reads a subset of the columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from discrim.core.data.class_aggregation import convert_to_dense
from discrim.core.data.feature_matrix import MAX_DENSE_BLOCK_SIZE
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class ColumnSubsetRule:
    """Takes rows of `n_features` columns, and ignores the values outside `columns`."""

    rule: LinearRule  # On the selected columns.
    columns: IndexArray  # Sorted.
    n_features: int

    degree: ClassVar[int] = 1
    supports_sparse: ClassVar[bool] = True
    supports_device: ClassVar[bool] = False

    @cached_property
    def center(self) -> FloatArray:
        return self.expand_columns(self.rule.center)

    @property
    def rows_per_block(self) -> int:
        return max(1, min(self.rule.rows_per_block, MAX_DENSE_BLOCK_SIZE // self.n_features))

    @property
    def work_per_row(self) -> int:
        return self.rule.work_per_row

    def select_columns(self, block: Any) -> FloatArray:
        """Return the selected columns of a dense or sparse `block`, in one memory layout so that sums round alike."""
        return np.ascontiguousarray(convert_to_dense(block[:, self.columns]), dtype=np.float64)

    def expand_columns(self, values: FloatArray) -> FloatArray:
        """Return `values`, whose last axis follows `columns`, with zeros for the other columns."""
        expanded = np.zeros((*values.shape[:-1], self.n_features))
        expanded[..., self.columns] = values
        return expanded

    def compute_scores(self, block: Any, bias: FloatArray) -> Any:
        return self.rule.compute_scores(self.select_columns(block), bias)

    def compute_log_odds(self, block: Any, bias: FloatArray) -> Any:
        return self.rule.compute_log_odds(self.select_columns(block), bias)

    def compute_distances(self, block: Any) -> Any:
        return self.rule.compute_distances(self.select_columns(block))

    def compute_textbook_scores(self, block: Any) -> Any:
        return self.rule.compute_textbook_scores(self.select_columns(block))
