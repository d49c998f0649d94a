"""A permutation test of whether the classes differ at all, which respects the validation scheme.

The statistic is Pillai's trace, on the leading principal components or on radial basis features, whichever is more
extreme. Neither set of features depends on the labels, so the test is exact and one factorization serves it all.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from discrim.analysis.validation_scheme import ValidationScheme
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.subsampling import draw_stratified_sample
from discrim.core.runtime.arrays import (
    FloatArray,
    IndexArray,
    compute_column_norms,
    compute_squared_norms,
    invert_or_zero,
)
from discrim.validation.permutation_scheme import permute_labels

MAX_ROWS, MIN_CLASS_ROWS = 5000, 50
MAX_FEATURES, ROWS_PER_FEATURE = 30, 5
MIN_NESTED_FRACTION = 0.8  # If this fraction of the rows lies in groups of one class, groups swap labels.
MAX_ROWS_FOR_MORE_PERMUTATIONS = 1000


@dataclass(frozen=True, slots=True)
class ClassDifferenceTest:
    """The permutation test of an analysis. A small `p_value` says that the classes differ."""

    p_value: float
    n_permutations: int


def run_class_difference_test(data: LabeledData, scheme: ValidationScheme) -> ClassDifferenceTest | None:
    """Return None if there are too few rows, or no column varies."""
    rng = np.random.default_rng(0)
    rows = _draw_rows(data, rng)
    if len(rows) < ROWS_PER_FEATURE or not (bases := _build_feature_bases(data.rows.read_dense(rows), rng)):
        return None
    codes, n, k = data.codes[rows], len(rows), len(data.classes)
    count = 999 if n <= MAX_ROWS_FOR_MORE_PERMUTATIONS else 199
    units, strata = _find_exchangeable_units(codes, scheme.select_rows(rows))
    labelings = np.vstack([codes, permute_labels(codes, units, strata, count, rng)])
    cells = (labelings + k * np.arange(count + 1)[:, None]).T.ravel()  # One cell for each labeling and class.
    indicators = sparse.csc_array((np.ones(len(cells)), cells, np.arange(n + 1) * (count + 1)), (k * (count + 1), n))
    inverse_sizes, ranks = invert_or_zero(indicators.sum(axis=1)), []
    for basis in bases:
        traces = (compute_squared_norms(indicators @ basis) * inverse_sizes).reshape(-1, k).sum(axis=1).round(10)
        ranks.append(count + 1 - np.sort(traces).searchsorted(traces))
    best_ranks = np.min(ranks, axis=0)
    return ClassDifferenceTest(float(np.mean(best_ranks <= best_ranks[0])), count)


def _draw_rows(data: LabeledData, rng: np.random.Generator) -> IndexArray:
    """Return at most `MAX_ROWS` rows. A frequency weight repeats its row, and other weights are ignored."""
    if data.weights is None or data.compute_weight_statistics().fractional_row_count:
        return data.draw_subsample(MAX_ROWS, MIN_CLASS_ROWS)
    retention = np.minimum(MAX_ROWS / np.maximum(data.sum_class_weights(), 1), 1)[data.codes]
    rows = np.repeat(np.arange(len(data)), rng.binomial(data.weights.astype(np.int64), retention))
    return rows[draw_stratified_sample(data.codes[rows], MAX_ROWS, MIN_CLASS_ROWS)]


def _find_exchangeable_units(codes: IndexArray, scheme: ValidationScheme) -> tuple[IndexArray, IndexArray]:
    """Return the `units` and `strata` of `permute_labels`."""
    no_strata = np.zeros(len(codes), dtype=np.intp)
    if (layout := scheme.layout) is not None:  # Blocks that were cut within classes keep their class proportions.
        return layout.runs, layout.blocks if layout.sequences.any() else no_strata
    if scheme.units is None:
        return np.arange(len(codes)), no_strata
    cells = np.unique_inverse(scheme.units * len(codes) + codes)[1]
    is_nested = np.bincount(cells)[cells] == np.bincount(scheme.units)[scheme.units]
    return cells if is_nested.mean() >= MIN_NESTED_FRACTION else scheme.units, no_strata


def _build_feature_bases(values: FloatArray, rng: np.random.Generator) -> list[FloatArray]:
    """Return orthonormal bases of the centered linear features and of the radial basis features."""
    count = min(MAX_FEATURES, len(values) // ROWS_PER_FEATURE)
    basis, lengths = _compute_principal_components(values, count)
    if not basis.size:
        return []
    scores = basis * lengths
    landmarks = scores[rng.choice(len(values), count, replace=False)]
    distances = np.column_stack([compute_squared_norms(scores - landmark) for landmark in landmarks])
    similarities = np.exp(-distances / (2 * compute_squared_norms(scores).mean()))
    return [basis, _compute_principal_components(similarities, count)[0]]


def _compute_principal_components(values: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Return at most `count` left singular vectors of the standardized `values`, and their singular values."""
    values = values - values[0]  # A constant column becomes exactly 0.
    values -= values.mean(axis=0)
    values *= invert_or_zero(compute_column_norms(values))
    vectors, lengths, _ = randomized_svd(values, min(count, values.shape[1]), random_state=0)
    return vectors[:, lengths > 1e-7], lengths[lengths > 1e-7]
