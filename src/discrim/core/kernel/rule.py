"""A rule that is linear in a kernel's features."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from discrim.core.covariance.estimability import require_estimable
from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.shrinkage import RegularizedCovariance, compute_target_deviations
from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE
from discrim.core.data.labeled_data import LabeledData
from discrim.core.kernel.feature_map import FeatureMap
from discrim.core.linalg.factorization import invert_cholesky_factor
from discrim.core.linalg.scatter import GramScatter
from discrim.core.linalg.whitening import DenseWhitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.construction import build_linear_rule
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.typicality import EmpiricalDistribution, Typicality
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms, divide_or_zero
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_device_constant

MIN_CHOLESKY_SHRINKAGE = 1e-6


@dataclass(frozen=True, eq=False)
class KernelRule:
    feature_map: FeatureMap
    coef: FloatArray  # (k, m), on the similarities
    intercept: FloatArray
    linear_rule: LinearRule  # On the features. It gives the distances and the canonical axes.
    residual_variance: float  # The variance of every direction that the landmarks do not span.

    degree: ClassVar[int] = 1
    supports_sparse: ClassVar[bool] = False
    supports_device: ClassVar[bool] = True

    @property
    def center(self) -> FloatArray:
        return self.feature_map.standardizer.center

    @property
    def rows_per_block(self) -> int:
        return max(CACHE_BLOCK_SIZE // self.feature_map.feature_count, min(64, 2**22 // len(self.center)), 1)

    @property
    def work_per_row(self) -> int:
        return self.feature_map.feature_count * (len(self.center) + len(self.coef) + 50)

    def compute_scores(self, block: Any, bias: FloatArray) -> Any:
        scores = self.feature_map.compute_similarities(block) @ get_device_constant(block, self.coef).T
        scores = (scores + copy_to_device(block, self.intercept + bias)).T
        return np.ascontiguousarray(scores) if isinstance(scores, np.ndarray) else scores

    def compute_log_odds(self, block: Any, bias: FloatArray) -> None:
        """Return None: this rule has no fast path for two classes."""

    def compute_textbook_scores(self, block: Any) -> Any:
        return self.compute_scores(block, np.zeros(len(self.coef)))

    def compute_distances(self, block: Any) -> Any:
        """Return the (k, n) squared distances in the full feature space."""
        features, rule = self.feature_map.compute_features(block), self.linear_rule
        distances = rule.compute_distances(features if rule.supports_device else copy_to_host(features))
        return copy_to_device(block, distances) + self.compute_residual_distances(block, features)

    def compute_residual_distances(self, block: Any, features: Any) -> Any:
        return self.feature_map.compute_residual_norms(block, features) / float(self.residual_variance or np.inf)


def build_distance_rule(moments: ClassMoments, shrinkage: float) -> tuple[LinearRule, RegularizedCovariance]:
    """Return the shrunk linear rule and its covariance. One Cholesky factorization is precise enough for distances."""
    empirical = moments.pooled_covariance
    target = compute_target_deviations(empirical.column_norms, empirical.column_norms, "identity")
    if isinstance(empirical, GramScatter) and shrinkage >= MIN_CHOLESKY_SHRINKAGE and target.all():
        require_estimable(moments)
        matrix = empirical.scale((1 - shrinkage) / target[0] ** 2).to_matrix()
        matrix[np.diag_indices(len(matrix))] += shrinkage
        if (inverse := invert_cholesky_factor(matrix)) is not None:
            whitener = DenseWhitener.from_inverse_factor(inverse, np.arange(len(target)), target)
            rule = LinearRule(moments.finite_means, moments.weight_statistics.total_weights, whitener)
            return rule, RegularizedCovariance(empirical, shrinkage, target, whitener)
    parameters = estimate_parameters(moments, GaussianHyperparameters(1.0, shrinkage, "identity"))
    return build_linear_rule(parameters), parameters.covariances[0]


def estimate_kernel_typicality(
    rule: KernelRule,
    covariance: RegularizedCovariance,
    moments: ClassMoments,
    data: LabeledData,
    training_features: FloatArray,
    removed_weights: FloatArray,
) -> Typicality:
    """Estimate the distribution of distances from training rows, leaving out each row's `removed_weights`."""
    statistics, linear_rule = moments.weight_statistics, rule.linear_rule
    counts, removed = statistics.class_dof[data.codes] + 1, removed_weights * statistics.observations_per_weight
    usable, fractions = counts - removed > 0.5, np.minimum(removed / statistics.pooled_dof, 0.9)
    gains, distances = divide_or_zero(counts, (counts - removed) * usable), np.empty(len(data))
    for span in data.rows.split_into_blocks():
        block, means = data.rows.read_dense(span), linear_rule.means[data.codes[span]]
        residuals = linear_rule.whiten(training_features[span] - means)
        block = rule.feature_map.standardizer.rescale_held_out(block, data.codes[span], fractions[span])
        features, gain = rule.feature_map.compute_features(block), gains[span]
        offsets = linear_rule.whiten(features - means) + (gain - 1)[:, None] * residuals  # From the mean of the rest.
        downdate = (1 - covariance.shrinkage) * fractions[span] * gain
        remainders = np.maximum(1 - downdate * compute_squared_norms(residuals), 1e-12)
        solved = offsets + (downdate * np.vecdot(offsets, residuals) / remainders)[:, None] * residuals
        norms = np.vecdot(offsets, solved)
        if rule.residual_variance:  # The row also leaves the shrinkage target, which is taken to first order.
            target_norms = rule.residual_variance * compute_squared_norms(linear_rule.compute_coefficients(solved))
            norms += target_norms * fractions[span] / (1 - fractions[span])
        distances[span] = divide_or_zero(norms * (1 - fractions[span]), gain)
        distances[span] += rule.compute_residual_distances(block, features)
    usable |= not usable.any()
    distribution = EmpiricalDistribution.from_distances(distances[usable], data.get_row_weights()[usable])
    class_sizes = np.where(statistics.total_weights > 0, statistics.class_dof + 1, 0)
    return Typicality((distribution,) * len(class_sizes), class_sizes / (class_sizes + 1))
