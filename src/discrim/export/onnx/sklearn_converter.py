"""Converters that let skl2onnx export the pipelines that contain discrim's models and selectors."""

from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
lazy import skl2onnx
lazy from skl2onnx._parse import _parse_sklearn_classifier, sklearn_parsers_map
lazy from skl2onnx.common import data_types

from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_labels
from discrim.export.description.features import get_input_steps
from discrim.export.description.model import describe_canonical_scores
from discrim.export.onnx.dependencies import require_package
from discrim.export.onnx.model import add_prediction_nodes
from discrim.models.access import get_fitted_model
from discrim.models.base import Discriminant
from discrim.models.fitted_model import FittedModel
from discrim.models.registry import MODEL_SPECS
from discrim.models.selectors.marker import MarkerSelector
from discrim.models.selectors.stepwise import StepwiseSelector
lazy from discrim.export.onnx.graph import GraphBuilder, OnnxTranslator

MIN_OPSET, ML_ENCODER_OPSET = 13, 2
MODEL_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [False],
    "raw_scores": [False],
    "transform": [False, True],
}


def register_onnx_converters() -> None:
    """Register discrim's models and selectors with skl2onnx. Importing both packages, in either order, does so too.

    A model is converted as a transformer where a pipeline calls its `transform`, or if it has the option
    ``{"transform": True}``, and otherwise as a classifier.
    """
    require_package("skl2onnx", "skl2onnx")
    import_module("skl2onnx")  # The import hook reenters this function, so no lazy import may be in progress.
    _register_once()


@cache
def _register_once() -> None:
    for spec in MODEL_SPECS.values():
        model_class = type(spec.create_estimator())
        alias = f"Discrim{model_class.__name__}"
        skl2onnx.update_registered_converter(
            model_class, alias, _set_model_output_types, _convert_model, parser=_parse_model, options=MODEL_OPTIONS
        )
    for selector_class in (MarkerSelector, StepwiseSelector):
        alias = f"Discrim{selector_class.__name__}"
        skl2onnx.update_registered_converter(selector_class, alias, _set_selector_output_type, _convert_selector)
    for composite_class in (Pipeline, FeatureUnion, ColumnTransformer):
        parser = partial(_parse_composite, sklearn_parsers_map[composite_class])
        skl2onnx.update_registered_parser(composite_class, parser)


def _parse_composite(parser: Any, scope: Any, model: Any, inputs: list[Any], custom_parsers: Any = None) -> Any:
    """Mark the discriminants that are used as transformers, since skl2onnx parses every classifier as a classifier."""
    for discriminant in _find_transformers(model, is_transformer=False):
        scope.add_options(id(discriminant), {"transform": True})
    return parser(scope, model, inputs, custom_parsers=custom_parsers)


def _find_transformers(model: Any, is_transformer: bool) -> Iterator[Discriminant]:
    if isinstance(model, Pipeline):
        for index, (_, step) in enumerate(model.steps, start=1):
            yield from _find_transformers(step, is_transformer or index < len(model.steps))
    elif isinstance(model, FeatureUnion | ColumnTransformer):
        for _, step, *_ in model.transformer_list if isinstance(model, FeatureUnion) else model.transformers_:
            yield from _find_transformers(step, is_transformer=True)
    elif isinstance(model, Discriminant) and is_transformer:
        yield model


def _parse_model(scope: Any, model: Discriminant, inputs: list[Any], custom_parsers: Any = None) -> Any:
    if not scope.get_options(model, {"transform": False})["transform"]:
        return _parse_sklearn_classifier(scope, model, inputs, custom_parsers=custom_parsers)
    if not hasattr(model, "transform"):
        raise InputError(f"The option transform is True, but {type(model).__name__} has no canonical scores.")
    operator = scope.declare_local_operator(skl2onnx.get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("variable", _get_float_type(operator)()))
    return operator.outputs


def _get_float_type(operator: Any) -> Any:
    is_double = any(isinstance(variable.type, data_types.DoubleTensorType) for variable in operator.inputs)
    return data_types.DoubleTensorType if is_double else data_types.FloatTensorType


def _has_numeric_labels(model: Discriminant) -> bool:
    """skl2onnx represents boolean and whole-number labels as int64, and all others as strings."""
    return model.classes_.dtype.kind in "biuf"


def _set_model_output_types(operator: Any) -> None:
    model, row_count = operator.raw_operator, operator.inputs[0].get_first_dimension()
    *labels, values = operator.outputs
    is_zipped = any(consumer.type == "SklearnZipMap" for consumer in values.operators_inputs_)
    value_type = data_types.FloatTensorType if is_zipped else _get_float_type(operator)  # ZipMap takes only float32.
    values.type = value_type([row_count, len(model.classes_ if labels else model.eigenvalues_)])
    for label in labels:
        label_type = data_types.Int64TensorType if _has_numeric_labels(model) else data_types.StringTensorType
        label.type = label_type([row_count])


def _convert_model(scope: Any, operator: Any, container: Any) -> None:
    """The arithmetic is in float64 for every input type."""
    if container.target_opset < MIN_OPSET:
        raise InputError(f"target_opset must be at least {MIN_OPSET}, got {container.target_opset}.")
    model, graph = operator.raw_operator, GraphBuilder(f"{operator.onnx_name}/", container.target_opset)
    state = get_fitted_model(model)
    translator = _bind_inputs(graph, state, operator.inputs)
    if len(operator.outputs) == 1:
        values = translator.translate(describe_canonical_scores(state))
    else:
        labels = model.classes_.astype(np.int64 if _has_numeric_labels(model) else str)
        if _has_numeric_labels(model) and labels.tolist() != model.classes_.tolist():
            raise InputError(f"skl2onnx needs text or int64 labels, got {format_labels(model.classes_)}.")
        values = f"{graph.prefix}probabilities"
        add_prediction_nodes(translator, state, labels, operator.outputs[0].full_name, values)
    output = operator.outputs[-1]
    graph.add_node("Cast", values, output=output.full_name, to=data_types.guess_proto_type(output.type))
    _copy_graph(graph, container)


def _bind_inputs(graph: GraphBuilder, state: FittedModel, variables: list[Any]) -> OnnxTranslator:
    """Match `variables` to the model's columns by name if they have those names, and otherwise by position."""
    steps = get_input_steps(state)
    tensors = [
        variable.full_name
        if isinstance(variable.type, data_types.StringTensorType)
        else graph.cast_to_double(variable.full_name)
        for variable in variables
    ]
    widths = [variable.get_second_dimension() for variable in variables]
    if set(widths) == {1}:
        columns = {variable.raw_name: tensor for variable, tensor in zip(variables, tensors, strict=True)}
        if all(column.name in columns for column in steps.required_columns):
            return OnnxTranslator(graph, None, columns)
    if len(steps.categorical_columns) or (None not in widths and sum(widths) != len(steps.columns)):
        raise InputError(
            f"The model takes the columns {format_labels(steps.input_names)}, but the inputs are "
            f"{format_labels([variable.raw_name for variable in variables])}, of widths {widths}. "
            "Declare one input for each column, with its name."
        )
    return OnnxTranslator(graph, (graph.concatenate(tensors), len(steps.columns)), {})


def _set_selector_output_type(operator: Any) -> None:
    shape = [operator.inputs[0].get_first_dimension(), int(operator.raw_operator.get_support().sum())]
    operator.outputs[0].type = _get_float_type(operator)(shape)


def _convert_selector(scope: Any, operator: Any, container: Any) -> None:
    graph, output = GraphBuilder(f"{operator.onnx_name}/", container.target_opset), operator.outputs[0]
    element_type = data_types.guess_proto_type(output.type)
    matrix = graph.concatenate([graph.add_node("Cast", x.full_name, to=element_type) for x in operator.inputs])
    indices = graph.add_indices(operator.raw_operator.get_support(indices=True))
    graph.add_node("Gather", matrix, indices, output=output.full_name, axis=1)
    _copy_graph(graph, container)


def _copy_graph(graph: GraphBuilder, container: Any) -> None:
    container.initializers.extend(graph.initializers)
    for node in graph.nodes:
        container.nodes.append(node)
        container.node_domain_version_pair_sets.add((node.domain, ML_ENCODER_OPSET if node.domain else graph.opset))
