"""k-fold cross-validation of Dask collections, on the same folds as for an array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
lazy import dask

from discrim.core.covariance.estimability import require_two_classes
from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.duplicates import find_duplicate_groups
from discrim.core.data.feature_matrix import IncompleteMatrix
from discrim.core.data.fold_assignment import StratifiedFoldAssigner, find_first_occurrences
from discrim.core.data.folds import is_fold_count
from discrim.core.data.labeled_data import LabeledData, validate_weights
from discrim.core.data.labels import encode_labels, find_class_indices, merge_classes
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.rules.decision import Decision
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, divide_or_zero
from discrim.core.runtime.assumption_warnings import warn_assumption
from discrim.core.runtime.errors import InputError
from discrim.models.access import accepts_missing, fit_chunks, get_moment_hyperparameters, get_preprocessor
from discrim.models.dask_input import DaskChunks, concatenate_blocks
from discrim.models.fitted_model import MarginalFit, ModelFit
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.registry import find_model_spec
from discrim.validation.assessment import MIN_LOG_PROBA, Assessment, OutOfFoldPredictions
from discrim.validation.duplicate_grouping import LEAKAGE_MESSAGE
from discrim.validation.fold_prediction import build_fold_decision, score_rows
from discrim.validation.refit import build_decision
from discrim.validation.weights import compute_weight_scale, summarize_weights


class CellSummary(NamedTuple):
    """Totals for each cell of the confusion matrix."""

    weight_statistics: ClassWeightStatistics
    true_log_proba_sums: FloatArray
    has_duplicates: bool  # Within some chunk.


@dataclass(frozen=True, slots=True, eq=False)
class ChunkFolds:
    """Lets each chunk compute the folds of its own rows."""

    classes: Array
    assigner: StratifiedFoldAssigner
    preceding_counts: IndexArray  # (chunks, k) rows of each class before each chunk

    @classmethod
    def from_chunks(cls, chunks: DaskChunks, fold_count: int) -> ChunkFolds:
        summaries = dask.compute(*map(dask.delayed(_count_labels), chunks.labels))
        if not (class_lists := [labels for labels, _, _ in summaries if len(labels)]):
            raise InputError("X has no rows: every chunk is empty.")
        classes = merge_classes(class_lists)
        counts, first_rows = np.zeros((len(summaries), len(classes)), dtype=np.intp), np.full(len(classes), np.inf)
        for index, (labels, chunk_counts, chunk_first_rows) in enumerate(summaries):
            codes = find_class_indices(labels, classes, "y")
            first_rows[codes] = np.minimum(first_rows[codes], chunk_first_rows + counts.sum())
            counts[index, codes] = chunk_counts
        assigner = StratifiedFoldAssigner.from_class_sizes(fold_count, counts.sum(axis=0), first_rows)
        return cls(classes, assigner, counts.cumsum(axis=0) - counts)

    def split(self, chunk: LabeledData, index: int) -> tuple[LabeledData, list[IndexArray]]:
        chunk = chunk.with_classes(self.classes)
        folds = self.assigner.assign_folds(chunk.codes, self.preceding_counts[index])
        return chunk, split_rows_by_class(folds, self.assigner.fold_count)

    def exclude_fold(self, fold: int, chunk: LabeledData, index: int) -> LabeledData:
        chunk, test_sets = self.split(chunk, index)
        return chunk.select_rows(np.delete(np.arange(len(chunk)), test_sets[fold]))

    def compute_moments(self, by_class: bool, chunk: LabeledData, index: int) -> list[list[ClassMoments]]:
        """Return, for each fold, the moments of the chunk's rows in it, if there are any."""
        chunk, test_sets = self.split(chunk, index)
        chunk.rows.require_finite()
        return [
            [ClassMoments.from_labeled_data(chunk.select_rows(rows), by_class)] if len(rows) else []
            for rows in test_sets
        ]


@dataclass(frozen=True, slots=True, eq=False)
class ChunkScorer:
    """Scores each row of a chunk by the rule that was fitted without it."""

    folds: ChunkFolds
    rules: list[tuple[Rule, Decision]]
    has_missing: bool

    def score(self, chunk: LabeledData, index: int) -> tuple[LabeledData, FloatArray, IndexArray]:
        chunk, test_sets = self.folds.split(chunk, index)
        log_proba, predicted_codes = np.empty((len(chunk), len(chunk.classes))), np.empty(len(chunk), np.intp)
        for rows, (rule, decision) in zip(test_sets, self.rules, strict=True):
            if len(rows):
                test = chunk.rows.select_rows(rows)
                test = IncompleteMatrix.from_matrix(test) if self.has_missing else test
                log_proba[rows], predicted_codes[rows] = score_rows(rule, test, decision)
        return chunk, log_proba, predicted_codes

    def summarize_cells(self, chunk: LabeledData, index: int) -> CellSummary:
        chunk, log_proba, predicted_codes = self.score(chunk, index)
        k, true_log_proba = len(chunk.classes), log_proba[np.arange(len(chunk)), chunk.codes]
        cells = chunk.codes * k + predicted_codes
        sums = np.bincount(cells, np.maximum(true_log_proba, MIN_LOG_PROBA) * chunk.get_row_weights(), k * k)
        statistics = ClassWeightStatistics.from_codes(cells, chunk.weights, k * k)
        return CellSummary(statistics, np.asarray(sums, dtype=np.float64), find_duplicate_groups(chunk) is not None)

    def predict_proba(self, chunk: LabeledData, index: int) -> FloatArray:
        return np.exp(self.score(chunk, index)[1])

    def predict(self, chunk: LabeledData, index: int) -> Array:
        return self.folds.classes[self.score(chunk, index)[2]]


@dataclass(frozen=True, eq=False, repr=False)
class DistributedAssessment(Assessment):
    """Each cell of the confusion matrix is one weighted entry. Per-row results stay lazy."""

    cells: ClassWeightStatistics
    lazy_proba: Any
    lazy_predictions: Any

    @cached_property
    def proba(self) -> Any:
        return self.lazy_proba

    @cached_property
    def predictions(self) -> Any:
        return self.lazy_predictions

    @cached_property
    def tested(self) -> Any:
        return ~np.isnan(self.lazy_proba[:, 0])

    @cached_property
    def confusion(self) -> Array:
        counts = self.cells.row_counts if self.cells.fractional_row_count else self.cells.total_weights
        return counts.astype(np.int64).reshape(len(self.classes), -1)

    def compute_effective_sizes(self, strata: IndexArray, stratum_count: int) -> FloatArray:
        is_used, norms = self.cells.total_weights > 0, np.zeros(stratum_count)
        totals = np.bincount(strata, self.cells.total_weights[is_used], stratum_count).astype(np.float64)
        np.hypot.at(norms, strata, self.cells.weight_norms[is_used])
        return divide_or_zero(totals, norms) ** 2 if self.cells.fractional_row_count else totals


def cross_validate_chunks(
    model: Any, X: Any, y: Any, cv: Any, groups: Any, weights: Any, weight_type: str | None
) -> Assessment:
    if not find_model_spec(model) or not is_fold_count(cv) or groups is not None:
        raise InputError(
            "A Dask collection is cross-validated with one of discrim's models, a count "
            "of folds such as cv=10, and no groups. For anything else, compute it first."
        )
    chunks = _resolve_chunk_weights(DaskChunks.from_collections(X, y, weights), weight_type).preprocess(
        get_preprocessor(model)
    )
    folds = ChunkFolds.from_chunks(chunks, int(cv))
    has_missing = accepts_missing(model) and chunks.reduce(lambda chunk, _: chunk.rows.has_missing_values(), any)
    fits, k = _fit_folds(model, chunks, folds, has_missing), len(folds.classes)
    fits = [MarginalFit(fit) for fit in fits] if has_missing else fits
    class_weights = np.sum([fit.class_weights for fit in fits], axis=0)
    require_two_classes(folds.classes, class_weights)
    decision = build_decision(model, LabeledData.from_labels(folds.classes, np.arange(k), class_weights))
    scorer = ChunkScorer(
        folds, [(fit.rule, build_fold_decision(decision, fit.class_weights)) for fit in fits], has_missing
    )
    cells, log_proba_sums, has_duplicates = chunks.reduce(scorer.summarize_cells, _merge_cells)
    if has_duplicates:
        warn_assumption(f"{LEAKAGE_MESSAGE} Drop the copies, or compute the Dask collection first.")
    used = np.flatnonzero(cells.total_weights)
    mean_log_proba = np.broadcast_to((log_proba_sums[used] / cells.total_weights[used])[:, None], (len(used), k))

    def map_lazily(function: Any, example: Array) -> Any:
        blocks = [dask.delayed(_replace_none)(block, example[:0]) for block in chunks.map(function)]
        return concatenate_blocks(blocks, X, example)

    data = LabeledData.from_labels(folds.classes, used // k, cells.total_weights[used])
    predictions = OutOfFoldPredictions(np.arange(len(used)), mean_log_proba, used % k)
    lazy_results = map_lazily(scorer.predict_proba, np.empty((1, k))), map_lazily(scorer.predict, folds.classes)
    return DistributedAssessment(data, None, decision, predictions, cells, *lazy_results)


def _resolve_chunk_weights(chunks: DaskChunks, weight_type: str | None) -> DaskChunks:
    """Apply `resolve_weights` to the weights of all the chunks together."""
    weights = None
    if chunks.weights[0] is not None:
        weights = np.concatenate(dask.compute(*map(dask.delayed(_summarize_chunk_weights), chunks.weights)))
    if (scale := compute_weight_scale(weights, weight_type)) == 1:
        return chunks
    multiply = dask.delayed(partial(np.multiply, dtype=np.float64))
    return replace(chunks, weights=[multiply(block, scale) for block in chunks.weights])


def _summarize_chunk_weights(weights: Any) -> FloatArray:
    validated = validate_weights(weights, np.size(weights)) if np.size(weights) else None
    return np.empty(0) if validated is None else summarize_weights(validated)


def _fit_folds(model: Any, chunks: DaskChunks, folds: ChunkFolds, has_missing: bool) -> list[ModelFit]:
    fold_indices = range(folds.assigner.fold_count)
    if not has_missing and (hyperparameters := get_moment_hyperparameters(model)) is not None:
        moments = chunks.reduce(partial(folds.compute_moments, hyperparameters.needs_class_scatters), _merge_by_fold)
        training_parts = ([*moments[other] for other in fold_indices if other != fold] for fold in fold_indices)
        fits = [GaussianFit.from_moments(hyperparameters, merge_moments(parts)) for parts in training_parts]
        if not any(fit.is_calibrated for fit in fits):  # Calibration needs rows.
            return list(fits)
    return [fit_chunks(model, chunks.with_filter(partial(folds.exclude_fold, fold)), False)[0] for fold in fold_indices]


def _count_labels(labels: Any) -> tuple[Array, IndexArray, IndexArray]:
    if len(labels) == 0:
        return np.empty(0), np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp)
    classes, codes = encode_labels(labels)
    return classes, np.bincount(codes), find_first_occurrences(codes, len(classes))


def _merge_by_fold(chunks: Sequence[list[list[ClassMoments]]]) -> list[list[ClassMoments]]:
    folds = ([*parts for parts in fold] for fold in zip(*chunks, strict=True))
    return [[merge_moments(parts)] if parts else [] for parts in folds]


def _merge_cells(parts: Sequence[CellSummary]) -> CellSummary:
    statistics, sums, duplicate_flags = zip(*parts, strict=True)
    return CellSummary(ClassWeightStatistics.merge(statistics), np.add.reduce(sums), any(duplicate_flags))


def _replace_none(value: Any, default: Any) -> Any:
    return default if value is None else value
