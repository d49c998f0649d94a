"""Fisher's two-class analysis, compared with the projection on the mean difference."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.known_parameters import (
    factorize_known_covariance,
    validate_covariances,
    validate_finite_array,
    validate_means,
)
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.labeled_data import LabeledData, as_labeled_data
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.affine import AffineMap
from discrim.core.rules.canonical import compute_canonical_axes
from discrim.core.rules.construction import build_linear_rule
from discrim.core.rules.decision import TIE_TOLERANCE, Decision
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.scoring import map_rows
from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_labels
from discrim.stats.assumptions import check_linear_assumptions

EQUAL_MEANS_MESSAGE = "The two class means coincide, so every direction has a criterion of 0"


@dataclass(frozen=True, slots=True, eq=False)
class Projection:
    """Two classes projected on one direction.

    Attributes
    ----------
    direction : (p,) array
        Points from the first class's mean to the second's.
    criterion : float
        The squared difference of the projected means, divided by the projected scatter v'Wv.
    projected_means : (2,) array
    threshold : float
        The midpoint of the projected means.
    margin : float
        The minimum signed distance of a row from the threshold. Negative if a row is misclassified.
    errors : int
        The number of misclassified training rows. A row on the threshold is assigned to the first class.
    rotation_degrees : float
        The angle between `direction` and the mean difference.
    """

    direction: FloatArray
    criterion: float
    projected_means: FloatArray
    threshold: float
    margin: float
    errors: int
    rotation_degrees: float


@dataclass(frozen=True, slots=True, eq=False)
class FisherAnalysis(Projection):
    """Fisher's projection, with the projection on the mean difference as `naive`."""

    naive: Projection
    classes: Array
    findings: tuple[Finding, ...]


def fisher(X: Any, y: Any, sample_weight: Any = None) -> FisherAnalysis:
    """Find Fisher's direction inverse(W) (m2 - m1), where W is the within-class scatter.

    Raises
    ------
    InputError
        Unless there are exactly two classes, with different means.
    """
    data = as_labeled_data(X, y, sample_weight)
    if len(data.classes) > 2:
        raise InputError(
            f"fisher compares two classes, but y has {len(data.classes)}: {format_labels(data.classes)}. "
            "Use the canonical axes of LinearDiscriminant for more classes."
        )
    moments = ClassMoments.from_labeled_data(data, by_class=False)
    parameters = estimate_parameters(moments, GaussianHyperparameters(shrinkage=0.0))
    rule, findings, dof = build_linear_rule(parameters), parameters.findings, moments.weight_statistics.pooled_dof
    if len(compute_canonical_axes(rule, moments.counts / dof).eigenvalues) == 0:
        raise InputError(f"{EQUAL_MEANS_MESSAGE}. Use the quadratic rule if the class covariances differ.")
    if not parameters.shrinkage:
        findings += tuple(check_linear_assumptions(rule, parameters.covariances[0], moments))
    optimal = _project_data(data, moments, rule, rule.compute_relative_coefficients(0)[0][1] / dof)
    naive = _project_data(data, moments, rule, moments.centered_means[1] - moments.centered_means[0])
    return FisherAnalysis(**asdict(optimal), naive=naive, classes=moments.classes, findings=findings)


def fisher_direction(means: Any, covariances: Any, priors: Any = None) -> FloatArray:
    """Return inverse(S) (m2 - m1) for two populations.

    Parameters
    ----------
    means : (2, p) array
    covariances : (p, p) or (2, p, p) array
        Two are averaged to give S.
    priors : two numbers, optional
        The weights of that average. Equal by default.
    """
    mean_difference, covariance, _ = _validate_populations(means, covariances, priors)
    if not mean_difference.any():
        raise InputError(f"{EQUAL_MEANS_MESSAGE}, and none is optimal.")
    return np.asarray(factorize_known_covariance(covariance).whitener.solve(mean_difference[None])[0])


def fisher_criterion(direction: Any, means: Any, covariances: Any, priors: Any = None) -> float:
    """Return (a'd)^2 / a'Sa for a direction a, times the priors' product if they are given.

    The other arguments are those of `fisher_direction`.
    """
    mean_difference, covariance, prior_product = _validate_populations(means, covariances, priors)
    vector = validate_finite_array(direction, "direction").ravel()
    if vector.shape != mean_difference.shape or not vector.any():
        raise InputError(f"direction must be a nonzero vector of length {len(mean_difference)}, got {vector}.")
    factorize_known_covariance(covariance)  # Raises unless it is positive definite.
    vector /= np.abs(vector).max()
    return float(prior_product * (vector @ mean_difference) ** 2 / (vector @ covariance @ vector))


def _validate_populations(means: Any, covariances: Any, priors: Any) -> tuple[FloatArray, FloatArray, float]:
    """Return the mean difference, the average covariance, and the product of the priors (1 without `priors`)."""
    centers = validate_means(means)
    if len(centers) != 2:
        raise InputError(f"Fisher's criterion compares two means, but means has {len(centers)}.")
    matrices = validate_covariances(covariances, *centers.shape)
    weights = Decision.from_settings(priors, None, np.arange(2), np.ones(2)).priors
    covariance = matrices[0] if len(matrices) == 1 else np.tensordot(weights, matrices, 1)
    return centers[1] - centers[0], covariance, 1.0 if priors is None else float(weights.prod())


def _project_data(data: LabeledData, moments: ClassMoments, rule: LinearRule, direction: FloatArray) -> Projection:
    mean_difference = moments.centered_means[1] - moments.centered_means[0]
    midpoint = moments.finite_means[0] + mean_difference / 2
    unit = _normalize_vector(direction)  # The naive projection is in squared data units and can overflow.
    scores = copy_to_host(map_rows(rule, data.rows, AffineMap.from_center(midpoint, unit[None])))[:, 0]
    separation, norm, is_second_class = float(mean_difference @ unit), direction @ unit, data.codes == 1
    margins = np.where(is_second_class, scores, -scores)[data.find_weighted_rows()]
    errors: Array = (scores > TIE_TOLERANCE * separation) != is_second_class
    if data.weights is not None:
        errors = errors * (data.weights > 0 if moments.weight_statistics.fractional_row_count else data.weights)
    within = moments.pooled_scatter.scale(moments.weight_statistics.observations_per_weight)
    with np.errstate(divide="ignore", over="ignore"):
        naive_unit = _normalize_vector(mean_difference)
        half_angle = np.arctan(np.linalg.norm(unit - naive_unit) / np.linalg.norm(unit + naive_unit))
        return Projection(
            direction=direction,
            criterion=float((separation / np.hypot.reduce(within.project(unit[None])[0], initial=0)) ** 2),
            projected_means=moments.finite_means @ unit * norm,
            threshold=float(midpoint @ unit * norm),
            margin=float(margins.min() * norm),
            errors=int(errors.sum()),
            rotation_degrees=float(np.degrees(2 * half_angle)),
        )


def _normalize_vector(vector: FloatArray) -> FloatArray:
    return np.asarray(vector / np.hypot.reduce(vector, initial=0))
