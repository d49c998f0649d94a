"""Chunked input, from files or from a cluster, and its first-pass summary."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.held_out_sample import HeldOutSample, concatenate_chunks, merge_samples
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.reservoir import ReservoirSample, merge_reservoirs
from discrim.core.missing.imputation import impute_rows
from discrim.core.missing.moments import CompletionModel, ExpectedMoments, allow_missing_values
from discrim.core.missing.observed import sum_observed_weights
from discrim.core.missing.rare_columns import MAX_RARE_FRACTION
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.runtime.arrays import BoolArray

FAN_IN = 8  # The number of summaries in one merge.
MAX_EM_PASSES = 8


class ChunkedData(Protocol):
    def reduce[T](self, summarize: Callable[[LabeledData, int], T], merge: Callable[[Sequence[T]], T], /) -> T:
        """Call ``summarize(chunk, chunk_index)`` on every non-empty chunk, and merge the results in order."""


@dataclass(frozen=True, slots=True, eq=False)
class ChunkSummary:
    moments: ClassMoments
    reservoir: ReservoirSample | None
    held_out_sample: HeldOutSample

    @classmethod
    def from_chunks(cls, chunks: ChunkedData, by_class: bool, with_reservoir: bool) -> ChunkSummary:
        return chunks.reduce(partial(_summarize_chunk, by_class, with_reservoir), _merge_summaries)


def _summarize_chunk(by_class: bool, with_reservoir: bool, chunk: LabeledData, chunk_index: int) -> ChunkSummary:
    moments = ClassMoments.from_labeled_data(chunk, by_class)  # Includes any second pass, while the chunk is in memory.
    reservoir = ReservoirSample.from_chunk(chunk, chunk_index) if with_reservoir else None
    return ChunkSummary(moments, reservoir, HeldOutSample.from_data(chunk, moments.weight_statistics.row_counts))


def _merge_summaries(summaries: Sequence[ChunkSummary]) -> ChunkSummary:
    moments = merge_moments([summary.moments for summary in summaries])
    reservoir = merge_optional(merge_reservoirs, *(summary.reservoir for summary in summaries))
    return ChunkSummary(moments, reservoir, merge_samples([summary.held_out_sample for summary in summaries]))


def merge_optional[T](merge: Callable[[Sequence[T]], T], *summaries: T | None) -> T | None:
    """Merge the `summaries` that are not None. The summary of an empty chunk is None."""
    non_empty = [summary for summary in summaries if summary is not None]
    return merge(non_empty) if non_empty else None


def merge_in_order[T](summaries: Iterable[T | None], merge: Callable[[Sequence[T]], T]) -> T | None:
    """Merge `summaries` incrementally, holding only a few in memory."""
    total = None
    for batch in itertools.batched(summaries, FAN_IN // 2, strict=False):
        total = merge_optional(merge, total, *batch)
    return total


@dataclass(frozen=True, slots=True, eq=False)
class ImputedChunks:
    """`chunks` with conditional means for NaN."""

    chunks: ChunkedData
    imputer: GaussianParameters

    def reduce[T](self, summarize: Callable[[LabeledData, int], T], merge: Callable[[Sequence[T]], T], /) -> T:
        imputer = self.imputer
        return self.chunks.reduce(lambda chunk, index: summarize(impute_rows(chunk, imputer), index), merge)


def draw_incomplete_sample(chunks: ChunkedData) -> ReservoirSample:
    return chunks.reduce(_sample_incomplete_chunk, merge_reservoirs)


def _sample_incomplete_chunk(chunk: LabeledData, chunk_index: int) -> ReservoirSample:
    return ReservoirSample.from_chunk(allow_missing_values(chunk), chunk_index)


def compute_chunked_em_moments(chunks: ChunkedData, sample: ReservoirSample, by_class: bool) -> ClassMoments:
    """Converge on `sample`, then take EM steps on all the chunks until one is within the sampling error."""
    model = CompletionModel.from_data(_add_rarely_observed_rows(chunks, sample.data), by_class)
    for _ in range(MAX_EM_PASSES):
        expected = chunks.reduce(model.compute_expectation, ExpectedMoments.merge)
        previous, model = model, model.update_estimate(expected)
        if model.has_converged(previous, expected):
            break
    return model.build_moments(expected)


def _add_rarely_observed_rows(chunks: ChunkedData, sample: LabeledData) -> LabeledData:
    """Return `sample` with more of the rows that have a column which is rare in their class.

    The passes over the chunks correct the other columns for this selection, but barely change a rare one.
    """
    classes = sample.classes
    is_rare = sum_observed_weights(sample) < MAX_RARE_FRACTION * sample.sum_class_weights()[:, None]
    if not is_rare.any():
        return sample

    def find_rare_rows(data: LabeledData) -> BoolArray:
        return np.asarray((is_rare[data.codes] & ~np.isnan(data.rows.read_dense())).any(axis=1))

    def sample_rare_rows(chunk: LabeledData, chunk_index: int) -> ReservoirSample:
        chunk = allow_missing_values(chunk).with_classes(classes)
        return ReservoirSample.from_chunk(chunk.select_rows(np.flatnonzero(find_rare_rows(chunk))), chunk_index)

    rare_rows = chunks.reduce(sample_rare_rows, merge_reservoirs).data
    return concatenate_chunks([sample.select_rows(np.flatnonzero(~find_rare_rows(sample))), rare_rows])
