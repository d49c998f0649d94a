"""Deduplicated rows, from which the landmarks and the tuning sample are drawn."""

from dataclasses import dataclass

import numpy as np

from discrim.core.data.held_out_sample import choose_removed_weights
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.subsampling import compute_expansion_weights, draw_stratified_sample
from discrim.core.runtime.arrays import FloatArray, IndexArray


@dataclass(frozen=True, slots=True, eq=False)
class DistinctRows:
    """The first row of each group of identical rows, with the group's total weight."""

    rows: IndexArray
    codes: IndexArray
    weights: FloatArray
    removed_weights: FloatArray  # The weight that leave-one-out removes for each row.

    @classmethod
    def from_data(cls, data: LabeledData) -> DistinctRows:
        weighted_rows = data.find_weighted_rows()
        first_rows, groups = data.group_identical_rows(weighted_rows)
        order = first_rows.argsort()
        rows = first_rows[order]
        weights = np.bincount(groups, data.get_row_weights(weighted_rows))[order].astype(np.float64)
        unit_weight = 1 / data.compute_weight_statistics().observations_per_weight
        return cls(rows, data.codes[rows], weights, choose_removed_weights(data, rows, weights, unit_weight))

    def draw_sample(self, max_rows: int, rng: np.random.Generator) -> tuple[IndexArray, FloatArray]:
        """Return at most `max_rows` indices into `rows`, with a minimum per class, and their expansion weights."""
        selected = draw_stratified_sample(self.codes, max_rows, max_rows // (5 * int(self.codes.max() + 1)), rng)
        return selected, compute_expansion_weights(self.codes, selected)
