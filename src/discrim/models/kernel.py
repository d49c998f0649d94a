"""Kernel discriminant analysis."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from discrim.core.covariance.training_row_removal import holds_sparse_rows, remove_rows
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import FoldPartition, build_partitions, is_fold_count, is_leave_one_out
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.reservoir import ReservoirSample
from discrim.core.kernel.design import compute_max_tuning_rows
from discrim.core.kernel.fold_scoring import FoldScorer
from discrim.core.kernel.tuning import search_gamma
from discrim.core.missing.fold_moments import map_fold_moments
from discrim.core.missing.imputation import estimate_imputer, impute_rows
from discrim.core.missing.moments import compute_em_moments
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, IndexArray, make_read_only
from discrim.core.runtime.errors import InputError, TooLargeError
from discrim.core.runtime.parameter_validation import (
    create_random_generator,
    validate_choice,
    validate_count,
    validate_fraction,
)
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.models.chunks import ChunkedData, ChunkSummary, ImputedChunks, compute_chunked_em_moments
from discrim.models.fold_fits import FoldFits
from discrim.models.gaussian import MAX_COMPARISON_SECONDS
from discrim.models.kernel_fit import (
    AUTO_LANDMARKS,
    ChunkedTrainingData,
    KernelFit,
    KernelHyperparameters,
    build_design,
    fit_kernel,
)
from discrim.models.selectors.held_out import correct_for_fold_selection

MAX_DEGREE = 8
# Seconds of a comparison: for each tuning row and class, each of those and second class, and each row and class.
TUNING_SECONDS, CALIBRATION_SECONDS, SCORING_SECONDS = 1.2e-5, 5e-9, 1e-6


class KernelDiscriminant(CanonicalMixin):
    """The shrunk linear rule in a kernel's feature space, for boundaries of any shape.

    Columns are standardized inside, so their units do not matter. When anything is tuned,
    calibration is a softmax regression on out-of-fold scores, which also moves the boundaries.

    Parameters
    ----------
    priors, costs, n_components, calibration, missing
        As for `LinearDiscriminant`.
    kernel : "rbf", "poly" or "linear"
        exp(-gamma |a - b|^2), (gamma a'b + 1)^degree or a'b, on the standardized columns.
    gamma : float or "cv"
    shrinkage : float, "auto" or "cv"
        How far the features' covariance moves toward a multiple of the identity.
    n_landmarks : int, None or "auto"
        How many rows span the feature space. None is all of them, which is exact.
        "auto" is exact up to 1,500 distinct rows, and takes 1,000 beyond that.
    cv : int, splitter or index pairs
        The folds that tune. Without groups, any count gives way to leave-one-out,
        which here costs less than folds do.
    random_state : int or generator, optional
        Draws the landmarks. The default is a fixed seed.
    degree : int
        Of the polynomial kernel.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        kernel: str = "rbf",
        gamma: float | str = "cv",
        shrinkage: float | str | None = "cv",
        n_landmarks: int | str | None = "auto",
        n_components: int | None = None,
        cv: Any = 5,
        random_state: Any = None,
        degree: int = 3,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.kernel = kernel
        self.gamma = gamma
        self.shrinkage = shrinkage
        self.n_landmarks = n_landmarks
        self.n_components = n_components
        self.cv = cv
        self.random_state = random_state
        self.degree = degree
        self.calibration = calibration
        self.missing = missing

    @property
    def gamma_(self) -> float:
        """The value of gamma that was used."""
        return float(self._kernel_fit.kernel_rule.feature_map.gamma)

    @property
    def n_landmarks_(self) -> int:
        """How many training rows the model holds."""
        landmarks = self._kernel_fit.kernel_rule.feature_map.landmarks
        return 0 if landmarks is None else len(landmarks)

    @property
    def means_(self) -> FloatArray:
        """The (k, p) class means of the original columns."""
        fit = self._kernel_fit
        return make_read_only(np.where(fit.class_weights[:, None] > 0, fit.get_column_statistics()[0], np.nan))

    @property
    def _kernel_fit(self) -> KernelFit:
        return cast("KernelFit", self._fitted.fit)

    def _get_product_shape(self, data: LabeledData) -> tuple[int, int]:
        count = self._get_hyperparameters().n_landmarks
        return len(data), min(len(data), AUTO_LANDMARKS if count == "auto" else count or len(data))

    def _configure_for_comparison(self, data: LabeledData) -> str | None:
        n, k = len(data), len(data.classes)
        tuning_scores = min(n, compute_max_tuning_rows(k)) * k
        seconds = tuning_scores * (TUNING_SECONDS + CALIBRATION_SECONDS * k) + SCORING_SECONDS * n * k
        if seconds > MAX_COMPARISON_SECONDS:
            raise TooLargeError(
                f"Tuning it for {k:,} classes and {n:,} rows in every fold would take about {seconds:,.0f} seconds. "
                "To fit it without a comparison, use discrim fit."
            )
        self.n_landmarks = count = 150 if len(data) <= 2000 else 300
        return f"The kernel rule uses a sample of {count} rows as its landmarks." if len(data) > count else None

    def _fit_model(self, data: LabeledData, groups: IndexArray | None) -> KernelFit:
        moments = self._compute_imputer_moments(data)
        return _attach_imputer(self._fit_kernel(data, groups), moments)

    def _fit_incomplete(self, data: LabeledData, groups: IndexArray | None) -> KernelFit:
        moments = compute_em_moments(data, by_class=False)
        return _attach_imputer(self._fit_kernel(impute_rows(data, estimate_imputer(moments)), groups), moments)

    def _fit_incomplete_chunks(self, chunks: ChunkedData, sample: ReservoirSample) -> KernelFit:
        moments = compute_chunked_em_moments(chunks, sample, by_class=False)
        return _attach_imputer(self._fit_chunks(ImputedChunks(chunks, estimate_imputer(moments)), False)[0], moments)

    def _fit_kernel(
        self, data: LabeledData, groups: IndexArray | None, all_data: ChunkedTrainingData | None = None
    ) -> KernelFit:
        settings, rng = self._get_hyperparameters(), self._create_generator()
        design = build_design(settings, data, self._build_partitions(data, groups), rng, all_data)
        search = search_gamma(design, settings.shrinkage) if settings.tunes_gamma else None
        return fit_kernel(settings, design, search, groups, rng, all_data)

    def _fit_folds(self, folds: FoldSet) -> FoldFits:
        settings, rng, data = self._get_hyperparameters(), self._create_generator(), folds.data
        if not (settings.tunes_gamma and settings.shrinkage == "cv" and settings.calibration):
            return correct_for_fold_selection(super()._fit_folds(folds), folds, self._fit_any_rows)
        moments = None if folds.is_complete else compute_em_moments(data, by_class=False)
        data = data if moments is None else impute_rows(data, estimate_imputer(moments))
        design = build_design(settings, data, self._build_partitions(data, folds.groups), rng)
        scorer = FoldScorer(folds, design, search_gamma(design, "cv"), self._build_partitions)

        def score_fold(fold: Fold, fold_moments: ClassMoments | None = None) -> FloatArray:
            training, test = fold.training, fold.test
            if fold_moments is not None:
                imputer = estimate_imputer(fold_moments)
                training, test = impute_rows(training, imputer), impute_rows(test, imputer)
            partitions = self._build_partitions(training, fold.groups)
            return scorer.score_fold(
                fold, build_design(settings, training, partitions, self._create_generator()), test.rows
            )

        def fit_all_rows() -> KernelFit:
            fit = fit_kernel(settings, design, scorer.search, folds.groups, rng)
            return _attach_imputer(fit, moments or self._compute_imputer_moments(data))

        if scorer.can_share_features:
            scores = scorer.score_with_shared_features()
        else:
            scores = folds.map_folds(score_fold) if folds.is_complete else map_fold_moments(folds, False, score_fold)
        # A fold calibrates on the rows that selected its columns, which leaves it overconfident.
        fits = FoldFits(scores, needs_calibration=folds.selects_columns, fit_all_rows=fit_all_rows)
        return correct_for_fold_selection(fits, folds, self._fit_any_rows)

    def _compute_imputer_moments(self, data: LabeledData) -> ClassMoments | None:
        return ClassMoments.from_labeled_data(data, by_class=False) if self._accepts_missing() else None

    def _build_partitions(self, data: LabeledData, groups: IndexArray | None) -> list[FoldPartition] | None:
        """Return the folds that tune, or None for leave-one-out."""
        uses_folds = groups is not None or not (is_fold_count(self.cv) or is_leave_one_out(self.cv))
        is_tuned = self._get_hyperparameters().is_tuned
        return build_partitions(self.cv, data, groups, tuning=True) if is_tuned and uses_folds else None

    def _create_generator(self) -> np.random.Generator:
        return create_random_generator(0 if self.random_state is None else self.random_state)

    def _fit_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[KernelFit, LabeledData]:
        """Choose landmarks and hyperparameters on a bounded sample, then fit in a second pass."""
        self._get_hyperparameters()  # Invalid parameters are refused before the first pass.
        summary = ChunkSummary.from_chunks(chunks, False, True)
        assert summary.reservoir is not None
        all_data = None if summary.reservoir.is_complete else ChunkedTrainingData(chunks, summary.moments)
        fit = self._fit_kernel(summary.reservoir.data, None, all_data)
        return _attach_imputer(fit, summary.moments if self._accepts_missing() else None), summary.reservoir.data

    def _get_hyperparameters(self) -> KernelHyperparameters:
        kernel = validate_choice("kernel", self.kernel, ("rbf", "poly", "polynomial", "linear"))
        gamma = float(self.gamma) if isinstance(self.gamma, Real) else self.gamma
        if not (0 < gamma < math.inf if isinstance(gamma, float) else gamma == "cv"):
            raise InputError(f"gamma must be a positive number, or 'cv', got {self.gamma!r}.")
        if (degree := validate_count("degree", self.degree)) > MAX_DEGREE:
            raise InputError(f"degree must be at most {MAX_DEGREE}, got {degree}.")
        return KernelHyperparameters(
            "poly" if kernel == "polynomial" else kernel,
            gamma,
            degree,
            validate_fraction("shrinkage", self.shrinkage, (None, "auto", "cv")),
            validate_count("n_landmarks", self.n_landmarks, (None, "auto")),
            validate_count("n_components", self.n_components, (None,)),
            self._get_calibration(),
        )


def _attach_imputer(fit: KernelFit, moments: ClassMoments | None) -> KernelFit:
    if moments is None:
        return fit
    imputer = estimate_imputer(moments)
    return replace(fit, imputer=imputer if holds_sparse_rows(imputer) else remove_rows(imputer, moments)[0])
