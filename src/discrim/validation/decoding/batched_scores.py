"""Cross-validated scores of the linear rule at every time point, by batched linear algebra on the epochs' device."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.batched.linear_rules import (
    NOISE_MARGIN,
    LinearRuleStack,
    StackConstants,
    TrainingSet,
    fit_linear_rules,
    tabulate_tapers,
)
from discrim.core.batched.metrics import HeldOutLabels
from discrim.core.batched.patterns import compute_patterns, standardize_log_odds
from discrim.core.covariance.auto_shrinkage import AUTO_SHRINKAGE_GRID, MAX_CLASS_PAIRS
from discrim.core.covariance.oas import MIN_AUTO_SHRINKAGE
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import BoolArray, FloatArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace
from discrim.core.runtime.progress import ProgressCallback
from discrim.validation.decoding.task import DecodingTask, Fold
from discrim.validation.fold_prediction import build_fold_decision


@dataclass(frozen=True, slots=True, eq=False)
class _DeviceFold:
    training: TrainingSet
    test_rows: Any
    labels: HeldOutLabels
    decision: Decision
    needs_classical_rule: bool  # True if a shrunk rule would be calibrated, and that would change the score.


def score_in_batches(
    task: DecodingTask, folds: list[Fold], advance: ProgressCallback
) -> tuple[FloatArray, FloatArray, BoolArray] | None:
    """Return (times, test times) scores, (times, channels) patterns, and the mask of the times where they are valid.

    Return None if every time point needs a refit.
    """
    if (settings := task.linear_settings) is None or (device_folds := _upload_folds(task, folds, settings)) is None:
        return None
    epochs, k, xp = task.epochs, task.class_count, get_namespace(task.epochs.values)
    n, p, _ = epochs.shape
    indicators = copy_to_device(epochs.values, np.eye(k)[task.validation.data.codes])

    def score_block(times: slice) -> tuple[Any, Any, Any]:
        stack = epochs.read_stack(times)
        totals: list[Any] = [0.0, 0.0, True]
        for fold in device_folds:
            rules = fit_linear_rules(stack, fold.training, settings)
            outputs = rules.coef @ stack.values.mT + rules.intercepts
            if task.generalize:
                scores, is_trusted = _score_all_times(task, fold, rules, stack.origins)
            else:
                scores, is_trusted = _score_outputs(fold, xp.take(outputs, fold.test_rows, axis=2)[:, :, None, :])
            is_trusted = is_trusted & rules.is_trusted & (rules.is_classical if fold.needs_classical_rule else True)
            log_odds = standardize_log_odds(outputs[:, : k - 1, :])
            totals = [totals[0] + scores, totals[1] + log_odds, is_trusted & totals[2]]
        advance(times.stop - times.start)
        return totals[0] / len(device_folds), compute_patterns(stack.values, totals[1], indicators), totals[2]

    pair_values = 0 if _has_fixed_amount(settings) else k * (k - 1) * (p + len(AUTO_SHRINKAGE_GRID))
    with np.errstate(all="ignore"):  # Only untrusted time points overflow.
        results = epochs.map_blocks(score_block, epochs.split_times(n * max(p, k) + pair_values, task.generalize))
    scores, patterns, is_trusted = (np.array(copy_to_host(xp.concat(parts))) for parts in zip(*results, strict=True))
    return scores, patterns, is_trusted


def _has_fixed_amount(settings: GaussianHyperparameters) -> bool:
    return bool(settings.shrinkage) and settings.shrinkage != "auto"


def _upload_folds(task: DecodingTask, folds: list[Fold], settings: GaussianHyperparameters) -> list[_DeviceFold] | None:
    """Return None if the settings or some fold need the ordinary solver."""
    data, reference, k, p = task.validation.data, task.epochs.values, task.class_count, task.epochs.shape[1]
    is_fixed = _has_fixed_amount(settings)
    if settings.shrinkage < MIN_AUTO_SHRINKAGE if is_fixed else k * (k - 1) > 2 * MAX_CLASS_PAIRS:
        return None
    constants, hashes = (
        StackConstants.from_shape(reference, p, 2 if is_fixed else k),
        data.hash_rows(slice(0, len(data))),
    )
    tapers: dict[int, FloatArray] = {}
    device_folds = []
    for rows, test_rows in folds:
        counts = np.bincount(data.codes[rows], minlength=k).astype(np.float64)
        if not counts.all() or (dof := len(rows) - k) < 1:
            return None
        decision = build_fold_decision(task.validation.decision, counts)
        is_sensitive = _is_sensitive_to_calibration(task, decision, counts)
        is_automatic = settings.calibration == "auto" and is_sensitive
        is_calibrated = (is_sensitive and settings.calibration is True) or (
            is_automatic and settings.shrinkage == "auto"
        )
        if is_calibrated or not decision.priors.all():
            return None
        if dof not in tapers:
            tapers[dof] = tabulate_tapers(settings, dof, p)
        training = TrainingSet.from_rows(constants, rows, data.codes[rows], len(np.unique(hashes[rows])), tapers[dof])
        labels = HeldOutLabels.from_scoring(reference, data.codes[test_rows][None], k, task.scoring)
        needs_classical_rule = is_automatic and settings.is_tapered
        device_folds.append(
            _DeviceFold(training, copy_to_device(reference, test_rows), labels, decision, needs_classical_rule)
        )
    return device_folds


def _is_sensitive_to_calibration(task: DecodingTask, decision: Decision, counts: FloatArray) -> bool:
    """Return whether the score depends on the inverse temperature, which the batch does not estimate."""
    if task.scoring == "roc_auc":
        return task.class_count > 2
    log_priors = decision.log_cost_weighted_priors
    return log_priors is None or not np.isfinite(log_priors).all() or bool(np.ptp(log_priors - np.log(counts)) > 1e-12)


def _score_all_times(task: DecodingTask, fold: _DeviceFold, rules: LinearRuleStack, origins: Any) -> tuple[Any, Any]:
    """Return the result of `_score_outputs` for the test rows at every time point."""
    xp, (b, output_count, p), row_count = get_namespace(origins), rules.coef.shape, fold.test_rows.shape[0]
    coef, intercepts = xp.reshape(rules.coef, (-1, p)), (rules.intercepts - rules.coef @ origins.mT)[..., None]
    results = []
    for times in task.epochs.split_test_times(row_count * max(p, b * output_count)):
        # Each test row has its own product, so the rows of a constant time point are exactly tied.
        outputs = xp.permute_dims(coef @ task.epochs.read_epochs(times, fold.test_rows), (1, 2, 0))
        results.append(_score_outputs(fold, xp.reshape(outputs, (b, output_count, -1, row_count)) + intercepts))
    scores, masks = zip(*results, strict=True)
    return xp.concat(scores, axis=1), xp.all(xp.stack(masks), axis=0)


def _score_outputs(fold: _DeviceFold, outputs: Any) -> tuple[Any, Any]:
    """Return the (b, u) scores of the (b, outputs, u, test rows) values of a `LinearRuleStack`, and their validity."""
    xp, (base, *log_priors) = get_namespace(outputs), fold.decision.log_priors.tolist()
    scores = [outputs[:, index : index + 1, ...] + (log_prior - base) for index, log_prior in enumerate(log_priors)]
    is_trusted = xp.ones_like(outputs[:, 0, 0, 0], dtype=xp.bool)
    if outputs.shape[1] > len(scores):
        is_trusted = xp.max(xp.abs(outputs[:, -1, ...]), axis=(1, 2)) < NOISE_MARGIN
    metrics = fold.labels.evaluate_scores([xp.zeros_like(scores[0][:1, :, :1, :1]), *scores], fold.decision)
    return metrics[:, 0, :], is_trusted
