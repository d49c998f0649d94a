"""Permutation test of a model's cross-validated error."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from discrim.core.batched.metrics import LOG_ZERO_PRIOR, HeldOutLabels, choose_classes, count_classes
from discrim.core.batched.permuted_labels import TotalScatterStack, TrainingLabels, compute_labeling_priors
from discrim.core.batched.within_target import WithinTargetScatter
from discrim.core.data.folds import is_leave_one_out
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.parameter_validation import create_random_generator, validate_choice, validate_count
from discrim.core.runtime.progress import ProgressCallback, track_progress
from discrim.core.runtime.threads import parallel_map, split_slice
from discrim.validation.cross_validation import predict_out_of_fold
from discrim.validation.fold_prediction import predict_partitions
from discrim.validation.leave_one_out import predict_leave_one_out
from discrim.validation.permutation_scheme import PermutationScheme, compute_p_values
from discrim.validation.refit import build_decision
from discrim.validation.task import CrossValidationTask

BATCH_VALUES = 2**22
SCORINGS = ("error", "balanced_error", "roc_auc")


@dataclass(frozen=True, slots=True, eq=False)
class PermutationTest:
    """Cross-validated results with the true labels, and with each permutation of them.

    For a shrunk linear rule, all but `error_rate` come from the approximation of `permutation_test`.
    Compare `null_statistics` with `statistic`, which is computed in the same way.

    Attributes
    ----------
    error_rate : float
        The model's own error with the true labels.
    null_error_rates : (m,) array
    p_value : float
        (b + 1) / (m + 1), where b of the `null_statistics` are at least as good as `statistic`.
    scoring : str
    statistic : float
        The `scoring` with the true labels.
    null_statistics : (m,) array
    """

    error_rate: float
    null_error_rates: FloatArray = field(repr=False)
    p_value: float
    scoring: str
    statistic: float
    null_statistics: FloatArray = field(repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class _SolvedFold:
    training_rows: IndexArray
    test_rows: IndexArray
    scatter: TotalScatterStack | WithinTargetScatter
    test_features: FloatArray

    @classmethod
    def from_scatter(
        cls,
        scatter: TotalScatterStack | WithinTargetScatter,
        data: LabeledData,
        rows: IndexArray,
        test_rows: IndexArray,
    ) -> _SolvedFold:
        return cls(rows, test_rows, scatter, scatter.project_rows(data.rows.read_dense(test_rows)[None]))


def permutation_test(
    model: Any,
    X: Any,
    y: Any,
    cv: Any = 5,
    n_permutations: int = 999,
    groups: Any = None,
    random_state: Any = None,
    scoring: str = "error",
) -> PermutationTest:
    """Test whether a model beats chance, by cross-validating it on permuted labels.

    The folds are drawn once, without looking at the labels. Where each of the `groups`
    has one label, whole groups swap labels. Otherwise labels move within groups.
    Folds that `cv` fixes may be tied to the labels, so each keeps its class proportions,
    unless they overlap or are tiny. Other arguments are those of `cross_validate`.

    A shrunk linear rule is tested through a close approximation, for which one solve serves every
    permutation. Unless `shrinkage` is fixed, it takes the OAS amount, which does not depend on the labels.

    Parameters
    ----------
    scoring : "error", "balanced_error" or "roc_auc"
        The statistic: the `error_rate`, `balanced_error` or `auc` of an `Assessment`.
    """
    count, scoring = validate_count("n_permutations", n_permutations), validate_choice("scoring", scoring, SCORINGS)
    task, rng = CrossValidationTask.from_inputs(model, X, y, groups), create_random_generator(random_state)
    task = task.with_duplicate_groups(cv)
    data, scheme = task.data, PermutationScheme.from_task(task, cv, rng)
    if not (folds := _solve_folds(task, scheme, scoring)) and is_leave_one_out(cv):
        predict_out_of_fold(task, cv, repeat_count=count + 1)  # Raises at once if the test would take hours.
    is_shrunk = bool(folds) and folds[0].scatter.amounts is not None
    model_error = _refit_labeling(task, scheme, data.codes, "error")[0] if is_shrunk else None
    entry_count = max(len(data), 4 * data.rows.shape[1], sum(len(fold.test_rows) for fold in folds))
    batches = split_slice(slice(0, count), max(1, BATCH_VALUES // (entry_count * len(data.classes))))
    permutations = (scheme.draw_labelings(batch.stop - batch.start, rng) for batch in batches)
    with track_progress("Permuting", count + 1) as advance:
        labelings = itertools.chain([np.vstack([data.codes, next(permutations)])], permutations)
        results = [_evaluate_labelings(task, scheme, folds, batch, scoring, advance) for batch in labelings]
    rates, statistics = np.concatenate(results, axis=1)
    sign = 1 if scoring == "roc_auc" else -1
    p_value = float(compute_p_values(sign * statistics[0], sign * statistics[1:]))
    error_rate = float(rates[0]) if model_error is None else model_error
    return PermutationTest(error_rate, rates[1:], p_value, scoring, float(statistics[0]), statistics[1:])


def _solve_folds(task: CrossValidationTask, scheme: PermutationScheme, scoring: str) -> list[_SolvedFold]:
    """Return one factorization for each fold, or an empty list if every permutation must be refitted."""
    data, settings = task.data, task.moment_hyperparameters
    (n, p), k = data.rows.shape, len(data.classes)
    if settings is None or settings.needs_class_scatters or settings.reduced_rank:
        return []
    fold_count = sum(len(partition.test_sets) for partition in scheme.partitions) or n
    # A refit reports an invalid n_components.
    if fold_count * n * p > 32 * BATCH_VALUES or (settings.n_components or 0) > min(p, k - 1):
        return []
    data.rows.require_finite()
    folds = scheme.list_folds()

    if not settings.shrinkage:
        solved = []
        for rows, test_rows in folds:
            if (scatter := TotalScatterStack.from_classical_fit(data, rows, settings.is_tapered)) is None:
                break
            solved.append(_SolvedFold.from_scatter(scatter, data, rows, test_rows))
            if not scheme.partitions:  # The classical leave-one-out has a closed form.
                return []
        else:
            test_counts = np.bincount(np.concatenate([test_rows for _, test_rows in folds]))
            has_weighted_auc = scoring == "roc_auc" and len(np.unique(test_counts[test_counts > 0])) > 1
            return [] if settings.calibration is True or has_weighted_auc else solved
    if min(len(rows) for rows, _ in folds) <= k:
        return []

    def solve_shrunk_fold(fold: tuple[IndexArray, IndexArray]) -> _SolvedFold:
        scatter_class = WithinTargetScatter if settings.target == "diagonal" else TotalScatterStack
        scatter = scatter_class.from_rows(data.rows.read_dense(fold[0])[None], k, settings)
        return _SolvedFold.from_scatter(scatter, data, *fold)

    return parallel_map(solve_shrunk_fold, folds, fold_count * n * p * min(n, p))


def _evaluate_labelings(
    task: CrossValidationTask,
    scheme: PermutationScheme,
    folds: list[_SolvedFold],
    labelings: IndexArray,
    scoring: str,
    advance: ProgressCallback,
) -> FloatArray:
    """Return (2, m) error rates and statistics of m `labelings`: batched where possible, and otherwise refitted."""
    results = np.full((2, len(labelings)), np.nan)
    if folds:
        results = _evaluate_batch(task, folds, labelings, scoring, keep_priors=not scheme.partitions)
    advance(int(np.isfinite(results[0]).sum()))
    for index in np.flatnonzero(np.isnan(results[0])):
        results[:, index] = _refit_labeling(task, scheme, labelings[index], scoring)
        advance(1)
    return results


def _refit_labeling(
    task: CrossValidationTask, scheme: PermutationScheme, codes: IndexArray, scoring: str
) -> tuple[float, float]:
    """Return the error rate and the statistic under the labels `codes`."""
    data = replace(task.data, codes=codes)
    decision = build_decision(task.model, data)
    needs_calibration = decision.has_specified_priors or decision.specified_costs is not None or scoring == "roc_auc"
    task = replace(task, data=data, decision=decision, needs_calibration=needs_calibration)
    predictions = predict_partitions(task, scheme.partitions) if scheme.partitions else predict_leave_one_out(task)
    assessment = task.assess(predictions)
    if scoring != "roc_auc":
        return assessment.error_rate, assessment.error_rate if scoring == "error" else assessment.balanced_error
    if np.isnan(predictions.log_proba).any():
        raise InputError("model must have a predict_proba method for scoring='roc_auc'.")
    return assessment.error_rate, float(np.nan_to_num(assessment.auc, nan=0.5))


def _evaluate_batch(
    task: CrossValidationTask, folds: list[_SolvedFold], labelings: IndexArray, scoring: str, keep_priors: bool
) -> FloatArray:
    """Return the (2, m) error rates and statistics of the linear rule, or NaN where it does not exist."""
    (m, n), k, decision = labelings.shape, len(task.data.classes), task.decision
    prior_counts = count_classes(labelings, k) if keep_priors else None

    def score_fold(fold: _SolvedFold) -> tuple[Any, Any, Any]:
        labels = TrainingLabels.from_codes(labelings, labelings.take(fold.training_rows, 1), decision, prior_counts)
        rules = fold.scatter.fit_rules(labels)
        scores = rules.compute_scores(fold.test_features, len(fold.test_rows))
        is_invalid = rules.is_singular[0] | (labels.log_priors == LOG_ZERO_PRIOR).all(axis=1)
        ranked_scores = np.broadcast_arrays(*scores) if scoring == "roc_auc" else None
        return choose_classes(scores, decision)[0, :, 0], is_invalid, ranked_scores

    work = len(folds) * m * n * k * folds[0].test_features.shape[1]
    predictions, is_invalid, scores = zip(*parallel_map(score_fold, folds, work), strict=True)
    rows = np.concatenate([fold.test_rows for fold in folds])
    codes, weights = labelings.take(rows, axis=1), 1 / np.bincount(rows)[rows]  # Each tested row counts once.
    class_sizes = count_classes(labelings.take(np.unique(rows), axis=1), k)
    errors = count_classes(codes, k, (np.hstack(predictions) != codes) * weights)
    class_errors, priors = divide_or_zero(errors, class_sizes), compute_labeling_priors(decision, class_sizes)
    statistics = rates = divide_or_zero(np.vecdot(priors, class_errors), priors.sum(axis=1))
    tested_class_counts = np.count_nonzero(class_sizes, axis=1)
    if scoring == "balanced_error":
        statistics = class_errors.sum(axis=1) / tested_class_counts
    elif scoring == "roc_auc":
        pooled_scores = [np.concatenate(parts, axis=-1) for parts in zip(*scores, strict=True)]
        areas = HeldOutLabels.from_scoring(labelings, codes, k, scoring).evaluate_scores(pooled_scores, decision)
        statistics = np.where(tested_class_counts > 1, areas[0, :, 0], 0.5)
    return np.where(np.any(is_invalid, axis=0) | ~priors.any(axis=1), np.nan, [rates, statistics])
