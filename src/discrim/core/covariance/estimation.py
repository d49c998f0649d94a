"""Gaussian parameters from class moments: the classical estimates where the rows determine them, else regularized."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.covariance.auto_shrinkage import estimate_auto_shrinkage
from discrim.core.covariance.categorical import pool_categorical_covariances
from discrim.core.covariance.estimability import (
    describe_borrowing,
    describe_singular_fallback,
    describe_taper,
    require_estimable,
)
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.covariance.rank_analysis import (
    ColumnStructure,
    analyze_constant_columns,
    analyze_pooled_rank,
    compute_noise_level,
)
from discrim.core.covariance.shrinkage import (
    RegularizedCovariance,
    ShrinkageTarget,
    compute_target_deviations,
    estimate_shrinkage,
)
from discrim.core.covariance.taper import (
    CLASS_DOF_PER_COLUMN,
    POOLED_DOF_PER_COLUMN,
    compute_class_pooling,
    compute_taper,
)
from discrim.core.linalg.scatter import Scatter, add_scatters
from discrim.core.linalg.whitening import DenseWhitener, build_unshrunk_whitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.threads import parallel_map


@dataclass(frozen=True, slots=True, eq=False)
class UnshrunkFactorization:
    whiteners: list[DenseWhitener | None]  # None for a singular covariance.
    rank: int  # The independent columns, or all varying ones if the pooled covariance is singular.
    structure: ColumnStructure | None  # None if the pooled covariance is singular.

    @property
    def is_singular(self) -> BoolArray:
        return np.array([whitener is None for whitener in self.whiteners])


def estimate_parameters(moments: ClassMoments, hyperparameters: GaussianHyperparameters) -> GaussianParameters:
    require_estimable(moments)
    pooling, shrinkage, target = float(hyperparameters.pooling), hyperparameters.shrinkage, hyperparameters.target
    may_borrow = pooling == 0 and shrinkage in (None, 0, "auto") and not hyperparameters.uses_oas
    if may_borrow and not moments.by_class and _has_only_small_classes(moments):
        # A model file omits class scatters that carry no weight. Any singular matrix can stand in for them.
        covariances = [moments.pooled_covariance.scale(0)] * len(moments.classes)
    # Classes cannot differ in covariance if no column varies within them.
    elif hyperparameters.needs_class_scatters and any(part.column_norms.any() for part in moments.class_scatters):
        covariances = compute_class_covariances(moments, pooling)
    else:
        pooling, covariances = 1.0, [moments.pooled_covariance]
    unshrunk, class_pooling, explanations = None, None, []
    if may_borrow and pooling == 0:
        unshrunk = _factorize_unshrunk(moments, covariances)
        if (class_pooling := _choose_class_pooling(moments, unshrunk, is_tapered=shrinkage != 0)) is not None:
            explanations.append(describe_borrowing(moments, class_pooling, unshrunk.is_singular, unshrunk.rank))
            covariances = _borrow_from_pooled(moments, covariances, class_pooling)
            pooling, unshrunk = float(len(covariances) == 1), None

    structure = None
    if shrinkage == "auto":
        shrinkage = _estimate_amount(moments, covariances, pooling, hyperparameters)
    elif not shrinkage:
        unshrunk = unshrunk or _factorize_unshrunk(moments, covariances)
        shrinkage, explanation = _choose_default_shrinkage(moments, covariances, pooling, hyperparameters, unshrunk)
        explanations += [explanation] if shrinkage else []
        structure = unshrunk.structure if all(unshrunk.whiteners) else None
    structure = structure or analyze_constant_columns(moments, moments.pooled_covariance)
    if shrinkage:
        regularized = _shrink_covariances(moments, covariances, shrinkage, target)
        if target == "identity" and moments.pooled_covariance.column_norms.any():
            structure = replace(structure, separators=None)  # This target gives constant columns a variance.
    else:
        assert unshrunk is not None
        pairs = zip(covariances, unshrunk.whiteners, strict=True)
        regularized = [RegularizedCovariance.from_unshrunk(matrix, whitener) for matrix, whitener in pairs if whitener]
    findings = structure.findings
    if explanations:
        findings += (Finding("shrinkage_applied", "info", " ".join(explanations)),)
    means, class_weights = moments.finite_means, moments.weight_statistics.total_weights
    return GaussianParameters(
        means, class_weights, tuple(regularized), structure.separators, pooling, target, findings, class_pooling
    )


def compute_class_covariances(moments: ClassMoments, pooling: float, needs_inverse: bool = True) -> list[Scatter]:
    """Return (1 - pooling) S_k + pooling S for each class, and S for a class without weight."""
    statistics = moments.weight_statistics
    scales = (statistics.class_covariance_scales * (1 - pooling)).tolist()
    covariances = [scatter.scale(scale) for scatter, scale in zip(moments.class_scatters, scales, strict=True)]
    if moments.categorical_columns is not None:
        shared = moments.pooled_covariance.scale(1 - pooling)
        covariances = pool_categorical_covariances(covariances, shared, moments.categorical_columns)
    if pooling == 0 and statistics.total_weights.all():
        return covariances
    pooled = moments.pooled_covariance

    def blend_with_pooled(code: int) -> Scatter:
        if statistics.total_weights[code] == 0:
            return pooled
        return add_scatters([covariances[code], pooled.scale(pooling)], needs_inverse) if pooling else covariances[code]

    return parallel_map(blend_with_pooled, range(len(covariances)), _estimate_work(moments))


def _estimate_work(moments: ClassMoments) -> float:
    return len(moments.classes) * min(moments.n_features, moments.distinct_row_count) ** 3


def _map_distinct[T](function: Callable[[int], T], covariances: list[Scatter], moments: ClassMoments) -> list[T]:
    """Return `function(code)` for every class, computed once for the classes that share a covariance object."""
    codes = {id(matrix): code for code, matrix in enumerate(covariances)}
    results = dict(zip(codes, parallel_map(function, list(codes.values()), _estimate_work(moments)), strict=True))
    return [results[id(matrix)] for matrix in covariances]


def _factorize_unshrunk(moments: ClassMoments, covariances: list[Scatter]) -> UnshrunkFactorization:
    def factorize_classes(columns: IndexArray, structure: ColumnStructure) -> UnshrunkFactorization:
        def build_whitener(code: int) -> DenseWhitener | None:
            noise = compute_noise_level(covariances[code], moments.finite_means[code], moments.rounding_error)
            return build_unshrunk_whitener(covariances[code], columns, noise)

        return UnshrunkFactorization(_map_distinct(build_whitener, covariances, moments), len(columns), structure)

    is_shared = len(covariances) == 1
    if not is_shared and all((result := factorize_classes(np.arange(moments.n_features), ColumnStructure())).whiteners):
        return result
    pooled = covariances[0] if is_shared else moments.pooled_covariance
    if (rank_analysis := analyze_pooled_rank(moments, pooled)) is not None:
        whitener, structure = rank_analysis
        if is_shared:
            return UnshrunkFactorization([whitener], len(whitener.columns), structure)
        if len(whitener.columns):
            return factorize_classes(whitener.columns, structure)
    return UnshrunkFactorization([None] * len(covariances), len(pooled.varying_columns), None)


def _has_only_small_classes(moments: ClassMoments) -> bool:
    """Return whether the counts alone show that every class is singular and borrows fully."""
    statistics, rank = moments.weight_statistics, _factorize_unshrunk(moments, [moments.pooled_covariance]).rank
    return bool(max(statistics.effective_counts.max(), statistics.row_counts.max()) <= rank)


def _choose_class_pooling(
    moments: ClassMoments, unshrunk: UnshrunkFactorization, is_tapered: bool
) -> FloatArray | None:
    """Return the (k,) weights of the pooled covariance, or None if every class with weight keeps its own."""
    counts = moments.weight_statistics.effective_counts
    if all(unshrunk.whiteners) and counts.min() > CLASS_DOF_PER_COLUMN * unshrunk.rank + 1:
        return None
    pooling = compute_class_pooling(np.maximum(counts - 1, 0), unshrunk.rank, unshrunk.is_singular, is_tapered)
    return np.where(counts > 0, pooling, 1.0) if pooling[counts > 0].any() else None


def _borrow_from_pooled(moments: ClassMoments, covariances: list[Scatter], class_pooling: FloatArray) -> list[Scatter]:
    """Blend each covariance with the pooled one. Return only the pooled one if every class borrows fully."""
    pooled = moments.pooled_covariance
    if (class_pooling == 1).all():
        return [pooled]

    def blend_with_pooled(code: int) -> Scatter:
        if (pooling := float(class_pooling[code])) in (0, 1):
            return pooled if pooling else covariances[code]
        return add_scatters([covariances[code].scale(1 - pooling), pooled.scale(pooling)])

    return parallel_map(blend_with_pooled, range(len(covariances)), _estimate_work(moments))


def _choose_default_shrinkage(
    moments: ClassMoments,
    covariances: list[Scatter],
    pooling: float,
    hyperparameters: GaussianHyperparameters,
    unshrunk: UnshrunkFactorization,
) -> tuple[float, str]:
    """Return the amount for a `shrinkage` of None or 0, and the explanation of a nonzero amount."""
    target, dof = hyperparameters.target, moments.weight_statistics.pooled_dof
    if not all(unshrunk.whiteners):
        if hyperparameters.uses_oas:
            amount = _estimate_oas(moments, covariances, pooling, target)
        else:
            amount = estimate_auto_shrinkage(moments, target)
        singular_classes = moments.classes[:0] if unshrunk.structure is None else moments.classes[unshrunk.is_singular]
        return amount, describe_singular_fallback(moments, singular_classes, amount, target)
    if hyperparameters.is_tapered and (taper := float(compute_taper(dof, unshrunk.rank, POOLED_DOF_PER_COLUMN))):
        amount = taper * estimate_auto_shrinkage(moments, target, has_enough_rows=True)
        return amount, describe_taper(dof, unshrunk.rank, amount, target)
    return 0.0, ""


def _estimate_amount(
    moments: ClassMoments, covariances: list[Scatter], pooling: float, hyperparameters: GaussianHyperparameters
) -> float:
    """Return the amount for a `shrinkage` of "auto"."""
    if hyperparameters.uses_oas:
        return _estimate_oas(moments, covariances, pooling, hyperparameters.target)
    amount = estimate_auto_shrinkage(moments, hyperparameters.target)
    # The linear rule's error ignores correlations that differ between classes. The cap preserves those.
    return amount if pooling == 1 else min(amount, _estimate_oas(moments, covariances, pooling, hyperparameters.target))


def _estimate_oas(moments: ClassMoments, covariances: list[Scatter], pooling: float, target: ShrinkageTarget) -> float:
    """Return the mean of the oracle approximating shrinkage of `covariances`."""
    class_dof, dof = moments.weight_statistics.class_dof, np.array([moments.weight_statistics.pooled_dof])
    if len(covariances) > 1:  # Satterthwaite's degrees of freedom of each blended covariance.
        dof = class_dof / ((1 - pooling) ** 2 + class_dof * pooling * (2 - pooling) / dof + (class_dof == 0))
    pooled_norms = moments.pooled_covariance.column_norms

    def estimate_class_amount(code: int) -> float:
        deviations = compute_target_deviations(covariances[code].column_norms, pooled_norms, target)
        return estimate_shrinkage(covariances[code], deviations, dof[code])

    return float(np.mean(parallel_map(estimate_class_amount, np.flatnonzero(dof).tolist(), _estimate_work(moments))))


def _shrink_covariances(
    moments: ClassMoments, covariances: list[Scatter], shrinkage: float, target: ShrinkageTarget
) -> list[RegularizedCovariance]:
    pooled_norms = moments.pooled_covariance.column_norms

    def shrink_covariance(code: int) -> RegularizedCovariance:
        deviations = compute_target_deviations(covariances[code].column_norms, pooled_norms, target)
        return RegularizedCovariance.from_shrinkage(covariances[code], shrinkage, deviations)

    return _map_distinct(shrink_covariance, covariances, moments)
