"""A mergeable random sample of bounded size, for rows that arrive in chunks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import merge_classes
from discrim.core.data.subsampling import select_lowest_keys
from discrim.core.runtime.arrays import FloatArray, IndexArray

MIN_ROWS, MAX_ROWS, MAX_VALUES = 500, 20_000, 2**21


@dataclass(frozen=True, slots=True, eq=False)
class ReservoirSample:
    """The rows with the lowest random keys, overall and within every small class."""

    data: LabeledData  # In input order.
    random_keys: FloatArray
    total_row_count: int

    @classmethod
    def from_chunk(cls, chunk: LabeledData, chunk_index: int) -> ReservoirSample:
        weighted_rows = chunk.find_weighted_rows()
        random_keys = np.random.default_rng(chunk_index).random(len(weighted_rows))
        selected = _select_reservoir_rows(random_keys, chunk.codes[weighted_rows], chunk.rows.shape[1])
        data = chunk if len(selected) == len(chunk) else chunk.select_rows(weighted_rows[selected])
        dense_rows = data.rows.with_values(data.rows.read_dense())
        return cls(replace(data, rows=dense_rows), random_keys[selected], len(weighted_rows))

    @property
    def is_complete(self) -> bool:
        return len(self.data) == self.total_row_count


def merge_reservoirs(reservoirs: Sequence[ReservoirSample]) -> ReservoirSample:
    chunks = [reservoir.data for reservoir in reservoirs]
    classes = merge_classes([chunk.classes for chunk in chunks])
    codes = np.concatenate([chunk.with_classes(classes).codes for chunk in chunks])
    random_keys = np.concatenate([reservoir.random_keys for reservoir in reservoirs])
    selected = _select_reservoir_rows(random_keys, codes, chunks[0].rows.shape[1])
    starts = np.cumsum([0, *map(len, chunks[:-1])])
    selections = zip(chunks, starts, np.split(selected, selected.searchsorted(starts[1:])), strict=True)
    subsets = [chunk.select_rows(indices - start) for chunk, start, indices in selections]
    rows = chunks[0].rows.with_values(np.concatenate([subset.rows.values for subset in subsets]))
    weights = [subset.weights for subset in subsets if subset.weights is not None]
    data = LabeledData(rows, classes, codes[selected], np.concatenate(weights) if weights else None)
    return ReservoirSample(data, random_keys[selected], sum(reservoir.total_row_count for reservoir in reservoirs))


def _select_reservoir_rows(random_keys: FloatArray, codes: IndexArray, n_columns: int) -> IndexArray:
    capacity = min(max(MAX_VALUES // n_columns, MIN_ROWS), MAX_ROWS)
    return select_lowest_keys(random_keys, codes, capacity, capacity // 100)
