"""Rough times of Gaussian fits on one core, from the shape of the data alone, so that results are reproducible."""

from dataclasses import dataclass

from discrim.core.data.labeled_data import LabeledData

# Seconds for each term of a product, each cubed dimension of a factorization, each value, and each class's calls.
PRODUCT_SECONDS, FACTORIZATION_SECONDS, VALUE_SECONDS, CLASS_SECONDS = 7e-11, 4e-10, 2e-8, 3e-4
CATEGORY_POOLING_SECONDS = 2e-9  # For each cubed count of indicator columns.
EM_FACTOR = 8  # The cost of a fit with missing values, in fits without.


@dataclass(frozen=True, slots=True)
class ProblemSize:
    row_count: int
    column_count: int
    class_count: int
    indicator_count: int = 0
    is_incomplete: bool = False

    @classmethod
    def from_data(cls, data: LabeledData) -> ProblemSize:
        indicators = data.rows.categorical_columns
        count = 0 if indicators is None else len(indicators)
        return cls(*data.rows.shape, len(data.classes), count, data.rows.has_missing_values())

    @property
    def rank(self) -> int:
        return min(self.row_count, self.column_count)

    def estimate_pass_seconds(self) -> float:
        """Return the time to accumulate the moments."""
        seconds = self.row_count * self.column_count * (PRODUCT_SECONDS * self.rank + VALUE_SECONDS / 2)
        return seconds * (EM_FACTOR if self.is_incomplete else 1)

    def estimate_factorization_seconds(self) -> float:
        """Return the time to estimate one covariance from its moments."""
        seconds = FACTORIZATION_SECONDS * self.rank**3 + VALUE_SECONDS * self.rank * self.column_count + CLASS_SECONDS
        return seconds * (EM_FACTOR if self.is_incomplete else 1)

    def estimate_scoring_seconds(self, by_class: bool) -> float:
        """Return the time to compute the probabilities of all the rows."""
        products = self.column_count * (self.rank if by_class else 1)
        return self.row_count * self.class_count * (PRODUCT_SECONDS * products + 2 * VALUE_SECONDS)

    def estimate_validation_seconds(self, fold_count: int, by_class: bool, setting_count: int = 1) -> float:
        """Return the time to cross-validate `setting_count` rules, and to fit one of them to all the rows."""
        fit_seconds = self.estimate_factorization_seconds()
        if by_class:
            fit_seconds = self.class_count * (fit_seconds + CATEGORY_POOLING_SECONDS * self.indicator_count**3)
        # The folds of tall and complete data add their moments.
        pass_count = 2 if self.row_count > 4 * self.column_count and not self.is_incomplete else fold_count + 1
        return (
            pass_count * self.estimate_pass_seconds()
            + setting_count * (fold_count + 1) * fit_seconds
            + (setting_count + 1) * self.estimate_scoring_seconds(by_class)
        )
