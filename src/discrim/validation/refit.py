"""Refitting of any scikit-learn classifier or pipeline."""

from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing  # Documented as public, despite its name.
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.model_selection import StratifiedGroupKFold

from discrim.core.data.folds import is_fold_count, is_splitter
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import find_class_indices
from discrim.core.rules.calibration import CalibratedRule, get_calibration
from discrim.core.rules.decision import Decision
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError
from discrim.models.access import get_fitted_model, set_fitted_model
from discrim.models.base import Discriminant
from discrim.models.fitted_model import ModelFit

DEFAULT_SEARCH_FOLD_COUNT = 5  # What scikit-learn uses for cv=None.


def get_final_step(model: Any) -> Any:
    """Return the estimator that makes a pipeline's decisions."""
    return get_final_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def build_decision(model: Any, data: LabeledData) -> Decision:
    final_step = get_final_step(model)
    priors, costs = (final_step.priors, final_step.costs) if isinstance(final_step, Discriminant) else (None, None)
    return Decision.from_settings(priors, costs, data.classes, data.sum_class_weights())


def select_table_rows(X: Any, rows: IndexArray) -> Any:
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, rows)


def refit_and_score(
    model: Any,
    X_train: Any,
    labels: LabeledData,
    groups: IndexArray | None,
    X_test: Any,
    decision: Decision,
    class_weights: FloatArray | None = None,
) -> tuple[FloatArray, IndexArray]:
    """Fit a clone of `model`. Return the (m, k) log posteriors of `X_test` and its predicted class codes.

    `class_weights`, of all the rows, must be given if the priors of `decision` are not the fold's class proportions.
    """
    classes, present, model = labels.classes, np.unique(labels.codes), clone(model)
    if isinstance(final_step := get_final_step(model), Discriminant):
        final_step.priors = decision.priors[present]
        if final_step.costs is not None:
            final_step.costs = decision.costs[np.ix_(present, present)]
        if getattr(final_step, "n_components", None) in range(len(present), len(classes)):
            final_step.n_components = len(present) - 1  # Each absent class removes a canonical axis.
    with suppress_assumption_warnings():
        _fit_with_metadata(model, X_train, classes[labels.codes], labels.weights, groups)
    if class_weights is not None and isinstance(final_step, Discriminant):
        _recenter_calibration(final_step, class_weights[present])
    predicted_codes = find_class_indices(np.asarray(copy_to_host(model.predict(X_test))), classes, "the predictions")
    log_proba = np.full((len(predicted_codes), len(classes)), -np.inf)
    if hasattr(model, "classes_"):  # It may have dropped a class without weight.
        present = find_class_indices(np.asarray(copy_to_host(model.classes_)), classes, "the fitted model")
    if isinstance(final_step, Discriminant):
        log_proba[:, present] = copy_to_host(model.predict_log_proba(X_test))
    elif hasattr(model, "predict_proba"):
        with np.errstate(divide="ignore"):
            log_proba[:, present] = np.log(copy_to_host(model.predict_proba(X_test)))
    else:
        log_proba[:] = np.nan
    return log_proba, predicted_codes


def build_fold_rule(fit: ModelFit, class_weights: FloatArray) -> Rule:
    """Return a fold's rule for priors that are not its own class proportions, given the weights of all the rows.

    Calibration divides by the training proportions, which would favor the classes that the fold holds out.
    """
    return replace(fit.rule, class_weights=class_weights) if isinstance(fit.rule, CalibratedRule) else fit.rule


def _recenter_calibration(model: Discriminant, class_weights: FloatArray) -> None:
    """Adjust the priors of a fitted `model` so that it scores as its `build_fold_rule` does."""
    state, k = get_fitted_model(model), len(class_weights)
    shifts = get_calibration(build_fold_rule(state.fit, class_weights), k)[1] - get_calibration(state.fit.rule, k)[1]
    if shifts.any():
        model.priors = state.decision.priors * np.exp(shifts)
        set_fitted_model(model, state.fit, state.preprocessor)


def _fit_with_metadata(model: Any, X: Any, y: Array, weights: FloatArray | None, groups: IndexArray | None) -> None:
    """Fit `model`, passing weights and groups to each step, and each search's splitter, that takes them."""
    if weights is not None and not has_fit_parameter(classifier := _get_inner_classifier(model), "sample_weight"):
        if (weights % 1).any():
            raise InputError(f"{type(classifier).__name__} takes no sample_weight, and these are not frequencies.")
        rows = np.repeat(np.arange(len(y)), weights.astype(np.intp))
        X, y, weights, groups = select_table_rows(X, rows), y[rows], None, None if groups is None else groups[rows]
    if groups is not None:
        _set_group_splitters(model, len(np.unique(groups)))
    with sklearn.config_context(enable_metadata_routing=False):
        model.fit(X, y, **_route_metadata(model, {"sample_weight": weights, "groups": groups}))


def _set_group_splitters(model: Any, group_count: int) -> None:
    """Replace the fold count of each search in `model` with a splitter that keeps every group in one fold."""
    for _, step in getattr(model, "steps", ()):
        _set_group_splitters(step, group_count)
    if _is_search(model):
        if (model.cv is None or is_fold_count(model.cv)) and group_count > 1:
            model.cv = StratifiedGroupKFold(
                min(DEFAULT_SEARCH_FOLD_COUNT if model.cv is None else model.cv, group_count)
            )
        if not _is_search(model.estimator):  # A search consumes `groups`, so one directly inside it receives none.
            _set_group_splitters(model.estimator, group_count)


def _route_metadata(model: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    if hasattr(model, "steps"):
        routed = ((name, _route_metadata(step, metadata)) for name, step in model.steps)
        return {f"{name}__{key}": value for name, arguments in routed for key, value in arguments.items()}
    if _is_search(model):  # Its `fit` passes `groups` to the splitter, and every other argument to the estimator.
        arguments = _route_metadata(model.estimator, metadata)
        return arguments | {"groups": metadata["groups"] if _uses_groups(model.cv) else None}
    return {key: value for key, value in metadata.items() if value is not None and has_fit_parameter(model, key)}


def _get_inner_classifier(model: Any) -> Any:
    """Return the classifier inside any nesting of pipelines and searches."""
    final_step = get_final_step(model)
    return _get_inner_classifier(final_step.estimator) if _is_search(final_step) else final_step


def _is_search(model: Any) -> bool:
    """Return whether `model` is a hyperparameter search. scikit-learn's base class of searches is private."""
    return any(base.__name__ == "BaseSearchCV" for base in type(model).__mro__)


def _uses_groups(cv: Any) -> bool:
    """scikit-learn's splitters warn about groups that they ignore. A custom splitter always receives them."""
    if not is_splitter(cv):
        return False
    is_builtin = type(cv).__module__.startswith("sklearn.")
    return not is_builtin or bool(cv.get_metadata_routing().consumes("split", ["groups"]))
