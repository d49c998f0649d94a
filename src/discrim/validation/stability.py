"""Bootstrap stability of a linear rule's directions."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from discrim.core.covariance.estimability import is_estimable
from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.duplicates import find_duplicate_groups
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.folds import encode_groups, join_duplicate_groups
from discrim.core.data.labeled_data import LabeledData, as_labeled_data
from discrim.core.missing.moments import compute_em_moments
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.construction import build_linear_rule
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.parameter_validation import create_random_generator, validate_count
from discrim.core.runtime.progress import track_progress
from discrim.models.access import fit_data, get_preprocessor
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.linear import LinearDiscriminant
from discrim.validation.weights import resolve_weights


@dataclass(frozen=True, slots=True, eq=False)
class Stability:
    """The bootstrap of a linear rule. With two classes, no array has an axis for `d`.

    Angles are measured under the within-class covariance, so units do not matter.

    Attributes
    ----------
    angles_degrees : (m, d) array
        How far each canonical axis rotated in each resample.
    overall_degrees : (m,) array
        How far the classes' coefficients rotated together. Axes of equal strength can
        swap without changing the rule, and this angle then stays small.
    coef : (p, d) array
        The standardized canonical coefficients.
    coef_interval : (p, d, 2) array
        Their 95% percentile intervals.
    """

    angles_degrees: FloatArray
    overall_degrees: FloatArray
    coef: FloatArray
    coef_interval: FloatArray


def stability(
    model: Any,
    X: Any,
    y: Any,
    n_resamples: int = 200,
    random_state: Any = None,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    weight_type: str | None = None,
) -> Stability:
    """Refit a `LinearDiscriminant` on rows drawn with replacement within each class.

    With `groups`, whole groups are drawn, and so are copies of a row. A tuned shrinkage and any preprocessing
    are fitted once, on all the rows. `weight_type` is as for `cross_validate`.
    """
    if not isinstance(model, LinearDiscriminant):
        raise InputError(f"model must be a LinearDiscriminant for stability, got {type(model).__name__}.")
    count, rng = validate_count("n_resamples", n_resamples, (), 2), create_random_generator(random_state)
    preprocessor = None if isinstance(X, FeatureMatrix) else get_preprocessor(model)
    data = as_labeled_data(preprocessor.transform_table(X, True) if preprocessor else X, y, sample_weight)
    data = replace(data, weights=resolve_weights(data.weights, weight_type))
    group_codes = encode_groups(groups, len(data))
    if (duplicate_groups := find_duplicate_groups(data)) is not None:
        group_codes = join_duplicate_groups(duplicate_groups, group_codes)
    if preprocessor:
        data = preprocessor.refit(data)[1]
    fit = cast("GaussianFit", fit_data(model, data, group_codes))
    axes = fit.canonical_axes.scalings[:, : fit.hyperparameters.n_components].T
    if len(axes) == 0:
        raise InputError("The class means coincide, so there is no canonical axis to resample.")

    def embed_contrasts(other: GaussianFit) -> FloatArray:
        coef = build_linear_rule(other.parameters).coefficients[0]
        return _embed_coefficients(fit.parameters, coef * np.sqrt(fit.class_weights)[:, None]).reshape(1, -1)

    reference_axes, reference_contrasts = _embed_coefficients(fit.parameters, axes), embed_contrasts(fit)
    axis_cosines, overall_cosines, coefs = np.empty((count, len(axes))), np.empty(count), np.zeros((count, *axes.shape))
    with track_progress("Resampling", count) as advance:
        for index, coef in enumerate(coefs):
            resampled = GaussianFit.from_moments(fit.hyperparameters, _draw_moments(data, group_codes, rng))
            scalings = resampled.canonical_axes.scalings.T[: len(axes)]
            coef[: len(scalings)] = scalings
            axis_cosines[index] = _compute_cosines(_embed_coefficients(fit.parameters, coef), reference_axes)
            coef[:] *= (
                np.copysign(1, axis_cosines[index])[:, None]
                * resampled.parameters.covariances[0].empirical.column_norms
            )
            overall_cosines[index] = _compute_cosines(embed_contrasts(resampled), reference_contrasts)[0]
            advance(1)
    axis_selection = 0 if len(data.classes) == 2 else slice(None)
    return Stability(
        np.degrees(np.arccos(np.abs(axis_cosines)))[:, axis_selection],
        np.degrees(np.arccos(overall_cosines)),
        (axes * fit.parameters.covariances[0].empirical.column_norms).T[:, axis_selection],
        np.quantile(coefs, [0.025, 0.975], axis=0).T[:, axis_selection],
    )


def _draw_moments(data: LabeledData, groups: IndexArray | None, rng: np.random.Generator) -> ClassMoments:
    """Resample until the parameters are estimable: mixed groups can lose a class, and uneven weights the scatter."""
    weights, units = data.get_row_weights(), np.arange(len(data)) if groups is None else groups
    are_frequencies = groups is None and not data.compute_weight_statistics().fractional_row_count
    unit_weights, strata = np.bincount(units, weights), np.zeros(units.max() + 1, dtype=np.intp)
    strata[units] = data.codes
    unit_weights, draws = unit_weights if are_frequencies else 1.0 * (unit_weights > 0), np.zeros(len(strata))
    while True:
        for members in split_rows_by_class(strata, len(data.classes)):
            if total := unit_weights[members].sum():
                draws[members] = rng.multinomial(int(total), unit_weights[members] / total)
        resample = replace(data, weights=draws if are_frequencies else weights * draws[units])
        if np.count_nonzero(resample.sum_class_weights()) < 2:
            continue
        if is_estimable(moments := compute_em_moments(resample, by_class=False)):
            return moments


def _embed_coefficients(parameters: GaussianParameters, coefficients: FloatArray) -> FloatArray:
    """Return vectors whose inner products are the covariances of these linear combinations."""
    covariance, separators = parameters.covariances[0], parameters.separators
    parts = [covariance.empirical.project(coefficients) * (1 - covariance.shrinkage) ** 0.5]
    if covariance.shrinkage:
        parts.append(coefficients * covariance.target_deviations * covariance.shrinkage**0.5)
    if separators is not None:
        parts.append(coefficients[:, separators.columns] * separators.standard_deviations[: len(separators.columns)])
    return np.hstack(parts)


def _compute_cosines(first: FloatArray, second: FloatArray) -> FloatArray:
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray(np.clip(np.vecdot(first, second) * invert_or_zero(norms), -1, 1))
