"""The linear rule for a stack of data sets that share their labels, in the array API.

The rules are those of `estimate_parameters`. A data set that needs its careful paths, such as a separating
column or an uncertain rank, is only flagged, so that nothing is copied to the host.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.batched.covariances import CovarianceStack, SpectrumStack, invert_where
from discrim.core.batched.shrinkage_paths import SpectralPath, TridiagonalPath, create_positive_path
from discrim.core.covariance.auto_shrinkage import select_auto_amounts
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.rank_analysis import ARITHMETIC_NOISE, MAX_WIDE_COLUMNS
from discrim.core.covariance.taper import POOLED_DOF_PER_COLUMN, compute_taper
from discrim.core.runtime.arrays import MAX_SAFE_MAGNITUDE, MIN_SAFE_MAGNITUDE, FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_device, get_namespace

# A trusted column's standard deviation exceeds these fractions of its magnitude and of its shifted class means.
MIN_MAGNITUDE_RATIO, MIN_MEAN_RATIO = 1e-7, 1e-4
MIN_EIGENVALUE_RATIO = 1e-8  # For a rule that may be unshrunk.
MIN_REMAINDER_FRACTION = 1e-6  # Of the squared mean differences, for them to lie outside the span of the residuals.
NOISE_MARGIN = 100  # The factor by which a quantity must exceed its rounding error to be clearly nonzero.


@dataclass(frozen=True, slots=True, eq=False)
class RowStack:
    """b data sets of n rows and p columns, minus their first rows. A constant column is then exactly 0."""

    values: Any  # (b, n, p) float64
    origins: Any  # (b, 1, p)
    rounding_error: float  # Relative, of the input's dtype.


@dataclass(frozen=True, slots=True, eq=False)
class StackConstants:
    """Arrays on the device that depend only on the number of columns and classes."""

    pairs: IndexArray  # (2, pairs) class codes, on the host
    pair_contrasts: Any  # (pairs, k - 1) maps differences from class 0 to differences within pairs
    probe: Any  # (p,) a vector in general position

    @classmethod
    def from_shape(cls, reference_array: Any, p: int, k: int) -> StackConstants:
        pairs, probe = np.array(np.triu_indices(k, 1)), np.random.default_rng(0).uniform(0.5, 1.5, p)
        contrasts = (np.eye(k)[pairs[0]] - np.eye(k)[pairs[1]])[:, 1:]
        return cls(pairs, copy_to_device(reference_array, contrasts), copy_to_device(reference_array, probe))


@dataclass(frozen=True, slots=True, eq=False)
class TrainingSet:
    """The training rows of one fold, on the device. Every class has a row."""

    rows: Any  # (n,) indices
    indicators: Any  # (n, k)
    counts: Any  # (k, 1)
    pair_counts: Any  # (2, pairs)
    tapers: Any  # (max rank + 1,) the default's fraction of the "auto" amount, by rank
    dof: int
    distinct_dof: int  # Counts identical rows once.
    constants: StackConstants

    @classmethod
    def from_rows(
        cls, constants: StackConstants, rows: IndexArray, codes: IndexArray, distinct_count: int, tapers: FloatArray
    ) -> TrainingSet:
        counts = np.bincount(codes).astype(np.float64)
        arrays = rows, np.eye(len(counts))[codes], counts[:, None], counts[constants.pairs], tapers
        rows, indicators, counts, pair_counts, tapers = (copy_to_device(constants.probe, array) for array in arrays)
        k = counts.shape[0]
        return cls(rows, indicators, counts, pair_counts, tapers, len(codes) - k, distinct_count - k, constants)


def tabulate_tapers(settings: GaussianHyperparameters, dof: int, p: int) -> FloatArray:
    """Return, for each possible rank, the fraction of the "auto" amount that applies if the classical rule exists."""
    ranks = range(min(p, dof) + 1)
    if not settings.is_tapered:
        return np.zeros(len(ranks))
    return np.array([compute_taper(dof, rank, POOLED_DOF_PER_COLUMN) for rank in ranks])


@dataclass(frozen=True, slots=True, eq=False)
class LinearRuleStack:
    """``(x - origin) @ coef.mT + intercepts`` gives k - 1 log likelihood ratios against class 0.

    A rule that may be unshrunk has one more output, the component of x in the null space of the training rows,
    in units of rounding error. Past `NOISE_MARGIN`, the score of x depends on which redundant columns are dropped.
    """

    coef: Any  # (b, outputs, p)
    intercepts: Any  # (b, outputs, 1)
    is_trusted: Any  # (b,)
    is_classical: Any  # (b,) unshrunk, with some column that varies


def fit_linear_rules(stack: RowStack, training: TrainingSet, settings: GaussianHyperparameters) -> LinearRuleStack:
    """The caller suppresses floating-point warnings, which only untrusted rules cause."""
    xp = get_namespace(stack.values)
    rows = xp.take(stack.values, training.rows, axis=1)
    means = (training.indicators.mT @ rows) / training.counts
    covariances = CovarianceStack.from_residuals(rows - training.indicators @ means, training.dof, settings.target)
    magnitudes = xp.max(xp.abs(means + stack.origins), axis=1)
    is_trusted = _check_columns(covariances.deviations, means, magnitudes, stack.rounding_error)
    inverse_scales, base_means = covariances.inverse_scales[:, None, :], means[:, :1, :]
    differences = (means[:, 1:, :] - base_means) * inverse_scales
    midpoints, is_classical = (means[:, 1:, :] + base_means) / 2, xp.zeros_like(is_trusted)
    if settings.shrinkage and settings.shrinkage != "auto":
        coef = covariances.solve(differences, settings.shrinkage) * inverse_scales
        return LinearRuleStack(coef, -xp.vecdot(coef, midpoints)[..., None], is_trusted, is_classical)

    max_classical_count = max(training.distinct_dof, MAX_WIDE_COLUMNS)
    if settings.shrinkage == "auto" or xp.all(xp.count_nonzero(covariances.deviations, axis=1) > max_classical_count):
        solution = _solve_on_path(create_positive_path(covariances, differences), covariances, differences, training)
        coef, is_trusted = solution.coef * inverse_scales, is_trusted & solution.is_trusted
        return LinearRuleStack(coef, -xp.vecdot(coef, midpoints)[..., None], is_trusted, is_classical)

    path = SpectralPath.from_differences(spectra := covariances.decompose(), differences)
    solution = _solve_on_path(path, covariances, differences, training, training.tapers)
    coef, is_trusted = solution.coef * inverse_scales, is_trusted & solution.is_trusted
    noise = (ARITHMETIC_NOISE + stack.rounding_error) * covariances.deviations + stack.rounding_error * magnitudes
    null_coef, is_rank_exact = _verify_rank(
        spectra, solution.is_deficient, covariances, noise, rows, training.constants.probe
    )
    is_classical = (solution.amounts == 0) & xp.any(covariances.deviations > 0, axis=1)
    coef = xp.concat([coef, xp.where(is_classical[:, None, None], null_coef, 0.0)], axis=1)
    intercepts = -xp.vecdot(coef, xp.concat([midpoints, base_means], axis=1))[..., None]
    return LinearRuleStack(coef, intercepts, is_trusted & (solution.is_singular | is_rank_exact), is_classical)


def _check_columns(deviations: Any, means: Any, magnitudes: Any, rounding_error: float) -> Any:
    """Return the (b,) mask of the data sets whose every column is exactly constant or clearly varies within classes."""
    xp = get_namespace(deviations)
    mean_sizes, min_ratio = xp.max(xp.abs(means), axis=1), max(MIN_MAGNITUDE_RATIO, NOISE_MARGIN * rounding_error)
    min_deviations = xp.maximum(min_ratio * magnitudes, MIN_MEAN_RATIO * mean_sizes) + MIN_SAFE_MAGNITUDE
    is_varying = (deviations > min_deviations) & (deviations < MAX_SAFE_MAGNITUDE)
    return xp.all(is_varying | ((deviations == 0) & (mean_sizes == 0)), axis=1)


@dataclass(frozen=True, slots=True, eq=False)
class _PathSolution:
    coef: Any  # (b, k - 1, p) in units of the target
    amounts: Any  # (b,)
    is_deficient: Any  # (b,) whether the rank is below the number of varying columns
    is_singular: Any  # (b,) whether there are too few rows for the classical rule
    is_trusted: Any  # (b,)


def _solve_on_path(
    path: SpectralPath | TridiagonalPath,
    covariances: CovarianceStack,
    differences: Any,
    training: TrainingSet,
    tapers: Any = None,
) -> _PathSolution:
    """Choose the "auto" amounts, apply any `tapers` to them, and solve for the mean `differences`."""
    xp = get_namespace(differences)
    has_remainder = path.remainder_sums > MIN_REMAINDER_FRACTION * xp.sum(differences * differences, axis=(1, 2))
    ranks = xp.count_nonzero(path.eigenvalues, axis=1)
    column_counts = xp.count_nonzero(covariances.deviations, axis=1)
    # These are the cases in which the result of `analyze_pooled_rank` is certain.
    is_wide, is_deficient = column_counts > training.distinct_dof, ranks < column_counts
    is_singular = is_wide & ((column_counts > MAX_WIDE_COLUMNS) | (has_remainder & (ranks == training.distinct_dof)))
    is_trusted = (is_singular & path.is_rank_clear) | ~(is_wide | has_remainder)

    lacks_rows = is_singular & is_deficient & (ranks < training.dof)
    fractions = xp.where(lacks_rows, xp.astype(ranks, xp.float64) / training.dof, 1.0)[:, None]
    amounts = select_auto_amounts(
        path.eigenvalues,
        path.compute_pair_forms(training.constants.pair_contrasts, is_deficient),
        training.pair_counts * fractions[..., None],
        training.pair_counts / training.rows.shape[0],
        training.dof * fractions,
    )
    if tapers is not None:
        amounts = xp.where(is_singular, amounts, amounts * xp.take(tapers, xp.clip(ranks, max=tapers.shape[0] - 1)))
    return _PathSolution(path.solve(amounts, is_deficient), amounts, is_deficient, is_singular, is_trusted)


def _verify_rank(
    spectra: SpectrumStack, is_deficient: Any, covariances: CovarianceStack, noise: Any, rows: Any, probe: Any
) -> tuple[Any, Any]:
    """Return (b, 1, p) coefficients of a null direction, and where every axis is clearly null or clearly not.

    A Gram matrix hides standard deviations under 1e-7, so the `rows` themselves are projected on that direction.
    `noise` is the (b, p) standard deviation that rounding could account for.
    """
    xp, inverse_scales = get_namespace(rows), covariances.inverse_scales
    probes = xp.where(inverse_scales > 0, probe, 0.0)[:, None, :]
    for _ in range(2):  # The second projection removes the rounding error of the first.
        probes = probes - spectra.combine_axes(spectra.project(probes))
    null_coef = probes * inverse_scales[:, None, :]
    noise_norms = xp.linalg.vector_norm(null_coef * noise[:, None, :], axis=2, keepdims=True)
    null_coef = null_coef * invert_where(noise_norms, is_deficient[:, None, None])
    is_null = xp.std((null_coef @ rows.mT)[:, 0, :], axis=1) < 0.5
    min_eigenvalues = xp.min(xp.where(spectra.eigenvalues > 0, spectra.eigenvalues, xp.inf), axis=1)
    noise_variances = xp.max(noise * inverse_scales, axis=1) ** 2 * (NOISE_MARGIN * noise.shape[1])
    floors = xp.maximum(MIN_EIGENVALUE_RATIO * xp.max(spectra.eigenvalues, axis=1), noise_variances)
    return null_coef, is_null & (min_eigenvalues > floors)
