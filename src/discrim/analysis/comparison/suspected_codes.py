"""Whether a rule's advantage over the linear rule comes only from suspected codes for a missing value."""

from dataclasses import replace

import numpy as np

from discrim.analysis.comparison.runner import Comparison
from discrim.core.runtime.arrays import BoolArray

MIN_RETAINED_FRACTION = 0.5


def check_code_artifact(comparison: Comparison, suspected_mask: BoolArray) -> Comparison:
    """Repeat the contest without the suspected cells, and fix the linear rule if it is then not beaten.

    Their rows are removed or, if that would leave too little of a class, their columns are made constant.
    """
    comparator, name, scheme = comparison.comparator, comparison.selected_name, comparison.scheme
    if name == "linear" or comparator.requested_model is not None:
        return comparison
    data, clean_rows = comparator.data, np.flatnonzero(~suspected_mask.any(axis=1))
    if (data.select_rows(clean_rows).sum_class_weights() >= MIN_RETAINED_FRACTION * data.sum_class_weights()).all():
        data, scheme = data.select_rows(clean_rows), scheme.select_rows(clean_rows)
    elif not (is_suspected := suspected_mask.any(axis=0)).all():
        data = replace(data, rows=data.rows.with_values(np.where(is_suspected, 1.0, data.rows.read_dense())))
    clean = replace(comparator, data=data).compare(scheme, comparison.preprocessor, ["linear", name])
    return replace(comparison, code_free_error=clean.selection.error) if clean.selected_name == "linear" else comparison
