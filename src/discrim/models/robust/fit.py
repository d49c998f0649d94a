"""What a robust model learns: a Gaussian fit of the inliers, with held-out scores that include the other rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import softmax

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.robust import MIN_OUTLIER_CUTOFF, TRIMMING_CUTOFF
from discrim.core.data.feature_matrix import IncompleteMatrix
from discrim.core.data.held_out_sample import HeldOutSample, merge_samples
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.held_out import IncompleteRows
from discrim.core.missing.outliers import Detector
from discrim.core.missing.rules import MarginalRule
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.calibration import compute_log_proportions
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.held_out_source import HeldOutSource
from discrim.core.rules.scoring import Rule, compute_log_probabilities, map_distances
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, divide_or_zero, make_read_only
from discrim.core.runtime.findings import Finding
from discrim.models.chunks import ChunkedData, merge_optional
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.selectors.tied_margins import build_scaled_record

UNSHRUNK_DOF_PER_COLUMN = 10  # From here on, the inliers get the classical rule.
MAX_LISTED_OUTLIERS = 2**20  # Bounds the memory of a fit in chunks.


@dataclass(frozen=True, slots=True, eq=False)
class ExcludedRows:
    """A bounded sample of rows that do not enter the estimates."""

    sample: HeldOutSample
    class_weights: FloatArray

    @classmethod
    def from_indices(cls, data: LabeledData, indices: IndexArray) -> ExcludedRows | None:
        if len(indices) == 0:
            return None
        statistics = (data := data.select_rows(indices)).compute_weight_statistics()
        return cls(HeldOutSample.from_data(data, statistics.row_counts), statistics.total_weights)

    @classmethod
    def merge(cls, parts: Sequence[ExcludedRows]) -> ExcludedRows:
        return cls(merge_samples([part.sample for part in parts]), np.sum([part.class_weights for part in parts], 0))

    def compute_scores(self, fit: GaussianFit) -> HeldOutScores:
        assert fit.moments is not None
        rule: Rule = fit.full_rank_rule
        sample, statistics = self.sample.compact(), fit.moments.weight_statistics
        rows, codes, counts = sample.data.rows, sample.data.codes, statistics.effective_counts
        weights = sample.estimate_weights(self.class_weights) * statistics.observations_per_weight
        if fit.incomplete_rows is not None:
            rule, rows = MarginalRule(rule, fit.get_incomplete_row_scorer()), IncompleteMatrix.from_matrix(rows)
        scores = compute_log_probabilities(rule, rows, np.where(counts > 0, 0, -np.inf))
        distances = map_distances(rule, rows)[np.arange(len(codes)), codes] * (counts / (counts + 1))[codes]
        return HeldOutScores(codes, weights, np.ones(len(codes)), scores.T, distances[None])


@dataclass(frozen=True, slots=True, eq=False)
class Exclusions:
    """The rows that are not inliers: outliers, and the marginal rows between the two cutoffs."""

    marginal_rows: ExcludedRows | None
    outliers: ExcludedRows | None
    class_weights: FloatArray  # Of all rows.
    row_count: int
    outlier_count: int
    outlier_indices: IndexArray  # Truncated to `MAX_LISTED_OUTLIERS` by a merge.

    @classmethod
    def from_rows(cls, detector: Detector, data: LabeledData) -> tuple[Exclusions, LabeledData]:
        """Also return `data` with zero weight for the excluded rows."""
        z_scores, weights = detector.compute_z_scores(data), data.get_row_weights()
        is_excluded, is_outlier = (z_scores > TRIMMING_CUTOFF) & (weights > 0), z_scores > MIN_OUTLIER_CUTOFF
        indices = np.flatnonzero(is_excluded & is_outlier)
        marginal_rows = ExcludedRows.from_indices(data, np.flatnonzero(is_excluded & ~is_outlier))
        outliers = ExcludedRows.from_indices(data, indices)
        exclusions = cls(marginal_rows, outliers, data.sum_class_weights(), len(data), len(indices), indices)
        return exclusions, replace(data, weights=weights * ~is_excluded) if is_excluded.any() else data

    @classmethod
    def merge(cls, parts: Sequence[Exclusions]) -> Exclusions:
        starts = np.cumsum([0, *(part.row_count for part in parts)])
        indices = [part.outlier_indices + start for part, start in zip(parts, starts, strict=False)]
        return cls(
            merge_optional(ExcludedRows.merge, *(part.marginal_rows for part in parts)),
            merge_optional(ExcludedRows.merge, *(part.outliers for part in parts)),
            np.sum([part.class_weights for part in parts], axis=0),
            int(starts[-1]),
            sum(part.outlier_count for part in parts),
            np.concatenate(indices)[:MAX_LISTED_OUTLIERS],
        )


@dataclass(eq=False)
class InlierChunks:
    """`chunks` with zero weight for the rows that `detector` excludes."""

    chunks: ChunkedData
    detector: Detector
    classes: Array
    exclusions: Exclusions = field(init=False)  # Set by every pass.

    def reduce[T](self, summarize: Callable[[LabeledData, int], T], merge: Callable[[Sequence[T]], T], /) -> T:
        summarize_inliers = partial(_summarize_inliers, self.detector, self.classes, summarize)
        pair: tuple[Exclusions, T] = self.chunks.reduce(summarize_inliers, partial(_merge_pairs, merge))
        self.exclusions, result = pair
        return result


def _summarize_inliers[T](
    detector: Detector, classes: Array, summarize: Callable[[LabeledData, int], T], chunk: LabeledData, chunk_index: int
) -> tuple[Exclusions, T]:
    exclusions, inliers = Exclusions.from_rows(detector, chunk.with_classes(classes))
    return exclusions, summarize(inliers, chunk_index)


def _merge_pairs[T](merge: Callable[[Sequence[T]], T], pairs: Sequence[tuple[Exclusions, T]]) -> tuple[Exclusions, T]:
    return Exclusions.merge([pair[0] for pair in pairs]), merge([pair[1] for pair in pairs])


@dataclass(frozen=True, eq=False)
class RobustFit(GaussianFit):
    """`moments` describe the inliers, and `class_weights` all rows."""

    row_count: int = 0
    outlier_indices: IndexArray | None = None  # None if there are more than `MAX_LISTED_OUTLIERS` in chunks.
    marginal_rows: ExcludedRows | None = None  # Never saved or pickled, like `outliers`.
    outliers: ExcludedRows | None = None

    @classmethod
    def from_inliers(
        cls,
        moments: ClassMoments,
        source: HeldOutSource | IncompleteRows,
        exclusions: Exclusions,
        covariance: str,
        calibration: bool | str,
    ) -> RobustFit:
        count = exclusions.outlier_count
        text = f"Outliers were ignored: {count:,} of {exclusions.row_count:,} rows lie far outside their class."
        findings = (Finding("outliers_ignored", "info", text),) if count else ()

        def fit_inliers(pooling: float) -> RobustFit:
            settings = choose_inlier_settings(moments, pooling, calibration)
            parameters = estimate_parameters(moments, settings)
            return cls(
                settings,
                replace(parameters, class_weights=exclusions.class_weights, findings=parameters.findings + findings),
                moments.classes,
                moments,
                held_out_source=None if isinstance(source, IncompleteRows) else source,
                incomplete_rows=source if isinstance(source, IncompleteRows) else None,
                row_count=exclusions.row_count,
                outlier_indices=exclusions.outlier_indices if len(exclusions.outlier_indices) == count else None,
                marginal_rows=exclusions.marginal_rows,
                outliers=exclusions.outliers,
            )

        fit, *others = map(fit_inliers, list_poolings(covariance, moments.by_class))
        return others[0] if others and _is_clearly_better(others[0], fit) else fit

    def get_means(self) -> FloatArray:
        return make_read_only(np.where(self.class_weights[:, None] > 0, self.parameters.means, np.nan))

    def compute_covariances(self) -> FloatArray:
        matrices = np.array([covariance.to_matrix() for covariance in self.parameters.covariances])
        return np.broadcast_to(matrices, (len(self.classes), *matrices.shape[1:]))

    def _measure_scores(self) -> HeldOutScores | None:
        """The scores of the inliers and the marginal rows, which define typicality and the calibration."""
        scores = super()._measure_scores()
        if scores is None:
            return None
        distances = scores.distances[scores.codes % len(scores.distances), np.arange(len(scores.codes))]
        scores = scores._replace(distances=distances[None])
        if self.marginal_rows is None:
            return scores
        return HeldOutScores.concatenate([scores, self.marginal_rows.compute_scores(self)])

    def _build_record(self) -> HeldOutRecord:
        """Prediction sets count the outliers too, since new rows may include some."""
        record = super()._build_record()
        if self.outliers is None or self._measured_scores is None:
            return record
        scores = HeldOutScores.concatenate([self._measured_scores, self.outliers.compute_scores(self)])
        extended = build_scaled_record(scores, self.class_weights, record.inverse_temperature)
        return replace(extended, max_missing_count=record.max_missing_count)

    def _drop_source(self) -> Self:
        return replace(super()._drop_source(), marginal_rows=None, outliers=None)


def list_poolings(covariance: str, has_class_scatters: bool) -> list[float]:
    """Return the candidates for the parameter `covariance`, with the simplest first."""
    return [1.0, 0.0] if covariance == "auto" and has_class_scatters else [float(covariance != "class")]


def choose_inlier_settings(moments: ClassMoments, pooling: float, calibration: bool | str) -> GaussianHyperparameters:
    statistics = moments.weight_statistics
    dof = statistics.pooled_dof if pooling else statistics.class_dof[statistics.total_weights > 0].min()
    shrinkage = "auto" if dof < UNSHRUNK_DOF_PER_COLUMN * moments.n_features else None
    return GaussianHyperparameters(pooling, shrinkage, calibration=calibration)


def sum_brier_gains(baseline: FloatArray, scores: HeldOutScores, class_weights: FloatArray) -> FloatArray:
    """Return additive statistics of the rows' reductions in Brier score, from the (k, m) `baseline` to `scores`."""
    errors = softmax(np.array([baseline, scores.log_likelihoods]) + compute_log_proportions(class_weights)[:, None], 1)
    errors[:, scores.codes, np.arange(len(scores.codes))] -= 1
    gains, weights = np.subtract(*np.square(errors).sum(axis=1)), scores.weights
    return np.array([weights.sum(), weights @ gains, weights @ gains**2, weights @ (weights / scores.repeat_counts)])


def is_clear_gain(sums: FloatArray) -> bool:
    """Return whether the mean gain in a result of `sum_brier_gains` exceeds its standard error."""
    _, gain, mean_square, mean_weight = divide_or_zero(sums, sums[0])
    return bool(gain > 0 and gain**2 * sums[0] > (mean_square - gain**2) * mean_weight)


def _is_clearly_better(fit: RobustFit, baseline: RobustFit) -> bool:
    scores, baseline_scores = fit._measured_scores, baseline._measured_scores
    if scores is None or baseline_scores is None or len(scores.codes) != len(baseline_scores.codes):
        return False
    return is_clear_gain(sum_brier_gains(baseline_scores.log_likelihoods, scores, fit.class_weights))
