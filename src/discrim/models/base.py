"""The base class of the estimators: fitting, scoring and deciding."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import encode_groups
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.masks import require_unmasked
from discrim.core.data.reservoir import ReservoirSample
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.missing.imputation import estimate_imputer, impute_rows
from discrim.core.missing.moments import allow_missing_values, compute_em_moments
from discrim.core.rules import scoring
from discrim.core.rules.held_out_record import validate_coverage
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import Array, BoolArray, FloatArray, IndexArray, make_read_only
from discrim.core.runtime.backend import copy_to_device
from discrim.core.runtime.errors import DiscrimError, InputError, NonFiniteError, UnavailableError
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.parameter_validation import validate_choice
from discrim.core.runtime.threads import limit_blas_threads_for_shape
from discrim.models.chunks import ChunkedData, ImputedChunks, compute_chunked_em_moments, draw_incomplete_sample
from discrim.models.dask_input import DaskChunks, is_dask, map_blocks
from discrim.models.drift_profile import DriftProfile
from discrim.models.explanation.result import Explanation
from discrim.models.fitted_model import FitSource, FittedModel, ModelFit, evaluate_fit, predict_sets
from discrim.models.fold_fits import FoldFits, collect_fold_fits, compute_log_likelihoods
from discrim.models.inputs import (
    compute_accuracy,
    create_example_row,
    get_array_library,
    require_same_library,
    validate_prediction_features,
    validate_training_data,
)
from discrim.models.selectors.held_out import correct_for_selection
from discrim.preprocessing.compositions import remove_closure_finding
from discrim.preprocessing.preprocessor import Preprocessor
lazy from discrim.models.explanation.attribution import explain_rows

MAX_DISPLAYED_COLUMNS = 1000


class UnfittedError(DiscrimError, NotFittedError):
    """A result was requested from a model that has not been fitted."""


class Discriminant(ClassifierMixin, BaseEstimator):
    """A subclass implements `_fit_model` and, for files and Dask collections, `_fit_chunks`.

    To accept missing values, it takes the parameter `missing`, and its fit implements `get_incomplete_row_scorer`.
    It may override `_fit_incomplete` and `_fit_incomplete_chunks`.
    """

    priors: Any
    costs: Any
    calibration: bool | str
    missing: str = "error"
    _state: FittedModel
    _preprocessor: Preprocessor | None = None  # Unlike the fitted state, it survives cloning.

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn the rule from labeled rows.

        A model from `analyze` or a command, or a clone of one, repeats its preprocessing if X has its columns.

        Parameters
        ----------
        X : (n, p) array, table, sparse matrix or Dask collection
        y : (n,) labels
        sample_weight : (n,) array, optional
            Whole numbers are frequencies: 2 counts a row twice. Other weights are relative.
        groups : (n,) labels, optional
            Rows that tuning and calibration must hold out together.
        """
        preprocessor = self._preprocessor
        if preprocessor is not None and not preprocessor.accepts_training_table(X):
            preprocessor = None
        if is_dask(X):
            if groups is not None:
                raise InputError("groups must be None if X is a Dask collection. Give fixed hyperparameters.")
            chunks = DaskChunks.from_collections(X, y, sample_weight).preprocess(preprocessor)
            return self._set_fitted_model(self._fit_any_chunks(chunks, False)[0].run_diagnostics(), preprocessor)
        rows = X if preprocessor is None else preprocessor.transform_table(X, for_training=True)
        data = validate_training_data(rows, y, sample_weight, self._uses_only_moments())
        if preprocessor is not None:
            preprocessor, data = preprocessor.refit(data)
        with limit_blas_threads_for_shape(self._get_product_shape(data)):
            fit = self._fit_any_rows(data, group_codes := encode_groups(groups, len(data))).run_diagnostics()
            calibration = getattr(self, "calibration", False)
            fit = correct_for_selection(fit, X, data, group_codes, self._fit_any_rows, calibration)
        return self._set_fitted_model(fit, preprocessor, array_library=get_array_library(data.rows))

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's class of least expected cost. A tie goes to the first class."""
        return self._apply(X, "predict", _predict_classes)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return (n, k) posterior probabilities. Priors act on them, and costs do not."""
        return self._apply(X, "predict_proba", _bind_priors(scoring.compute_probabilities))

    def predict_log_proba(self, X: ArrayLike) -> FloatArray:
        """Return (n, k) log posteriors, exact even where a probability would underflow."""
        return self._apply(X, "predict_log_proba", _bind_priors(scoring.compute_log_probabilities))

    def predict_sets(self, X: ArrayLike, coverage: float = 0.9) -> BoolArray:
        """Return the (n, k) mask of the classes that cannot be ruled out.

        Within every class, a new row's set holds that class with probability `coverage`. A set can be empty.
        Priors and costs do not act on it.
        """
        coverage = validate_coverage(coverage)
        return self._apply(X, "predict_sets", lambda state, rows: predict_sets(state.fit, rows, coverage))

    def explain(self, X: ArrayLike) -> Explanation:
        """Return each input column's contribution to the log odds of a row's predicted class over the runner-up."""
        if is_dask(X):
            raise InputError("explain does not accept a Dask collection as X. Compute the rows to explain first.")
        return explain_rows(self._fitted, self._read_features(X))

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return the log odds of the second of two classes, or else (n, k) scores."""
        return self._apply(X, "decision_function", _bind_priors(scoring.compute_decision_values))

    def discriminant_scores(self, X: ArrayLike) -> FloatArray:
        """Return (n, k) scores as textbooks define them, with the log prior included."""
        return self._apply(X, "discriminant_scores", _compute_textbook_scores)

    def mahalanobis(self, X: ArrayLike) -> FloatArray:
        """Return (n, k) squared Mahalanobis distances from the class means."""
        return self._apply(X, "mahalanobis", _compute_distances)

    def typicality(self, X: ArrayLike) -> FloatArray:
        """Return (n, k) probabilities that a new member of each class lies at least this far out."""
        return self._apply(X, "typicality", lambda state, rows: state.fit.compute_typicality(rows))

    def ties(self, X: ArrayLike) -> BoolArray:
        """Return the (n,) mask of the rows where two decisions are equally good."""
        return self._apply(X, "ties", lambda state, rows: scoring.find_ties(state.decision_rule, rows, state.decision))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the fraction of the rows that `predict` gets right."""
        if is_dask(X):
            return DaskChunks.from_collections(X, y, sample_weight).compute_accuracy(self.predict)
        require_unmasked(y, "y")
        require_unmasked(sample_weight, "sample_weight")
        return compute_accuracy(self.predict(X), self.classes_, y, sample_weight)

    def with_decision(self, priors: Any = None, costs: Any = None) -> Self:
        """Return a copy with other priors or costs, without refitting. Whichever is not given is kept."""
        state, other = self._fitted, copy.copy(self)
        if "_sklearn_output_config" in vars(self):  # `set_output` modifies it in place.
            other._sklearn_output_config = dict(self._sklearn_output_config)
        other.priors = state.priors if priors is None else priors
        other.costs = state.costs if costs is None else costs
        other.missing = "fill" if state.accepts_missing else "error"
        return other._set_fitted_model(state.source, state.preprocessor, state.drift_profile, state.array_library)

    @property
    def classes_(self) -> Array:
        """The sorted labels. Every per-class axis follows them."""
        return make_read_only(self._fitted.source.classes)

    @property
    def priors_(self) -> FloatArray:
        """The (k,) priors in use, which sum to 1."""
        return make_read_only(self._fitted.decision.priors)

    @property
    def costs_(self) -> FloatArray:
        """The (k, k) costs, by [true][predicted]."""
        return make_read_only(self._fitted.decision.costs)

    @property
    def shrinkage_(self) -> float:
        """The shrinkage that was used, and 0 for the classical rule."""
        return float(self._fitted.fit.shrinkage)

    @property
    def tuning_(self) -> TuningCurve | None:
        """The loss at each setting that was tried, or None if nothing was tuned."""
        return self._fitted.fit.tuning

    @property
    def findings_(self) -> list[Finding]:
        """What the fit noticed about the data."""
        fit, preprocessor = self._fitted.fit, self._fitted.preprocessor
        if preprocessor is None:
            return list(fit.findings)
        return remove_closure_finding(fit.findings, preprocessor, fit.get_uncalibrated_rule())

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model takes."""
        state = self._fitted
        return len(state.preprocessor.columns) if state.preprocessor else state.source.n_features

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if the model was fitted on a table."""
        state = self._fitted
        names = state.preprocessor.input_names if state.preprocessor else state.source.feature_names
        if names is None:
            raise UnavailableError("feature_names_in_ is unavailable: the model was fitted on columns without names.")
        return make_read_only(np.array(names))

    @property
    def encoding_(self) -> Preprocessor | None:
        """How a table's columns become the rule's, for a model made by `analyze` or a command."""
        return self._fitted.preprocessor

    def __dir__(self) -> list[str]:
        """List attributes, except those that a notebook should not compute just to display them."""
        state, names = vars(self).get("_state"), list(super().__dir__())
        if state is not None and "decision" not in vars(state):  # A stream whose parameters are not yet estimated.
            return [name for name in names if name.startswith("_") or not name.endswith("_")]
        if state is not None and state.source.n_features > MAX_DISPLAYED_COLUMNS:
            return [name for name in names if name != "covariance_"]
        return names

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_clone__(self) -> Any:
        clone = super().__sklearn_clone__()
        if self._preprocessor is not None:
            clone._preprocessor = self._preprocessor
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = True
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags

    @property
    def _fitted(self) -> FittedModel:
        try:
            return self._state
        except AttributeError:
            raise UnfittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.") from None

    def _fit_model(self, data: LabeledData, groups: IndexArray | None) -> ModelFit:
        """Return a fit of preprocessed `data`, without warnings and without changing the estimator."""
        raise NotImplementedError

    def _fit_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[ModelFit, LabeledData | None]:
        """Do the same for chunks. Also return a bounded sample of the rows, if one was drawn."""
        raise InputError(f"{type(self).__name__} cannot be fitted in chunks. Load the rows into memory.")

    def _fit_incomplete(self, data: LabeledData, groups: IndexArray | None) -> ModelFit:
        """Return a fit of dense rows with NaN. The default fits to conditional means under the EM estimate."""
        return self._fit_model(impute_rows(data, estimate_imputer(compute_em_moments(data, by_class=False))), groups)

    def _fit_incomplete_chunks(self, chunks: ChunkedData, sample: ReservoirSample) -> ModelFit:
        """Do the same for chunks with more rows than their `sample`."""
        imputer = estimate_imputer(compute_chunked_em_moments(chunks, sample, by_class=False))
        return self._fit_chunks(ImputedChunks(chunks, imputer), False)[0]

    def _fit_any_rows(self, data: LabeledData, groups: IndexArray | None) -> ModelFit:
        """NaN is detected by the failure of the ordinary fit, so that complete rows are not scanned for it."""
        if not self._accepts_missing():
            return self._fit_model(data, groups)
        with suppress(NonFiniteError):
            return self._fit_model(data, groups)
        return self._fit_incomplete(allow_missing_values(data), groups)

    def _fit_any_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[ModelFit, LabeledData | None]:
        if not self._accepts_missing():
            return self._fit_chunks(chunks, with_reservoir)
        with suppress(NonFiniteError):
            return self._fit_chunks(chunks, with_reservoir)
        sample = draw_incomplete_sample(chunks)
        if sample.is_complete:
            return self._fit_incomplete(sample.data, None), sample.data
        return self._fit_incomplete_chunks(chunks, sample), sample.data

    def _fit_folds(self, folds: FoldSet) -> FoldFits:
        """Score every fold's test rows. The default refits and retunes in each, which an override can avoid."""

        def score_fold(fold: Fold) -> tuple[FloatArray, bool]:
            fit = self._fit_any_rows(fold.training, fold.groups)
            return compute_log_likelihoods(fit, fold.test.rows), fit.is_calibrated

        return collect_fold_fits(folds.map_folds(score_fold))

    def _accepts_missing(self) -> bool:
        return bool(validate_choice("missing", self.missing, ("error", "fill")) == "fill")

    def _get_calibration(self) -> bool | str:
        return (
            "auto"
            if validate_choice("calibration", self.calibration, ("auto", True, False)) == "auto"
            else bool(self.calibration)
        )

    def _uses_only_moments(self) -> bool:
        return False

    def _get_product_shape(self, data: LabeledData) -> tuple[int, int]:
        """Return the shape of the matrix whose Gram product dominates the fit on the host."""
        n, p = data.rows.shape
        return (len(data.classes) + p if data.rows.is_on_device and self._uses_only_moments() else n), p

    def _configure_for_comparison(self, data: LabeledData) -> str | None:
        """Set hyperparameters that are cheap enough to cross-validate on `data`, and describe any shortcut."""
        return None

    def _drop_unused_columns(self) -> IndexArray | None:
        """Stop reading the features that the fit ignores. Return the indices of the others, or None for no change."""
        return None

    def _set_fitted_model(
        self,
        source: FitSource,
        preprocessor: Preprocessor | None = None,
        drift_profile: DriftProfile | None = None,
        array_library: str | None = None,
        validate: bool = True,
    ) -> Self:
        # Copied, so that changing a parameter later cannot change a fitted model.
        priors, costs = (value if value is None else copy.deepcopy(value) for value in (self.priors, self.costs))
        state = FittedModel(source, priors, costs, preprocessor, drift_profile, array_library, self._accepts_missing())
        if validate:
            _ = state.decision  # Raises if the priors or costs do not match the classes.
        self._state, self._preprocessor = state, preprocessor
        return self

    def _read_features(self, X: Any) -> FeatureMatrix:
        state = self._fitted
        if state.preprocessor is not None:
            X = state.preprocessor.transform_table(X)
        return validate_prediction_features(self, X, state.source.n_features, state.source.feature_names)

    def _apply(self, X: Any, method_name: str, function: Callable[[FittedModel, FeatureMatrix], Any]) -> Array:
        """Apply `function` to the rows of X. For a Dask collection the result is lazy."""
        state = self._fitted
        if type(X) is not np.ndarray and is_dask(X):
            snapshot = copy.copy(self)
            if state.preprocessor is None and X.ndim == 2:  # Check the columns now, not when the result is computed.
                self._read_features(create_example_row(X))
            example = function(state, as_feature_matrix(state.fit.get_uncalibrated_rule().center[None]))
            return map_blocks(X, lambda block: _evaluate(function, state, snapshot._read_features(block)), example)  # type: ignore[no-any-return]
        rows = self._read_features(X)
        if state.array_library is not None:
            require_same_library(state.array_library, rows, f"{type(self).__name__}.{method_name}()")
        result: Array = rows.convert_result(_evaluate(function, state, rows))
        return result


def _evaluate(function: Callable[[FittedModel, FeatureMatrix], Any], state: FittedModel, rows: FeatureMatrix) -> Any:
    if not state.accepts_missing:
        return function(state, rows)

    def evaluate_view(fit: ModelFit, view: FeatureMatrix) -> Any:
        return function(state if view is rows else replace(state, source=fit), view)

    return evaluate_fit(state.fit, rows, evaluate_view)


def _bind_priors(function: Callable[[Rule, FeatureMatrix, FloatArray], Any]) -> Callable[..., Any]:
    return lambda state, rows: function(state.fit.rule, rows, state.decision.log_priors)


def _predict_classes(state: FittedModel, rows: FeatureMatrix) -> Any:
    return scoring.predict_classes(state.decision_rule, rows, state.decision, state.fit.classes)


def _compute_textbook_scores(state: FittedModel, rows: FeatureMatrix) -> Any:
    scores = scoring.map_rows(rule := state.fit.get_uncalibrated_rule(), rows, rule.compute_textbook_scores)
    scores += copy_to_device(scores, state.decision.log_priors)
    return scores


def _compute_distances(state: FittedModel, rows: FeatureMatrix) -> Any:
    offsets = np.where(state.fit.class_weights > 0, 0, np.inf)[:, None]  # A class without rows is infinitely far.
    rule = state.fit.get_uncalibrated_rule()
    return scoring.map_distances(rule, rows, lambda distances: distances + copy_to_device(distances, offsets))
