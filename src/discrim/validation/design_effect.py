"""The number of independent observations that grouped rows are worth, from their intraclass correlation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero, invert_or_zero
from discrim.validation.intervals import Z_95

TOLERANCE = 1e-12
# Each group is tested on a fit to the others and is also in their training sets. With a weak signal,
# this doubles its contribution to the variance of a cross-validated rate.
CROSS_VALIDATION_VARIANCE_FACTOR = 2


@dataclass(frozen=True, eq=False)
class GroupedStrata:
    """Weighted rows, and their cells: the rows of one group in one stratum.

    The variance of a stratum's mean, relative to one observation's, is `independent_variances` plus the intraclass
    correlation times `within_pair_weights`.
    """

    strata: IndexArray  # (n,)
    fractions: FloatArray  # (n,) of the stratum's weight
    cells: IndexArray  # (n,)
    cell_strata: IndexArray  # (cells,)
    totals: FloatArray  # (strata,) sums of weights
    are_frequencies: bool

    @classmethod
    def from_rows(
        cls, strata: IndexArray, stratum_count: int, groups: IndexArray, weights: FloatArray, are_frequencies: bool
    ) -> Self:
        totals = np.bincount(strata, weights, stratum_count).astype(np.float64)
        keys, cells = np.unique(groups * stratum_count + strata, return_inverse=True)
        return cls(strata, weights / totals[strata], cells, keys % stratum_count, totals, are_frequencies)

    @cached_property
    def independent_variances(self) -> FloatArray:
        if self.are_frequencies:
            return invert_or_zero(self.totals)
        return np.bincount(self.strata, self.fractions**2, len(self.totals)).astype(np.float64)

    @cached_property
    def dependent_variances(self) -> FloatArray:
        """The relative variances if each cell is one observation."""
        return self._sum_cells(self._cell_fractions**2)

    @property
    def within_pair_weights(self) -> FloatArray:
        return self.dependent_variances - self.independent_variances

    def estimate_correlations(self, values: FloatArray, default: float) -> FloatArray:
        """Compare the squared differences of `values` within and between cells. `default` applies to constants."""
        sums, squares = (np.bincount(self.cells, self.fractions * values**power) for power in (1, 2))
        within = self._sum_cells(self._cell_fractions * squares - sums**2)
        between = self._sum_cells(squares) - self._sum_cells(sums) ** 2 - within
        ratios = divide_or_zero(within * (1 - self.dependent_variances), between * self.within_pair_weights)
        return np.where(between > TOLERANCE, 1 - ratios, default)

    @cached_property
    def _cell_fractions(self) -> FloatArray:
        return np.bincount(self.cells, self.fractions).astype(np.float64)

    def _sum_cells(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.cell_strata, values, len(self.totals)).astype(np.float64)


@dataclass(frozen=True, slots=True, eq=False)
class GroupedOutcomes:
    """The held-out result of each tested row with positive weight."""

    groups: IndexArray
    codes: IndexArray
    weights: FloatArray
    are_frequencies: bool
    errors: FloatArray
    margin_ranks: FloatArray  # See `compute_class_ranks`.

    def compute_effective_sizes(self, strata: IndexArray, stratum_count: int) -> FloatArray:
        """Return each stratum's independent observations: between one for each group and one for each row."""
        pooled = GroupedStrata.from_rows(strata, stratum_count, self.groups, self.weights, self.are_frequencies)
        correlations = np.maximum(
            pooled.estimate_correlations(self.errors, 0), _bound_error_correlation(pooled, self.margin_ranks)
        )
        excess = CROSS_VALIDATION_VARIANCE_FACTOR * correlations * pooled.within_pair_weights
        excess = np.maximum(excess, self._estimate_class_excess(strata, pooled))
        max_variances = pooled.dependent_variances
        dof = np.maximum(invert_or_zero(max_variances) - 1, 1)
        variances = (pooled.independent_variances + excess.clip(0)) * (stdtrit(dof, 0.975) / Z_95) ** 2
        return invert_or_zero(np.minimum(variances, max_variances))

    def _estimate_class_excess(self, strata: IndexArray, pooled: GroupedStrata) -> FloatArray:
        """Return the variance that groups add within classes. A group's effects on two classes can cancel in ranks."""
        shape = len(pooled.totals), int(self.codes.max()) + 1
        by_class = GroupedStrata.from_rows(
            strata * shape[1] + self.codes, shape[0] * shape[1], self.groups, self.weights, self.are_frequencies
        )
        class_fractions = divide_or_zero(by_class.totals.reshape(shape), pooled.totals[:, None])
        excess = _bound_error_correlation(by_class, self.margin_ranks) * by_class.within_pair_weights
        return np.asarray(np.vecdot(class_fractions**2, excess.reshape(shape)))


def compute_class_ranks(log_proba: FloatArray, codes: IndexArray) -> FloatArray:
    """Return the midrank in (0, 1), within its class, of each row's margin for its true class. NaNs are tied."""
    is_true = codes[:, None] == np.arange(log_proba.shape[1])
    margins, ranks = log_proba[is_true] - np.where(is_true, -np.inf, log_proba).max(axis=1), np.empty(len(codes))
    for rows in split_rows_by_class(codes, log_proba.shape[1]):
        # Single precision ties the margins of equal rows, which can differ by rounding.
        _, levels, counts = np.unique(margins[rows].clip(-1e30, 1e30).astype(np.float32), False, True, True)
        ranks[rows] = (counts.cumsum() - counts / 2)[levels] / len(rows)
    return ranks


def _bound_error_correlation(strata: GroupedStrata, ranks: FloatArray) -> FloatArray:
    """Return the correlation of errors at a rate of one half, which is the highest for Gaussian margins."""
    correlations = 2 * np.sin(np.pi / 6 * strata.estimate_correlations(ranks, 1).clip(-1, 1))  # From Spearman's.
    return np.where(correlations > 1 - 1e-9, 1, 2 / np.pi * np.arcsin(correlations.clip(-1, 1)))
