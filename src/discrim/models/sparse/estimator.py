"""Sparse discriminant analysis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self, cast

import narwhals as nw
import numpy as np
from scipy import sparse

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import FeatureMatrix, SparseMatrix
from discrim.core.data.fold_set import FoldSet
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.reservoir import ReservoirSample, merge_reservoirs
from discrim.core.rules.calibration import get_calibration
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, make_read_only
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.parameter_validation import validate_count
from discrim.core.sparse.nested import MIN_NESTED_FOLDS
from discrim.core.sparse.rule import ColumnSubsetRule
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.models.chunks import ChunkedData, ChunkSummary, compute_chunked_em_moments
from discrim.models.drift_profile import DriftProfile
from discrim.models.fitted_model import FitSource
from discrim.models.fold_fits import FoldFits
from discrim.models.registry import RecordSchema
from discrim.models.selectors.held_out import correct_for_fold_selection
from discrim.models.sparse.fit import SparseFit
from discrim.models.sparse.training import SparseTrainer, exclude_rows
from discrim.preprocessing.encoding import ColumnEncoding
from discrim.preprocessing.preprocessor import Preprocessor

RECORD_SCHEMAS = (
    RecordSchema(
        "sparse_fit",
        SparseFit,
        "rule=subset_rule subset_fit feature_names penalty tuning selection_frequency "
        "is_projection owns_preprocessor_selection",
    ),
    RecordSchema("column_subset_rule", ColumnSubsetRule, "rule columns n_features"),
)


class SparseDiscriminant(CanonicalMixin):
    """A linear rule on the few columns that a group lasso selects for all classes together.

    Parameters
    ----------
    priors, costs, calibration, missing
        As for `LinearDiscriminant`.
    penalty : float or "cv"
        The weight of the group-lasso penalty, on standardized columns. A larger one selects fewer columns,
        and one near 1 selects only the best.
    max_features : int, optional
        The most columns to select. A tuned penalty also stops at half the number of distinct rows and,
        by default, at 500 columns.
    cv : int, splitter or index pairs
        The folds that repeat the selection, for tuning, calibration, typicality and prediction sets.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        penalty: float | str = "cv",
        max_features: int | None = None,
        cv: Any = 5,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.penalty = penalty
        self.max_features = max_features
        self.cv = cv
        self.calibration = calibration
        self.missing = missing

    @property
    def selected_(self) -> Array:
        """The selected columns in input order: names if the model was fitted on a table, and otherwise indices."""
        columns, names = self._sparse_fit.subset_rule.columns, self._sparse_fit.feature_names
        return make_read_only(columns.copy() if names is None else names[columns])

    @property
    def selection_frequency_(self) -> dict[Any, float]:
        """For each column that this fit or a tuning fold selected, the fraction of the folds that did."""
        return dict(self._sparse_fit.selection_frequency)

    @property
    def penalty_(self) -> float:
        """The penalty that was used."""
        return self._sparse_fit.penalty

    @property
    def means_(self) -> FloatArray:
        """The class means of the selected columns, with a column for each entry of `selected_`."""
        fit = self._sparse_fit
        return make_read_only(np.where(fit.class_weights[:, None] > 0, fit.subset_rule.rule.means, np.nan))

    @property
    def coef_(self) -> FloatArray:
        """Coefficients of `decision_function`, (1, p) for two classes or else (k, p), and 0 outside the selection."""
        return make_read_only(self._compute_affine_terms()[0])

    @property
    def intercept_(self) -> FloatArray:
        """The constants that go with `coef_`, log priors included."""
        return make_read_only(self._compute_affine_terms()[1])

    @property
    def _sparse_fit(self) -> SparseFit:
        return cast("SparseFit", self._fitted.fit)

    def _compute_affine_terms(self) -> tuple[FloatArray, FloatArray]:
        rule, log_priors = self._sparse_fit.subset_rule, self._fitted.decision.log_priors
        coef, intercept = rule.rule.coefficients
        scale, offsets = get_calibration(self._sparse_fit.rule, len(log_priors))
        coef, intercept = coef * scale, intercept * scale + offsets + log_priors
        if len(coef) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        return rule.expand_columns(coef), intercept - coef @ rule.rule.center

    def _read_features(self, X: Any) -> FeatureMatrix:
        """Return rows in which only the selected columns have values. A table needs only those columns.

        An array without column names is validated in full, unless the model accepts missing values.
        """
        fit, preprocessor = self._sparse_fit, self._fitted.preprocessor
        columns, names = fit.subset_rule.columns, fit.feature_names
        if len(columns) == fit.n_features:
            return super()._read_features(X)
        if preprocessor is not None and not isinstance(X, FeatureMatrix):
            selected = fit.narrow_preprocessor(preprocessor).transform_table(X)
        elif names is not None and _is_subset_table(X, names, names[columns].tolist()):
            selected = as_feature_matrix(nw.from_native(X, eager_only=True).select(names[columns].tolist()).to_native())
        elif (rows := super()._read_features(X)).is_on_device:
            return rows
        else:
            if rows.names is None and not isinstance(X, FeatureMatrix) and not self._fitted.accepts_missing:
                rows.require_finite()
            selected = rows.select_columns(columns)
        n = len(selected)
        components = selected.read_dense().ravel(), np.tile(columns, n), np.arange(n + 1) * len(columns)
        return SparseMatrix(sparse.csr_array(components, (n, fit.n_features)), names)

    def _drop_unused_columns(self) -> IndexArray | None:
        state, fit = self._fitted, self._sparse_fit
        if fit.feature_names is None or state.drift_profile is not None:
            return None
        preprocessor = state.preprocessor or Preprocessor(tuple(map(ColumnEncoding, fit.feature_names)))
        self._set_fitted_model(*fit.drop_unused_columns(preprocessor))
        return fit.subset_rule.columns

    def _set_fitted_model(
        self,
        source: FitSource,
        preprocessor: Preprocessor | None = None,
        drift_profile: DriftProfile | None = None,
        array_library: str | None = None,
        validate: bool = True,
    ) -> Self:
        super()._set_fitted_model(source, preprocessor, drift_profile, array_library, validate)
        if preprocessor is not None and self._sparse_fit.owns_preprocessor_selection:
            self._preprocessor = replace(preprocessor, selected=None)  # A refit selects from all columns again.
        return self

    def _fit_model(self, data: LabeledData, groups: IndexArray | None) -> SparseFit:
        trainer = self._create_trainer()
        data.rows.require_finite()
        return trainer.fit_rows(data, groups)

    def _fit_incomplete(self, data: LabeledData, groups: IndexArray | None) -> SparseFit:
        return self._create_trainer().fit_rows(data, groups)

    def _fit_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[SparseFit, LabeledData]:
        """Select columns on a bounded sample, then accumulate their moments over all rows in a second pass."""
        trainer, reservoir = self._create_trainer(), chunks.reduce(_sample_chunk, merge_reservoirs)
        data = reservoir.data
        if reservoir.is_complete:
            return trainer.fit_rows(data, None), data
        selection = trainer.search_penalties(data, np.arange(len(data)), None)[1].select_columns()
        summary = ChunkSummary.from_chunks(_SubsetChunks(chunks, selection.columns), False, False)
        held_out = exclude_rows(summary.held_out_sample, data.select_columns(selection.columns))
        fit = trainer.fit_linear_rule(summary.moments, held_out)
        return SparseFit.from_selection(data.rows, selection, fit, False), data

    def _fit_incomplete_chunks(self, chunks: ChunkedData, sample: ReservoirSample) -> SparseFit:
        trainer, data = self._create_trainer(), sample.data
        selection_sample, search = trainer.search_penalties(data, np.arange(len(data)), None)
        selection = search.select_columns()
        subset_sample = replace(sample, data=data.select_columns(selection.columns))
        moments = compute_chunked_em_moments(_SubsetChunks(chunks, selection.columns), subset_sample, by_class=False)
        return trainer.fit_with_fold_scores(moments, selection_sample, selection, is_projection=False)

    def _fit_folds(self, folds: FoldSet) -> FoldFits:
        trainer = self._create_trainer()
        if trainer.penalty is not None or folds.selects_columns or len(folds.folds) < MIN_NESTED_FOLDS:
            return correct_for_fold_selection(super()._fit_folds(folds), folds, self._fit_any_rows)
        return trainer.fit_folds(folds)

    def _configure_for_comparison(self, data: LabeledData) -> str | None:
        self.max_features, notes = self._create_trainer().limit_comparison(data)
        return " ".join(notes) or None

    def _get_penalty(self) -> float | None:
        """Return the fixed penalty, or None if it is tuned."""
        if isinstance(penalty := self.penalty, str) and penalty == "cv":
            return None
        if isinstance(penalty, bool) or not (isinstance(penalty, Real) and 0 < float(penalty) < np.inf):
            raise InputError(f"penalty must be a positive number, or 'cv', got {penalty!r}.")
        return float(penalty)

    def _create_trainer(self) -> SparseTrainer:
        max_features = validate_count("max_features", self.max_features, (None,))
        penalty, calibration = self._get_penalty(), self._get_calibration()
        calibrates = penalty is None if calibration == "auto" else bool(calibration)
        return SparseTrainer(penalty, max_features, self.cv, calibrates)


@dataclass(frozen=True, slots=True, eq=False)
class _SubsetChunks:
    chunks: ChunkedData
    columns: IndexArray

    def reduce[T](self, summarize: Callable[[LabeledData, int], T], merge: Callable[[Sequence[T]], T], /) -> T:
        return self.chunks.reduce(partial(_summarize_columns, summarize, self.columns), merge)


def _summarize_columns[T](
    summarize: Callable[[LabeledData, int], T], columns: IndexArray, chunk: LabeledData, index: int
) -> T:
    return summarize(chunk.select_columns(columns), index)


def _sample_chunk(chunk: LabeledData, chunk_index: int) -> ReservoirSample:
    chunk.rows.require_finite()
    return ReservoirSample.from_chunk(chunk, chunk_index)


def _is_subset_table(X: Any, names: Array, selected_names: list[str]) -> bool:
    """Return whether X is a table with the selected columns, but not exactly the training columns `names`."""
    table_names = list(getattr(X, "column_names", getattr(X, "columns", ())))
    return set(selected_names) <= set(table_names) and table_names != names.tolist()
