"""The permutation test of a decoding. One permutation of the epochs' labels serves every time point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.data.folds import build_partitions, is_fold_count, is_leave_one_out, is_splitter
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.progress import ProgressCallback, track_progress
from discrim.core.runtime.threads import split_slice
from discrim.validation.decoding.batched_statistics import compute_batched_statistics
from discrim.validation.decoding.clusters import Cluster, compute_max_masses, find_clusters
from discrim.validation.decoding.refits import Refitter, compute_fold_weights
from discrim.validation.decoding.task import DecodingTask, Fold
from discrim.validation.permutation_scheme import PermutationScheme, compute_p_values, list_folds

MAX_BATCH_VALUES = 2**22  # Of the statistics, or the class indicators, of one batch of labelings.
# The cluster threshold is this quantile of the statistics of extra permutations, so it is independent of the test.
CLUSTER_QUANTILE, THRESHOLD_PERMUTATION_COUNT = 0.95, 20


@dataclass(frozen=True, slots=True, eq=False)
class Significance:
    statistic: FloatArray
    p_values: FloatArray
    null_maxima: FloatArray
    cluster_threshold: float
    clusters: list[Cluster]


def run_permutations(task: DecodingTask, cv: Any, count: int, times: Array, rng: np.random.Generator) -> Significance:
    scheme = PermutationScheme.from_task(task.validation, _limit_to_one_partition(task, cv), rng)
    folds, (n, _, time_count) = scheme.list_folds(), task.epochs.shape
    values_per_labeling = max(time_count * task.test_time_count, len(folds) * n * task.class_count)
    batch_size = max(2, MAX_BATCH_VALUES // values_per_labeling)
    skipped_count = 1 + min(THRESHOLD_PERMUTATION_COUNT, batch_size - 1)  # The true labels, and those of the threshold.
    first_size, total_count = min(batch_size, skipped_count + count), skipped_count + count
    with track_progress("Permuting", total_count * time_count) as advance:
        labelings = np.vstack([scheme.codes, scheme.draw_labelings(first_size - 1, rng)])
        statistics = _compute_statistics(task, folds, labelings, advance)
        statistic, threshold = statistics[0].copy(), float(np.quantile(statistics[1:skipped_count], CLUSTER_QUANTILE))
        summaries = [_summarize_nulls(statistics[skipped_count:], threshold)]
        del statistics
        for batch in split_slice(slice(first_size, total_count), batch_size) if total_count > first_size else []:
            labelings = scheme.draw_labelings(batch.stop - batch.start, rng)
            summaries.append(_summarize_nulls(_compute_statistics(task, folds, labelings, advance), threshold))
    maxima, masses = np.concatenate(summaries, axis=1)
    clusters = find_clusters(statistic, threshold, masses, times)
    return Significance(statistic, compute_p_values(statistic, maxima), maxima, threshold, clusters)


def _limit_to_one_partition(task: DecodingTask, cv: Any) -> Any:
    """Index pairs may be stratified by the true labels. Permuting within folds allows for that in one partition."""
    if is_fold_count(cv) or is_leave_one_out(cv) or is_splitter(cv):
        return cv
    data = task.validation.data
    return list_folds(build_partitions(cv, data, task.validation.groups, tuning=False)[:1], len(data))


def _summarize_nulls(statistics: FloatArray, threshold: float) -> FloatArray:
    """Return the (2, m) maximum statistic and maximum cluster mass of each labeling."""
    maxima = statistics.max(axis=tuple(range(1, statistics.ndim)))
    return np.array([maxima, compute_max_masses(statistics, threshold)])


def _compute_statistics(
    task: DecodingTask, folds: list[Fold], labelings: IndexArray, advance: ProgressCallback
) -> FloatArray:
    """Return the (m, times) or (m, times, times) statistics of m `labelings`."""
    if task.linear_settings is not None:
        statistics = compute_batched_statistics(task, folds, labelings, advance)
    else:
        refitter = Refitter.from_task(task, folds)
        statistics = np.empty((len(labelings), task.epochs.shape[2], task.test_time_count))
        for index, time in np.ndindex(statistics.shape[:2]):
            statistics[index, time] = refitter.score_time(time, labelings[index])[0]
            advance(1)
    if not (has_score := compute_fold_weights(task, folds, labelings).any(axis=0)).all():
        statistics = np.where(has_score[:, None, None], statistics, 0.5)  # No fold tests two classes.
    return statistics if task.generalize else statistics[:, :, 0]
