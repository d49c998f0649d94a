"""Hyperparameter selection by cross-validation, on the log loss of calibrated probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from discrim.core.covariance.estimability import is_estimable
from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.work_estimate import ProblemSize
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.subsampling import compute_expansion_weights, draw_stratified_sample
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.missing.fold_moments import map_fold_moments
from discrim.core.missing.held_out import IncompleteRows
from discrim.core.missing.imputation import estimate_imputer, impute_rows
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.moments.fold_moments import map_folds
from discrim.core.rules.canonical import compute_canonical_axes
from discrim.core.rules.construction import build_rule
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.threads import split_slice
from discrim.core.tuning.calibrated_loss import (
    build_inverse_temperatures,
    compute_loss_floor,
    compute_tempered_losses,
    interpolate_minimum_loss,
)
from discrim.core.tuning.fold_choice import choose_settings_by_fold
from discrim.core.tuning.marker_scores import compute_marker_scores
from discrim.core.tuning.regularization_paths import build_shrinkage_path, score_column_counts

SHRINKAGE_GRID = np.sort(np.r_[0, 1e-4, 1e-3, 0.003, 0.01, 0.02, 0.035, 0.05, 0.075, 0.15, np.arange(1, 11) / 10])
POOLING_GRID = np.array([0, 0.2, 0.5, 0.75, 0.9, 1])
MAX_MARKERS, DEFAULT_MARKERS, MAX_SEPARATING_MARKERS = 500, 100, 10
FEWER_MARKERS_PENALTY, MORE_MARKERS_PENALTY = 2.0, 1.0  # Summed loss per unit of |log(count / DEFAULT_MARKERS)|.
NEGLIGIBLE_LOSS = 0.1  # Summed over the rows.
MAX_TEST_ROWS = 4000
BATCH_VALUES, MIN_BATCH_ROWS = 2**21, 16

type TuningFolds = Sequence[FoldPartition] | IncompleteRows | FoldSet
type Scorer = Callable[[FloatArray], FloatArray]


def tune_covariance(
    data: LabeledData, folds: TuningFolds, settings: GaussianHyperparameters
) -> tuple[TuningCurve, list[TuningCurve]]:
    """Grid-search whichever of pooling and shrinkage is "cv". For a `FoldSet`, also return each fold's own choice."""
    pooling, shrinkage, target = settings.pooling, settings.shrinkage, settings.target
    is_linear, rank = pooling == 1, settings.n_components if settings.reduced_rank else None
    is_reduced_rank = rank is not None and rank < min(len(data.classes) - 1, data.rows.shape[1])
    poolings = POOLING_GRID if pooling == "cv" else np.array([pooling])
    grid = {"pooling": poolings} | ({"shrinkage": SHRINKAGE_GRID} if shrinkage == "cv" else {})

    def fit_scorer(moments: ClassMoments, pooling: float, amount: float | str | None) -> Scorer:
        parameters = estimate_parameters(moments, GaussianHyperparameters(pooling, amount, target))
        rule, stats = build_rule(parameters), moments.weight_statistics
        if is_reduced_rank and isinstance(rule, LinearRule):
            rule = replace(rule, axes=compute_canonical_axes(rule, stats.counts / stats.pooled_dof).axes[:, :rank])
        bias = np.where(stats.total_weights > 0, 0, -np.inf)
        factor = np.nan if shrinkage == "cv" and amount == 0 and parameters.shrinkage else 1.0
        return lambda block: np.asarray(rule.compute_scores(block, bias) * factor)

    def build_scorer(pooling: float, moments: ClassMoments) -> Scorer:
        fit_amount = partial(fit_scorer, moments, pooling)
        if shrinkage != "cv":
            return fit_amount(shrinkage)
        if is_reduced_rank:  # The canonical axes depend on the shrinkage.
            return lambda block: np.array([fit_amount(amount)(block) for amount in SHRINKAGE_GRID.tolist()])
        score_path = build_shrinkage_path(moments, pooling, target, SHRINKAGE_GRID)
        row_counts, fit_cached = moments.weight_statistics.row_counts, cache(fit_amount)
        has_enough_rows = row_counts.sum() - np.count_nonzero(row_counts) >= len(moments.pooled_scatter.varying_columns)

        def score_block(block: FloatArray) -> FloatArray:
            scores = score_path(block)
            if has_enough_rows and np.isnan(scores[0]).any():  # The singularity may be due only to redundant columns.
                scores[0] = fit_cached(0.0)(block)
            return scores

        return score_block

    factories = [partial(build_scorer, value) for value in poolings.tolist()]
    path_shape = SHRINKAGE_GRID.shape if shrinkage == "cv" else ()
    fold_losses = _compute_fold_losses(data, folds, not is_linear, factories, path_shape, data.rows.shape[1])

    def build_curve(losses: FloatArray) -> TuningCurve:
        return TuningCurve.from_losses(grid, _minimize_over_temperatures(losses), prefer_last=True)

    if isinstance(folds, FoldSet):
        return choose_settings_by_fold(fold_losses, build_curve)
    return build_curve(fold_losses.sum(axis=0)), []


def estimate_tuning_seconds(size: ProblemSize, fold_count: int) -> float:
    """Return the rough time to tune both pooling and shrinkage, and to fit the best setting in every fold."""
    path_seconds = len(POOLING_GRID) * len(SHRINKAGE_GRID) * size.estimate_scoring_seconds(by_class=False)
    return path_seconds + size.estimate_validation_seconds(fold_count, True, len(POOLING_GRID) + 1)


def tune_marker_count(data: LabeledData, partitions: Sequence[FoldPartition], class_counts: FloatArray) -> TuningCurve:
    """Select the number of markers. `class_counts` holds the effective number of rows in each class."""
    max_count = min(data.rows.shape[1], MAX_MARKERS)
    counts = np.unique(np.geomspace(1, max_count, 24).round().astype(int))

    def build_scorer(moments: ClassMoments) -> Scorer:
        ranking = np.argsort(-compute_marker_scores(moments), kind="stable")[:max_count]
        return partial(score_column_counts, moments, ranking, counts)

    fold_losses = _compute_fold_losses(data, partitions, False, [build_scorer], counts.shape, max_count)
    losses = _minimize_over_temperatures(fold_losses.sum(axis=0))[0]
    penalized_losses = losses + _compute_count_penalties(counts, losses, class_counts)
    return replace(TuningCurve.from_losses({"n_features": counts}, penalized_losses, prefer_last=False), loss=losses)


def _compute_count_penalties(counts: IndexArray, losses: FloatArray, class_counts: FloatArray) -> FloatArray:
    """Return penalties on the mean loss that favor DEFAULT_MARKERS, since with few rows the minimum is mostly noise.

    Smaller counts have no penalty if at most MAX_SEPARATING_MARKERS columns separate the classes.
    """
    if counts[-1] <= DEFAULT_MARKERS:
        return np.zeros(len(counts))
    row_count, log_ratios = class_counts.sum(), np.log(counts / DEFAULT_MARKERS)
    min_loss = losses[counts <= MAX_SEPARATING_MARKERS].min()
    excess_loss = row_count * (min_loss - compute_loss_floor(int(np.count_nonzero(class_counts))))
    fewer_penalty = np.clip(excess_loss - NEGLIGIBLE_LOSS, 0, FEWER_MARKERS_PENALTY)
    return np.asarray(np.maximum(-fewer_penalty * log_ratios, MORE_MARKERS_PENALTY * log_ratios) / row_count)


def _compute_fold_losses(
    data: LabeledData,
    folds: TuningFolds,
    by_class: bool,
    scorer_factories: Sequence[Callable[[ClassMoments], Scorer]],
    path_shape: tuple[int, ...],
    scored_column_count: int,
) -> FloatArray:
    """Return each fold's share of the mean loss: (folds, inverse temperatures, len(scorer_factories), *path_shape).

    A fold's training proportions are its priors. Missing test values are conditional means under the fold's estimate.
    """
    inverse_temperatures = build_inverse_temperatures(scored_column_count)
    k, p = len(data.classes), data.rows.shape[1]
    batch_rows = max(MIN_BATCH_ROWS, BATCH_VALUES // max(p, k * int(np.prod(path_shape))))
    is_incomplete = isinstance(folds, IncompleteRows) or (isinstance(folds, FoldSet) and not folds.is_complete)

    def score_fold(source: LabeledData, moments: ClassMoments, test_rows: IndexArray) -> tuple[FloatArray, float]:
        losses = np.zeros((len(inverse_temperatures), len(scorer_factories), *path_shape))
        class_weights = moments.weight_statistics.total_weights
        test_rows, weights = _select_test_rows(source, test_rows, class_weights)
        if len(test_rows) == 0 or not is_estimable(moments):
            return losses, 0.0
        trained_classes = np.flatnonzero(class_weights)
        codes, rows = trained_classes.searchsorted(source.codes[test_rows]), source.rows
        if is_incomplete:
            rows = impute_rows(source.select_rows(test_rows), estimate_imputer(moments)).rows
            test_rows = np.arange(len(codes))
        with np.errstate(over="ignore", invalid="ignore"):
            for index, build_scorer in enumerate(scorer_factories):
                score_block = build_scorer(moments)  # Returns (*path_shape, k, m) scores.
                for batch in split_slice(slice(0, len(test_rows)), batch_rows):
                    scores = score_block(rows.read_dense(test_rows[batch]))[..., trained_classes, :]
                    scores += np.log(class_weights[trained_classes])[:, None]
                    losses[:, index] += compute_tempered_losses(
                        scores, codes[batch], weights[batch], inverse_temperatures
                    )
        return losses, float(weights.sum())

    def score_shared_fold(fold: Fold, moments: ClassMoments) -> tuple[FloatArray, float]:
        return score_fold(fold.test, moments, np.arange(len(fold.test_rows)))

    if isinstance(folds, FoldSet):
        results = map_fold_moments(folds, by_class, score_shared_fold)
    elif isinstance(folds, IncompleteRows):
        results = [score_fold(data, *fold) for fold in folds.folds]
    else:
        results = map_folds(data, folds, by_class, partial(score_fold, data))
    if (total_weight := sum(weight for _, weight in results)) == 0:
        counts = data.sum_class_weights()
        raise InputError(
            f"There are too few rows to tune by cross-validation: class {data.classes.tolist()[counts.argmin()]!r} "
            f"has {counts.min():g}. Pass a number instead of 'cv'."
        )
    return np.array([losses for losses, _ in results]) / total_weight


def _minimize_over_temperatures(losses: FloatArray) -> FloatArray:
    """Return each setting's loss at its own best inverse temperature, or infinity if its rule is undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):  # The losses are 0 if no row was scored.
        minima = interpolate_minimum_loss(losses)
    return np.where(np.isnan(minima), np.inf, minima)


def _select_test_rows(data: LabeledData, rows: IndexArray, class_weights: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the `rows` that can be scored, subsampled within large classes, and their weights."""
    rows = rows[(data.get_row_weights(rows) > 0) & (class_weights[data.codes[rows]] > 0)]
    codes, max_rows = data.codes[rows], max(MAX_TEST_ROWS, 20 * len(class_weights))
    selected = draw_stratified_sample(codes, max_rows, min_class_rows=max_rows)
    return rows[selected], data.get_row_weights(rows[selected]) * compute_expansion_weights(codes, selected)
