"""The rules that an analysis compares. An optional rule is tried only if the diagnostics call for it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from discrim.analysis.comparison.runner import Comparator, Comparison
from discrim.analysis.comparison.transform_choice import TransformTrial
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.access import configure_for_comparison, fit_data, set_fitted_model
from discrim.models.registry import MODEL_SPECS
from discrim.preprocessing.preprocessor import Preprocessor

MIN_WIDE_COLUMNS, MAX_WIDE_ROWS_PER_COLUMN = 20, 2
MIN_QUADRATIC_ROWS_PER_COLUMN = 2
MAX_SCREENED_ROWS, MIN_OUTLIER_FRACTION = 5000, 0.01


def compare_rules(
    comparator: Comparator,
    preprocessor: Preprocessor,
    automatic: Preprocessor | None,
    has_outliers: bool,
    scheme: ValidationScheme,
) -> Comparison:
    """Compare the rules on the columns of `preprocessor` or, if that clearly helps, on those of `automatic`."""
    data, column_count = comparator.data, len(preprocessor.output_names)
    class_rows = data.compute_weight_statistics().row_counts
    has_large_classes = class_rows[class_rows > 0].min() > MIN_QUADRATIC_ROWS_PER_COLUMN * column_count
    is_wide = _is_wide(comparator, preprocessor)

    def add_other_rules(comparison: Comparison, has_outliers: bool) -> Comparison:
        is_indicated = {"robust": has_outliers, "sparse": is_wide}
        names = [
            name
            for name, spec in MODEL_SPECS.items()
            if name not in comparison.models
            and (not spec.is_optional or is_indicated.get(name) or name == comparator.requested_model)
        ]
        return comparison.add_models(names)

    raw = comparator.compare(scheme, preprocessor, ["linear", "quadratic"] if has_large_classes else ["linear"])
    inliers, trial = None if is_wide else _find_inliers(raw), None
    if automatic is not None and comparator.plan.tries_transforms:
        trial = TransformTrial.from_comparison(raw, automatic, inliers)
    elif automatic is not None:
        raw = replace(raw, notes=(*raw.notes, "At this size no transform was tried. Name any with --transform."))
    transformed = trial.accept_if_better(raw) if trial else None
    if transformed is None:
        raw = add_other_rules(raw, has_outliers or inliers is not None)
        # A transformed rule may now tie with a complex winner.
        transformed = trial.accept_if_better(raw) if trial else None
    if transformed is None:
        return raw
    # The outliers among raw values may be only the tails of the skewed columns.
    return add_other_rules(transformed, has_outliers if is_wide else _find_inliers(transformed) is not None)


def add_mixture_rule(comparison: Comparison) -> Comparison:
    """Try the mixture rule if a nonlinear rule wins. On wide data the regularized rule wins by shrinkage alone."""
    is_wide = _is_wide(comparison.comparator, comparison.preprocessor)
    nonlinear_names = {"quadratic", "kernel"} | (set() if is_wide else {"regularized"})
    is_indicated = comparison.selected_name in nonlinear_names and "mixture" not in comparison.models
    return comparison.add_models(["mixture"]) if is_indicated else comparison


def _is_wide(comparator: Comparator, preprocessor: Preprocessor) -> bool:
    return len(preprocessor.output_names) >= max(MIN_WIDE_COLUMNS, len(comparator.data) / MAX_WIDE_ROWS_PER_COLUMN)


def _find_inliers(comparison: Comparison) -> IndexArray | None:
    """Return a sample of the compared rows without the outliers of a robust fit, or None if it finds hardly any.

    Many outliers together hide each other from the classical test.
    """
    model: Any = comparison.comparator.create_estimator("robust")
    data = comparison.folds.fold_set.data
    sample = data.select_rows(rows := data.draw_subsample(MAX_SCREENED_ROWS, MAX_SCREENED_ROWS))
    with suppress(InputError):  # The fit is too large, or a class has too few rows.
        configure_for_comparison(model, sample)
        outliers = set_fitted_model(model, fit_data(model, sample, None)).outlier_mask_
        return rows[~outliers] if outliers.sum() > max(1, MIN_OUTLIER_FRACTION * len(rows)) else None
    return None
