"""The distribution of the squared distance between a class and a new member of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.rules.scoring import Rule, map_distances
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_host

# `compute_tail_probability` returns the probability of a squared distance at least as large as its argument.
type DistanceDistribution = ChiSquareDistribution | HotellingDistribution | EmpiricalDistribution


@dataclass(frozen=True, slots=True)
class ChiSquareDistribution:
    """The distribution for a known covariance."""

    rank: int

    def compute_tail_probability(self, distances: FloatArray) -> FloatArray:
        return np.asarray(chdtrc(max(self.rank, 1), distances))


@dataclass(frozen=True, slots=True)
class HotellingDistribution:
    """The distribution for an unshrunk covariance estimated with `dof` degrees of freedom."""

    rank: int
    dof: float

    def compute_tail_probability(self, distances: FloatArray) -> FloatArray:
        rank = max(self.rank, 1)
        denominator_dof = max(self.dof - rank + 1, 1.0)
        return np.asarray(fdtrc(rank, denominator_dof, distances * (denominator_dof / (self.dof * rank))))


@dataclass(frozen=True, slots=True, eq=False)
class EmpiricalDistribution:
    """The interpolated distribution of held-out distances, with a Student's t tail outside their range."""

    shift: float  # Added before taking logarithms, so that a distance of 0 stays finite.
    log_distances: FloatArray
    quantiles: FloatArray
    tail_slope: float

    @classmethod
    def from_distances(cls, distances: FloatArray, weights: FloatArray) -> EmpiricalDistribution:
        order = distances.argsort()
        m, weights = len(order), weights[order] / weights.mean()
        shift = 0.05 * float(np.median(distances)) + 1e-12
        log_distances = np.log(distances[order] + shift)
        quantiles = stdtrit(max(m - 1, 1), (weights.cumsum() - weights / 2 + 0.5) / (m + 1))
        return cls(shift, log_distances, quantiles, 1 / max(float(log_distances.std()), 1e-3))

    def compute_tail_probability(self, distances: FloatArray) -> FloatArray:
        log_distances = np.log(distances + self.shift)
        excess = log_distances - log_distances.clip(self.log_distances[0], self.log_distances[-1])
        quantiles = np.interp(log_distances, self.log_distances, self.quantiles) + excess * self.tail_slope
        return np.asarray(stdtr(max(len(self.log_distances) - 1, 1), -quantiles))


@dataclass(frozen=True, slots=True, eq=False)
class Typicality:
    distributions: tuple[DistanceDistribution, ...]  # One per class.
    distance_scales: FloatArray  # (k,) n / (n + 1), which corrects for the error of a mean; 0 for an empty class

    def evaluate_rows(self, rule: Rule, rows: FeatureMatrix, codes: IndexArray | None) -> Any:
        """Return (n, k) tail probabilities, or (n,) for the class indices in `codes`."""
        if codes is None:
            return map_distances(rule, rows, lambda block: self._evaluate_all_classes(copy_to_host(block)))
        distances, probabilities = copy_to_host(map_distances(rule, rows)), np.zeros(len(rows))
        for index in np.flatnonzero(scales := self.distance_scales):
            in_class, distribution = codes == index, self.distributions[index]
            probabilities[in_class] = distribution.compute_tail_probability(distances[in_class, index] * scales[index])
        return probabilities

    def _evaluate_all_classes(self, distances: FloatArray) -> FloatArray:
        probabilities = np.zeros(distances.shape)
        for index in np.flatnonzero(scales := self.distance_scales):
            probabilities[index] = self.distributions[index].compute_tail_probability(distances[index] * scales[index])
        return probabilities
