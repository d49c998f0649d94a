"""The assessment of the recommended model on separate test rows."""

from dataclasses import replace
from typing import cast

import numpy as np

from discrim.analysis.candidates import assess_fitted_model
from discrim.core.data.duplicates import find_repeated_rows
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.findings import Finding
from discrim.datasets.dataset import Dataset
from discrim.datasets.loading import load_test_rows
from discrim.datasets.row_selection import HoldoutTable
from discrim.models.base import Discriminant
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment
from discrim.validation.weights import resolve_weights


def assess_test_rows(
    model: Discriminant, holdout: HoldoutTable, dataset: Dataset, training: LabeledData, weight_type: str | None
) -> tuple[Assessment | None, list[Finding]]:
    """Assess `model` on the rows of `holdout` that do not repeat a row of the preprocessed `training` data."""
    test, groups, findings = load_test_rows(holdout, dataset, cast("Preprocessor", model.encoding_))
    if test is None:
        return None, findings
    test = replace(test, weights=resolve_weights(test.weights, weight_type, "weights"))
    if (is_repeated := find_repeated_rows(training, test)).any():
        outcome = "There is no test error." if is_repeated.all() else "The test error is that of the others."
        text = f"{is_repeated.sum():,} of {len(test):,} test rows repeat a training row, so they test nothing."
        findings.append(Finding("test_overlap", "warning", f"{text} {outcome}"))
        if is_repeated.all():
            return None, findings
        rows = np.flatnonzero(~is_repeated)
        test, groups = test.select_rows(rows), None if groups is None else groups[rows]
    return assess_fitted_model(model, test, groups, np.arange(len(test))), findings
