"""The JSON summary of an analysis."""

from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from discrim.analysis.candidates import Candidate
from discrim.analysis.model_tables import get_model_settings
from discrim.analysis.screening import Screening
from discrim.core.runtime.json_values import convert_to_json_value
from discrim.models.registry import MODEL_SPECS
from discrim.stats.fisher import Projection

if TYPE_CHECKING:
    from discrim.analysis.result import Analysis

VERDICT_KEYS = ("recommended", "cv_error", "cv_interval", "cure", "text")
TEST_KEYS = ("errors", "error_rate", "interval", "confusion", "class_errors", "expected_cost")


def summarize_analysis(analysis: Analysis) -> dict[str, Any]:
    dataset, fitted = analysis.dataset, analysis.candidates.fitted
    linear, fisher, stability = fitted["linear"].model, analysis.fisher, analysis.stability
    cases = analysis.tables.get("casewise")
    counts = dataset.data.compute_weight_statistics().counts
    summary = {
        "version": version("discrim"),
        "data": {
            "rows": dataset.rows_read,
            "rows_used": len(dataset.data),
            "label": dataset.label,
            "features": dataset.preprocessor.input_names,
            "columns": analysis.sample.rows.names,
            "classes": dataset.data.classes,
            "counts": counts if (counts % 1).any() else counts.astype(np.int64),
        },
        "verdict": _get_attributes(analysis.verdict, VERDICT_KEYS),
        "findings": [asdict(finding) for finding in analysis.findings],
        "decision": asdict(analysis.decision),
        "models": {
            name: _summarize_candidate(fitted[name]) | _summarize_learned_structure(analysis, name)
            if name in fitted
            else None
            for name, spec in MODEL_SPECS.items()
            if name in fitted or not spec.is_optional
        },
        "transforms": analysis.transforms,
        "chance_error": analysis.chance_error,
        "folds": analysis.candidates.n_folds,
        "validation": {"scheme": analysis.validation.scheme, "groups": analysis.validation.groups},
        "permutation_test": analysis.permutation_test and asdict(analysis.permutation_test),
        "notes": analysis.candidates.notes,
        "covariance_price": analysis.covariance_price and asdict(analysis.covariance_price),
        "coefficients": {
            "coef": linear.coef_,
            "intercept": linear.intercept_,
            "transforms": linear.encoding_.transform_names,
        },
        **analysis.statistics,
        "tests_valid": analysis.validity is None,
        "tests_note": analysis.validity,
        "missing_tables": {name: table.note for name, table in analysis.tables.entries.items() if table.frame is None},
        "outlier_rows": None if cases is None else cases.index[cases["outlier"]].to_numpy(),
        "stepwise": analysis.tables["stepwise"].to_dict("records") if "stepwise" in analysis.tables else None,
        "fisher": fisher and {**_get_attributes(fisher, Projection.__slots__), "naive": asdict(fisher.naive)},
        "stability": stability
        and {"median_degrees": np.median(stability.overall_degrees), "coef_interval": stability.coef_interval},
        "screening": analysis.screening and _summarize_screening(analysis.screening),
        "test": analysis.test and {"rows": len(analysis.test.codes), **_get_attributes(analysis.test, TEST_KEYS)},
    }
    result: dict[str, Any] = convert_to_json_value(summary)
    return result


def _summarize_candidate(candidate: Candidate) -> dict[str, Any]:
    model, held_out = candidate.model, candidate.held_out
    return {
        "training_errors": candidate.training.errors,
        "training_confusion": candidate.training.confusion,
        "cv_error": held_out.error_rate,
        "cv_interval": held_out.interval,
        "cv_confusion": held_out.confusion,
        "class_errors": held_out.class_errors,
        "balanced_error": held_out.balanced_error,
        "expected_cost": held_out.expected_cost,
        "constant_cost": held_out.constant_cost,
        "log_loss": held_out.log_loss,
        "settings": get_model_settings(model),
    }


def _summarize_learned_structure(analysis: Analysis, name: str) -> dict[str, Any]:
    model = analysis.candidates.fitted[name].model
    match name:
        case "robust":
            outliers, count = analysis.tables.get("robust_outliers"), np.count_nonzero(model.outlier_mask_)
            rows = outliers.index.to_numpy() if outliers is not None else None if count else []
            return {"outlier_count": count, "outlier_rows": rows}
        case "sparse":
            return {"selection_frequency": model.selection_frequency_}
        case "mixture":
            return {"mixing_weights": model.mixing_weights_, "subclass_means": model.subclass_means_}
    return {}


def _summarize_screening(screening: Screening) -> dict[str, Any]:
    names = [name for name in Screening.__slots__ if name not in ("roc", "calibration")]
    names += ["expected_cost", "cost_flagging_nobody", "cost_flagging_everybody"]
    return _get_attributes(screening, names) | {"calibration": screening.calibration._asdict()}


def _get_attributes(instance: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in names}
