"""Conditional means from a factor model, for data on which EM with a dense covariance is undetermined or too slow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discrim.core.data.class_aggregation import build_indicator_matrix, sum_rows_by_class
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero
from discrim.core.runtime.threads import split_slice

MAX_FACTORS, ROWS_PER_FACTOR = 32, 4
ITERATION_COUNT = 8
MIN_NOISE_VARIANCE = 1e-6
MAX_BLOCK_VALUES = 2**21


@dataclass(frozen=True, slots=True, eq=False)
class FactorModel:
    """Probabilistic principal components within classes: the covariance is L'L + noise_variance I."""

    means: FloatArray  # (k, p)
    loadings: FloatArray  # (r, p)
    noise_variance: float

    @classmethod
    def from_rows(cls, values: FloatArray, codes: IndexArray, weights: FloatArray, k: int, dof: float) -> Self:
        """Alternate principal components and conditional means on standardized `values`."""
        n, p = values.shape
        inverse_weights, completed = invert_or_zero(np.bincount(codes, weights, k) * 1.0), np.nan_to_num(values)
        rank = max(min(MAX_FACTORS, int(min(dof, n, p)) // ROWS_PER_FACTOR), 1)
        observed_fraction = float(weights @ (~np.isnan(values)).mean(axis=1) / weights.sum())
        for _ in range(ITERATION_COUNT):
            means = sum_rows_by_class(completed, build_indicator_matrix(codes, k), weights) * inverse_weights[:, None]
            factor = (completed - means[codes]) * np.sqrt(weights / weights.sum())[:, None]
            eigenvalues, vectors = np.linalg.eigh(factor @ factor.T if n < p else factor.T @ factor)
            leading = eigenvalues[-rank:].clip(0)
            axes = vectors[:, -rank:].T @ factor if n < p else (vectors[:, -rank:] * np.sqrt(leading)).T
            # Each factor is reduced by the mean eigenvalue of the rest, which is what noise alone would give it.
            remainder, remaining_dof = eigenvalues[:-rank].sum(), max(min(dof, n, p) - rank, 1)
            gains = np.sqrt((1 - remainder / remaining_dof * invert_or_zero(leading)).clip(0))
            noise_variance = remainder / (p * observed_fraction) * (1 + rank / remaining_dof)
            model = cls(means, axes * gains[:, None], max(float(noise_variance), MIN_NOISE_VARIANCE))
            completed = model.complete_rows(values, codes)
        return model

    def complete_rows(self, values: FloatArray, codes: IndexArray) -> FloatArray:
        completed, loadings = values.copy(), self.loadings
        rows, gram = np.flatnonzero(np.isnan(values).any(axis=1)), loadings @ loadings.T
        gram[np.diag_indices(len(gram))] += self.noise_variance
        for span in split_slice(slice(0, len(rows)), max(MAX_BLOCK_VALUES // loadings.size, 1)):
            block, means = values[rows[span]], self.means[codes[rows[span]]]
            is_missing = np.isnan(block)
            systems = np.array([gram - (part := loadings[:, mask]) @ part.T for mask in is_missing])
            factors = np.linalg.solve(systems, (np.where(is_missing, 0.0, block - means) @ loadings.T)[..., None])
            completed[rows[span]] = np.where(is_missing, means + factors[..., 0] @ loadings, block)
        return completed
