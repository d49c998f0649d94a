"""Migration of model documents from format version 1 to version 2."""

from collections.abc import Callable
from typing import Any

from discrim.core.runtime.arrays import Array

# A version 1 record's name -> its version 2 name, followed by old=new for each renamed key.
RENAMES = {
    "column": "column_encoding respelt=variant_spellings",
    "encoding": "preprocessor gaps=missing_codes",
    "feature_map": "feature_map standardiser=standardizer",
    "fit": "gaussian_fit recipe=hyperparameters solution=parameters weights=class_weights "
    "cautions=assumption_findings measured_typicality=typicality",
    "gaps": "missing_value_codes",
    "gram_scatter": "gram_scatter spread=column_norms dust=cancellation_error",
    "held_out_law": "empirical_distribution logs=log_distances slope=tail_slope",
    "kernel_fit": "kernel_fit recipe=hyperparameters weights=class_weights",
    "kernel_recipe": "kernel_hyperparameters",
    "kernel_rule": "kernel_rule linear=linear_rule ridge=residual_variance",
    "linear_rule": "linear_rule weights=class_weights",
    "metric": "regularized_covariance covariance=empirical target=target_deviations",
    "moments": "moments tally=weight_statistics anchors=reference_points offsets=mean_offsets "
    "parts=scatter_parts distinct_rows=distinct_row_count rounding=rounding_error "
    "doubtful_rows=distinct_row_uncertainty categorical=categorical_columns",
    "piece": "factor_block gain=scale centring=centering_vector",
    "predictive_law": "hotelling_distribution",
    "profile": "drift_profile centre=center units=scales shares=class_proportions signs=projection_signs "
    "score_centre=score_center score_factors=score_inverse_scales waves=fourier_frequencies "
    "wave_coef=fourier_coefficients",
    "recipe": "gaussian_hyperparameters",
    "root": "scatter_factor pieces=blocks",
    "root_scatter": "factored_scatter spread=column_norms dust=cancellation_error root=factor",
    "separators": "separators spread=standard_deviations",
    "solution": "gaussian_parameters metrics=covariances",
    "standardiser": "standardizer centre=center factors=inverse_scales",
    "tally": "class_weights weights=total_weights norms=weight_norms rows=row_counts fractional=fractional_row_count",
    "typicality": "typicality laws=distributions factors=distance_scales",
    "wide_whitener": "low_rank_whitener root=factor factors=inverse_scales values=eigenvalues vectors=eigenvectors",
}


def migrate_version_1(document: dict[str, Any], read_array: Callable[[int], Array]) -> dict[str, Any]:
    """Return the version 2 document. Array references stay valid."""
    document = dict(_rename_keys(document))
    fit, preprocessor = document["fit"], document.pop("encoding")
    if fit["record"] == "gaussian_fit":  # The rule is now built from the parameters.
        rule = fit["parameters"].pop("rule")
        fit["parameters"] |= {key: rule[key] for key in ("means", "separators")}
        fit["parameters"]["class_weights"] = fit.pop("class_weights")
        fit["hyperparameters"]["uses_oas"] = True  # Typicality re-estimates parameters for the numeric columns.
        del fit["is_final"]
    else:
        fit["has_single_row_class"] = 1 in read_array(fit["class_weights"]["array"])
        fit["tuning"] = fit["tuning"] and fit["tuning"] | {"loss_name": "squared error"}
    if preprocessor is not None:
        fills = [column.pop("fill") for column in preprocessor["columns"]["tuple"]]
        preprocessor["fill_values"] = fills[0] and {"tuple": [*fill["tuple"] for fill in fills]}
    return document | {"preprocessor": preprocessor, "drift_profile": document["profile"]}


def _rename_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_rename_keys, value)) if isinstance(value, list) else value
    name, *renames = RENAMES.get(value.get("record", ""), "-").split()
    new_keys = dict(rename.split("=") for rename in renames)
    renamed = {new_keys.get(key, key): _rename_keys(item) for key, item in value.items()}
    return renamed if name == "-" else renamed | {"record": name}
