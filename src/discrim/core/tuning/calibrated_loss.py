"""The log loss of held-out scores at their best inverse temperature.

Losses on a grid of inverse temperatures add up over rows and folds, so no score has to be stored.
"""

import numpy as np

from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.threads import split_slice

PROBABILITY_SMOOTHING = 0.01  # Weight of the uniform distribution in a probability, which bounds the loss of a row.
NODE_COUNT, INTERPOLATED_POINTS = 5, 129
MAX_SQUARINGS = 6  # Squaring is faster than an exponential, but doubles the rounding error.
MAX_CACHED_VALUES = 2**16


def compute_loss_floor(class_count: int) -> float:
    """Return the loss of a row whose true class has probability 1."""
    return float(-np.log1p(PROBABILITY_SMOOTHING * (1 / class_count - 1)))


def build_inverse_temperatures(n_features: int) -> FloatArray:
    """Return 2, 1, 1/2, ... down to about 1 / `n_features`, which corrects for that many copies of one column.

    The value 2 serves only to interpolate near 1.
    """
    return np.asarray(0.5 ** np.arange(-1, max(NODE_COUNT - 2, round(np.log2(n_features))) + 1))


def compute_tempered_losses(
    scores: FloatArray, codes: IndexArray, weights: FloatArray, inverse_temperatures: FloatArray
) -> FloatArray:
    """Return the (B, ...) summed losses of (..., k, m) unnormalized log posteriors at B inverse temperatures."""
    k, m = scores.shape[-2:]
    flat_scores = scores.reshape(-1, k, m)
    true_scores, losses = flat_scores[:, codes, np.arange(m)], np.empty((len(inverse_temperatures), len(flat_scores)))
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        for span in split_slice(slice(0, len(flat_scores)), max(1, MAX_CACHED_VALUES // (k * m))):
            log_odds = (flat_scores[span] - true_scores[span, None]).astype(np.float32)
            total_odds = _sum_tempered_odds(log_odds, inverse_temperatures)  # An overflow gives a probability of 0.
            true_class_proba = np.fmax((1 - PROBABILITY_SMOOTHING) / total_odds, 0)  # So does NaN.
            losses[:, span] = np.log(true_class_proba + PROBABILITY_SMOOTHING / k) @ -weights
    losses[:, np.isnan(true_scores).all(axis=1)] = np.nan  # The rule is undefined.
    return losses.reshape(-1, *scores.shape[:-2])


def _sum_tempered_odds(log_odds: Array, inverse_temperatures: FloatArray) -> Array:
    """Return (B, S, m) sums over the classes of exp(b * `log_odds`). Every b is half of the previous one."""
    sums, odds = np.empty((len(inverse_temperatures), *log_odds[:, 0].shape), np.float32), np.empty_like(log_odds)
    for index, inverse_temperature in enumerate(reversed(inverse_temperatures.tolist())):
        if index % (MAX_SQUARINGS + 1):
            odds *= odds
        else:
            np.exp(inverse_temperature * log_odds, out=odds)
        odds.sum(axis=1, out=sums[-1 - index])
    return sums


def interpolate_minimum_loss(losses: FloatArray) -> FloatArray:
    """Return the minimum over inverse temperatures up to 1 of (B, ...) `losses` on `build_inverse_temperatures`.

    It is read from a polynomial through the grid points around the best one, with both axes logarithmic.
    """
    best = losses[1:].argmin(axis=0) + 1
    start, nodes = np.clip(best - NODE_COUNT // 2, 0, len(losses) - NODE_COUNT), np.arange(NODE_COUNT)
    node_losses = np.take_along_axis(np.moveaxis(losses, 0, -1), start[..., None] + nodes, -1)
    offsets = np.linspace(0, NODE_COUNT - 1, INTERPOLATED_POINTS)
    curves = np.exp(np.log(node_losses) @ np.linalg.solve(np.vander(nodes).T, np.vander(offsets, NODE_COUNT).T))
    positions = start[..., None] + offsets
    is_searched = (positions >= 1) & (np.abs(positions - best[..., None]) < 1)
    is_searched &= (losses.argmin(axis=0) > 0)[..., None]  # Otherwise the loss is still falling at b = 1.
    return np.asarray(np.minimum(losses[1:].min(axis=0), curves.min(axis=-1, where=is_searched, initial=np.inf)))
