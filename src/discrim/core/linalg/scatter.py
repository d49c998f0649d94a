"""Scatter matrices (centered sums of squares and products), in the representation that preserves their precision.

The column scales are stored separately, in `column_norms`, so no feature value is squared. `GramScatter` stores
the p x p matrix and is used while that is well conditioned. `FactoredScatter` stores F with F'F equal to that
matrix. F has twice the significant digits, and is far smaller when there are fewer rows than columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from discrim.core.linalg import factorization
from discrim.core.linalg.scatter_factor import FactorBlock, ScatterFactor
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_column_norms, divide_or_zero, invert_or_zero
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.memory import require_memory

RELATIVE_CANCELLATION_ERROR = 1e-7  # Error of a column norm after a subtraction, relative to the norm before it.
MIN_RETAINED_VARIANCE = 1e-3  # A factor that retains this fraction in every direction has lost few digits.


@dataclass(frozen=True, eq=False)
class Scatter(ABC):
    column_norms: FloatArray  # (p,) square roots of the diagonal; exactly 0 for a constant column
    cancellation_error: FloatArray | float  # Per-column error bound on column_norms after subtraction.
    cache: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False)  # Shared by scaled copies.

    @abstractmethod
    def compute_correlation(self, columns: IndexArray) -> FloatArray:
        """Return the correlation matrix R of `columns`, with zeros for constant columns."""

    @abstractmethod
    def compute_correlation_factor(self, columns: IndexArray) -> FloatArray:
        """Return F with F'F = R."""

    @abstractmethod
    def compute_inverse_factor(self, columns: IndexArray) -> FloatArray | None:
        """Return the upper triangular A with A'RA = I, or None if R is singular."""

    @abstractmethod
    def compute_squared_frobenius_norm(self, target_norms: FloatArray) -> float:
        """Return the sum of squared entries after rescaling the columns to `target_norms`."""

    @property
    def varying_columns(self) -> IndexArray:
        return self.column_norms.nonzero()[0]

    def project(self, vectors: FloatArray) -> FloatArray:
        """Return rows whose inner products are v'Sw, for rows v and w of `vectors` and this scatter S."""
        factor = self.compute_correlation_factor(np.arange(len(self.column_norms)))
        return np.asarray((vectors * self.column_norms) @ factor.T)

    def scale(self, multiplier: float) -> Self:
        norm_scale = multiplier**0.5
        norms, error = self.column_norms * norm_scale, self.cancellation_error * norm_scale
        return replace(self, column_norms=norms, cancellation_error=error)

    def select_columns(self, columns: IndexArray) -> Scatter:
        rows, error = self.compute_correlation_factor(columns) * self.column_norms[columns], self.cancellation_error
        return FactoredScatter.from_rows(rows, error[columns] if isinstance(error, np.ndarray) else error)

    def zero_constant_columns(self, noise: FloatArray) -> Self:
        """Return this scatter with 0 for every column norm that is at most `noise` plus `cancellation_error`."""
        is_constant = self.column_norms <= noise + self.cancellation_error
        if not np.count_nonzero(is_constant) or not self.column_norms[is_constant].any():
            return self
        return replace(self, column_norms=np.where(is_constant, 0.0, self.column_norms), cache={})

    def to_matrix(self) -> FloatArray:
        p = len(self.column_norms)
        require_memory(2 * p * p, f"A {p:,} x {p:,} matrix", "Fitting and prediction do not need it.")
        return self.compute_correlation(np.arange(p)) * self.column_norms * self.column_norms[:, None]


@dataclass(frozen=True, eq=False)
class GramScatter(Scatter):
    correlations: FloatArray  # (p, p); the entries of a constant column are undefined

    @classmethod
    def from_matrix(cls, matrix: FloatArray, scales: FloatArray | float = 1.0, error: FloatArray | float = 0.0) -> Self:
        """Wrap the scatter `matrix` of columns that were divided by `scales`, with cancellation error `error`."""
        norms = np.sqrt(np.maximum(matrix.diagonal(), 0))
        inverse_norms = invert_or_zero(norms)
        correlations = matrix * inverse_norms
        correlations *= inverse_norms[:, None]
        return cls(norms * scales, error, correlations)

    @property
    def well_conditioned_inverse_factor(self) -> FloatArray | None:
        """The inverse factor of `varying_columns`, or None if their correlation matrix is ill conditioned."""
        if "factor" not in self.cache:
            correlation = self.compute_correlation(self.varying_columns)
            self.cache["factor"] = factorization.invert_cholesky_factor_if_well_conditioned(correlation)
        factor: FloatArray | None = self.cache["factor"]
        return factor

    def compute_correlation(self, columns: IndexArray) -> FloatArray:
        if len(columns) == len(self.column_norms) == np.count_nonzero(self.column_norms):
            return self.correlations
        is_varying = self.column_norms[columns] > 0
        return self.correlations[np.ix_(columns, columns)] * np.outer(is_varying, is_varying)

    def compute_correlation_factor(self, columns: IndexArray) -> FloatArray:
        varying_columns = self.varying_columns
        correlation = self.compute_correlation(varying_columns)
        factor = np.zeros((len(varying_columns), len(self.column_norms)))
        if self.well_conditioned_inverse_factor is None:
            factor[:, varying_columns] = factorization.compute_eigen_factor(correlation)
        else:
            factor[:, varying_columns] = np.linalg.cholesky(correlation).T
        return factor[:, columns]

    def compute_inverse_factor(self, columns: IndexArray) -> FloatArray | None:
        if np.count_nonzero(self.column_norms[columns]) < len(columns):
            return None
        if len(columns) == np.count_nonzero(self.column_norms) and self.well_conditioned_inverse_factor is not None:
            return self.well_conditioned_inverse_factor
        return factorization.invert_cholesky_factor(self.compute_correlation(columns))

    def compute_squared_frobenius_norm(self, target_norms: FloatArray) -> float:
        variances = np.where(self.column_norms > 0, target_norms**2, 0.0)
        return float(variances @ self.correlations**2 @ variances)


@dataclass(frozen=True, eq=False)
class FactoredScatter(Scatter):
    factor: ScatterFactor

    @classmethod
    def from_rows(cls, rows: FloatArray, cancellation_error: FloatArray | float = 0.0) -> Self:
        return cls(compute_column_norms(rows), cancellation_error, ScatterFactor((FactorBlock(rows),)))

    def scale(self, multiplier: float) -> Self:
        norm_scale = multiplier**0.5
        norms, error = self.column_norms * norm_scale, self.cancellation_error * norm_scale
        return replace(self, column_norms=norms, cancellation_error=error, factor=self.factor.scale(norm_scale))

    def project(self, vectors: FloatArray) -> FloatArray:
        return self.factor.project(vectors * (self.column_norms > 0)).T

    def compute_row_gram(self, target_norms: FloatArray) -> FloatArray:
        """Return FF' after rescaling the columns to `target_norms`."""
        if (cached := self.cache.get("gram")) is None or not np.array_equal(cached[0], target_norms):
            column_scales = divide_or_zero(target_norms, self.column_norms)
            cached = self.cache["gram"] = target_norms, self.factor.compute_row_gram(column_scales)
        return np.asarray(cached[1])

    def compute_row_spectrum(self, target_norms: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the eigenvalues and eigenvectors of `compute_row_gram(target_norms)`."""
        gram = self.compute_row_gram(target_norms)
        if (cached := self.cache.get("spectrum")) is None or cached[0] is not gram:
            eigenvalues, eigenvectors = np.linalg.eigh(gram)
            cached = self.cache["spectrum"] = gram, np.maximum(eigenvalues, 0), eigenvectors
        return cached[1], cached[2]

    def compute_correlation(self, columns: IndexArray) -> FloatArray:
        factor = self.compute_correlation_factor(columns)
        return np.asarray(factor.T @ factor)

    def compute_correlation_factor(self, columns: IndexArray) -> FloatArray:
        return self.factor.read_columns(columns) * invert_or_zero(self.column_norms[columns])

    def compute_inverse_factor(self, columns: IndexArray) -> FloatArray | None:
        if len(self.factor) < len(columns):
            return None
        upper = factorization.compute_triangular_factor(self.compute_correlation_factor(columns))
        return factorization.invert_upper_triangular(upper)

    def compute_squared_frobenius_norm(self, target_norms: FloatArray) -> float:
        gram = self.compute_row_gram(target_norms)
        return float(np.vdot(gram, gram))


def add_scatters(terms: Sequence[Scatter], needs_inverse: bool = True) -> Scatter:
    """Return the sum of `terms`, as a `GramScatter` if it is well conditioned or will not be inverted unshrunk."""
    if len(terms) == 1:
        return terms[0]
    norms = compute_column_norms(np.array([term.column_norms for term in terms]))
    error, p = sum(term.cancellation_error for term in terms), len(norms)
    factors = [term.factor for term in terms if isinstance(term, FactoredScatter)]
    if len(factors) == len(terms) and sum(map(len, factors)) < p:
        blocks = tuple(block for factor in factors for block in factor.blocks if block.rows.shape[0])
        return FactoredScatter(norms, error, ScatterFactor(blocks or factors[0].blocks))
    require_gram_memory(p, 1)
    columns, inverse_norms, correlations = np.arange(p), invert_or_zero(norms), np.zeros((p, p))
    for term in terms:
        relative_norms = term.column_norms * inverse_norms
        correlations += term.compute_correlation(columns) * np.outer(relative_norms, relative_norms)
    gram = GramScatter(norms, error, correlations)
    if not needs_inverse or gram.well_conditioned_inverse_factor is not None:
        return gram
    rows = np.vstack([term.compute_correlation_factor(columns) * (term.column_norms * inverse_norms) for term in terms])
    block = FactorBlock(factorization.compute_triangular_factor(rows) * norms)
    return FactoredScatter(norms, error, ScatterFactor((block,)))


def subtract_scatter(total: Scatter, subset: Scatter, noise: FloatArray) -> Scatter:
    """Return ``total - subset``. `noise` is the rounding error in the column norms of `total`."""
    columns, input_error = np.arange(len(total.column_norms)), total.cancellation_error + subset.cancellation_error
    error = input_error + RELATIVE_CANCELLATION_ERROR * total.column_norms + noise
    if (subset.column_norms > total.column_norms * (1 + 1e-6) + 4 * error).any():
        raise InputError("Cannot subtract these moments: their rows are not among the others.")
    inverse_norms = invert_or_zero(total.column_norms)
    relative_norms = subset.column_norms * inverse_norms
    if isinstance(total, GramScatter):
        removed = subset.compute_correlation(columns) * np.outer(relative_norms, relative_norms)
        return GramScatter.from_matrix(total.compute_correlation(columns) - removed, total.column_norms, error)
    # In coordinates where `total` is the identity, the difference keeps the precision of a factor.
    _, singular_values, axes = np.linalg.svd(total.compute_correlation_factor(columns), full_matrices=False)
    is_above_noise = singular_values > np.linalg.norm(axes * (noise * inverse_norms), axis=1) + 1e-13
    singular_values, axes = singular_values[is_above_noise], axes[is_above_noise]
    removed = (subset.compute_correlation_factor(columns) * relative_norms) @ axes.T / singular_values
    remainder = factorization.compute_eigen_factor(np.eye(len(axes)) - removed.T @ removed, tolerance=1e-12)
    if (np.vecdot(remainder, remainder) > MIN_RETAINED_VARIANCE).all():
        error = input_error + noise
    return FactoredScatter.from_rows((remainder * singular_values) @ axes * total.column_norms, error)


def require_gram_memory(n_columns: int, n_matrices: int) -> None:
    description = f"A fit on {n_columns:,} columns"
    advice = "Choose fewer columns first, for instance with sklearn's SelectKBest"
    if n_matrices > 1:
        description += f" with {n_matrices:,} covariance matrices"
        advice += ", or use the linear rule, which stores one matrix"
    require_memory((3 * n_matrices + 3) * n_columns**2, description, f"{advice}.")
