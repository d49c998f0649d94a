"""Export of a model as a standalone ONNX graph."""

import json
from collections.abc import Iterable
from importlib.metadata import version

import numpy as np
lazy import onnx

from discrim.core.runtime.arrays import Array
from discrim.core.runtime.errors import InputError
from discrim.export.description.model import describe_prediction
from discrim.export.description.scores import count_products, find_base_rule
from discrim.export.onnx.dependencies import require_package
from discrim.models.access import get_fitted_model
from discrim.models.base import Discriminant
from discrim.models.fitted_model import FittedModel
lazy from discrim.export.onnx.graph import ML_DOMAIN, GraphBuilder, OnnxTranslator, require_constants_fit

OPSET, ML_OPSET, IR_VERSION = 17, 3, 8  # Those of ONNX 1.12.
PRODUCER_NAME = "discrim"
MATRIX_INPUT, LABEL_OUTPUT, PROBABILITY_OUTPUT = "X", "label", "probabilities"
ROW_DIMENSION = "rows"


def to_onnx(model: Discriminant) -> onnx.ModelProto:
    """Return an ONNX model with the outputs "label" and "probabilities", as from `predict` and `predict_proba`.

    Its input is the float64 matrix "X". A model from `analyze` or a command instead has an (n, 1) input for each
    column that it needs: a string for a categorical column, and else a float64.

    A row with a missing value, an unseen category or a value outside a transform's domain gets NaN probabilities.
    The graph of a kernel model, or of a quadratic model on wide data, holds training rows.
    """
    require_package("onnx", "discrim[onnx]")
    state = get_fitted_model(model)
    columns = _assign_input_names([] if state.preprocessor is None else state.preprocessor.input_names.tolist())
    prefix = "discrim/"
    while any(name.startswith(prefix) for name in columns.values()):
        prefix += "/"
    graph, matrix_width = GraphBuilder(prefix, OPSET), state.fit.n_features
    translator = OnnxTranslator(graph, None if columns else (MATRIX_INPUT, matrix_width), columns)
    try:
        label_type = add_prediction_nodes(translator, state, state.fit.classes, LABEL_OUTPUT, PROBABILITY_OUTPUT)
        return _build_model(translator, state, columns, label_type)
    except UnicodeEncodeError as error:
        raise InputError(f"ONNX needs UTF-8 names, categories and labels, got {error.object!r}.") from None


def add_prediction_nodes(
    translator: OnnxTranslator, state: FittedModel, labels: Array, label_output: str, probability_output: str
) -> int:
    """Add the nodes that compute both outputs, with `labels` for the classes. Return the labels' element type."""
    require_constants_fit(8 * count_products(*find_base_rule(state.fit.rule, state.decision.log_priors), False))
    prediction = describe_prediction(state)
    table = _build_label_table(labels)[[*prediction.class_codes, -1]]
    translator.add_label_lookup(prediction.label_index, table, label_output)
    translator.graph.add_node("Identity", translator.translate(prediction.probabilities), output=probability_output)
    return onnx.helper.np_dtype_to_tensor_dtype(table.dtype)


def _build_label_table(labels: Array) -> Array:
    """Return `labels` in a type that ONNX has, followed by the label of an invalid row."""
    values = labels.tolist()
    if all(isinstance(value, bool) for value in values):
        return np.array([*values, False])
    if all(isinstance(value, float) for value in values):
        return np.array([*values, np.nan])
    if all(isinstance(value, int) for value in values):
        for limits, invalid_label in [(np.iinfo(np.int64), -(2**63)), (np.iinfo(np.uint64), 2**64 - 1)]:
            if limits.min <= min(values) and max(values) <= limits.max:
                return np.array([*values, invalid_label], limits.dtype)
    return np.array([*map(str, labels), ""], object)


def _assign_input_names(names: Iterable[str]) -> dict[str, str]:
    """Return each column's input name. Underscores are appended to one that is empty or an output's name."""
    input_names = {name: name for name in names}
    for name in input_names.keys() & {"", LABEL_OUTPUT, PROBABILITY_OUTPUT}:
        while input_names[name] in input_names:
            input_names[name] += "_"
    return input_names


def _build_model(
    translator: OnnxTranslator, state: FittedModel, columns: dict[str, str], label_type: int
) -> onnx.ModelProto:
    helper, graph, fit, types = onnx.helper, translator.graph, state.fit, translator.input_types
    declare, double = helper.make_tensor_value_info, onnx.TensorProto.DOUBLE
    inputs = [declare(columns[name], types[name], [ROW_DIMENSION, 1]) for name in columns if name in types]
    outputs = [
        declare(LABEL_OUTPUT, label_type, [ROW_DIMENSION]),
        declare(PROBABILITY_OUTPUT, double, [ROW_DIMENSION, len(fit.classes)]),
    ]
    inputs = inputs or [declare(MATRIX_INPUT, double, [ROW_DIMENSION, fit.n_features])]
    opsets = {"": OPSET, ML_DOMAIN: ML_OPSET}
    model = helper.make_model(
        helper.make_graph(graph.nodes, PRODUCER_NAME, inputs, outputs, graph.initializers),
        opset_imports=[helper.make_opsetid(name, opsets[name]) for name in sorted({n.domain for n in graph.nodes})],
        ir_version=IR_VERSION,
        producer_name=PRODUCER_NAME,
        producer_version=version("discrim"),
    )
    metadata = {"classes": _build_label_table(fit.classes)[:-1].tolist()}
    if not columns and fit.feature_names is not None:
        metadata["columns"] = fit.feature_names.tolist()
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model
