"""Whether automatic transforms of skewed columns give a clear gain."""

from dataclasses import dataclass, replace

import numpy as np

from discrim.analysis.comparison.runner import Comparison
from discrim.analysis.model_selection import select_model, sum_by_sampling_unit
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.findings import Finding, format_labels
from discrim.core.runtime.number_formatting import format_percent
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment

# The squared error of the probabilities detects a gain with fewer rows than a count of errors does.
Z_SQUARED_ERROR, MIN_RELATIVE_GAIN = 2.5, 0.1
MIN_INLIER_SKEW_FRACTION = 0.25


@dataclass(frozen=True, slots=True, eq=False)
class TransformTrial:
    """The untuned rules, cross-validated on transformed columns."""

    transformed: Comparison
    transform_names: dict[str, str]  # As learned from all the rows.

    @classmethod
    def from_comparison(
        cls, raw: Comparison, automatic: Preprocessor, inliers: IndexArray | None
    ) -> TransformTrial | None:
        """Repeat `raw` with the `automatic` transforms, unless they change no column.

        Nor do they count if most of the skew is due to outliers, which are the compared rows outside `inliers`.
        """
        transformed = raw.comparator.compare(raw.scheme, automatic, [])
        named_count = len(raw.folds.preprocessor.transform_names)
        if (learned_count := len(names := transformed.folds.preprocessor.transform_names) - named_count) <= 0:
            return None
        if inliers is not None:
            clean_names = automatic.refit(raw.comparator.compared_data.select_rows(inliers))[0].transform_names
            if len(clean_names) - named_count < MIN_INLIER_SKEW_FRACTION * learned_count:
                return None
        return cls(transformed.add_models(list(raw.assessments)), names)

    def accept_if_better(self, raw: Comparison) -> Comparison | None:
        """Return the transformed comparison, if one of its rules is the simplest that no rule clearly beats."""
        entries = [
            (name, comparison)
            for name in raw.assessments
            for comparison in (raw, self.transformed)
            if name in comparison.assessments
        ]
        assessments = [comparison.assessments[name] for name, comparison in entries]
        selection = select_model(assessments, raw.comparator.has_priors_or_costs, requires_improvement=False)
        name, comparison = entries[selection.chosen]
        before, after = raw.assessments[name], self.transformed.assessments.get(name)
        if after is None:
            return None
        if comparison is raw and not (selection.beats_chance.any() and _has_better_probabilities(after, before)):
            return None
        optimism = selection.error - assessments[selection.chosen].error_rate
        finding = self._build_finding(name, before, after)
        return replace(self.transformed, findings=(finding,), transform_optimism=optimism)

    def _build_finding(self, name: str, before: Assessment, after: Assessment) -> Finding:
        columns_by_transform: dict[str, list[str]] = {}
        for column, transform in self.transform_names.items():
            columns_by_transform.setdefault(transform, []).append(column)
        changes = "; ".join(f"{key}: {format_labels(columns)}" for key, columns in columns_by_transform.items())
        if before.decision.specified_costs is None:
            gain = f"error from {format_percent(before.error_rate)} to {format_percent(after.error_rate)}"
        else:
            gain = f"cost from {before.expected_cost:.3g} to {after.expected_cost:.3g} a case"
        text = (
            f"The rules transform skewed columns ({changes}), which takes the {name} rule's {gain}. "
            "The model does so itself, so give it raw values. To keep the columns as they are, use --transform none."
        )
        return Finding("skewed_columns", "info", text)


def _has_better_probabilities(after: Assessment, before: Assessment) -> bool:
    """Return whether `after` has a clearly lower Brier score, and a lower cost too."""
    indicators = before.codes[:, None] == np.arange(len(before.classes))
    losses = [((np.exp(result.held_out.log_proba) - indicators) ** 2).sum(axis=1) for result in (before, after)]
    gains = sum_by_sampling_unit(before, ((losses[0] - losses[1]) * before.rate_weights)[None])
    gain = float((losses[0] - losses[1]) @ before.rate_weights)
    is_clear = gain > Z_SQUARED_ERROR * float(np.linalg.norm(gains))
    return is_clear and after.expected_cost < (1 - MIN_RELATIVE_GAIN) * before.expected_cost
