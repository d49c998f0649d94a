"""The description of a `Preprocessor`: input columns to the features of a rule."""

import numpy as np

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.export.description.expressions import (
    CategoricalInputs,
    Expression,
    FunctionName,
    NumericInputs,
    combine,
    concatenate,
    select,
)
from discrim.models.fitted_model import FittedModel
from discrim.preprocessing.encoding import MISSING_LEVEL, ColumnEncoding, MissingValueCodes
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.preprocessing.transforms import LearnedTransform, Transform

BOOLEAN_SPELLINGS = {"True": ("true", "1"), "False": ("false", "0")}  # Python's: (DuckDB's, SQLite's)


def get_input_steps(state: FittedModel) -> Preprocessor:
    """Return the model's preprocessor or, if it has none, one that passes its columns through."""
    if state.preprocessor is not None:
        return state.preprocessor
    fit = state.fit
    names = [f"x{j}" for j in range(fit.n_features)] if fit.feature_names is None else fit.feature_names.tolist()
    return Preprocessor(tuple(map(ColumnEncoding, names)))


def describe_features(preprocessor: Preprocessor, outputs: IndexArray) -> Expression:
    """Return the preprocessor's `outputs`, reading only the input columns that they need."""
    sources, offsets = preprocessor.output_sources[outputs], preprocessor.output_offsets[outputs]
    is_indicator = np.isin(outputs, preprocessor.categorical_columns)
    parts = []
    if not is_indicator.all():
        parts.append(_describe_numbers(preprocessor, sources[~is_indicator]))
    if is_indicator.any():
        parts.append(_describe_indicators(preprocessor, sources[is_indicator], offsets[is_indicator]))
    features = concatenate(parts).take(is_indicator.argsort(stable=True).argsort())
    return features if isinstance(features, NumericInputs) else features.store("feature")


def _describe_numbers(preprocessor: Preprocessor, sources: IndexArray) -> Expression:
    """Return the numeric input columns `sources` after their transforms."""
    names = preprocessor.input_names[sources].tolist()
    used_names = set(names)
    steps = [step for step in preprocessor.transforms if not used_names.isdisjoint(step.columns)]
    used_names |= {*step.columns for step in steps if step.is_composition}
    indices = np.flatnonzero([name in used_names for name in preprocessor.input_names])
    input_names = tuple(preprocessor.input_names[indices])
    codes = tuple(map(preprocessor.missing_codes.select_column, input_names))
    parts: list[Expression] = [NumericInputs(len(indices), input_names, indices, codes)]
    positions = {name: position for position, name in enumerate(input_names)}
    for step in steps:
        used = np.flatnonzero([name in used_names for name in step.columns])
        step_names, offset = [step.columns[index] for index in used], sum(part.width for part in parts)
        parts.append(_describe_transform(step, parts[0].take([positions[name] for name in step_names]), used))
        positions |= {name: position for position, name in enumerate(step_names, start=offset)}
    return concatenate(parts).take([positions[name] for name in names])


def _describe_transform(step: Transform, values: Expression, used: IndexArray) -> Expression:
    """Return the counterpart of `step.apply` for its columns at `used`. A value outside the domain gives NaN."""
    function: FunctionName = "sqrt" if step.name == "sqrt" else "log"
    if isinstance(step, LearnedTransform):
        differences, offsets = values - np.take(step.knots, used), np.take(step.offsets, used)
        knot_outputs: FloatArray = np.sqrt(offsets) if function == "sqrt" else np.log(offsets)
        changes = (differences.apply("abs") + offsets).apply(function) - knot_outputs
        return select([(differences < 0.0, -1.0)], 1.0) * changes + knot_outputs
    result = select([(values >= 0.0 if function == "sqrt" else values > 0.0, values)]).apply(function)
    if not step.is_composition:
        return result
    logarithms = result.store("logarithm")
    return logarithms - (logarithms.reduce("sum") / logarithms.width).store("mean_logarithm")


def _describe_indicators(preprocessor: Preprocessor, sources: IndexArray, offsets: IndexArray) -> Expression:
    distinct_sources, positions = np.unique(sources, return_inverse=True)
    columns = [preprocessor.columns[index] for index in distinct_sources]
    maps = tuple(_map_levels(column, preprocessor.missing_codes.select_column(column.name)) for column in columns)
    levels = CategoricalInputs(len(columns), tuple(column.name for column in columns), maps).take(positions)
    return select([(combine("=", levels, offsets + 1.0), 1.0), (levels >= 0.0, 0.0)])


def _map_levels(column: ColumnEncoding, missing_codes: MissingValueCodes) -> dict[str, int]:
    levels, categories = column.map_levels(missing_codes), column.categories or ()
    if set(categories) <= BOOLEAN_SPELLINGS.keys():
        levels |= {text: levels[name] for name in categories for text in BOOLEAN_SPELLINGS[name]}
    return {text: level for text, level in levels.items() if level != MISSING_LEVEL}
