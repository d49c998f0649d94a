"""95% confidence intervals for rates."""

import math

import numpy as np
lazy from scipy.optimize import brentq

from discrim.core.runtime.arrays import FloatArray, IndexArray, Interval, invert_or_zero

Z_95 = 1.959963984540054


def compute_rate_interval(rate: float, size: float) -> Interval:
    """Return Wilson's score interval. A `size` of 0 gives (0, 1)."""
    center, half_width = size * rate + Z_95**2 / 2, Z_95 * math.sqrt(max(size * rate * (1 - rate), 0) + Z_95**2 / 4)
    low, high = (center - half_width) / (size + Z_95**2), (center + half_width) / (size + Z_95**2)
    return float(np.clip(low, 0, rate)), float(np.clip(high, rate, 1))


def compute_weighted_interval(rates: FloatArray, sizes: FloatArray, weights: FloatArray) -> Interval:
    """Return the score interval for ``weights @ rates``. For one rate, it is Wilson's."""
    center, observed = float(weights @ rates), sizes > 0
    lower_margin, upper_margin = (
        _compute_lower_margin(side[observed], sizes[observed], weights[observed]) + weights[~observed] @ side[~observed]
        for side in (rates, 1 - rates)
    )
    return max(center - float(lower_margin), 0.0), min(center + float(upper_margin), 1.0)


def _compute_lower_margin(rates: FloatArray, sizes: FloatArray, weights: FloatArray) -> float:
    """Return how far ``weights @ rates`` can decrease before the score test rejects it."""

    def compute_decrease(multiplier: float) -> float:
        """Under this Lagrange multiplier, each maximum-likelihood rate solves a quadratic."""
        penalties = multiplier * weights / sizes
        roots = np.sqrt((1 - penalties) ** 2 + 4 * penalties * np.maximum(1 - rates, 0))
        return float(weights @ (rates - 2 * rates / (1 + penalties + roots)))

    if (center := float(weights @ rates)) < 1e-15:
        return center
    low = high = Z_95**2 / center / 2
    while high * compute_decrease(high) < Z_95**2:  # This product is the test statistic.
        high *= 4
    return compute_decrease(brentq(lambda multiplier: multiplier * compute_decrease(multiplier) - Z_95**2, low, high))


def compute_effective_sizes(
    strata: IndexArray, stratum_count: int, weights: FloatArray, units: IndexArray | None
) -> FloatArray:
    """Return the number of independent observations in each stratum, by Kish's formula over `units`.

    Without `units`, the weights are frequencies.
    """
    totals = np.bincount(strata, weights, stratum_count).astype(np.float64)
    if units is None:
        return totals
    fractions = weights * invert_or_zero(totals)[strata]
    cells, cell_indices = np.unique(units * stratum_count + strata, return_inverse=True)
    strata, fractions = cells % stratum_count, np.bincount(cell_indices, fractions)
    return invert_or_zero(np.bincount(strata, fractions**2, stratum_count).astype(np.float64))
