"""The inputs and the result of estimating a mixture, from rows in memory or in chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.data.held_out_sample import HeldOutSample
from discrim.core.data.labeled_data import LabeledData
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.mixture.sampling import RowSample
from discrim.core.mixture.search import MixtureSearch
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.runtime.arrays import Array, IndexArray
from discrim.models.chunks import ChunkedData, ChunkSummary

MIN_SEARCH_ROWS, SEARCH_ROWS_PER_CLASS, MIN_CLASS_ROWS = 1500, 300, 10
MAX_SEARCH_SCORES = 2**21  # Rows times classes.


@dataclass(frozen=True, slots=True, eq=False)
class MappedChunks:
    """`chunks` with the codes of `classes`, after ``transform(chunk, chunk_index)``."""

    chunks: ChunkedData
    classes: Array
    transform: Callable[[LabeledData, int], LabeledData]

    def reduce[T](self, summarize: Callable[[LabeledData, int], T], merge: Callable[[Sequence[T]], T], /) -> T:
        classes, transform = self.classes, self.transform
        return self.chunks.reduce(
            lambda chunk, index: summarize(transform(chunk.with_classes(classes), index), index), merge
        )


@dataclass(frozen=True, eq=False)
class TrainingInput:
    data: LabeledData  # All the rows, or a reservoir sample of `chunks`.
    groups: IndexArray | None
    moments: ClassMoments  # Of all the rows, with the pooled scatter.
    rng: np.random.Generator
    chunks: ChunkedData | None = None
    held_out_sample: HeldOutSample | None = None  # Of `chunks`.
    row_folds: IndexArray | None = None  # By default the folds are drawn.

    @classmethod
    def from_data(
        cls, data: LabeledData, groups: IndexArray | None, rng: np.random.Generator, row_folds: IndexArray | None = None
    ) -> Self:
        return cls(data, groups, ClassMoments.from_labeled_data(data, by_class=False), rng, row_folds=row_folds)

    @classmethod
    def from_chunks(cls, chunks: ChunkedData, rng: np.random.Generator) -> Self:
        summary = ChunkSummary.from_chunks(chunks, False, True)
        assert summary.reservoir is not None
        data = summary.reservoir.data.with_classes(summary.moments.classes)
        if summary.reservoir.is_complete:
            return cls(data, None, summary.moments, rng)
        return cls(data, None, summary.moments, rng, chunks, summary.held_out_sample)

    def transform_rows(self, transform: Callable[[LabeledData], LabeledData]) -> TrainingInput:
        if self.chunks is None:
            return self.from_data(transform(self.data), self.groups, self.rng, self.row_folds)
        return self.from_chunks(
            MappedChunks(self.chunks, self.data.classes, lambda chunk, _: transform(chunk)), self.rng
        )

    @cached_property
    def distinct_rows(self) -> RowSample:
        return RowSample.from_data(
            self.data, self.groups, self.moments, self.independent_columns, self.rng, self.row_folds
        )

    @cached_property
    def linear_parameters(self) -> GaussianParameters:
        """Those of the classical linear rule, which identify the constant, dependent and separating columns."""
        return estimate_parameters(self.moments, GaussianHyperparameters(shrinkage=0))

    @property
    def independent_columns(self) -> IndexArray:
        return self.linear_parameters.covariances[0].whitener.columns

    @property
    def max_search_rows(self) -> int:
        k = len(self.data.classes)
        return max(MIN_SEARCH_ROWS, min(SEARCH_ROWS_PER_CLASS * k, MAX_SEARCH_SCORES // k), MIN_CLASS_ROWS * k)

    def draw_sample(self, max_rows: int) -> RowSample:
        return self.distinct_rows.draw_subsample(max_rows, self.moments.counts)

    def draw_search_data(self) -> LabeledData:
        sample = self.draw_sample(self.max_search_rows)
        return replace(self.data.select_rows(sample.rows), weights=sample.weights)

    def reduce[T](self, summarize: Callable[[LabeledData], T], merge: Callable[[Sequence[T]], T]) -> T:
        """Make one pass over all the rows."""
        if self.chunks is None:
            return summarize(self.data)
        classes = self.data.classes
        return self.chunks.reduce(lambda chunk, _: summarize(chunk.with_classes(classes)), merge)


class MixtureEstimate(NamedTuple):
    training: TrainingInput
    parameters: MixtureParameters
    scores: HeldOutScores  # By class. The distances are those of new rows, with the error of the means included.
    shrinkage: float
    holds_rows: bool
    search: MixtureSearch | None
    outlier_count: int = 0  # The rows that `training` excludes.


def select_groups(groups: IndexArray | None, rows: IndexArray) -> IndexArray | None:
    return None if groups is None else groups[rows]
