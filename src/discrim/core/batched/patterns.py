"""Activation patterns (Haufe and others, 2014) of a stack of classifiers, in the array API."""

from typing import Any

from discrim.core.batched.covariances import invert_where
from discrim.core.runtime.backend import get_namespace


def standardize_log_odds(log_odds: Any) -> Any:
    """Return (b, k - 1, n) `log_odds` against class 0, centered and scaled so that every fold has equal weight."""
    xp = get_namespace(log_odds)
    shifted = log_odds - log_odds[..., :1]  # Constant values become exactly 0.
    centered = shifted - xp.mean(shifted, axis=2, keepdims=True)
    norms = xp.linalg.vector_norm(centered, axis=(1, 2), keepdims=True)
    return centered * invert_where(norms, norms > 0)


def compute_patterns(values: Any, log_odds: Any, indicators: Any) -> Any:
    """Return (b, p) slopes of the columns on the leading discriminant score, times the range of its class means.

    For the classical rule with two classes, that is the difference of the class means.

    Parameters
    ----------
    values : (b, n, p) array
    log_odds : (b, k - 1, n) array
        Against class 0, and centered over the rows.
    indicators : (n, k) array
    """
    xp = get_namespace(values)
    counts = xp.sum(indicators, axis=0)
    averaging, scores = indicators / counts, log_odds
    if log_odds.shape[1] > 1:
        proportions = counts[:, None] / indicators.shape[0]
        scores = xp.concat([xp.zeros_like(log_odds[:, :1, :]), log_odds], axis=1)
        scores = (scores - proportions.mT @ scores) * xp.sqrt(proportions)
        between = (scores @ averaging) * xp.sqrt(proportions.mT)
        between = xp.where(xp.isfinite(between), between, 0.0)
        scores = xp.linalg.eigh(between @ between.mT)[1][..., -1:].mT @ scores
    class_means = (scores @ averaging)[:, 0, :]
    ranges = xp.max(class_means, axis=1) - xp.min(class_means, axis=1)
    ranges = xp.where(class_means[:, -1] < class_means[:, 0], -ranges, ranges)  # From the first class to the last.
    squared_norms = xp.sum(scores * scores, axis=(1, 2))
    return (scores @ values)[:, 0, :] * (ranges * invert_where(squared_norms, squared_norms > 0))[:, None]
