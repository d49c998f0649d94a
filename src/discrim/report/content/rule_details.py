"""The coefficients of a linear rule, and what the robust, sparse and mixture rules learned."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from discrim.analysis.model_tables import TABLE_KEYS_BY_MODEL
from discrim.analysis.result import Analysis
from discrim.analysis.table import Table
from discrim.models.access import get_fitted_model
from discrim.models.gaussian_fit import GaussianFit
from discrim.report.content.blocks import Block, Paragraph, ReportTable
from discrim.report.content.columns import INTERCEPT_LABEL
from discrim.report.content.table_truncation import TableBuilder

MAX_COEFFICIENT_AXES = 4
MAX_COEFFICIENT_ROWS, TRUNCATED_COEFFICIENT_ROWS = 40, 10


def build_rule_details(analysis: Analysis, builder: TableBuilder, name: str) -> list[Block]:
    """Return the tables that are specific to the compared rule `name`."""
    builder, blocks = builder.for_model(analysis.candidates.fitted[name].model), list[Block]()
    for key in TABLE_KEYS_BY_MODEL.get(name, ()):
        table = analysis.tables.entries[key]
        blocks.append(Paragraph(table.note, f"{table.title}.") if table.frame is None else builder.build(key))
    return blocks


def build_coefficient_table(analysis: Analysis, builder: TableBuilder) -> ReportTable:
    """Return the coefficients of a recommended sparse rule, or else the linear rule's.

    They exist even where the classical tables do not. Of many columns, only the largest are shown.
    """
    name = "sparse" if analysis.model_name == "sparse" else "linear"
    model = analysis.model if name == "sparse" else analysis.candidates.fitted[name].model
    names, note = model.encoding_.output_names, ""
    if len(model.classes_) == 2:
        first, second = model.classes_.tolist()
        title, header = f"{name.capitalize()} coefficients: log odds of {second!r} over {first!r}", ["Coefficient"]
        coef, intercept = model.coef_.T, model.intercept_
    else:
        coef = model.scalings_[:, :MAX_COEFFICIENT_AXES]
        title, header = f"Canonical coefficients of the {name} rule", [f"LD{j + 1}" for j in range(coef.shape[1])]
        intercept = -cast("GaussianFit", get_fitted_model(model).fit).canonical_axes.center @ coef
    selected, is_ranked = np.arange(len(names)), builder.limits.max_ranked_rows is not None
    if is_ranked and len(names) > (builder.limits.max_rows if name == "sparse" else MAX_COEFFICIENT_ROWS):
        importance = np.linalg.norm(coef * _get_column_scales(model)[:, None], axis=1)
        selected = np.argsort(-importance)[:TRUNCATED_COEFFICIENT_ROWS]
        title += f" (the {len(selected)} that weigh most, of {len(names):,})"
    if (builder := builder.for_model(model)).column_labels.keys() & set(names[selected]):
        note = "The coefficient of a transformed column multiplies the transformed value, and not the raw one."
    frame = pd.DataFrame(
        np.vstack([coef[selected], intercept]), pd.Index([*names[selected], INTERCEPT_LABEL], name="column"), header
    )
    builder = replace(builder, limits=replace(builder.limits, max_rows=len(frame)))
    return builder.convert("coefficients", Table(title, frame, note), f"analysis.candidates.fitted[{name!r}].model")


def _get_column_scales(model: Any) -> Any:
    """Return values proportional to the within-class standard deviations of the columns."""
    fit = get_fitted_model(model).fit
    return cast("Any", getattr(fit, "subset_fit", fit)).moments.pooled_scatter.column_norms
