"""The nodes of the expression graph. Each one stands for `width` float64 or boolean values in every row.

An operand of width 1 is broadcast. NaN, which is NULL in SQL, marks an invalid value: arithmetic propagates it,
and every comparison with it is false.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.preprocessing.encoding import MissingValueCodes

type Operand = Expression | FloatArray | float
type BinaryOperator = Literal["+", "-", "*", "/", "<", ">", ">=", "="]
type FunctionName = Literal["abs", "exp", "log", "sqrt", "square"]
type ReductionName = Literal["sum", "max", "first_true"]


@dataclass(frozen=True, eq=False)
class Expression:
    width: int

    __array_ufunc__: ClassVar[None] = None  # Makes NumPy defer to the reflected operators.

    def __add__(self, other: Operand) -> Expression:
        return combine("+", self, other)

    def __sub__(self, other: Operand) -> Expression:
        return combine("-", self, other)

    def __mul__(self, other: Operand) -> Expression:
        return combine("*", self, other)

    def __rmul__(self, other: FloatArray | float) -> Expression:
        return combine("*", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return combine("/", self, other)

    def __lt__(self, other: Operand) -> Expression:
        return combine("<", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return combine(">", self, other)

    def __ge__(self, other: Operand) -> Expression:
        return combine(">=", self, other)

    def __matmul__(self, matrix: FloatArray) -> Expression:
        return MatrixProduct(matrix.shape[1], self, matrix)

    def apply(self, name: FunctionName) -> Expression:
        return FunctionCall(self.width, name, self)

    def reduce(self, name: ReductionName) -> Expression:
        return Reduction(1, name, self)

    def take(self, indices: ArrayLike) -> Expression:
        indices = np.asarray(indices, np.intp)
        return self if np.array_equal(indices, np.arange(self.width)) else Gather(len(indices), self, indices)

    def store(self, name: str) -> Expression:
        return self if isinstance(self, Variable) else Variable(self.width, name, self)


@dataclass(frozen=True, eq=False)
class NumericInputs(Expression):
    """Input columns as finite numbers. A missing value, a missing-value code and an infinity are NaN."""

    names: tuple[str, ...]
    indices: IndexArray  # Among all the model's input columns.
    missing_codes: tuple[MissingValueCodes, ...]


@dataclass(frozen=True, eq=False)
class CategoricalInputs(Expression):
    """Text input columns as category levels. Text without a level is NaN."""

    names: tuple[str, ...]
    levels: tuple[dict[str, int], ...]


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    values: FloatArray  # (width,)


@dataclass(frozen=True, eq=False)
class BinaryOperation(Expression):
    operator: BinaryOperator
    left: Expression
    right: Expression


@dataclass(frozen=True, eq=False)
class FunctionCall(Expression):
    """An elementwise function. The argument must be in its domain or NaN, since DuckDB raises an error otherwise."""

    name: FunctionName
    operand: Expression


@dataclass(frozen=True, eq=False)
class MatrixProduct(Expression):
    """A NaN need not propagate through a zero entry of `matrix`."""

    operand: Expression
    matrix: FloatArray  # (operand.width, width)


@dataclass(frozen=True, eq=False)
class Reduction(Expression):
    """A row's sum, maximum, or index of its first true value. Only the sum is defined if there is a NaN."""

    name: ReductionName
    operand: Expression


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    """The value of the first (condition, value) pair whose condition holds, or else `default`."""

    cases: tuple[tuple[Expression, Expression], ...]
    default: Expression


@dataclass(frozen=True, eq=False)
class Gather(Expression):
    operand: Expression
    indices: IndexArray


@dataclass(frozen=True, eq=False)
class Concatenation(Expression):
    parts: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Variable(Expression):
    """An intermediate result that is computed once. SQL repeats any other expression at each of its uses."""

    name: str
    operand: Expression


def as_expression(operand: Operand) -> Expression:
    if isinstance(operand, Expression):
        return operand
    values = np.atleast_1d(np.asarray(operand, np.float64))
    return Constant(len(values), values)


def combine(operator: BinaryOperator, left: Operand, right: Operand) -> Expression:
    left, right = as_expression(left), as_expression(right)
    return BinaryOperation(max(left.width, right.width), operator, left, right)


def select(cases: Iterable[tuple[Expression, Operand]], default: Operand = np.nan) -> Expression:
    pairs, default = tuple((condition, as_expression(value)) for condition, value in cases), as_expression(default)
    return Conditional(max(default.width, *(part.width for pair in pairs for part in pair)), pairs, default)


def concatenate(parts: Sequence[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Concatenation(sum(part.width for part in parts), tuple(parts))
