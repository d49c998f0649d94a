"""The choice of a monotone transform for each skewed column, by the Box-Cox likelihood of a linear rule."""

from dataclasses import replace

import numpy as np

from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.preprocessing.class_quantiles import ClassQuantiles, compute_trimmed_quantiles
from discrim.preprocessing.transforms import LearnedTransform

MAX_SAMPLE_ROWS, MIN_CLASS_SAMPLE_ROWS = 2000, 100
MIN_DISTINCT_VALUES = 8
MIN_SKEWNESS = 0.4  # Of the quantiles, which omit the tails. A lognormal column reaches it at sigma = 0.2.
MIN_SKEWNESS_Z = 2.0
MIN_LOG_LIKELIHOOD_GAIN = 4.0  # The log of the column count is added, as a Bonferroni correction.
OFFSET_COUNT = 8
NAMED_TOLERANCE_PER_ROW, NAMED_TOLERANCE = 0.02, 2.0  # The log likelihood that log or sqrt may lose and be preferred.


def learn_transforms(data: LabeledData, columns: IndexArray, names: Array) -> tuple[LearnedTransform, ...]:
    """Return transforms for the clearly skewed among the sorted `columns` of `data`, whose names are `names`."""
    sample = _draw_sample(data)
    if not len(columns) or not len(sample):
        return ()
    sample = sample if len(columns) == sample.rows.shape[1] else sample.select_columns(columns)
    observations_per_weight = sample.compute_weight_statistics().observations_per_weight
    quantiles = ClassQuantiles.from_data(sample, observations_per_weight)
    skewness, counts = _compute_skewness(quantiles), quantiles.counts.sum(axis=0)
    skewed = np.flatnonzero((abs(skewness) > MIN_SKEWNESS) & (skewness**2 * counts > 6 * MIN_SKEWNESS_Z**2))
    matrix = sample.rows.read_dense()[:, skewed]
    is_continuous = np.count_nonzero(np.diff(np.sort(matrix.T)) > 0, axis=1) + 1 >= MIN_DISTINCT_VALUES
    if not len(skewed := skewed[is_continuous]):
        return ()
    # Left-skewed columns are negated, so that every long tail is on the right.
    signs, quantiles = np.sign(skewness[skewed]), quantiles.select_columns(skewed)
    row_weights = None if sample.weights is None else sample.weights * observations_per_weight
    knots = compute_trimmed_quantiles(matrix[:, is_continuous] * signs, row_weights, np.zeros(1))[0][0]
    distances = replace(quantiles, values=np.maximum(quantiles.values * signs - knots, 0))
    kinds, offsets, gains = _choose_transforms(distances, np.where(signs > 0, knots, -np.inf))
    kinds = np.where(signs > 0, kinds, "reflected log")
    is_significant = gains * counts[skewed] > MIN_LOG_LIKELIHOOD_GAIN + np.log(len(columns))
    masks = {str(kind): is_significant & (kinds == kind) for kind in np.unique(kinds[is_significant])}
    fields = names[skewed], knots * signs, offsets
    return tuple(
        LearnedTransform(kind, *(tuple(field[mask].tolist()) for field in fields)) for kind, mask in masks.items()
    )


def _draw_sample(data: LabeledData) -> LabeledData:
    data = data.copy_labels_to_host()
    rows = data.draw_subsample(MAX_SAMPLE_ROWS, MIN_CLASS_SAMPLE_ROWS)
    return data if len(rows) == len(data) else data.select_rows(rows)


def _compute_skewness(quantiles: ClassQuantiles) -> FloatArray:
    """Return each column's average within-class skewness. A class in which it is constant counts as symmetric."""
    ranges = quantiles.values[:, -1:] - quantiles.values[:, :1]
    residuals = (quantiles.values - quantiles.values[:, :1]) / np.where(ranges > 0, ranges, 1)
    residuals -= residuals.mean(axis=1, keepdims=True)
    squares = residuals * residuals
    variances = np.where(ranges[:, 0] > 0, squares.mean(axis=1), 1)
    return quantiles.average_classes((squares * residuals).mean(axis=1) / (variances * np.sqrt(variances)))


def _choose_transforms(distances: ClassQuantiles, knots: FloatArray) -> tuple[Array, FloatArray, FloatArray]:
    """Return each column's transform name, offset, and log likelihood gain per row, given distances above the knot."""
    units = distances.values.max(axis=(0, 1))
    values = distances.values / units
    # Values tied at the knot make the likelihood unbounded as the offset approaches 0. Counts get at least 0.5.
    min_offsets = np.where(values > 0, values, 1).min(axis=(0, 1)) / 2

    def compute_log_likelihood(outputs: FloatArray, log_slopes: FloatArray) -> FloatArray:
        variances = np.maximum(distances.average_classes(outputs.var(axis=1)), np.finfo(float).tiny)
        return np.asarray(distances.average_classes(log_slopes.mean(axis=1)) - np.log(variances) / 2)

    def evaluate_log(offsets: FloatArray) -> FloatArray:
        outputs = np.log1p(values / offsets)
        return np.asarray(compute_log_likelihood(outputs, -outputs) - np.log(offsets))

    offset_grid = min_offsets ** np.linspace(1, 0, OFFSET_COUNT)[:, None]
    grid_likelihoods = np.array([evaluate_log(offsets) for offsets in offset_grid])
    best_likelihoods = grid_likelihoods.max(axis=0)
    best_offsets = offset_grid[grid_likelihoods.argmax(axis=0), np.arange(len(knots))]
    log_likelihoods = np.where(knots > 0, evaluate_log(np.where(knots > 0, knots / units, 1)), -np.inf)
    inputs = values + np.maximum(knots, 0) / units
    sqrt_likelihoods = compute_log_likelihood(2 * np.sqrt(inputs), -np.log(np.maximum(inputs, min_offsets)) / 2)
    named_likelihoods = np.maximum(log_likelihoods, np.where(knots >= 0, sqrt_likelihoods, -np.inf))
    identity_likelihoods = compute_log_likelihood(values, np.zeros_like(values[:, :1]))
    tolerances = NAMED_TOLERANCE_PER_ROW + NAMED_TOLERANCE / distances.counts.sum(axis=0)
    is_named = named_likelihoods > np.maximum(
        best_likelihoods - tolerances, (best_likelihoods + identity_likelihoods) / 2
    )
    kinds = np.where(is_named, np.where(named_likelihoods == log_likelihoods, "log", "sqrt"), "shifted log")
    gains = np.maximum(best_likelihoods, named_likelihoods) - identity_likelihoods
    return kinds, np.where(is_named, knots, best_offsets * units), gains
