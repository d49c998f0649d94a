"""Error rates, costs and their intervals, from predictions of rows with known classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from sklearn.metrics import roc_auc_score

from discrim.core.batched.metrics import compute_log_odds_against_rest
from discrim.core.data.labeled_data import LabeledData
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import Array, BoolArray, FloatArray, IndexArray, Interval, divide_or_zero
from discrim.validation.design_effect import GroupedOutcomes, compute_class_ranks
from discrim.validation.intervals import compute_effective_sizes, compute_rate_interval, compute_weighted_interval

MIN_LOG_PROBA = np.log(1e-15)
SATURATED_LOG_PROBA = -1e-9  # Above it, a probability loses the digits that order the rows.


def rank_probabilities(log_proba: FloatArray, code: int) -> FloatArray:
    """Return the dense ranks of the probabilities of class `code`, for (m, k) `log_proba`."""
    values, log_odds = log_proba[:, code], compute_log_odds_against_rest(list(log_proba.T), code)
    keys = np.where(values > SATURATED_LOG_PROBA, log_odds, values)
    return np.unique(keys, return_inverse=True)[1].astype(np.float64)


@dataclass(frozen=True, slots=True, eq=False)
class OutOfFoldPredictions:
    """One entry for each time that a row was tested."""

    rows: IndexArray
    log_proba: FloatArray  # (entries, k)
    predicted_codes: IndexArray


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """How well a model predicted rows that it had not seen.

    A row that was tested several times counts once, by its average. With priors given,
    the rates weight each class by its prior, while `errors` and `confusion` stay counts.
    With `groups`, intervals allow for the measured correlation of the rows in a group.
    """

    data: LabeledData
    groups: IndexArray | None
    decision: Decision
    held_out: OutOfFoldPredictions

    @property
    def classes(self) -> Array:
        """The sorted labels. Every per-class axis follows them."""
        return self.data.classes

    @cached_property
    def tested(self) -> BoolArray:
        """The (n,) mask of the rows that some fold tested."""
        return self._test_counts > 0

    @cached_property
    def proba(self) -> FloatArray:
        """(n, k) out-of-fold probabilities, which are NaN for a row never tested."""
        return self.average_per_row(np.exp(self.held_out.log_proba))

    @cached_property
    def predictions(self) -> Array:
        """(n,) out-of-fold classes: the most frequent over repeats, or None if never tested."""
        predicted_codes = np.zeros(len(self.tested), dtype=np.intp)
        predicted_codes[self.held_out.rows] = self.held_out.predicted_codes
        if self._is_repeated:
            predicted_codes = self.average_per_row(np.eye(len(self.classes))[self.held_out.predicted_codes]).argmax(
                axis=1
            )
        labels = self.classes[predicted_codes]
        return labels if self.tested.all() else np.where(self.tested, labels, None)  # type: ignore[call-overload]

    @cached_property
    def confusion(self) -> Array:
        """(k, k) counts by [true][predicted]."""
        if self._has_frequency_weights:
            table = self._weighted_confusion
        else:
            table = self._tabulate_confusion((self.weights > 0) / self._test_counts[self.held_out.rows])
        return table if self._is_repeated else table.round().astype(np.int64)

    @property
    def errors(self) -> float:
        """The number of rows misclassified."""
        count: float = (self.confusion.sum() - self.confusion.trace()).item()
        return count

    @cached_property
    def class_errors(self) -> FloatArray:
        """(k,) the fraction of each class that was misclassified, or NaN if it was not tested."""
        errors = (self._weighted_confusion * (1 - np.eye(len(self.classes)))).sum(axis=1)
        return np.where(self._class_weights > 0, divide_or_zero(errors, self._class_weights), np.nan)

    @property
    def error_rate(self) -> float:
        """The fraction of rows misclassified."""
        if self.decision.has_specified_priors:
            return float(self.priors @ np.nan_to_num(self.class_errors))
        return float((self._weighted_confusion * (1 - np.eye(len(self.classes)))).sum() / self._class_weights.sum())

    @property
    def balanced_error(self) -> float:
        """The mean of the classes' error rates."""
        return float(np.nanmean(self.class_errors))

    @cached_property
    def interval(self) -> Interval:
        """A 95% interval for `error_rate`."""
        if self.decision.has_specified_priors:
            return compute_weighted_interval(np.nan_to_num(self.class_errors), self.class_effective_sizes, self.priors)
        return compute_rate_interval(self.error_rate, self.compute_effective_sizes(0 * self.codes, 1)[0])

    @property
    def chance_error(self) -> float:
        """The error of always predicting the most probable class."""
        return float(1 - self.priors.max())

    @property
    def expected_cost(self) -> float:
        """The mean cost of a decision. Without costs, it is the error rate."""
        return float(self.priors @ (self._confusion_rates * self.decision.costs).sum(axis=1))

    @property
    def constant_cost(self) -> float:
        """The expected cost of the best decision that ignores the measurements."""
        return float((self.priors @ self.decision.costs).min())

    @property
    def log_loss(self) -> float:
        """The mean of -log P(true class), each probability being taken as 1e-15 at least."""
        true_log_proba = self.held_out.log_proba[np.arange(len(self.codes)), self.codes]
        return float(-self.rate_weights @ np.maximum(true_log_proba, MIN_LOG_PROBA))

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve of all the held-out probabilities, pooled over the folds.

        Beyond two classes, it is the mean over the tested classes of each against the rest.
        It is NaN if the model gives no probabilities, or if only one class was tested.
        """
        log_proba, tested_codes = self.held_out.log_proba, np.flatnonzero(self._class_weights)
        if len(tested_codes) < 2 or np.isnan(log_proba).any():
            return float("nan")
        areas = [
            roc_auc_score(self.codes == code, rank_probabilities(log_proba, code), sample_weight=self.weights)
            for code in (tested_codes[1:] if len(self.classes) == 2 else tested_codes).tolist()
        ]
        return float(np.mean(areas))

    @cached_property
    def priors(self) -> FloatArray:
        """(k,) the weight of each class in the rates."""
        specified = self.decision.priors * (self._class_weights > 0)
        priors = specified if self.decision.has_specified_priors else self._class_weights
        return np.asarray(priors / priors.sum())

    @cached_property
    def codes(self) -> IndexArray:
        """The true class of each entry of `held_out`."""
        return self.data.codes[self.held_out.rows]

    @cached_property
    def weights(self) -> FloatArray:
        """Each entry's fraction of its row's weight."""
        weights, rows = self.data.weights, self.held_out.rows
        return np.asarray((1.0 if weights is None else weights[rows]) / self._test_counts[rows])

    @cached_property
    def rate_weights(self) -> FloatArray:
        """Each entry's fraction of the rates. They sum to 1."""
        return self.weights * divide_or_zero(self.priors, self._class_weights)[self.codes]

    @cached_property
    def class_effective_sizes(self) -> FloatArray:
        """(k,) how many independent observations each class has."""
        return self.compute_effective_sizes(self.codes, len(self.classes))

    def compute_effective_sizes(self, strata: IndexArray, stratum_count: int) -> FloatArray:
        """Return the independent observations in each stratum of the entries. A row's entries share a stratum."""
        if self.groups is None:
            units = None if self._has_frequency_weights else self.held_out.rows
            return compute_effective_sizes(strata, stratum_count, self.weights, units)
        row_strata = np.zeros(len(self.data), dtype=np.intp)
        row_strata[self.held_out.rows] = strata
        return self._grouped_outcomes.compute_effective_sizes(row_strata[self._weighted_rows], stratum_count)

    def average_per_row(self, values: FloatArray) -> FloatArray:
        """Average the entries' values into one for each row."""
        result = np.zeros((len(self.tested), *values.shape[1:]))
        if self._is_repeated:
            rows = self.held_out.rows
            np.add.at(result, rows, (values.T / self._test_counts[rows]).T)
        else:
            result[self.held_out.rows] = values
        result[~self.tested] = np.nan
        return result

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Assessment(error_rate={self.error_rate:.4g}, interval=({low:.4g}, {high:.4g}), "
            f"chance_error={self.chance_error:.4g})"
        )

    @cached_property
    def _test_counts(self) -> IndexArray:
        return np.bincount(self.held_out.rows, minlength=len(self.data))

    @cached_property
    def _weighted_rows(self) -> IndexArray:
        return np.flatnonzero(self.tested & (self.data.get_row_weights() > 0))

    @cached_property
    def _grouped_outcomes(self) -> GroupedOutcomes:
        assert self.groups is not None
        rows = self._weighted_rows
        return GroupedOutcomes(
            self.groups[rows],
            self.data.codes[rows],
            self.data.get_row_weights(rows),
            self._has_frequency_weights,
            self.average_per_row(1.0 * (self.held_out.predicted_codes != self.codes))[rows],
            self.average_per_row(compute_class_ranks(self.held_out.log_proba, self.codes))[rows],
        )

    @cached_property
    def _is_repeated(self) -> bool:
        return bool(self._test_counts.max() > 1)

    @cached_property
    def _has_frequency_weights(self) -> bool:
        return not self.data.compute_weight_statistics().fractional_row_count

    def _tabulate_confusion(self, weights: FloatArray) -> FloatArray:
        k = len(self.classes)
        cells = np.bincount(self.codes * k + self.held_out.predicted_codes, weights, k * k)
        return np.asarray(cells.reshape(k, k), dtype=np.float64)

    @cached_property
    def _weighted_confusion(self) -> FloatArray:
        return self._tabulate_confusion(self.weights)

    @cached_property
    def _class_weights(self) -> FloatArray:
        return np.asarray(self._weighted_confusion.sum(axis=1))

    @cached_property
    def _confusion_rates(self) -> FloatArray:
        return self._weighted_confusion * divide_or_zero(1.0, self._class_weights)[:, None]
