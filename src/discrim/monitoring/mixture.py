"""Estimation of the class proportions that best match a batch, with sampling error on both sides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.optimize import nnls

from discrim.core.runtime.arrays import FloatArray, invert_or_zero

MAX_NEWTON_STEPS, EM_ITERATIONS = 10, 100
STEP_SIZES = (1, 0.3, 0.1)
STATISTIC_TOLERANCE = 0.02  # The search stops when the predicted decrease is smaller.
RANK_TOLERANCE = 1e-12  # A variance below this fraction of the features' variance is rounding error.
RIDGE = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class MixtureFit:
    proportions: FloatArray
    statistic: float
    dof: int
    differences: FloatArray  # (k, r) whitened; near `proportions`, the statistic at x is |x @ differences|^2
    minimizer: FloatArray  # The proportions that minimize that approximation.


@dataclass(frozen=True, eq=False)
class MixtureTest(ABC):
    """A test that the batch's means of f features are a convex combination of the class means."""

    differences: FloatArray  # (k, f) class means minus the batch mean
    class_counts: FloatArray  # (k,)
    row_count: int
    initial_proportions: FloatArray  # (k,)

    @abstractmethod
    def compute_covariance(self, proportions: FloatArray) -> FloatArray:
        """Return the covariance of ``proportions @ differences``."""

    @abstractmethod
    def multiply_class_covariances(self, vector: FloatArray) -> FloatArray:
        """Return the (k, f) products of each class's feature covariance with `vector`."""

    @abstractmethod
    def compute_p_value(self, statistic: float, dof: int, proportions: FloatArray) -> float:
        """Return the upper tail probability of `statistic`."""

    @cached_property
    def fit(self) -> MixtureFit:
        """The fit that minimizes the statistic."""
        fit, k = self._minimize_statistic(self.initial_proportions), len(self.differences)
        if fit.statistic <= fit.dof + 2:
            return fit
        # Restart from uniform proportions, because a local minimum would be a false positive.
        return min(fit, self._minimize_statistic(np.full(k, 1 / k)), key=lambda candidate: candidate.statistic)

    @property
    def p_value(self) -> float:
        return self.compute_p_value(self.fit.statistic, self.fit.dof, self.fit.proportions) if self.fit.dof else 1.0

    def test_proportions(self, proportions: FloatArray) -> float:
        """Return the p-value of `proportions` against unrestricted proportions."""
        excess = max(self._linearize(proportions).statistic - self.fit.statistic, 0)
        return self.compute_p_value(excess, max(min(len(proportions) - 1, self._basis.shape[1]), 1), proportions)

    def _linearize(self, proportions: FloatArray) -> MixtureFit:
        basis = self._basis
        eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ self.compute_covariance(proportions) @ basis)
        whitener = basis @ eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + RIDGE)
        residual = proportions @ self.differences @ whitener
        # Sampling error in the class means biases the proportions toward uniform, so its estimate is subtracted.
        errors = self.multiply_class_covariances(whitener @ residual) * (proportions / self.class_counts)[:, None]
        differences = (self.differences - errors + proportions @ errors) @ whitener
        minimizer = solve_proportions(differences)
        # A class held at the bound of 0 costs no degree of freedom.
        active = self.differences[minimizer > 0] @ basis
        rank = np.count_nonzero(np.linalg.svdvals(active[1:] - active[0]) > RANK_TOLERANCE**0.5)
        return MixtureFit(proportions, float(residual @ residual), int(basis.shape[1] - rank), differences, minimizer)

    def _minimize_statistic(self, proportions: FloatArray) -> MixtureFit:
        """Run Gauss-Newton with a backtracking line search."""
        fit = self._linearize(proportions)
        for _ in range(MAX_NEWTON_STEPS):
            if fit.statistic - np.square(fit.minimizer @ fit.differences).sum() < STATISTIC_TOLERANCE:
                break
            step = fit.minimizer - fit.proportions
            trials = (self._linearize(fit.proportions + size * step) for size in STEP_SIZES)
            if (improved := next((trial for trial in trials if trial.statistic < fit.statistic), None)) is None:
                break
            fit = improved
        return fit

    @cached_property
    def _basis(self) -> FloatArray:
        """The directions with nonzero total variance, scaled to unit variance."""
        differences, k = self.differences, len(self.differences)
        total = self.compute_covariance(np.full(k, 1 / k)) + differences.T @ differences / (k * self.row_count)
        inverse_scales = invert_or_zero(np.sqrt(np.maximum(total.diagonal(), 0)))
        eigenvalues, eigenvectors = np.linalg.eigh(total * inverse_scales * inverse_scales[:, None])
        nonzero = eigenvalues > RANK_TOLERANCE * len(eigenvalues)
        return np.asarray(eigenvectors[:, nonzero] * inverse_scales[:, None] / np.sqrt(eigenvalues[nonzero]))


def solve_proportions(differences: FloatArray) -> FloatArray:
    """Return the nonnegative proportions, summing to 1, that minimize the norm of ``proportions @ differences``."""
    # The norm is homogeneous, so a soft constraint on the sum gives the solution up to scale.
    k, feature_count = differences.shape
    system = np.vstack([differences.T / (np.abs(differences).max(initial=0) or 1.0), np.ones(k)])
    solution: FloatArray = nnls(system, np.append(np.zeros(feature_count), 1.0), maxiter=30 * k)[0]
    return solution / solution.sum()


def compute_variance_factors(
    proportions: FloatArray, class_counts: FloatArray, row_count: FloatArray | int
) -> FloatArray:
    """Return the coefficient of each class's covariance in the covariance of (batch mean - mixture mean)."""
    return proportions / row_count + proportions**2 / class_counts


def compute_batch_weight(total_factor: FloatArray | float, row_count: FloatArray | int) -> FloatArray | float:
    """Return the weight of the batch's variance against the training variance that cancels skew to first order.

    `total_factor` is the sum of `compute_variance_factors`.
    """
    return (2 - 1 / (total_factor * row_count)) / 3


def estimate_proportions_by_em(posteriors: FloatArray) -> FloatArray:
    """Return the maximum-likelihood proportions, from grouped sums of `posteriors` at equal priors."""
    sizes, proportions = posteriors.sum(axis=1), np.ones(posteriors.shape[1])
    if not sizes.any():
        return proportions / len(proportions)
    posteriors, sizes = posteriors[sizes > 0], sizes[sizes > 0]
    for _ in range(EM_ITERATIONS):
        proportions = proportions * (sizes * invert_or_zero(posteriors @ proportions) @ posteriors) / sizes.sum()
    return proportions
