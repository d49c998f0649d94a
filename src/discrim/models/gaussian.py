"""The base class of the models that depend on the rows only through their class moments."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from discrim.core.covariance.estimability import require_estimable
from discrim.core.covariance.known_parameters import factorize_known_covariance, validate_covariances, validate_means
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.covariance.work_estimate import ProblemSize
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import build_partitions
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import encode_labels, find_class_indices
from discrim.core.data.reservoir import ReservoirSample
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.missing.fold_moments import map_fold_moments
from discrim.core.missing.held_out import IncompleteRows
from discrim.core.missing.moments import allow_missing_values, compute_em_moments
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.boundary import Boundary, compute_log_odds_terms
from discrim.core.rules.calibration import get_calibration
from discrim.core.rules.gaussian_error import compute_gaussian_error
from discrim.core.rules.held_out_source import HeldOutSource, TrainingRows
from discrim.core.runtime.arrays import FloatArray, IndexArray, make_read_only
from discrim.core.runtime.errors import InputError, NonFiniteError, TooLargeError, UnavailableError
from discrim.core.runtime.threads import limit_blas_threads_for_shape
from discrim.core.tuning.search import estimate_tuning_seconds, tune_covariance
from discrim.models.base import Discriminant
from discrim.models.chunks import ChunkedData, ChunkSummary, compute_chunked_em_moments
from discrim.models.fold_fits import FoldFits, build_fold_record, collect_fold_fits, compute_log_likelihoods
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.inputs import validate_training_data
from discrim.models.moment_stream import MomentStream

COMPARISON_FOLD_COUNT, MAX_COMPARISON_SECONDS = 10, 8.0
MIN_SHARED_TUNING_UNITS, NESTED_FOLD_COUNT, MAX_NESTED_TUNING_SECONDS = 300, 5, 1.5


class untuned_only:
    """Hides a method while a hyperparameter is "cv", so that `hasattr` tells scikit-learn that it is unavailable."""

    def __init__(self, method: Any) -> None:
        self.method = method

    def __get__(self, model: Any, owner: type) -> Any:
        for name in ("pooling", "shrinkage"):
            if isinstance(value := getattr(model, name, None), str) and value == "cv":
                raise UnavailableError(
                    f"{self.method.__name__} keeps no rows to tune on, so {name} cannot be 'cv'. "
                    "Give numbers, or shrinkage='auto'."
                )
        return self.method.__get__(model, owner)


class GaussianDiscriminant(Discriminant):
    """A subclass implements `_get_hyperparameters`."""

    cv: Any

    @untuned_only
    def fit_moments(self, moments: ClassMoments) -> Self:
        """Learn the rule from moments alone."""
        if not isinstance(moments, ClassMoments):
            raise InputError(f"moments must be a ClassMoments, got {type(moments).__name__}.")
        return self._set_fitted_model(GaussianFit.from_moments(self._get_hyperparameters(), moments).run_diagnostics())

    @untuned_only
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a chunk of rows. The parameters are estimated when a result is first requested.

        `classes` is optional. Once given, a label outside it is an error.
        """
        hyperparameters, stream = self._get_hyperparameters(), self._get_stream()
        rows = X if stream is None else replace(self._read_features(X), names=stream.feature_names)
        data = validate_training_data(rows, y, sample_weight, keep_labels_on_device=True)
        try:
            with limit_blas_threads_for_shape(data.rows.shape):
                chunk = ClassMoments.from_labeled_data(data, hyperparameters.needs_class_scatters)
        except NonFiniteError as error:
            if not self._accepts_missing():
                raise
            allow_missing_values(data)  # Infinity has its own message.
            reason = "partial_fit refuses NaN even with missing='fill', because EM needs several passes: use fit."
            raise NonFiniteError(f"{error} {reason}") from None
        if stream is None:
            stream, preprocessor = MomentStream.from_moments(hyperparameters, chunk, TrainingRows(data)), None
        else:
            stream = replace(stream.add_chunk(chunk, data), hyperparameters=hyperparameters)
            stream.require_class_scatters()
            preprocessor = self._preprocessor
        if classes is not None:
            all_classes = encode_labels(classes, "classes")[0]
            find_class_indices(stream.classes, all_classes, "the labels seen")
            stream = replace(stream, classes=all_classes, has_fixed_classes=True)
        return self._set_fitted_model(stream, preprocessor, validate=False)

    def boundary(self, a: Any, b: Any) -> Boundary:
        """Return the log odds of class `a` over class `b`, priors included, as a polynomial."""
        fit, log_priors = self._gaussian_fit, self._fitted.decision.log_priors
        first, second = find_class_indices([a, b], fit.classes, "boundary").tolist()
        quadratic, linear, constant = compute_log_odds_terms(fit.get_uncalibrated_rule(), first, second)
        scale, offsets = get_calibration(fit.rule, len(log_priors))
        constant = scale * constant + float((log_priors + offsets)[first]) - float((log_priors + offsets)[second])
        quadratic, linear = quadratic * scale if any(quadratic.strides) else quadratic, linear * scale
        return Boundary(a, b, quadratic, linear, constant, fit.feature_names)

    def gaussian_error(self) -> float:
        """Return the error rate if the fitted Gaussians were true. It is optimistic."""
        return compute_gaussian_error(self._gaussian_fit.get_uncalibrated_rule(), self._fitted.decision)

    @property
    def means_(self) -> FloatArray:
        """The (k, p) class means."""
        parameters = self._gaussian_fit.parameters
        return make_read_only(np.where(parameters.class_weights[:, None] > 0, parameters.means, np.nan))

    @property
    def covariance_(self) -> FloatArray:
        """The (k, p, p) covariances that the rule uses, computed on access."""
        matrices = np.array([covariance.to_matrix() for covariance in self._gaussian_fit.parameters.covariances])
        return np.broadcast_to(matrices, (len(self.classes_), *matrices.shape[1:]))

    @property
    def moments_(self) -> ClassMoments:
        """The moments that the parameters were estimated from."""
        if (moments := cast("GaussianFit | MomentStream", self._fitted.source).moments) is None:
            raise UnavailableError("moments_ is unavailable: a model made from parameters has no moments.")
        return moments

    @property
    def _gaussian_fit(self) -> GaussianFit:
        return cast("GaussianFit", self._fitted.fit)

    def _get_hyperparameters(self) -> GaussianHyperparameters:
        raise NotImplementedError

    def _uses_only_moments(self) -> bool:
        return not self._get_hyperparameters().is_tuned

    def _fit_model(self, data: LabeledData, groups: IndexArray | None) -> GaussianFit:
        hyperparameters = self._get_hyperparameters()
        moments = ClassMoments.from_labeled_data(data, hyperparameters.needs_class_scatters)
        return self._tune_and_fit(hyperparameters, moments, data, groups, TrainingRows(data, groups))

    def _fit_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[GaussianFit, LabeledData | None]:
        """Fit to all the chunks. Tuning uses a bounded sample."""
        hyperparameters = self._get_hyperparameters()
        with_reservoir |= hyperparameters.is_tuned
        summary = ChunkSummary.from_chunks(chunks, hyperparameters.needs_class_scatters, with_reservoir)
        data = None if summary.reservoir is None else summary.reservoir.data
        return self._tune_and_fit(hyperparameters, summary.moments, data, None, summary.held_out_sample), data

    def _fit_incomplete(self, data: LabeledData, groups: IndexArray | None) -> GaussianFit:
        moments = compute_em_moments(data, self._get_hyperparameters().needs_class_scatters)
        return self._fit_em_moments(moments, data, groups)

    def _fit_incomplete_chunks(self, chunks: ChunkedData, sample: ReservoirSample) -> GaussianFit:
        moments = compute_chunked_em_moments(chunks, sample, self._get_hyperparameters().needs_class_scatters)
        return self._fit_em_moments(moments, sample.data, None)

    def _fit_em_moments(self, moments: ClassMoments, data: LabeledData, groups: IndexArray | None) -> GaussianFit:
        settings, rows, curve = self._get_hyperparameters(), IncompleteRows.from_data(data, moments, groups), None
        if settings.is_tuned:
            require_estimable(moments)
            partitions = build_partitions(self.cv, data, groups, tuning=True)
            tuning_rows = IncompleteRows(data.select_rows(np.arange(len(data))), moments.by_class, groups, partitions)
            settings = _apply_tuning(settings, curve := tune_covariance(data, tuning_rows, settings)[0])
            rows = tuning_rows if rows.needs_refit else rows
        return replace(GaussianFit.from_moments(settings, moments), tuning=curve, incomplete_rows=rows)

    def _tune_and_fit(
        self,
        settings: GaussianHyperparameters,
        moments: ClassMoments,
        data: LabeledData | None,
        groups: IndexArray | None,
        source: HeldOutSource,
    ) -> GaussianFit:
        if not settings.is_tuned:
            return GaussianFit.from_moments(settings, moments, source)
        require_estimable(moments)
        assert data is not None
        curve = tune_covariance(data, build_partitions(self.cv, data, groups, tuning=True), settings)[0]
        return replace(GaussianFit.from_moments(_apply_tuning(settings, curve), moments, source), tuning=curve)

    def _fit_folds(self, folds: FoldSet) -> FoldFits:
        settings, data, curve, fold_curves = self._get_hyperparameters(), folds.data, None, list[TuningCurve]()
        if settings.is_tuned and _should_tune_in_each_fold(folds):
            return super()._fit_folds(folds)
        if settings.is_tuned:
            curve, fold_curves = tune_covariance(data, folds, settings)
        curves_by_fold = dict(zip(folds.folds, fold_curves, strict=False))

        def score_fold(fold: Fold, moments: ClassMoments) -> tuple[FloatArray, bool]:
            fit = GaussianFit.from_moments(_apply_tuning(settings, curves_by_fold.get(fold)), moments)
            return compute_log_likelihoods(fit, fold.test.rows), fit.is_calibrated

        def fit_all_rows() -> GaussianFit:
            moments = compute_em_moments(data, settings.needs_class_scatters)
            fit = replace(GaussianFit.from_moments(_apply_tuning(settings, curve), moments), tuning=curve)
            if not folds.is_complete:
                return replace(fit, incomplete_rows=IncompleteRows.from_data(data, moments, folds.groups))
            if folds.groups is not None or folds.selects_columns:  # Leaving out single rows would be optimistic.
                fit = replace(fit, measured_record=build_fold_record(folds, fits.log_likelihoods, fit.is_calibrated))
            return replace(fit, held_out_source=TrainingRows(data, folds.groups, is_owned=True))

        fits = collect_fold_fits(map_fold_moments(folds, settings.needs_class_scatters, score_fold))
        return replace(fits, fit_all_rows=fit_all_rows)

    def _configure_for_comparison(self, data: LabeledData) -> str | None:
        """Refuse class covariances that would take too long. The linear rule's limit is that of the whole analysis."""
        seconds = ProblemSize.from_data(data).estimate_validation_seconds(COMPARISON_FOLD_COUNT, by_class=True)
        if self._get_hyperparameters().needs_class_scatters and seconds > MAX_COMPARISON_SECONDS:
            raise TooLargeError(
                f"Cross-validating {len(data.classes):,} covariances of {data.rows.shape[1]:,} columns would take "
                f"about {seconds:,.0f} seconds. To fit it without a comparison, use discrim fit."
            )
        return None

    def _get_stream(self) -> MomentStream | None:
        source = self._state.source if self.__sklearn_is_fitted__() else None
        if isinstance(source, GaussianFit) and source.moments is not None:
            return MomentStream.from_moments(source.hyperparameters, source.moments, source.held_out_source)
        return source if isinstance(source, MomentStream) else None

    @classmethod
    def _from_known_parameters(cls, means: Any, covariances: Any, classes: Any, priors: Any) -> Self:
        """Build a model from parameters that are in the order of `classes`."""
        means = validate_means(means)
        k, p = means.shape
        labels, codes = encode_labels(np.arange(k) if classes is None else classes, "classes")
        if not len(labels) == len(codes) == k:
            raise InputError(f"classes must be {k} different labels, one for each mean, got {classes!r}.")
        order = codes.argsort()
        if isinstance(priors, list | tuple | np.ndarray) and len(priors) == k:
            priors = [priors[index] for index in order]
        model, matrices = cls(priors=priors), validate_covariances(covariances, k, p)
        if (hyperparameters := model._get_hyperparameters()).needs_class_scatters:
            matrices = matrices[order % len(matrices)]
        elif len(matrices) > 1:
            raise InputError(f"The linear rule takes one covariance, which all classes share, got {len(matrices)}.")
        factorized = tuple(map(factorize_known_covariance, matrices))
        parameters = GaussianParameters(means[order], np.ones(k), factorized, pooling=hyperparameters.pooling)
        return model._set_fitted_model(GaussianFit(hyperparameters, parameters, labels))


def _should_tune_in_each_fold(folds: FoldSet) -> bool:
    """Sharing the tuning is slightly optimistic with few rows or groups, so it is avoided wherever that is cheap."""
    unit_count = len(folds.data) if folds.groups is None else len(np.unique(folds.groups))
    seconds = len(folds.folds) * estimate_tuning_seconds(ProblemSize.from_data(folds.data), NESTED_FOLD_COUNT)
    return unit_count < MIN_SHARED_TUNING_UNITS and seconds <= MAX_NESTED_TUNING_SECONDS


def _apply_tuning(settings: GaussianHyperparameters, curve: TuningCurve | None) -> GaussianHyperparameters:
    return settings if curve is None else replace(settings, calibration=bool(settings.calibration), **curve.best)
