"""The rows that a fit holds out, and the choice between a downdate, refits and a simulation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.folds import build_partitions
from discrim.core.data.held_out_sample import TARGET_CLASS_ROWS, TARGET_ROWS, HeldOutSample
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.moments.fold_moments import map_folds
from discrim.core.rules.held_out_scores import HeldOutScores, generate_residuals, score_residuals
from discrim.core.rules.scoring import Rule, compute_log_probabilities, map_distances
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError

FOLD_COUNT = 10

type FoldFitter = Callable[[ClassMoments], tuple[Rule, Rule]]  # Gives the rules for scores and for distances.


@dataclass(frozen=True, slots=True, eq=False)
class TrainingRows:
    """A reference to all the training rows. It may outlive the call that received them only if `is_owned`."""

    data: LabeledData
    groups: IndexArray | None = None
    is_owned: bool = False  # Whether the rows are a private copy, which no caller can change.


type HeldOutSource = TrainingRows | HeldOutSample | None


def select_source_columns(source: HeldOutSource, columns: IndexArray) -> HeldOutSource:
    return None if source is None else replace(source, data=source.data.select_columns(columns))


def draw_sample(source: HeldOutSource, moments: ClassMoments) -> HeldOutSample | None:
    if isinstance(source, TrainingRows):
        return HeldOutSample.from_data(source.data, moments.weight_statistics.row_counts)
    return source


def measure_scores(
    parameters: GaussianParameters,
    moments: ClassMoments,
    source: HeldOutSource,
    fit_fold: FoldFitter,
    has_closed_form: bool = True,
) -> HeldOutScores | None:
    """Hold out groups if there are any, and otherwise rows. Return None if fewer than two rows can be held out."""
    if isinstance(source, TrainingRows) and source.groups is not None:
        scores = _score_folds(source.data.copy_labels_to_host(), source.groups, moments, fit_fold)
        return scores or measure_scores(parameters, moments, TrainingRows(source.data), fit_fold, has_closed_form)
    if (sample := draw_sample(source, moments)) is None or len(sample.data) == 0:
        return None
    sample = replace(sample, data=sample.data.with_classes(moments.classes)).compact()
    if not has_closed_form and (scores := _score_folds(sample.data, None, moments, fit_fold)):
        return scores
    scores = score_residuals(parameters, moments, generate_residuals(moments, sample))
    return scores if scores is not None and len(scores.codes) > 1 else None


def compute_scored_weights(data: LabeledData, statistics: ClassWeightStatistics) -> FloatArray:
    """Return the observations of `statistics` that each row stands for, which is 0 outside a bounded subsample."""
    scored_rows, weights = data.draw_subsample(TARGET_ROWS, TARGET_CLASS_ROWS), np.zeros(len(data))
    codes, weights[scored_rows] = data.codes[scored_rows], data.get_row_weights(scored_rows)
    weights[scored_rows] *= statistics.counts[codes] / np.bincount(codes, weights[scored_rows])[codes]
    return weights


def _score_folds(
    data: LabeledData, groups: IndexArray | None, moments: ClassMoments, fit_fold: FoldFitter
) -> HeldOutScores | None:
    """Refit without each fold. Return None if no fold leaves enough rows for a fit."""
    if len(rows := data.find_weighted_rows()) < len(data):
        data, groups = data.select_rows(rows), None if groups is None else np.unique_inverse(groups[rows])[1]
    weights = compute_scored_weights(data, moments.weight_statistics)

    def score_fold(training: ClassMoments, test_rows: IndexArray) -> HeldOutScores | None:
        counts = training.weight_statistics.effective_counts
        test_rows = test_rows[(weights[test_rows] > 0) & (counts[data.codes[test_rows]] > 0)]
        with suppress(InputError):  # The other folds may have one class only.
            if len(test_rows):
                test, (rule, distance_rule) = data.select_rows(test_rows), fit_fold(training)
                scores = compute_log_probabilities(rule, test.rows, np.where(counts > 0, 0, -np.inf))
                distances = map_distances(distance_rule, test.rows)[np.arange(len(test)), test.codes]
                distances *= (counts / (counts + 1))[test.codes]
                return HeldOutScores(test.codes, weights[test_rows], np.ones(len(test)), scores.T, distances[None])
        return None

    with suppress(InputError):  # There are too few groups for two folds.
        partitions = build_partitions(FOLD_COUNT, data, groups, tuning=True)
        parts = [*filter(None, map_folds(data, partitions[:1], moments.by_class, score_fold))]
        return HeldOutScores.concatenate(parts) if parts else None
    return None
