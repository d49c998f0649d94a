"""Per-column tests, which identify the columns that drifted."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, invert_or_zero
from discrim.models.drift_profile import DriftProfile
from discrim.monitoring.batch_summary import BatchSummary
from discrim.monitoring.binning import BIN_COUNT
from discrim.monitoring.comparisons import HistogramTest, MeanTest, compute_cell_variances, count_column_values
from discrim.monitoring.mixture import compute_batch_weight, compute_variance_factors, solve_proportions

MIN_VARIANCE = 1e-4  # In standardized units, for a column that is constant within classes.
FALSE_DISCOVERY_RATE = 0.02
MAX_CANDIDATES, MAX_ELIMINATION_STEPS = 5, 12


@dataclass(frozen=True, slots=True, eq=False)
class ColumnDifferences:
    """The difference between each class and the batch in each column, in standard errors."""

    z_scores: FloatArray  # (k, p, f): the mean, then any histogram bins
    bin_dof: IndexArray  # (p,)

    @classmethod
    def from_batch(cls, profile: DriftProfile, batch: BatchSummary, proportions: FloatArray) -> ColumnDifferences:
        n, class_counts, is_testable = count_column_values(profile, batch)
        factors = compute_variance_factors(proportions[:, None], class_counts, n)
        variances = np.broadcast_to(profile.variances, profile.means.shape) + MIN_VARIANCE
        expected = proportions @ (variances + (profile.means - proportions @ profile.means) ** 2)
        excess = np.maximum(batch.sums_of_squares / n - expected, 0) * compute_batch_weight(factors.sum(axis=0), n)
        mean_errors = np.sqrt((factors * (variances + excess)).sum(axis=0))
        z_scores = ((profile.means - batch.mean) / mean_errors * is_testable)[..., None]
        if not profile.column_histograms.size:
            return cls(z_scores, np.zeros(len(batch.mean), dtype=int))
        histograms, observed = profile.column_histograms, batch.column_counts / n[:, None]
        cell_variances = compute_cell_variances(histograms, observed, class_counts.T, n[:, None], proportions)
        standard_errors = np.sqrt(cell_variances * is_testable[:, None])
        bin_z_scores = (histograms.swapaxes(0, 1) - observed) * invert_or_zero(standard_errors)
        return cls(np.dstack([z_scores, bin_z_scores]), np.count_nonzero(standard_errors, axis=1) - 1)

    def fit_proportions(self, column_mask: BoolArray) -> tuple[FloatArray, float]:
        """Return the proportions that best fit the selected columns, and the residual sum of squares."""
        z_scores = self.z_scores[:, column_mask].reshape(len(self.z_scores), -1)
        proportions = solve_proportions(z_scores)
        return proportions, float(np.square(proportions @ z_scores).sum())

    def rank_columns(self, proportions: FloatArray) -> tuple[FloatArray, IndexArray]:
        """Return each column's p-value under `proportions`, and the column indices from most to least significant."""
        squares = np.tensordot(proportions, self.z_scores, 1) ** 2
        bin_p_values = chdtrc(np.maximum(self.bin_dof, 1), squares[:, 1:].sum(axis=1))
        p_values = np.minimum(chdtrc(1, squares[:, 0]), bin_p_values) * (1 + (self.bin_dof > 0))
        return p_values, np.lexsort([-squares.sum(axis=1), p_values])


def compute_min_histogram_p_value(profile: DriftProfile, batch: BatchSummary, differences: ColumnDifferences) -> float:
    """Return the smallest p-value of a column's histogram, with proportions fitted separately for each column."""
    proportions = differences.fit_proportions(np.ones(len(batch.mean), dtype=bool))[0]
    histograms, features = profile.column_histograms, np.eye(BIN_COUNT)
    _, counts, is_testable = count_column_values(profile, batch)
    order = differences.rank_columns(proportions)[1]
    tests = (
        HistogramTest.from_counts(histograms[j], counts[:, j], batch.column_counts[j], features, proportions)
        for j in order[is_testable[order]][: 2 * MAX_CANDIDATES]
    )
    return min((test.p_value for test in tests), default=1.0)


def find_drifted_columns(differences: ColumnDifferences, mean_test: MeanTest | None, alpha: float) -> list[int]:
    """Eliminate columns until the others fit common proportions, and return them, most significant first.

    A drifted column biases the proportions, which makes other columns significant. So each step removes the
    column whose removal most reduces the residual, and refits the proportions.
    """
    p = len(differences.bin_dof)
    kept = np.ones(p, dtype=bool)
    if mean_test is not None and 1 < mean_test.differences.shape[1] == p and mean_test.p_value < alpha:
        kept[_find_single_drifted_column(differences, mean_test, alpha)] = False
    proportions = differences.fit_proportions(kept)[0]
    for step in range(MAX_ELIMINATION_STEPS + 1):
        p_values, order = differences.rank_columns(proportions)
        candidates = _apply_benjamini_hochberg(p_values, order[kept[order]])
        if not len(candidates) or step == MAX_ELIMINATION_STEPS or kept.sum() == 1:
            kept[candidates] = False
            break
        refits = {j: differences.fit_proportions(kept & (np.arange(p) != j)) for j in candidates[:MAX_CANDIDATES]}
        column = min(refits, key=lambda j: refits[j][1])
        kept[column], proportions = False, refits[column][0]
    significant = order[p_values[order] < alpha]
    # Diffuse drift eliminates no column. The most significant columns are then reported without correction.
    columns: list[int] = significant[~kept[significant]].tolist() or significant[:MAX_CANDIDATES].tolist()
    return columns


def _apply_benjamini_hochberg(p_values: FloatArray, order: IndexArray) -> IndexArray:
    """Return the significant prefix of `order`. The columns absent from `order` take the first ranks."""
    ranks = np.arange(len(p_values) - len(order), len(p_values)) + 1
    significant = np.flatnonzero(p_values[order] < FALSE_DISCOVERY_RATE * ranks / len(p_values))
    return order[: significant.max(initial=-1) + 1]


def _find_single_drifted_column(differences: ColumnDifferences, mean_test: MeanTest, alpha: float) -> list[int]:
    """Return at most one column whose removal makes `mean_test`, which allows for correlations, pass."""
    p = len(differences.bin_dof)
    # The means may fit without any one of several columns, and then the histograms decide.
    residuals = {
        j: reduced_test.fit.statistic + differences.fit_proportions(np.arange(p) != j)[1]
        for j in differences.rank_columns(mean_test.fit.proportions)[1][: 2 * MAX_CANDIDATES].tolist()
        if (reduced_test := mean_test.drop_feature(j)).p_value >= alpha / p
    }
    return sorted(residuals, key=residuals.__getitem__)[:1]
