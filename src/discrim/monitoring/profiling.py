"""Construction of a drift profile, from labeled rows or from a fitted model alone."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from discrim.core.data.class_aggregation import build_indicator_matrix, split_rows_by_class, sum_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.labeled_data import LabeledData
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_column_norms,
    divide_or_zero,
    invert_or_zero,
)
from discrim.core.runtime.errors import InputError
from discrim.models.access import drop_unused_columns, get_fitted_model, set_fitted_model
from discrim.models.drift_profile import DriftProfile, IncompleteDriftProfile
from discrim.models.fitted_model import ModelFit, SupportsColumnStatistics
from discrim.models.gaussian_fit import GaussianFit
from discrim.monitoring import binning
from discrim.monitoring.binning import BIN_COUNT, compute_histograms, project_columns
from discrim.monitoring.score_rule import assign_score_cells, fit_score_rule

MIN_ROWS, MAX_ROWS, MAX_SAMPLED_VALUES, MIN_CLASS_ROWS = 400, 20_000, 4 * 10**6, 20
MAX_UNPROJECTED_COLUMNS, PROJECTION_WIDTH, MIN_DOF_PER_DIMENSION = 100, 40, 4
MAX_STORED_VALUES = 10**6  # Per field of a profile.
MAX_SCORED_CLASSES, MAX_NONLINEAR_COLUMNS = 100, 200
TRAINING_FRACTION, MAX_TRAINING_ROWS, MIN_TRAINING_CLASS_ROWS = 0.3, 1000, 3  # For the score rule.
KNOWN_PARAMETER_COUNT = 1e15  # The class size for parameters that were given, which have no sampling error.


def attach_profile(model: Any, data: LabeledData) -> None:
    """Give a fitted model the profile of its preprocessed `data`, without the rows and columns that it ignores."""
    if (outlier_mask := getattr(model, "outlier_mask_", None)) is not None and len(outlier_mask) == len(data):
        data = data.select_rows(np.flatnonzero(~outlier_mask))
    columns = drop_unused_columns(model)
    state, data = get_fitted_model(model), data if columns is None else data.select_columns(columns)
    set_fitted_model(model, state.fit, state.preprocessor, build_profile_from_data(state.fit, data))


def build_profile_from_data(fit: ModelFit, data: LabeledData) -> DriftProfile:
    """Summarize `data`, which has the model's encoded columns and its classes. NaN is a missing value."""
    k, p = len(data.classes), data.rows.shape[1]
    max_rows = min(max(MAX_SAMPLED_VALUES // p, MIN_ROWS), MAX_ROWS)
    subsample = data.select_rows(data.draw_subsample(max(max_rows, MIN_CLASS_ROWS * k), max_rows + MIN_CLASS_ROWS))
    block, codes = subsample.rows.read_dense(), subsample.codes
    weights = subsample.get_row_weights() / subsample.get_row_weights().max()
    is_exact = len(subsample) == len(data.find_weighted_rows())

    def count_rows(row_mask: BoolArray) -> FloatArray:
        if is_exact:
            own_weights = None if subsample.weights is None else subsample.weights[row_mask]
            return ClassWeightStatistics.from_codes(codes[row_mask], own_weights, k).effective_counts
        return _count_effective_rows(codes[row_mask], weights[row_mask], k)

    is_missing = np.isnan(block)
    is_complete, counts = ~is_missing.any(axis=1), count_rows(np.ones(len(block), dtype=bool))
    center, scales = _compute_standardization(block, is_missing, data.rows.rounding_error)
    values = binning.standardize_columns(block, center, scales)
    values[:, scales == 0] *= 0
    complete_rows, complete_counts = (values, codes, weights), counts
    if not is_complete.all():
        complete_rows = values[is_complete], codes[is_complete], weights[is_complete]
        complete_counts = count_rows(is_complete)
    signs, width = _choose_projection(p, complete_counts)
    means, variances, covariances = _compute_class_statistics(*complete_rows, complete_counts, signs, width)
    profile = _build_profile(center, scales, data.sum_class_weights(), counts, means, variances, signs, covariances)
    if not is_complete.all():
        profile = _add_observed_statistics(profile, values, codes, weights, complete_counts)
    if means.size * BIN_COUNT <= MAX_STORED_VALUES:
        edges = binning.compute_bin_edges(values)
        cells = binning.assign_column_cells(values, edges)
        histograms = compute_histograms(cells, BIN_COUNT + 1, codes, weights, k)[..., :-1]
        histograms = histograms * invert_or_zero(histograms.sum(axis=-1, keepdims=True))
        profile = replace(profile, column_edges=edges, column_histograms=histograms)
    is_nonlinear = not isinstance(fit.get_uncalibrated_rule(), LinearRule) and p <= MAX_NONLINEAR_COLUMNS
    return _add_score_histograms(profile, *complete_rows, is_nonlinear)


def build_profile_from_model(model: Any) -> DriftProfile:
    """Return the profile that the model's parameters provide: means and covariances, but no histograms."""
    fit = get_fitted_model(model).fit
    present, proportions = fit.class_weights > 0, fit.class_weights / fit.class_weights.sum()
    if not isinstance(fit, GaussianFit | SupportsColumnStatistics):
        raise InputError(f"A {type(model).__name__} holds no class statistics. Pass reference=(X, y).")
    means = (fit.parameters.means if isinstance(fit, GaussianFit) else fit.get_column_statistics()[0]) * present[
        :, None
    ]
    reference_point = means[proportions.argmax()]
    center = reference_point + proportions @ (means - reference_point)
    if not isinstance(fit, GaussianFit):
        return _build_uncorrelated_profile(center, means, proportions, *fit.get_column_statistics()[1:])
    rounding_error: FloatArray | float
    if (moments := fit.moments) is None:
        counts, proportions, rounding_error = np.full(len(means), KNOWN_PARAMETER_COUNT), model.priors_, 0.0
        scatters = [covariance.empirical for covariance in fit.parameters.covariances]
    else:
        statistics, rounding_error = moments.weight_statistics, moments.rounding_error
        counts, scatters = statistics.effective_counts, [moments.pooled_covariance]
        if moments.by_class and counts[present].min() >= MIN_CLASS_ROWS:
            pairs = zip(moments.scatter_parts, statistics.class_covariance_scales, strict=True)
            scatters = [scatter.scale(factor) for scatter, factor in pairs]
    deviations = np.array([scatter.column_norms for scatter in scatters])
    within, between = deviations / len(deviations) ** 0.5, (means - center)[present] / present.sum() ** 0.5
    scales = compute_column_norms(np.vstack([within, between]))
    scales[scales <= rounding_error * np.abs(center)] = 0
    signs, width = _choose_projection(len(center), counts)
    projection = (np.arange(len(center)) % width == np.arange(width)[:, None]) * signs * invert_or_zero(scales)
    covariances = np.array([factor @ factor.T for factor in (scatter.project(projection) for scatter in scatters)])
    means = (means - center) * invert_or_zero(scales) * present[:, None]
    variances = (deviations * invert_or_zero(scales)) ** 2
    return _build_profile(center, scales, proportions, counts, means, variances, signs, covariances)


def _build_uncorrelated_profile(
    center: FloatArray, means: FloatArray, proportions: FloatArray, scales: FloatArray, counts: FloatArray
) -> DriftProfile:
    """For a model that stores each column's total variance, and no correlations."""
    signs, width = _choose_projection(len(center), counts)
    variances = np.asarray(scales > 0, dtype=np.float64)[None]
    covariances = np.diag(project_columns(variances, signs**2, width)[0])[None]
    means = (means - center) * invert_or_zero(scales) * (counts > 0)[:, None]
    return _build_profile(center, scales, proportions, counts, means, variances, signs, covariances)


def _build_profile(center: FloatArray, scales: FloatArray, weights: FloatArray, *moments: FloatArray) -> DriftProfile:
    """Return a profile without histograms. `moments` are the fields from `counts` to `covariances`."""
    leading_fields = [center, scales, weights / weights.sum(), *moments]
    return DriftProfile(*leading_fields, *(np.empty(0) for _ in fields(DriftProfile)[len(leading_fields) :]))


def _choose_projection(p: int, counts: FloatArray) -> tuple[FloatArray, int]:
    """Return the signs and width of a projection whose covariance can be estimated from `counts` rows."""
    dof = counts.sum() - np.count_nonzero(counts)
    max_width = min(dof / MIN_DOF_PER_DIMENSION, (MAX_STORED_VALUES / len(counts)) ** 0.5)
    width = min(p if p <= MAX_UNPROJECTED_COLUMNS else PROJECTION_WIDTH, max(int(max_width), 2))
    # With equal signs, the small bias that skew causes in a standardized value would accumulate.
    return np.ones(p) if width == p else np.random.default_rng(0).choice([-1.0, 1.0], p), width


def _count_effective_rows(codes: IndexArray, weights: FloatArray, k: int) -> FloatArray:
    statistics = ClassWeightStatistics.from_codes(codes, weights, k)
    return divide_or_zero(statistics.total_weights, statistics.weight_norms) ** 2


def _compute_class_statistics(
    values: FloatArray, codes: IndexArray, weights: FloatArray, counts: FloatArray, signs: FloatArray, width: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return class means, variances and projected covariances, without the p x p scatters of `ClassMoments`."""
    means, squares = np.zeros((2, len(counts), len(signs)))
    scatters, class_rows = np.zeros((len(counts), width, width)), split_rows_by_class(codes, len(counts))
    for code in np.flatnonzero(counts):
        block, fractions = values[class_rows[code]], weights[class_rows[code]] / weights[class_rows[code]].sum()
        means[code] = fractions @ block
        centered = (block - means[code]) * np.sqrt(fractions * counts[code])[:, None]
        projected = project_columns(centered, signs, width)
        squares[code], scatters[code] = np.square(centered).sum(axis=0), projected.T @ projected
    # Each class gets one degree of freedom of the pooled estimate, so a single row has a variance too.
    pooled_dof, class_dof = max(counts.sum() - np.count_nonzero(counts), 1), np.maximum(counts, 1)
    variances = (squares + squares.sum(axis=0) / pooled_dof) / class_dof[:, None]
    return means, variances, (scatters + scatters.sum(axis=0) / pooled_dof) / class_dof[:, None, None]


def _compute_standardization(
    block: FloatArray, is_missing: BoolArray, rounding_error: FloatArray | float
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the standard deviation of each column's observed values."""
    counts = np.maximum(len(block) - is_missing.sum(axis=0), 1)
    origin = np.nan_to_num(block[is_missing.argmin(axis=0), np.arange(block.shape[1])])
    center = origin + (block - origin).sum(axis=0, where=~is_missing) / counts
    scales = compute_column_norms(np.where(is_missing, 0, block - center)) / np.sqrt(counts)
    scales[scales <= rounding_error * np.abs(center)] = 0
    return center, scales


def _add_observed_statistics(
    profile: DriftProfile, values: FloatArray, codes: IndexArray, weights: FloatArray, complete_counts: FloatArray
) -> IncompleteDriftProfile:
    """Replace the means and variances, which are those of the complete rows, by those of all the observed values."""
    is_observed, indicators = ~np.isnan(values), build_indicator_matrix(codes, len(profile.counts))
    fractions = divide_or_zero(weights, np.bincount(codes, weights)[codes])
    observed_fractions = sum_rows_by_class(is_observed.astype(float), indicators, fractions)
    counts = observed_fractions * profile.counts[:, None]
    sums = sum_rows_by_class(np.where(is_observed, values, 0), indicators, fractions)
    means = divide_or_zero(sums, observed_fractions)
    squares = sum_rows_by_class(np.where(is_observed, values - means[codes], 0) ** 2, indicators, fractions)
    squares *= profile.counts[:, None]
    pooled_dof = np.maximum(counts.sum(axis=0) - np.count_nonzero(counts, axis=0), 1)
    variances = (squares + squares.sum(axis=0) / pooled_dof) / np.maximum(counts, 1)
    inherited = {field.name: getattr(profile, field.name) for field in fields(profile)}
    return IncompleteDriftProfile(
        **inherited | {"means": means, "variances": variances},
        observed_counts=counts,
        complete_counts=complete_counts,
        complete_means=profile.means,
        missing_fractions=np.clip(1 - profile.class_proportions @ observed_fractions, 0, 1),
    )


def _add_score_histograms(
    profile: DriftProfile, values: FloatArray, codes: IndexArray, weights: FloatArray, is_nonlinear: bool
) -> DriftProfile:
    """Fit the score rule to a fraction of the rows, and count its scores on the others."""
    rng, k = np.random.default_rng(0), len(profile.counts)
    sizes = np.minimum(np.bincount(codes, minlength=k) * TRAINING_FRACTION, max(MAX_TRAINING_ROWS / k, 10)).astype(int)
    scored_classes = np.flatnonzero(sizes >= MIN_TRAINING_CLASS_ROWS)
    if not len(scored_classes) or k > MAX_SCORED_CLASSES:
        return profile
    train = np.concatenate([rng.choice(np.flatnonzero(codes == c), sizes[c], replace=False) for c in scored_classes])
    profile = fit_score_rule(profile, values[train], scored_classes.searchsorted(codes[train]), is_nonlinear, rng)
    test = np.delete(np.arange(len(codes)), train)
    cells, codes, weights = assign_score_cells(profile, values[test]), codes[test], weights[test]
    histograms = compute_histograms(cells, len(scored_classes) * BIN_COUNT, codes, weights, k)
    histograms = histograms.reshape(-1, k, len(scored_classes), BIN_COUNT)
    return replace(profile, score_counts=_count_effective_rows(codes, weights, k), score_histograms=histograms)
