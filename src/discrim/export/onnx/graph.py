"""Translation of an expression graph to ONNX nodes, with one (rows, width) tensor for each expression."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.errors import InputError
from discrim.export.description import expressions as nodes
from discrim.export.description.expressions import Expression

ML_DOMAIN = "ai.onnx.ml"
MAX_CONSTANT_BYTES = 2_000_000_000  # A protocol buffer holds at most 2 GiB.
REDUCTION_AXES_INPUT_OPSETS = {"ReduceSum": 13, "ReduceMax": 18}  # Before these, `axes` is an attribute.
OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "<": "Less",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "=": "Equal",
}
FUNCTIONS = {"abs": "Abs", "exp": "Exp", "log": "Log", "sqrt": "Sqrt"}
IDENTITY_ELEMENTS = {"+": 0, "-": 0, "*": 1, "/": 1}


def require_constants_fit(byte_count: int) -> None:
    if byte_count > MAX_CONSTANT_BYTES:
        raise InputError(
            f"The ONNX model would hold at least {byte_count:,} bytes, and the limit is {MAX_CONSTANT_BYTES:,}. "
            "Select fewer columns, or use discrim predict."
        )


@dataclass(eq=False)
class GraphBuilder:
    """Collects nodes and initializers. Their names start with `prefix`."""

    prefix: str
    opset: int
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    _indices: count[int] = field(default_factory=count)
    _byte_count: int = 0

    def add_node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = f"{self.prefix}{operator}{next(self._indices)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def add_constant(self, values: Array) -> str:
        self._byte_count += values.nbytes
        require_constants_fit(self._byte_count)
        self.initializers.append(numpy_helper.from_array(values, f"{self.prefix}constant{next(self._indices)}"))
        return self.initializers[-1].name

    def add_row(self, values: FloatArray | float) -> str:
        """Add a (1, width) constant. onnxruntime rounds a factor of lower rank to float32 when it fuses a MatMul."""
        return self.add_constant(np.asarray(values, np.float64).reshape(1, -1))

    def add_indices(self, indices: Any) -> str:
        return self.add_constant(np.asarray(indices, np.int64))

    def add_reduction(self, operator: str, tensor: str) -> str:
        if self.opset >= REDUCTION_AXES_INPUT_OPSETS[operator]:
            return self.add_node(operator, tensor, self.add_indices([1]))
        return self.add_node(operator, tensor, axes=[1])

    def cast_to_double(self, tensor: str) -> str:
        return self.add_node("Cast", tensor, to=TensorProto.DOUBLE)

    def concatenate(self, tensors: list[str]) -> str:
        return tensors[0] if len(tensors) == 1 else self.add_node("Concat", *tensors, axis=1)


class OnnxTranslator:
    """Reads the input columns from `matrix`, a float64 tensor of them all, or else from the tensors in `columns`."""

    def __init__(self, graph: GraphBuilder, matrix: tuple[str, int] | None, columns: Mapping[str, str]) -> None:
        self.graph = graph
        self.input_types: dict[str, int] = {}  # The element type of each column that was read.
        self._matrix, self._columns = matrix, columns
        self._cache: dict[Expression, str] = {}
        self._matrices: dict[tuple[int, tuple[int, ...], tuple[int, ...]], str] = {}

    def translate(self, node: Expression) -> str:
        if node not in self._cache:
            self._cache[node] = self._translate_node(node)
        return self._cache[node]

    def add_label_lookup(self, index: Expression, labels: Array, output: str) -> None:
        """Add the (rows,) tensor `output`, with the entries of `labels` at `index`."""
        graph = self.graph
        indices = graph.add_node("Cast", self.translate(index), to=TensorProto.INT64)
        indices = graph.add_node("Squeeze", indices, graph.add_indices([1]))
        graph.add_node("Gather", graph.add_constant(labels), indices, output=output)

    def _translate_node(self, node: Expression) -> str:
        graph = self.graph
        match node:
            case nodes.NumericInputs():
                return self._read_numbers(node)
            case nodes.CategoricalInputs():
                return self._read_levels(node)
            case nodes.Constant():
                return graph.add_row(node.values)
            case nodes.BinaryOperation():
                return self._translate_operation(node)
            case nodes.FunctionCall(name="square"):
                return graph.add_node("Mul", self.translate(node.operand), self.translate(node.operand))
            case nodes.FunctionCall():
                return graph.add_node(FUNCTIONS[node.name], self.translate(node.operand))
            case nodes.MatrixProduct():
                return self._translate_product(node)
            case nodes.Reduction(name="first_true"):
                indicators = graph.add_node("Cast", self.translate(node.operand), to=TensorProto.FLOAT)
                return graph.cast_to_double(graph.add_node("ArgMax", indicators, axis=1))
            case nodes.Reduction():
                return graph.add_reduction(f"Reduce{node.name.title()}", self.translate(node.operand))
            case nodes.Conditional():
                result = self.translate(node.default)
                for condition, value in reversed(node.cases):
                    result = graph.add_node("Where", self.translate(condition), self.translate(value), result)
                return result
            case nodes.Gather():
                return graph.add_node("Gather", self.translate(node.operand), graph.add_indices(node.indices), axis=1)
            case nodes.Concatenation():
                return graph.concatenate(list(map(self.translate, node.parts)))
            case nodes.Variable():
                return self.translate(node.operand)
        raise TypeError(f"node has the unknown type {type(node).__name__}.")

    def _translate_operation(self, node: nodes.BinaryOperation) -> str:
        """onnxruntime removes an operation whose scalar constant rounds to the identity element in float32."""
        graph, operator = self.graph, node.operator
        left, right = self.translate(node.left), self.translate(node.right)
        if operator in IDENTITY_ELEMENTS and any(
            isinstance(operand, nodes.Constant)
            and operand.width == 1
            and 0 < abs(operand.values[0] - IDENTITY_ELEMENTS[operator]) < np.finfo(np.float32).eps
            for operand in (node.left, node.right)
        ):
            if operator in "+-":
                return graph.add_node("Sum", left, right if operator == "+" else graph.add_node("Neg", right))
            left, right = graph.add_node("Neg", left), graph.add_node("Neg", right)
        return graph.add_node(OPERATORS[operator], left, right)

    def _translate_product(self, node: nodes.MatrixProduct) -> str:
        """A matrix and its transpose share one initializer."""
        is_transposed = not node.matrix.flags.c_contiguous
        matrix = node.matrix.T if is_transposed else node.matrix
        if (key := (matrix.ctypes.data, matrix.shape, matrix.strides)) not in self._matrices:
            self._matrices[key] = self.graph.add_constant(matrix)
        return self.graph.add_node("Gemm", self.translate(node.operand), self._matrices[key], transB=int(is_transposed))

    def _read_numbers(self, node: nodes.NumericInputs) -> str:
        graph = self.graph
        self.input_types |= dict.fromkeys(node.names, TensorProto.DOUBLE)
        if self._matrix is None:
            values = graph.concatenate([self._columns[name] for name in node.names])
        else:
            values, column_count = self._matrix
            if not np.array_equal(node.indices, np.arange(column_count)):
                values = graph.add_node("Gather", values, graph.add_indices(node.indices), axis=1)
        is_invalid = graph.add_node("IsInf", values)
        for codes in zip_longest(*(codes.numbers for codes in node.missing_codes), fillvalue=np.nan):
            is_code = graph.add_node("Equal", values, graph.add_row(np.array(codes)))
            is_invalid = graph.add_node("Or", is_invalid, is_code)
        return graph.add_node("Where", is_invalid, graph.add_row(np.nan), values)

    def _read_levels(self, node: nodes.CategoricalInputs) -> str:
        graph = self.graph
        self.input_types |= dict.fromkeys(node.names, TensorProto.STRING)
        encoded = [
            graph.add_node(
                "LabelEncoder",
                self._columns[name],
                domain=ML_DOMAIN,
                keys_strings=list(levels),
                values_floats=list(map(float, levels.values())),
                default_float=np.nan,
            )
            for name, levels in zip(node.names, node.levels, strict=True)
        ]
        return graph.cast_to_double(graph.concatenate(encoded))
