"""The mean gradient of the log odds along a path, for a kernel rule. It has no quadrature error."""

import numpy as np
from scipy.special import erf

from discrim.core.kernel.feature_map import MAX_STANDARDIZED_VALUE, FeatureMap
from discrim.core.kernel.rule import KernelRule
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms, invert_or_zero
from discrim.models.explanation.path import IntegrationPaths, compute_quadrature


def compute_kernel_gradients(rule: KernelRule, paths: IntegrationPaths) -> FloatArray:
    """Return (m, p) mean gradients for `paths` without NaN."""
    feature_map, standardizer = rule.feature_map, rule.feature_map.standardizer
    gradients = coef = rule.coef[paths.predicted] - rule.coef[paths.runner_up]
    if (landmarks := feature_map.landmarks) is not None:
        starts = standardizer.standardize(paths.starts)
        steps = standardizer.standardize(paths.ends) - starts
        if feature_map.kernel == "rbf":
            scale = np.sqrt(feature_map.gamma)
            gradients = scale * _integrate_rbf(scale * landmarks, coef, scale * starts, scale * steps)
        elif feature_map.kernel == "poly":
            gradients = _integrate_polynomial(feature_map, landmarks, coef, starts, steps)
        else:
            gradients = coef @ landmarks
    clipped_scales = MAX_STANDARDIZED_VALUE / np.abs(paths.displacements)  # `standardize` clips extreme values.
    return np.asarray(gradients * np.minimum(standardizer.inverse_scales, clipped_scales))


def _integrate_rbf(landmarks: FloatArray, coef: FloatArray, starts: FloatArray, steps: FloatArray) -> FloatArray:
    """Return the mean gradient of ``coef @ exp(-|z - landmarks|^2)``.

    Along the path, a kernel's gradient integrates to its change. Across the path, it is the kernel times
    a constant vector, which integrates to the error function.
    """
    lengths = np.sqrt(compute_squared_norms(steps))[:, None]
    directions = steps * invert_or_zero(lengths)
    # The (m, landmarks) arrays share one allocation and are updated in place, which avoids page faults.
    along, remaining, exponents, buffer = np.empty((4, *coef.shape))
    np.matmul(directions, landmarks.T, out=along)
    along -= np.vecdot(directions, starts)[:, None]
    np.subtract(lengths, along, out=remaining)
    np.matmul(2 * starts, landmarks.T, out=exponents)
    exponents -= compute_squared_norms(starts)[:, None]
    exponents -= compute_squared_norms(landmarks)
    start_values = np.vecdot(coef, np.exp(exponents, out=buffer))
    exponents += np.square(along, out=buffer)  # Minus the squared distances of the landmarks from the line.
    np.subtract(exponents, np.square(remaining, out=buffer), out=buffer)
    changes = np.vecdot(coef, np.exp(buffer, out=buffer)) - start_values
    integrals = erf(remaining, out=remaining)
    integrals += erf(along, out=buffer)
    integrals *= np.exp(exponents, out=exponents)
    integrals *= coef
    across = integrals @ landmarks - integrals.sum(axis=1, keepdims=True) * starts
    across -= np.vecdot(integrals, along)[:, None] * directions
    return np.asarray((np.sqrt(np.pi) * across + changes[:, None] * directions) * invert_or_zero(lengths))


def _integrate_polynomial(
    feature_map: FeatureMap, landmarks: FloatArray, coef: FloatArray, starts: FloatArray, steps: FloatArray
) -> FloatArray:
    gamma, degree = feature_map.gamma, feature_map.degree
    bases, slopes = gamma * starts @ landmarks.T + 1, gamma * steps @ landmarks.T
    quadrature = zip(*compute_quadrature((degree + 1) // 2), strict=True)
    integrals = sum(weight * (bases + node * slopes) ** (degree - 1) for node, weight in quadrature)
    return np.asarray(gamma * degree * (coef * integrals) @ landmarks)
