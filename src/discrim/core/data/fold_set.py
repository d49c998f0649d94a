"""Folds that several models share, each with the preprocessing that was learned from its training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.threads import parallel_map

MAX_PARALLEL_VALUES = 2**23  # Every thread holds a copy of its training rows.

type RowTransform = Callable[[FeatureMatrix], FeatureMatrix]


@dataclass(frozen=True, eq=False)
class Fold:
    """`training` and `test` are copied on every access, so that the folds together hold no copy of the rows."""

    source: LabeledData
    training_rows: IndexArray
    test_rows: IndexArray
    groups: IndexArray | None  # Of the training rows.
    learn_transform: Callable[[LabeledData], RowTransform] | None = None

    @property
    def training(self) -> LabeledData:
        return self._preprocess(self.training_rows)

    @property
    def test(self) -> LabeledData:
        return self._preprocess(self.test_rows)

    def _preprocess(self, rows: IndexArray) -> LabeledData:
        data = self.source.select_rows(rows)
        return data if self._transform is None else replace(data, rows=self._transform(data.rows))

    @cached_property
    def _transform(self) -> RowTransform | None:
        return self.learn_transform and self.learn_transform(self.source.select_rows(self.training_rows))


@dataclass(frozen=True, eq=False)
class FoldSet:
    data: LabeledData  # All the rows, with the preprocessing that was learned from all of them. It may have NaN.
    groups: IndexArray | None
    partitions: Sequence[FoldPartition]
    folds: Sequence[Fold]  # Those of `partitions` that train on at least two classes.
    selects_columns: bool = False  # Whether each fold's preprocessing selects its own columns.
    cache: dict[Any, Any] = field(default_factory=dict)  # Results that several models need.

    @property
    def shares_columns(self) -> bool:
        """Whether every fold's rows are rows of `data`, because no preprocessing is learned."""
        return all(fold.learn_transform is None for fold in self.folds)

    @cached_property
    def is_complete(self) -> bool:
        return not self.folds[0].source.rows.has_missing_values()

    def map_folds[R](self, function: Callable[[Fold], R]) -> list[R]:
        """Apply `function` to every fold, on threads if that pays and the rows are few enough to copy."""
        n, p = self.data.rows.shape
        work = len(self.folds) * n * p * min(n, p) if np.prod(self.data.rows.shape) < MAX_PARALLEL_VALUES else 0
        return parallel_map(function, self.folds, work)
