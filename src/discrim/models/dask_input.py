"""Dask arrays and frames as chunked input. Only their summaries are sent to the client."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy import dask
lazy import dask.array as da

from discrim.core.data.labeled_data import LabeledData, as_labeled_data, require_length, validate_weights
from discrim.core.data.masks import require_unmasked
from discrim.core.runtime.arrays import Array
from discrim.core.runtime.errors import InputError
from discrim.models.chunks import FAN_IN, merge_optional
from discrim.preprocessing.preprocessor import Preprocessor

type ChunkFunction[T] = Callable[[LabeledData, int], T]
type RowFilter = ChunkFunction[LabeledData]


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


@dataclass(frozen=True, slots=True, eq=False)
class DaskChunks:
    """Delayed blocks of whole rows, with their labels and weights."""

    blocks: list[Any]
    labels: list[Any]
    weights: list[Any]
    row_filter: RowFilter | None = None  # Applied to every chunk before any other function.

    @classmethod
    def from_collections(cls, X: Any, y: Any, sample_weight: Any) -> DaskChunks:
        if y is None:
            raise InputError("This model requires y to be passed, but the target y is None.")
        blocks = _split_features(X)
        labels = _align_blocks(y, X, blocks, "y")
        if sample_weight is None or np.isscalar(sample_weight):
            return cls(blocks, labels, [sample_weight] * len(blocks))
        return cls(blocks, labels, _align_blocks(sample_weight, X, blocks, "sample_weight"))

    def reduce[T](self, summarize: ChunkFunction[T], merge: Callable[[Sequence[T]], T]) -> T:
        result: T | None = _reduce_tree(self.map(summarize), merge)
        if result is None:
            raise InputError("X has no rows: every chunk is empty.")
        return result

    def map(self, function: ChunkFunction[Any]) -> list[Any]:
        """Return one delayed result per chunk, which is None for an empty chunk."""
        return _build_tasks(partial(_process_chunk, function, self.row_filter), self.blocks, self.labels, self.weights)

    def compute_accuracy(self, predict: Callable[[Any], Array]) -> float:
        tasks = _build_tasks(partial(_count_correct, predict), self.blocks, self.labels, self.weights)
        correct_weight, total_weight = _reduce_tree(tasks, np.add.reduce)
        return float(correct_weight / total_weight)

    def preprocess(self, preprocessor: Preprocessor | None) -> DaskChunks:
        """Apply a model's encoding to every block. Steps that learn from the rows are refused."""
        if preprocessor is None:
            return self
        if preprocessor.learns_transforms or preprocessor.selected is not None:
            raise InputError(
                "Automatic transforms and stepwise selection cannot be refitted on a Dask collection. Compute it first."
            )
        blocks = _build_tasks(lambda _, X: preprocessor.transform_table(X) if X.shape[0] else X, self.blocks)
        return replace(self, blocks=blocks)

    def with_filter(self, row_filter: RowFilter) -> DaskChunks:
        return replace(self, row_filter=row_filter)


def map_blocks(X: Any, function: Callable[[Any], Array], example: Array) -> Any:
    """Apply `function` to the row blocks of X, as one lazy array. `example` is its result for one row."""
    empty_result = example[:0]
    tasks = _build_tasks(lambda _, block: function(block) if block.shape[0] else empty_result, _split_features(X))
    return concatenate_blocks(tasks, X, example)


def concatenate_blocks(tasks: list[Any], X: Any, example: Array) -> Any:
    """Concatenate the delayed results of `tasks`, one per block of X, into one lazy array."""
    lengths = X.chunks[0] if hasattr(X, "chunks") and not hasattr(X, "columns") else None
    pairs = zip(tasks, lengths or itertools.repeat(np.nan), strict=False)
    return da.concatenate([da.from_delayed(task, (n, *example.shape[1:]), meta=example[:0]) for task, n in pairs])


def _build_tasks(function: Callable[..., Any], *block_lists: list[Any]) -> list[Any]:
    """Return a delayed ``function(chunk_index, *blocks)`` per chunk. The graph stores `function` only once."""
    node, chunks = dask.delayed(function, traverse=False), zip(*block_lists, strict=True)
    return [dask.delayed(_run_task)(node, index, *blocks) for index, blocks in enumerate(chunks)]


def _run_task(function: Callable[..., Any], chunk_index: int, *blocks: Any) -> Any:
    try:
        return function(chunk_index, *blocks)
    except InputError as error:
        raise type(error)(f"In chunk {chunk_index}: {error}") from None


def _reduce_tree(tasks: list[Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
    while len(tasks) > 1:
        batches = itertools.batched(tasks, FAN_IN, strict=False)
        tasks = [dask.delayed(merge_optional)(merge, *batch) for batch in batches]
    return tasks[0].compute()


def _process_chunk(
    function: ChunkFunction[Any], row_filter: RowFilter | None, index: int, X: Any, y: Any, weights: Any
) -> Any:
    if X.shape[0] == len(y) == 0:
        return None
    chunk = as_labeled_data(X, y, weights)
    chunk = chunk if row_filter is None else row_filter(chunk, index)
    return function(chunk, index) if len(chunk) else None


def _count_correct(predict: Callable[[Any], Array], _index: int, X: Any, y: Any, weights: Any) -> Array:
    """Return the weight of the correctly predicted rows, and the total weight."""
    require_length(len(y), X.shape[0], "y")
    if not len(y):
        return np.zeros(2)
    row_weights = validate_weights(1.0 if weights is None else weights, len(y))
    return np.bincount(predict(X) == np.ravel(y), row_weights, 2)[::-1].cumsum()


def _split_features(X: Any) -> list[Any]:
    if X.ndim != 2:
        raise InputError(f"X must be a 2D array of rows and columns, not {X.ndim}D.")
    return _split_rows(X)


def _split_rows(values: Any) -> list[Any]:
    # Optimizing the graphs of X and y separately could fuse their partitions differently, or read them twice.
    if hasattr(values, "divisions"):
        return list(values.to_delayed(optimize_graph=False))
    if values.ndim == 2 and values.numblocks[1] > 1:
        values = values.rechunk({1: -1})
    return list(values.to_delayed(optimize_graph=False).ravel())


def _get_known_lengths(values: Any) -> tuple[int, ...] | None:
    return None if hasattr(values, "divisions") or np.isnan(values.shape[0]) else tuple(values.chunks[0])


def _compute_lengths(values: Any, blocks: list[Any]) -> tuple[int, ...]:
    return _get_known_lengths(values) or dask.compute(*(block.shape[0] for block in blocks))


def _align_blocks(values: Any, X: Any, feature_blocks: list[Any], parameter_name: str) -> list[Any]:
    """Split `values` into blocks with the lengths of `feature_blocks`, matching rows by order."""
    if is_dask(values):
        blocks, lengths, expected = _split_rows(values), _get_known_lengths(values), _get_known_lengths(X)
        if len(blocks) == len(feature_blocks) and (lengths is None or expected is None or lengths == expected):
            return blocks
        pairs = zip(blocks, _compute_lengths(values, blocks), strict=True)
        values = da.concatenate([da.from_delayed(dask.delayed(np.ravel)(block), (n,), object) for block, n in pairs])
    else:
        require_unmasked(values, parameter_name)
        values = da.from_array(np.asarray(values), chunks=-1, name=False)
    expected = _compute_lengths(X, feature_blocks)
    require_length(values.shape[0], sum(expected), parameter_name)
    return _split_rows(values.rechunk({0: expected}))
