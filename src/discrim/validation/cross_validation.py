"""Cross-validation."""

from typing import Any

from discrim.core.data.folds import build_partitions, is_leave_one_out
from discrim.models.dask_input import is_dask
from discrim.validation.assessment import Assessment, OutOfFoldPredictions
from discrim.validation.fold_prediction import predict_partitions
from discrim.validation.leave_one_out import predict_leave_one_out, refit_without_each
from discrim.validation.task import CrossValidationTask
lazy from discrim.validation.distributed import cross_validate_chunks


def cross_validate(
    model: Any,
    X: Any,
    y: Any,
    cv: Any = "loo",
    groups: Any = None,
    sample_weight: Any = None,
    weight_type: str | None = None,
) -> Assessment:
    """Estimate a model's error on rows that it has not seen.

    The result is what refitting on each training set gives, preprocessing and tuning included, except
    that leave-one-out keeps the whole sample's priors. `model` is not changed.

    Parameters
    ----------
    model : classifier or pipeline
        Any that follows scikit-learn's conventions. Those of discrim are far faster.
    X, y
        The rows and their labels.
    cv : "loo", int, splitter or index pairs
        A count means stratified folds, shuffled with a fixed seed. If duplicate rows clearly
        exceed chance, a count keeps them in one fold, and any other `cv` warns.
    groups : (n,) labels, optional
        Rows that must stay in one fold. With "loo", each group is left out in turn,
        and the priors are then each training set's own.
    sample_weight : (n,) array, optional
        Leave-one-out removes one unit of a frequency, and the whole of any other weight.
    weight_type : "frequency" or "sampling", optional
        Whether a weight counts observations, or is relative. Required for whole numbers other than 0 and 1.

    Raises
    ------
    InputError
        If leave-one-out has no closed form and would take more than half an hour,
        or if `weight_type` is required and missing.
    """
    if is_dask(X):
        return cross_validate_chunks(model, X, y, cv, groups, sample_weight, weight_type)
    task = CrossValidationTask.from_inputs(model, X, y, groups, sample_weight, weight_type).with_duplicate_groups(cv)
    return task.assess(predict_out_of_fold(task, cv))


def predict_out_of_fold(
    task: CrossValidationTask, cv: Any, keep_priors: bool = False, repeat_count: int = 1
) -> OutOfFoldPredictions:
    """See `predict_partitions` for `keep_priors`, and `predict_leave_one_out` for `repeat_count`."""
    if is_leave_one_out(cv) and task.groups is None:
        return predict_leave_one_out(task, repeat_count)
    partitions = build_partitions(cv, task.data, task.groups, tuning=False)
    if is_leave_one_out(cv):
        return refit_without_each(task, partitions[0].test_sets, keep_priors, repeat_count)
    return predict_partitions(task, partitions, keep_priors)
