"""The choice of the penalty, by running the paths of all folds in step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.linalg.whitening import DenseWhitener
from discrim.core.rules.calibration import compute_log_proportions
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.sparse.design import DesignMatrix
from discrim.core.sparse.path import GroupLassoPath, PathSolver, Solution
from discrim.core.sparse.projection import ProjectionRules, build_projection_whitener

PENALTY_RATIO, PENALTY_COUNT = 0.8, 24
PENALTIES_PER_STEP, SMALL_PENALTIES_PER_STEP = 3, 12
MAX_UNSCREENED_COLUMNS, MAX_SMALL_COEFFICIENTS = 100, 300
MAX_PENALTIES_WITHOUT_IMPROVEMENT = 6
LOSS_TOLERANCE = 1e-9
INVERSE_TEMPERATURES = np.array([1, 1 / 2, 1 / 4, 1 / 8])


class WeightedFold(NamedTuple):
    """The observations of each distinct row that are in the training set, and in the test set."""

    training_counts: FloatArray
    test_counts: FloatArray

    @classmethod
    def from_counts(
        cls, codes: IndexArray, training_counts: FloatArray, test_counts: FloatArray
    ) -> WeightedFold | None:
        """Omit the test rows of classes without training rows. Return None if the fold cannot be scored."""
        has_class = np.bincount(codes, training_counts) > 0
        test_counts = test_counts * has_class[codes]
        return cls(training_counts, test_counts) if np.count_nonzero(has_class) > 1 and test_counts.any() else None


class FoldResult(NamedTuple):
    fold: WeightedFold
    columns: IndexArray
    coefficients: FloatArray  # (columns, k - 1), on the standardized columns
    log_likelihoods: FloatArray  # (k, test rows)


@dataclass(frozen=True, slots=True, eq=False)
class Selection:
    penalty: float
    columns: IndexArray
    whitener: DenseWhitener  # Of rank k - 1 at most, on `columns` in their own units.
    folds: Sequence[FoldResult] = ()  # At `penalty`.
    tuning: TuningCurve | None = None


@dataclass(frozen=True, slots=True, eq=False)
class PenaltySearch:
    """The held-out scores of the folds along the path. Rows are distinct, and their weights count observations."""

    data: LabeledData
    path: GroupLassoPath  # Of all the rows. `select_columns` advances it.
    fold_paths: Sequence[GroupLassoPath]
    penalties: FloatArray
    results: list[list[FoldResult]]  # By penalty, then by fold.
    losses: FloatArray | None  # (penalties, temperatures) mean Brier scores, or None for a fixed penalty.

    @classmethod
    def from_folds(
        cls,
        data: LabeledData,
        folds: Sequence[WeightedFold],
        solver: PathSolver,
        penalty: float | None,
        max_columns: int,
        min_penalty_count: int = 0,
    ) -> PenaltySearch:
        """A `penalty` of None is tuned. The search does not stop before `min_penalty_count` penalties."""
        counts = np.array([data.get_row_weights(), *(fold.training_counts for fold in folds)])
        regressions = DesignMatrix.from_data(data).build_regressions(counts)
        path, *fold_paths = (GroupLassoPath(regression, solver, max_columns) for regression in regressions)
        penalties = path.max_penalty * PENALTY_RATIO ** np.arange(PENALTY_COUNT)
        if penalty is not None:
            penalties = np.r_[penalties[penalties > penalty], penalty]
        results, losses = list[list[FoldResult]](), None
        for step in _split_penalties(data, penalties) if folds else []:
            pairs = zip(fold_paths, folds, strict=True)
            scored = [_score_fold(data, fold, fold_path.advance(step)) for fold_path, fold in pairs]
            results += map(list, zip(*scored, strict=True))
            if penalty is None:
                step_losses = np.sum([compute_losses(data, each, each[0].fold.test_counts) for each in scored], axis=0)
                step_losses /= sum(fold.test_counts.sum() for fold in folds)
                losses = step_losses if losses is None else np.vstack([losses, step_losses])
                has_stalled = len(results) - find_best_index(losses) > MAX_PENALTIES_WITHOUT_IMPROVEMENT
                is_finished = all(each.is_finished for each in fold_paths) or (_is_screened(data) and has_stalled)
                if is_finished and len(results) >= min_penalty_count:
                    break
        return cls(data, path, fold_paths, penalties, results, losses)

    def select_columns(self) -> Selection:
        """Fit all the rows, at the best penalty. Call it once."""
        index, curve = len(self.penalties) - 1, None
        if (losses := self.losses) is not None:
            index, settings = find_best_index(losses), self.penalties[: len(losses)]
            curve = TuningCurve(
                {"penalty": settings}, losses.min(axis=1), {"penalty": float(settings[index])}, "Brier score"
            )
        for step in _split_penalties(self.data, self.penalties[: index + 1]):
            solution = self.path.advance(step)[-1]
        selection = self._build_selection(self.path, index, *solution[:2], self.data.get_row_weights())
        return replace(selection, folds=self.results[index] if self.results else [], tuning=curve)

    def select_fold_columns(self, indices: Sequence[int]) -> list[Selection]:
        """Return each fold's selection, at its entry of `indices` into `penalties`."""
        results = [self.results[index][fold_index] for fold_index, index in enumerate(indices)]
        return [
            self._build_selection(path, index, result.columns, result.coefficients, result.fold.training_counts)
            for path, index, result in zip(self.fold_paths, indices, results, strict=True)
        ]

    def _build_selection(
        self, path: GroupLassoPath, index: int, columns: IndexArray, coefficients: FloatArray, counts: FloatArray
    ) -> Selection:
        data, regression = self.data, path.regression
        if len(columns) == 0:  # No column is correlated with the classes.
            columns, coefficients = np.arange(1), np.zeros((1, regression.targets.shape[1]))
        projections = regression.read_standardized(columns) @ coefficients
        rules = ProjectionRules.from_projections(projections[None], data.codes, counts, len(data.classes))
        scales = (regression.inverse_deviations * regression.design.inverse_scales)[columns]
        whitener = build_projection_whitener(coefficients @ rules.whiteners[0], scales)
        return Selection(float(self.penalties[index]), columns, whitener)


def _is_screened(data: LabeledData) -> bool:
    return data.rows.shape[1] > MAX_UNSCREENED_COLUMNS


def _split_penalties(data: LabeledData, penalties: FloatArray) -> list[FloatArray]:
    """A small problem takes long steps, because the overhead of a call to the solver dominates."""
    is_large = _is_screened(data) or data.rows.shape[1] * len(data.classes) > MAX_SMALL_COEFFICIENTS
    size = PENALTIES_PER_STEP if is_large else SMALL_PENALTIES_PER_STEP
    return [penalties[start : start + size] for start in range(0, len(penalties), size)]


def find_best_index(losses: FloatArray) -> int:
    """Each penalty has its best temperature, so that overconfidence does not count. Ties go to the largest penalty."""
    return int(np.argmax(losses.min(axis=1) <= losses.min() + LOSS_TOLERANCE))


def _score_fold(data: LabeledData, fold: WeightedFold, solutions: Sequence[Solution]) -> list[FoldResult]:
    projections, k = np.array([solution.projections for solution in solutions]), len(data.classes)
    rules = ProjectionRules.from_projections(projections, data.codes, fold.training_counts, k)
    scores = rules.compute_log_likelihoods(projections[:, fold.test_counts > 0])
    scores[:, np.bincount(data.codes, fold.training_counts, k) == 0] = -np.inf
    return [FoldResult(fold, *solution[:2], values) for solution, values in zip(solutions, scores, strict=True)]


def compute_losses(data: LabeledData, results: Sequence[FoldResult], counts: FloatArray) -> FloatArray:
    """Return the (penalties, temperatures) Brier scores of one fold's test rows, summed under (n,) `counts`."""
    rows = np.flatnonzero(results[0].fold.test_counts)
    scores = np.array([result.log_likelihoods for result in results])
    scores += compute_log_proportions(data.sum_class_weights())[:, None]
    errors = softmax(scores[:, None] * INVERSE_TEMPERATURES[:, None, None], axis=2)
    errors[:, :, data.codes[rows], np.arange(len(rows))] -= 1
    return np.asarray(np.square(errors).sum(axis=2) @ counts[rows])
