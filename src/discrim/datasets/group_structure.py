"""Statistics that distinguish a column of group identifiers from a category or a coarse measurement."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from discrim.core.runtime.arrays import Array, FloatArray, IndexArray

MAX_P_VALUE = 1e-4  # Small, because every candidate column is tested.
MIN_CLASS_AGREEMENT = 0.9  # The chance-corrected agreement of labels within groups that counts as nesting.
WINSORIZED_FRACTION = 0.02


@dataclass(frozen=True, slots=True)
class IntraclassCorrelation:
    value: float = 0.0  # The mean over the features.
    is_significant: bool = False

    def exceeds(self, threshold: float) -> bool:
        return self.is_significant and self.value > threshold


def compute_residuals(values: FloatArray, labels: IndexArray) -> FloatArray:
    """Return the standardized, winsorized within-class residuals of the varying columns, with 0 for NaN."""
    values = values[:, ~np.isnan(values).all(axis=0)]
    if not values.size:
        return values
    compute_quantiles = np.nanquantile if np.isnan(values).any() else np.quantile  # The first loops over the columns.
    values = np.clip(values, *compute_quantiles(values, [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION], axis=0))
    values = values - np.nanmin(values, axis=0)
    ranges = np.nanmax(values, axis=0)
    values = values[:, ranges > 0] / ranges[ranges > 0]
    is_present = ~np.isnan(values)
    means = _sum_by_code(np.nan_to_num(values), labels) / np.maximum(_sum_by_code(is_present, labels), 1)
    residuals = np.nan_to_num(values - means[labels])
    deviations = residuals.std(axis=0)
    is_varying = deviations > 1e-9  # Relative to the range, which is 1.
    return np.asarray(residuals[:, is_varying] / deviations[is_varying])


def estimate_correlation(
    residuals: FloatArray, groups: IndexArray, adjacent_mask: Array | None = None
) -> IntraclassCorrelation:
    """Return the one-way ANOVA estimate of the residuals' intraclass correlation. `groups` has no unused code.

    With `adjacent_mask`, the between-group variance comes from the differences between the means of groups g and
    g + 1 where ``adjacent_mask[g]`` is true, so that a smooth trend along the codes does not count.
    """
    sizes, (row_count, column_count) = np.bincount(groups), residuals.shape
    if not column_count or not 1 < len(sizes) < row_count or (adjacent_mask is not None and not adjacent_mask.any()):
        return IntraclassCorrelation()
    means = _sum_by_code(residuals, groups) / sizes[:, None]
    within_df = row_count - len(sizes)
    within_variance = np.square(residuals - means[groups]).sum() / (within_df * column_count)
    if adjacent_mask is None:
        between_df = len(sizes) - 1.0
        mean_square = sizes @ np.square(means).mean(axis=1) / between_df
        effective_size = (row_count - sizes @ sizes / row_count) / between_df
    else:
        weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])[adjacent_mask]
        between_df = 2 * len(weights) / 3  # Successive differences share a mean, so they are correlated.
        mean_square = np.mean(weights * np.square(np.diff(means, axis=0)[adjacent_mask]).mean(axis=1))
        effective_size = 2 * weights.mean()
    between_variance = max(mean_square - within_variance, 0) / effective_size
    total_variance = between_variance + within_variance if adjacent_mask is None else 1.0
    dimension = column_count**2 / np.square(residuals.T @ residuals / row_count).sum()  # Satterthwaite's.
    f_statistic = mean_square / max(within_variance, 1e-12)
    p_value = special.fdtrc(dimension * between_df, dimension * within_df, f_statistic)
    return IntraclassCorrelation(float(between_variance / total_variance), bool(p_value < MAX_P_VALUE))


def is_nested(class_counts: Array) -> bool:
    """Return whether nearly every group has one class, beyond chance. `class_counts` is (n_groups, n_classes)."""
    sizes, proportions = class_counts.sum(axis=1), class_counts.sum(axis=0) / class_counts.sum()
    within_impurity = (sizes - np.square(class_counts).sum(axis=1) / sizes).sum() / (sizes.sum() - len(sizes))
    if within_impurity >= (1 - MIN_CLASS_AGREEMENT) * (1 - proportions @ proportions):
        return False
    pure_sizes = sizes[class_counts.max(axis=1) == sizes]
    log_chance = special.logsumexp(special.xlogy(pure_sizes[:, None], proportions), axis=1).sum()
    log_subset_count = -np.log(len(sizes) + 1) - special.betaln(len(pure_sizes) + 1, len(sizes) - len(pure_sizes) + 1)
    return bool(log_chance + log_subset_count < np.log(MAX_P_VALUE))


def are_labels_alternating(group_labels: IndexArray) -> bool:
    """Return whether the class changes along the groups too often for thresholds on a measurement to explain it."""
    proportions = np.bincount(group_labels) / len(group_labels)
    expected_count = (len(group_labels) - 1) * (1 - proportions @ proportions)
    change_count = np.count_nonzero(np.diff(group_labels))
    return bool(change_count >= max(expected_count / 2, 2 * np.count_nonzero(proportions)))


def is_enumeration(groups: IndexArray, values: FloatArray) -> bool:
    """Return whether the groups have equal sizes, or are consecutive `values` in contiguous runs of rows.

    A sorted measurement also has such runs, but its frequencies vary smoothly with its values.
    """
    sizes = np.bincount(groups)
    if np.mean(sizes == np.median(sizes)) >= 0.8:
        return True
    is_contiguous = np.count_nonzero(np.diff(groups)) == len(sizes) - 1
    is_smooth = np.square(np.diff(sizes)).mean() < 1.4 * sizes.var()  # The expected ratio is 2 for random sizes.
    return bool(is_contiguous and (np.diff(values) == 1).all() and not is_smooth)


def _sum_by_code(values: Array, codes: IndexArray) -> FloatArray:
    sums = np.zeros((codes.max() + 1, values.shape[1]))
    for index, column in enumerate(values.T):
        sums[:, index] = np.bincount(codes, column)
    return sums
