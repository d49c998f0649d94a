"""A small discriminant rule, fitted to a subset of the rows, whose held-out scores give the histograms.

A model's scores on its training rows have too little variance, so new rows would appear to drift.
"""

from dataclasses import replace

import numpy as np

from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_squared_norms, invert_or_zero
from discrim.models.drift_profile import DriftProfile
from discrim.monitoring.binning import BIN_COUNT, assign_bins, compute_bin_edges

MAX_COMPONENTS, MAX_SCORED_AXES = 50, 4
MIN_ROWS_PER_COMPONENT = 4  # With far fewer components than rows, no row can be recovered from them.
VARIANCE_FLOOR = 1e-4  # The fraction of its total variance that a separating column gets within classes.
MAX_RESIDUAL = 6.0  # In standard deviations. Clipping limits the influence of outliers.
FOURIER_FEATURE_COUNT, FOURIER_RIDGE = 128, 0.02


def fit_score_rule(
    profile: DriftProfile, values: FloatArray, codes: IndexArray, is_nonlinear: bool, rng: np.random.Generator
) -> DriftProfile:
    """Return `profile` with a rule and bin edges fitted to standardized `values`. Each code defines one region."""
    (n, p), indicators = values.shape, np.eye(codes.max() + 1)[codes]
    means = (indicators / indicators.sum(axis=0)).T @ values
    residuals = values - means[codes]
    variances = residuals.var(axis=0) + VARIANCE_FLOOR * values.var(axis=0)
    inverse_scales = invert_or_zero(np.sqrt(variances) * (np.ptp(values, axis=0) > 0))
    residuals = np.clip(residuals * inverse_scales, -MAX_RESIDUAL, MAX_RESIDUAL)
    _, singular_values, components = np.linalg.svd(residuals, full_matrices=False)
    rank, eigenvalues = min(MAX_COMPONENTS, n // MIN_ROWS_PER_COMPONENT, p), singular_values**2 / n
    noise_variance, ridge = eigenvalues[rank:].sum() / max(p - rank, 1), p / (n + p)
    profile = replace(
        profile,
        score_center=values.mean(axis=0),
        score_inverse_scales=inverse_scales / np.sqrt(noise_variance + ridge),
        components=components[:rank].copy(),
        component_gains=np.sqrt((noise_variance + ridge) / (eigenvalues[:rank] + ridge)) - 1,
    )
    whitened = _whiten_rows(profile, means)
    axes = np.linalg.svd(whitened, full_matrices=False)[2][: max(len(means) - 1, 1)].T
    profile = replace(profile, axes=np.ascontiguousarray(axes), centroids=whitened @ axes)
    if is_nonlinear:
        profile = _fit_random_fourier_features(profile, values, indicators, rng)
    regions, scores = _compute_scores(profile, values)
    pairs = np.ndindex(scores.shape[1], len(means))
    edges = [compute_bin_edges(scores[regions[:, j] == region, j, None]) for j, region in pairs]
    return replace(profile, score_edges=np.reshape(edges, (-1, len(means), BIN_COUNT - 1)))


def assign_score_cells(profile: DriftProfile, values: FloatArray) -> IndexArray:
    """Return the (m, v) cell indices, region * BIN_COUNT + bin, of each row's scores."""
    regions, scores = _compute_scores(profile, values)
    return regions * BIN_COUNT + assign_bins(scores, profile.score_edges[np.arange(scores.shape[1]), regions])


def _compute_scores(profile: DriftProfile, values: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the (m, v) regions and scores. The last score is the squared distance to the nearest centroid."""
    whitened = _whiten_rows(profile, values)
    projected, centroids = whitened @ profile.axes, profile.centroids
    nearest = (projected @ centroids.T - compute_squared_norms(centroids) / 2).argmax(axis=1)
    scores = [*projected.T[:MAX_SCORED_AXES], compute_squared_norms(whitened - (centroids @ profile.axes.T)[nearest])]
    regions = [nearest] * len(scores)
    if profile.fourier_frequencies.size:
        fitted = _compute_fourier_features(profile.fourier_frequencies, values) @ profile.fourier_coefficients
        scores, regions = [fitted.max(axis=1), *scores], [fitted.argmax(axis=1), *regions]
    return np.column_stack(regions), np.column_stack(scores)


def _whiten_rows(profile: DriftProfile, values: FloatArray) -> FloatArray:
    scaled = (values - profile.score_center) * profile.score_inverse_scales
    return np.asarray(scaled + (scaled @ profile.components.T * profile.component_gains) @ profile.components)


def _fit_random_fourier_features(
    profile: DriftProfile, values: FloatArray, indicators: FloatArray, rng: np.random.Generator
) -> DriftProfile:
    """Regress the class `indicators` on random Fourier features, which separate classes with equal means."""
    p = values.shape[1]
    frequencies = rng.standard_normal((p, FOURIER_FEATURE_COUNT)) * np.geomspace(0.7, 4, FOURIER_FEATURE_COUNT) / p**0.5
    frequencies *= invert_or_zero(values.std(axis=0) * (profile.score_inverse_scales > 0))[:, None]
    phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURE_COUNT) - profile.score_center @ frequencies
    frequencies = np.vstack([frequencies, phases])
    features = _compute_fourier_features(frequencies, values)
    weighted = features.T / (indicators @ indicators.sum(axis=0) * indicators.shape[1])
    coef = np.linalg.solve(weighted @ features + FOURIER_RIDGE * np.eye(len(weighted)), weighted @ indicators)
    return replace(profile, fourier_frequencies=frequencies, fourier_coefficients=coef)


def _compute_fourier_features(frequencies: FloatArray, values: FloatArray) -> FloatArray:
    """Return the cosines and an intercept column. The last row of `frequencies` holds the phases."""
    return np.column_stack([np.cos(values @ frequencies[:-1] + frequencies[-1]), np.ones(len(values))])
