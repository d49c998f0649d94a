"""Scores of the linear rule with label-independent shrinkage, under many labelings, on the epochs' device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discrim.core.batched.metrics import HeldOutLabels
from discrim.core.batched.permuted_labels import PermutedRules, TotalScatterStack, TrainingLabels
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace
from discrim.core.runtime.progress import ProgressCallback
from discrim.core.runtime.threads import split_slice
from discrim.validation.decoding.refits import compute_fold_weights
from discrim.validation.decoding.task import DecodingTask, Fold

MIN_BATCH_SIZE = 64  # With fewer labelings, a product is limited by memory bandwidth.


@dataclass(frozen=True, slots=True, eq=False)
class _PermutedFold:
    training_rows: Any
    test_rows: Any
    training_labels: TrainingLabels
    test_labels: HeldOutLabels


def compute_batched_statistics(
    task: DecodingTask, folds: list[Fold], labelings: IndexArray, advance: ProgressCallback
) -> FloatArray:
    """Return the (m, times, test times) scores under m `labelings`. `advance` counts labelings times time points."""
    epochs, k, xp, settings = task.epochs, task.class_count, get_namespace(task.epochs.values), task.linear_settings
    assert settings is not None
    reference, (n, p, _), m = epochs.values, epochs.shape, len(labelings)
    device_folds = [
        _PermutedFold(
            copy_to_device(reference, rows),
            copy_to_device(reference, test_rows),
            TrainingLabels.from_codes(reference, labelings.take(rows, axis=1), task.validation.decision),
            HeldOutLabels.from_scoring(reference, labelings.take(test_rows, axis=1), k, task.scoring, weights),
        )
        for (rows, test_rows), weights in zip(folds, compute_fold_weights(task, folds, labelings), strict=True)
    ]

    def score_block(times: slice) -> Any:
        values, b = epochs.read_rows(times), times.stop - times.start
        total: Any = 0.0
        for fold in device_folds:
            scatter = TotalScatterStack.from_rows(xp.take(values, fold.training_rows, axis=1), k, settings)
            if task.generalize:
                total = total + _score_all_times(task, fold, scatter)
            else:
                total = total + _score_same_time(task, fold, scatter, xp.take(values, fold.test_rows, axis=1))
        advance(m * b)
        return total

    blocks = epochs.split_times(n * p)
    with np.errstate(over="ignore", invalid="ignore"):
        statistics = copy_to_host(xp.concat(epochs.map_blocks(score_block, blocks)))
    return np.asarray(statistics).swapaxes(0, 1)


def _split_labelings(task: DecodingTask, fold: _PermutedFold, values_per_labeling: int) -> list[slice]:
    batch_size = 2 * task.epochs.block_size // (values_per_labeling * (task.class_count - 1))
    return split_slice(slice(0, fold.test_labels.codes.shape[0]), max(MIN_BATCH_SIZE, batch_size))


def _score_rules(task: DecodingTask, fold: _PermutedFold, rules: PermutedRules, features: Any, batch: slice) -> Any:
    scores = rules.compute_scores(features, fold.test_rows.shape[0])
    return fold.test_labels.select_labelings(batch).evaluate_scores(scores, task.validation.decision)


def _score_same_time(task: DecodingTask, fold: _PermutedFold, scatter: TotalScatterStack, test: Any) -> Any:
    """Return the (b, m, 1) weighted scores of the (b, test rows, p) `test`."""
    features = scatter.project_rows(test)
    parts = [
        _score_rules(task, fold, scatter.fit_rules(fold.training_labels.select_labelings(batch)), features, batch)
        for batch in _split_labelings(task, fold, features.shape[0] * max(features.shape[1:]))
    ]
    return get_namespace(features).concat(parts, axis=1)


def _score_all_times(task: DecodingTask, fold: _PermutedFold, scatter: TotalScatterStack) -> Any:
    """Return the (b, m, times) weighted scores of the test rows at every time point."""
    xp, (b, _, p), row_count = get_namespace(scatter.center), scatter.center.shape, fold.test_rows.shape[0]
    results = []
    for outer_batch in _split_labelings(task, fold, max(1, b * p // 4)):
        rules = scatter.convert_to_columns(scatter.fit_rules(fold.training_labels.select_labelings(outer_batch)))
        batch_fold, columns = replace(fold, test_labels=fold.test_labels.select_labelings(outer_batch)), []
        for times in task.epochs.split_test_times(row_count * max(p, b * MIN_BATCH_SIZE)):
            features = xp.reshape(task.epochs.read_rows(times, fold.test_rows), (-1, p)).mT
            parts = [
                _score_rules(task, batch_fold, rules.select_labelings(batch), features, batch)
                for batch in _split_labelings(task, batch_fold, b * features.shape[1])
            ]
            columns.append(xp.concat(parts, axis=1))
        results.append(xp.concat(columns, axis=2))
    return xp.concat(results, axis=1)
