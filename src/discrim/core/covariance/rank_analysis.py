"""Detection of constant, redundant and separating columns."""

from dataclasses import dataclass

import numpy as np

from discrim.core.covariance.separators import Separators, find_rare_coordinates, find_separators
from discrim.core.linalg.factorization import compute_triangular_factor, invert_upper_triangular
from discrim.core.linalg.scatter import Scatter
from discrim.core.linalg.whitening import DenseWhitener, build_unshrunk_whitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, compute_squared_norms
from discrim.core.runtime.findings import Finding, format_columns, format_list

ARITHMETIC_NOISE = 1e-13  # A combination of columns is constant below this fraction of their norms, at any offset.
MAX_WIDE_COLUMNS = 200  # With more columns than this and fewer rows, the classical rule is not attempted.
MIN_SPURIOUS_COLUMNS = 5  # A real label leak rarely involves all of this many columns.


@dataclass(frozen=True, slots=True, eq=False)
class ColumnStructure:
    separators: Separators | None = None
    findings: tuple[Finding, ...] = ()


def compute_noise_level(covariance: Scatter, means: FloatArray, rounding_error: FloatArray | float) -> FloatArray:
    """Return the per-column standard deviation that rounding alone could produce."""
    # Rounding is proportional to a value's magnitude, which depends on both the deviation and the mean.
    deviation_noise = (ARITHMETIC_NOISE + rounding_error) * covariance.column_norms + covariance.cancellation_error
    return np.abs(means) * rounding_error + deviation_noise


def analyze_pooled_rank(moments: ClassMoments, pooled: Scatter) -> tuple[DenseWhitener, ColumnStructure] | None:
    """Whiten `pooled` without its dependent columns. Return None if there are too few distinct rows."""
    varying, weights = pooled.varying_columns, moments.weight_statistics.total_weights
    excess_rows = moments.distinct_row_count - np.count_nonzero(weights) - len(varying)
    if excess_rows < 0 and len(varying) > MAX_WIDE_COLUMNS:
        return None
    magnitudes = np.hypot.reduce(moments.finite_means * np.sqrt(weights / weights.sum())[:, None])
    noise = compute_noise_level(pooled, np.asarray(magnitudes), moments.rounding_error)
    if (whitener := build_unshrunk_whitener(pooled, varying, noise)) is not None:
        return whitener, analyze_constant_columns(moments, pooled)

    factor = pooled.compute_correlation_factor(varying)
    dropped, relations = _find_dependent_columns(factor, noise[varying] / pooled.column_norms[varying])
    inverse = invert_upper_triangular(compute_triangular_factor(np.delete(factor, dropped, axis=1)))
    if inverse is None:
        return None
    whitener = DenseWhitener.from_inverse_factor(inverse, np.delete(varying, dropped), pooled.column_norms)
    directions = np.zeros((len(noise), len(dropped)))
    directions[varying] = relations / pooled.column_norms[varying, None]
    # A relation is accurate only to its noise, and that error grows with a class's distance from the center.
    max_distance = np.linalg.norm(whitener.whiten(moments.centered_means), axis=1).max()
    errors = 2 * (1 + max_distance) * np.linalg.norm(directions * noise[:, None], axis=0)
    candidates, is_candidate = _find_candidates(moments, pooled, directions, errors)
    structure = _build_structure(moments, pooled, varying[dropped], candidates, is_candidate)
    if candidates is None or candidates.directions.size == 0:
        return whitener, structure
    # Some combination of enough columns separates any small set of points. If the distinct row count
    # is uncertain, such a spurious combination is recognized by involving every column.
    rank, is_spurious = len(whitener.columns), excess_rows < 0
    if excess_rows < moments.distinct_row_uncertainty and rank >= MIN_SPURIOUS_COLUMNS:
        is_spurious |= max(map(len, _find_combined_columns(candidates, pooled))) > rank
    return None if is_spurious or len(dropped) > rank else (whitener, structure)


def analyze_constant_columns(moments: ClassMoments, pooled: Scatter) -> ColumnStructure:
    """Classify the columns with no within-class variance as constants or separators."""
    if np.count_nonzero(pooled.column_norms) == (p := len(pooled.column_norms)):
        return ColumnStructure()
    candidates, is_candidate = _find_candidates(moments, pooled, np.zeros((p, 0)), np.empty(0))
    return _build_structure(moments, pooled, np.empty(0, dtype=np.intp), candidates, is_candidate)


def _find_dependent_columns(factor: FloatArray, noise: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the indices of the columns to drop, preferring later ones, and their linear relations.

    Relation j is a combination of columns with zero variance and a coefficient of 1 on dropped column j.
    """
    _, singular_values, right_vectors = np.linalg.svd(factor / noise, full_matrices=len(factor) < len(noise))
    null_basis = np.linalg.qr((right_vectors[np.count_nonzero(singular_values > 1) :] / noise).T).Q
    remaining, dropped = null_basis.copy(), np.empty(null_basis.shape[1], dtype=np.intp)
    for step in range(len(dropped)):
        leverages = compute_squared_norms(remaining)
        pivot = dropped[step] = np.flatnonzero(leverages > 0.01 * leverages.max())[-1]
        remaining -= np.outer(remaining @ remaining[pivot], remaining[pivot] / leverages[pivot])
    dropped.sort()
    return dropped, np.linalg.solve(null_basis[dropped].T, null_basis.T).T


def _find_combined_columns(separators: Separators, pooled: Scatter) -> list[IndexArray]:
    """Return the indices of the columns involved in every separating combination."""
    return [np.flatnonzero(np.abs(direction * pooled.column_norms) > 1e-5) for direction in separators.directions.T]


def _find_candidates(
    moments: ClassMoments, pooled: Scatter, directions: FloatArray, errors: FloatArray
) -> tuple[Separators | None, BoolArray]:
    """Return the zero-variance columns and `directions` that differ between classes, and a mask of them."""
    constant = np.flatnonzero(pooled.column_norms == 0)
    values = np.hstack([moments.finite_means[:, constant], moments.centered_means @ directions])
    column_noise = compute_noise_level(pooled, moments.finite_means, moments.rounding_error)[:, constant]
    noise = np.hstack([column_noise, np.broadcast_to(errors, (len(values), len(errors)))])
    has_rows = moments.weight_statistics.total_weights > 0
    return find_separators(constant, directions, values, noise, has_rows)


def _find_rare_candidates(moments: ClassMoments, pooled: Scatter, candidates: Separators) -> BoolArray:
    statistics = moments.weight_statistics
    row_counts = statistics.row_counts if statistics.fractional_row_count else statistics.total_weights
    column_counts = [1] * len(candidates.columns) + [len(group) for group in _find_combined_columns(candidates, pooled)]
    return find_rare_coordinates(candidates, row_counts.astype(np.float64), np.array(column_counts))


def _build_structure(
    moments: ClassMoments,
    pooled: Scatter,
    dependent: IndexArray,
    candidates: Separators | None,
    is_candidate: BoolArray,
) -> ColumnStructure:
    """Classify the zero-variance columns, followed by the `dependent` ones, of which `is_candidate` is a mask."""
    constant, names = np.flatnonzero(pooled.column_norms == 0), moments.feature_names
    separators, is_separator = None, is_candidate.copy()
    if candidates is not None:
        is_separator[is_candidate] = ~_find_rare_candidates(moments, pooled, candidates)
        separators = candidates.select_coordinates(is_separator[is_candidate])
    column_mask, direction_mask = np.split(is_separator, [len(constant)])
    unused = {
        "constant": constant[~is_candidate[: len(constant)]],
        "constant except in a few rows": constant[is_candidate[: len(constant)] & ~column_mask],
        "determined by other columns": dependent[~direction_mask],
    }
    findings = []
    if redundant := [f"{format_columns(group, names)} ({reason})" for reason, group in unused.items() if len(group)]:
        text = f"No information is added by {' or by '.join(redundant)}. Such columns can be removed."
        findings.append(Finding("redundant_columns", "info", text))
    if separators is not None:
        leaks = [format_columns(separators.columns, names)] if len(separators.columns) else []
        leaks += [f"a sum of {format_columns(group, names)}" for group in _find_combined_columns(separators, pooled)]
        text = (
            f"Perfect separation by {format_list(leaks)}: the value differs between classes and "
            "never within one, so the rule relies on it. The label may have leaked into the "
            "data. Remove the column unless it is known before the class is."
        )
        findings.append(Finding("perfect_separator", "warning", text))
    return ColumnStructure(separators, tuple(findings))
