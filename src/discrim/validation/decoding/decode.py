"""Cross-validated decoding of epochs at every time point."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from discrim.core.data.folds import build_partitions
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_label
from discrim.core.runtime.memory import require_memory
from discrim.core.runtime.parameter_validation import create_random_generator, validate_count
from discrim.core.runtime.progress import progress_reporter, track_progress
from discrim.validation.decoding.batched_scores import score_in_batches
from discrim.validation.decoding.refits import Refitter
from discrim.validation.decoding.result import Decoding
from discrim.validation.decoding.significance import run_permutations
from discrim.validation.decoding.task import DecodingTask, Fold
from discrim.validation.permutation_scheme import list_folds
from discrim.validation.progress_bar import show_progress

MATRIX_COPIES = 8  # The generalization matrices that exist at once, at the least.


def decode_epochs(
    model: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    scoring: str = "accuracy",
    generalize: bool = False,
    n_permutations: int = 0,
    random_state: Any = None,
) -> Decoding:
    """Cross-validate a classifier on the channels at each time point of EEG or MEG epochs.

    The scores are those of refitting `model` for every time point and fold. A `LinearDiscriminant` is solved
    for many time points at once, on the device of `X`. A progress bar is shown if standard error is a terminal.

    Parameters
    ----------
    model : classifier or pipeline
        Any that follows scikit-learn's conventions. It is not changed.
    X : (epochs, channels, times) array, or MNE Epochs
        Of `Epochs`, the data channels that are not marked as bad are used.
    y : (epochs,) labels
    cv : int, "loo", splitter or index pairs
        A count gives the stratified folds of `cross_validate`.
    groups : (epochs,) labels, optional
        Epochs that must stay in one fold. Labels are permuted as in `permutation_test`.
    scoring : "accuracy", "balanced_accuracy" or "roc_auc"
        Beyond two classes, the AUC is the mean of each class against the rest.
    generalize : bool
        Whether each classifier is also tested at every other time point.
    n_permutations : int
        If positive, the result has family-wise p-values and clusters.
    random_state : int or NumPy generator, optional
        Seeds the permutation test. The scores do not depend on it.
    """
    count, rng = validate_count("n_permutations", n_permutations, minimum=0), create_random_generator(random_state)
    task = DecodingTask.from_inputs(model, X, y, groups, scoring, generalize)
    cv = list(cv) if isinstance(cv, Iterator) else cv  # The permutation test reads it again.
    task = replace(task, validation=task.validation.with_duplicate_groups(cv))
    data, epochs, time_count = task.validation.data, task.epochs, task.epochs.shape[2]
    description = f"Decoding {time_count:,} x {task.test_time_count:,} pairs of time points"
    require_memory(MATRIX_COPIES * time_count * task.test_time_count, description, "Decimate or crop the epochs.")
    folds = list_folds(build_partitions(cv, data, task.validation.groups, tuning=False), len(data))
    _require_defined_scores(task, folds)
    times = np.arange(time_count) if epochs.times is None else epochs.times
    with show_progress() if progress_reporter.get() is None else nullcontext():
        scores, patterns = _compute_scores(task, folds)
        chance = _compute_chance(task, folds)
        result = Decoding(scores, task.scoring, chance, patterns.T, data.classes, times, epochs.channel_names)
        if not count:
            return result
        test = run_permutations(task, cv, count, times, rng)
    return replace(
        result,
        statistic=test.statistic,
        p_values=test.p_values,
        null_maxima=test.null_maxima,
        cluster_threshold=test.cluster_threshold,
        clusters=test.clusters,
    )


def _require_defined_scores(task: DecodingTask, folds: list[Fold]) -> None:
    data = task.validation.data
    for index, (_, test_rows) in enumerate(folds):
        if task.scoring == "roc_auc" and np.ptp(data.codes[test_rows]) == 0:
            raise InputError(
                f"Fold {index} of cv tests only class {format_label(data.classes[data.codes[test_rows[0]]])}, "
                "so it has no AUC. Use fewer or stratified folds, or scoring='accuracy'."
            )


def _compute_scores(task: DecodingTask, folds: list[Fold]) -> tuple[FloatArray, FloatArray]:
    """Return the scores and the (times, channels) patterns: batched where possible, and otherwise refitted."""
    _, p, time_count = task.epochs.shape
    with track_progress("Decoding", time_count) as advance:
        batched = score_in_batches(task, folds, advance)
    scores, patterns, is_trusted = batched or (
        np.empty((time_count, task.test_time_count)),
        np.empty((time_count, p)),
        np.zeros(time_count, dtype=bool),
    )
    if untrusted_times := np.flatnonzero(~is_trusted).tolist():
        refitter = Refitter.from_task(task, folds)
        with track_progress("Refitting", len(untrusted_times)) as advance:
            for time in untrusted_times:
                scores[time], patterns[time] = refitter.score_time(time, task.validation.data.codes, with_pattern=True)
                advance(1)
    return scores if task.generalize else scores[:, 0], patterns


def _compute_chance(task: DecodingTask, folds: list[Fold]) -> float:
    """Return the mean score over `folds` of the best constant prediction."""
    if task.scoring == "roc_auc":
        return 0.5
    counts = np.array([np.bincount(task.validation.data.codes[rows], minlength=task.class_count) for _, rows in folds])
    weights = counts if task.scoring == "accuracy" else counts > 0
    return float((weights / weights.sum(axis=1, keepdims=True)).mean(axis=0).max())
