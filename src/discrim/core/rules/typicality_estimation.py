"""Typicality for an estimated rule: the F law where held-out distances agree with it, or else their own law."""

import numpy as np
from scipy.special import betainc

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.typicality import DistanceDistribution, EmpiricalDistribution, HotellingDistribution, Typicality
from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero

CHECKED_LEVELS = np.array([0.01, 0.05, 0.2, 0.5])
MIN_TAIL_PROBABILITY = 0.001  # Of each one-sided check, so that Gaussian rows keep the F law 99% of the time.
MIN_CLASS_ROWS = 3
MIN_CHECKED_CLASS_ROWS = 200  # With a shared covariance, a class of this size may have a law of its own.


def estimate_typicality(
    parameters: GaussianParameters, moments: ClassMoments, scores: HeldOutScores | None
) -> Typicality:
    """`scores` may be None for the classical rule, whose F law then goes unchecked."""
    statistics, k, is_pooled = moments.weight_statistics, len(moments.classes), parameters.has_shared_covariance
    counts, rank = statistics.effective_counts, len(parameters.covariances[0].whitener.columns)
    class_indices = [None] if is_pooled else range(k)
    # Hotelling's distribution assumes the unbiased covariance, which weights may not give.
    unbiasing = np.ones(k)
    if not is_pooled and parameters.is_classical:
        unbiasing = statistics.class_covariance_scales * statistics.total_weights * divide_or_zero(counts - 1, counts)
    distributions: list[DistanceDistribution] = []
    for position, index in enumerate(class_indices):
        dof = compute_precision_dof(statistics, index, rank)
        distribution: DistanceDistribution = HotellingDistribution(rank, dof)
        if scores is not None:
            rows = np.flatnonzero(scores.codes == index)
            rows = rows if len(rows) >= MIN_CLASS_ROWS else np.arange(len(scores.codes))
            distances, weights = scores.distances[position % len(scores.distances), rows], scores.weights[rows]
            held_out_law = HotellingDistribution(rank, max(dof - 1, 1))
            if not (
                parameters.is_classical and _is_consistent(held_out_law, distances * unbiasing[position], scores, rows)
            ):
                distribution, unbiasing[position] = EmpiricalDistribution.from_distances(distances, weights), 1
        distributions += [distribution] * (k if is_pooled else 1)
    if is_pooled and scores is not None:
        for code in np.flatnonzero(np.bincount(scores.codes) >= MIN_CHECKED_CLASS_ROWS):
            distances = scores.distances[0, rows := np.flatnonzero(scores.codes == code)]
            if not _is_consistent(distributions[code], distances, scores, rows, k):
                distributions[code] = EmpiricalDistribution.from_distances(distances, scores.weights[rows])
    return Typicality(tuple(distributions), counts / (counts + 1) * unbiasing)


def compute_precision_dof(statistics: ClassWeightStatistics, class_index: int | None, rank: int) -> float:
    """Return the degrees of freedom of an inverse covariance.

    With relative weights, Kish's effective count holds for few columns. As `rank` approaches
    the row count, every row contributes regardless of its weight.
    """
    if class_index is None:
        dof, row_dof = statistics.pooled_dof, statistics.row_counts.sum() - np.count_nonzero(statistics.row_counts)
    else:
        dof, row_dof = statistics.effective_counts[class_index] - 1, statistics.row_counts[class_index] - 1
    if statistics.fractional_row_count and row_dof > 0:
        dof += (row_dof - dof) * min(rank / row_dof, 1)
    return float(dof)


def _is_consistent(
    law: DistanceDistribution, distances: FloatArray, scores: HeldOutScores, rows: IndexArray, law_count: int = 1
) -> bool:
    """Return whether binomial tests accept the fractions of `distances` beyond the quantiles of `law`."""
    weights, count = scores.weights[rows] / scores.weights[rows].sum(), scores.count_independent_rows(rows)
    beyond = count * ((law.compute_tail_probability(distances) < CHECKED_LEVELS[:, None]) @ weights).clip(
        1e-12, 1 - 1e-12
    )
    upper_tails = betainc(beyond, count - beyond + 1, CHECKED_LEVELS)
    lower_tails = betainc(count - beyond, beyond + 1, 1 - CHECKED_LEVELS)
    return bool(np.minimum(upper_tails, lower_tails).min() >= MIN_TAIL_PROBABILITY / law_count)
