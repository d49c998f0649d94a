"""A linear rule under many labelings of the same rows, from one factorization, in the array API.

The total scatter T does not depend on the labels, and W = T - B differs from it by a matrix of rank k - 1.
After one solve with T, a labeling therefore needs only a (k - 1) x (k - 1) inverse. The same holds for
(1 - s) W + s D, provided that neither the amount s nor the target D depends on the labels.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discrim.core.batched.covariances import CovarianceStack, create_identity, invert_where
from discrim.core.batched.metrics import compute_log_priors, count_classes
from discrim.core.covariance.oas import MIN_AUTO_SHRINKAGE, compute_oas_amounts
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.rank_analysis import analyze_pooled_rank
from discrim.core.covariance.taper import POOLED_DOF_PER_COLUMN, compute_taper
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero
from discrim.core.runtime.backend import copy_to_device, get_namespace

MIN_WILKS_LAMBDA = 1e-8  # Below it, an unshrunk W is too close to singular for the low-rank update.


def compute_labeling_priors(decision: Decision, counts: FloatArray) -> FloatArray:
    """Return unnormalized priors for (m, k) class `counts`."""
    return decision.priors * (counts > 0) if decision.has_specified_priors else counts


@dataclass(frozen=True, slots=True, eq=False)
class TrainingLabels:
    """The labels of n training rows under m labelings, on a device.

    The centered rows sum to 0, so the sums S of classes 1 to k - 1 determine the k means.
    """

    indicators: Any  # (k - 1, m, n)
    sums_to_means: Any  # (m, k, k - 1)
    between_weights: Any  # (m, k - 1, k - 1) C, for B = S'CS
    dof: Any  # (m, 1, 1)
    log_priors: Any  # (m, k)

    @classmethod
    def from_codes(
        cls, reference_array: Any, codes: IndexArray, decision: Decision, prior_counts: FloatArray | None = None
    ) -> TrainingLabels:
        """The default priors are the (m, k) `prior_counts` or, without them, the class counts of the (m, n) `codes`."""
        counts = count_classes(codes, k := len(decision.priors))
        sums_to_means = np.vstack([-np.ones(k - 1), np.eye(k - 1)]) * invert_or_zero(counts)[:, :, None]
        arrays = (
            (codes == np.arange(1, k)[:, None, None]).astype(np.float64),
            sums_to_means,
            sums_to_means.mT @ (sums_to_means * counts[:, :, None]),
            np.maximum(codes.shape[1] - np.count_nonzero(counts, axis=1), 1.0)[:, None, None],
            compute_log_priors(
                compute_labeling_priors(decision, counts if prior_counts is None else prior_counts * (counts > 0))
            ),
        )
        return cls(*(copy_to_device(reference_array, array) for array in arrays))

    def select_labelings(self, labelings: slice) -> TrainingLabels:
        arrays = self.sums_to_means, self.between_weights, self.dof, self.log_priors
        return TrainingLabels(self.indicators[:, labelings, :], *(array[labelings, ...] for array in arrays))


@dataclass(frozen=True, slots=True, eq=False)
class PermutedRules:
    """The linear rules of b data sets under m labelings."""

    coef: Any  # (b, m, k - 1, r) against class 0
    biases: Any  # (b, m, k), with the log priors
    is_singular: Any  # (b, m) where the rule does not exist

    @classmethod
    def from_solutions(
        cls, labels: TrainingLabels, solutions: Any, products: Any, is_singular: Any, mixing: Any = None
    ) -> PermutedRules:
        """For class sums S, ``mixing @ solutions`` is S inverse(W), and ``mixing @ products`` is that times S.mT."""
        xp, weights = get_namespace(solutions), labels.sums_to_means * labels.dof
        weights = weights if mixing is None else multiply_stacks(weights, mixing)
        biases = labels.log_priors - xp.sum(multiply_stacks(weights, products) * labels.sums_to_means, axis=-1) / 2
        return cls(multiply_stacks(weights[..., 1:, :] - weights[..., :1, :], solutions), biases, is_singular)

    def select_labelings(self, labelings: slice) -> PermutedRules:
        return PermutedRules(*(array[:, labelings, ...] for array in (self.coef, self.biases, self.is_singular)))

    def compute_scores(self, features: Any, row_count: int) -> list[Any]:
        """Return k class scores that broadcast to (b, m, u, row_count), for (..., r, u * row_count) `features`."""
        xp, (b, m, axis_count, rank) = get_namespace(features), self.coef.shape
        shape = (b * m, rank) if features.ndim == 2 else (b, m, rank)  # Shared features are packed once by BLAS.
        products = (xp.reshape(self.coef[:, :, axis, :], shape) @ features for axis in range(axis_count))
        terms = [xp.reshape(product, (b, m, -1, row_count)) for product in products]
        biases = [self.biases[:, :, code, None, None] for code in range(axis_count + 1)]
        if axis_count == 1:  # This saves a pass over the largest array.
            return [biases[0] - biases[1], terms[0]]
        return [biases[0], *(term + bias for term, bias in zip(terms, biases[1:], strict=True))]


@dataclass(frozen=True, slots=True, eq=False)
class TotalScatterStack:
    """b solved total scatters T. For centered training rows X and a test row x, X inverse(T) X' is
    ``embedding @ metric @ embedding.mT``, and X inverse(T) x is ``embedding @ projection @ (x - center)``.
    """

    embedding: Any  # (b, n, r), or None for the identity
    metric: Any  # (b, r, r), or None for the identity
    projection: Any  # (b, r, p)
    center: Any  # (b, 1, p)
    amounts: Any  # (b, 1, 1, 1), or None for the classical rule

    @classmethod
    def from_rows(cls, rows: Any, class_count: int, settings: GaussianHyperparameters) -> TotalScatterStack:
        """See `standardize_total_scatters`."""
        total = standardize_total_scatters(rows, class_count, settings)
        if total.is_wide:
            embedding, metric, projection = None, total.inverse @ total.gram, total.inverse @ total.rows
        else:
            embedding, metric, projection = total.rows, total.inverse, total.inverse
        return cls(embedding, metric, projection * total.inverse_scales, total.center, total.amounts)

    @classmethod
    def from_classical_fit(cls, data: LabeledData, rows: IndexArray, is_tapered: bool) -> TotalScatterStack | None:
        """Return None if there are too few training `rows` for the classical rule, or, if `is_tapered`, to use it."""
        if (dof := len(rows) - len(data.classes)) < data.rows.shape[1]:
            return None
        unlabeled = replace(data, classes=np.zeros(1), codes=0 * data.codes).select_rows(rows)
        moments = ClassMoments.from_labeled_data(unlabeled, by_class=False)
        if (rank_analysis := analyze_pooled_rank(moments, moments.pooled_scatter.scale(1 / len(rows)))) is None:
            return None
        if is_tapered and compute_taper(dof, len(rank_analysis[0].columns), POOLED_DOF_PER_COLUMN):
            return None
        whitener, center = rank_analysis[0].matrix / np.sqrt(len(rows)), moments.finite_means[0]
        centered = unlabeled.rows.read_dense() - center
        offsets = centered.mean(axis=0)  # The rounding error of `center`.
        return cls(((centered - offsets) @ whitener)[None], None, whitener.T[None], center[None, None], None)

    def project_rows(self, rows: Any) -> Any:
        """Return (b, r, u) features of (b, u, p) test `rows`."""
        return self.projection @ (rows - self.center).mT

    def convert_to_columns(self, rules: PermutedRules) -> PermutedRules:
        """Return `rules` for raw rows in place of `project_rows`, which is faster if the test rows are many."""
        xp, (b, m, axis_count, rank) = get_namespace(rules.coef), rules.coef.shape
        coef = xp.reshape(rules.coef, (b, -1, rank)) @ self.projection
        shifts = xp.reshape(coef @ self.center.mT, (b, m, axis_count))
        biases = xp.concat([rules.biases[..., :1], rules.biases[..., 1:] - shifts], axis=2)
        return PermutedRules(xp.reshape(coef, (b, m, axis_count, -1)), biases, rules.is_singular)

    def fit_rules(self, labels: TrainingLabels) -> PermutedRules:
        """Return the rules of m labelings, for the features of `project_rows`."""
        xp, (axis_count, m, n) = get_namespace(self.center), labels.indicators.shape
        sums = xp.reshape(labels.indicators, (1, axis_count * m, n))
        sums = sums if self.embedding is None else sums @ self.embedding
        solved = sums if self.metric is None else sums @ self.metric
        sums, solved = (
            xp.permute_dims(xp.reshape(part, (part.shape[0], axis_count, m, part.shape[2])), (0, 2, 1, 3))
            for part in (sums, solved)
        )
        products = multiply_rows(solved, sums)
        inverse, is_singular = invert_within(multiply_stacks(products, labels.between_weights), self.amounts)
        return PermutedRules.from_solutions(labels, sums, products, is_singular, inverse)


def invert_within(between: Any, amounts: Any) -> tuple[Any, Any]:
    """Return the inverses of I - (1 - `amounts`) `between`, and the mask of those that do not exist."""
    xp, identity, is_scalar = get_namespace(between), create_identity(between), between.shape[-1] == 1
    if amounts is None:
        within = identity - between
        is_singular = ~((within[..., 0, 0] if is_scalar else xp.linalg.det(within)) > MIN_WILKS_LAMBDA)
        within = xp.where(is_singular[..., None, None], identity, within)
    else:  # The last factor keeps rounding from canceling the smallest eigenvalue.
        within = identity - between * ((1 - amounts) * (1 - MIN_WILKS_LAMBDA))
        is_singular = xp.zeros_like(within[..., 0, 0], dtype=xp.bool)
    return 1 / within if is_scalar else xp.linalg.inv(within), is_singular


def multiply_stacks(left: Any, right: Any) -> Any:
    """Return ``left @ right``. matmul is slow on stacks of outer products."""
    return left * right if left.shape[-1] == 1 else left @ right


def multiply_rows(left: Any, right: Any) -> Any:
    """Return ``left @ right.mT``. matmul is slow on stacks of inner products."""
    return get_namespace(left).vecdot(left, right)[..., None] if left.shape[-2] == 1 else left @ right.mT


@dataclass(frozen=True, slots=True, eq=False)
class StandardizedScatters:
    rows: Any  # (b, n, p) Z, centered and in units of the target
    gram: Any  # Z'Z or, if `is_wide`, ZZ'
    inverse: Any  # Of (1 - s) `gram` + s I
    is_wide: bool
    inverse_scales: Any  # (b, 1, p)
    center: Any  # (b, 1, p)
    amounts: Any  # (b, 1, 1, 1) s


def standardize_total_scatters(rows: Any, class_count: int, settings: GaussianHyperparameters) -> StandardizedScatters:
    """Shrink and invert the total scatters of (b, n, p) `rows`, without reading any label.

    The amount is the fixed one, or that of OAS wherever the model would estimate it.
    """
    xp, n, origins = get_namespace(rows), rows.shape[1], rows[:, :1, :]
    rows = rows - origins  # A constant column becomes exactly 0.
    ranges = xp.max(xp.abs(rows), axis=1 if settings.target == "diagonal" else (1, 2), keepdims=True)
    units, offsets = invert_where(ranges, ranges > 1e-300), xp.mean(rows, axis=1, keepdims=True)
    rows = (rows - offsets) * units  # No square overflows or underflows.
    covariances = CovarianceStack.from_residuals(rows, 1, settings.target)
    amounts = _choose_amounts(covariances, n, class_count, settings)[:, None, None]
    scales, inverse = covariances.inverse_scales[:, None, :], xp.linalg.inv(covariances.shrink_gram(amounts))
    is_wide = covariances.wide_rows is not None
    rows = covariances.wide_rows if is_wide else rows * scales
    return StandardizedScatters(
        rows, covariances.gram, inverse, is_wide, scales * units, origins + offsets, amounts[..., None]
    )


def _choose_amounts(covariances: CovarianceStack, n: int, class_count: int, settings: GaussianHyperparameters) -> Any:
    """Return (b,) amounts. They are positive, so that redundant columns need no rank analysis."""
    xp, gram, p = get_namespace(covariances.gram), covariances.gram, covariances.deviations.shape[1]
    traces, dof = xp.linalg.trace(gram), n - class_count
    if settings.shrinkage and settings.shrinkage != "auto":
        return xp.full_like(traces, max(settings.shrinkage, MIN_AUTO_SHRINKAGE))
    fraction = 1.0
    if settings.shrinkage != "auto" and dof >= p:
        fraction = float(compute_taper(dof, p, POOLED_DOF_PER_COLUMN)) * settings.is_tapered
    amounts = compute_oas_amounts(traces, xp.sum(gram * gram, axis=(1, 2)), max(n - 1, 1))
    return xp.clip(amounts * fraction, min=MIN_AUTO_SHRINKAGE)
