"""Softmax regression from out-of-fold scores to calibrated probabilities, by preconditioned Newton steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, cg

from discrim.core.runtime.arrays import FloatArray, IndexArray

# Prior standard deviations of the gain common to all classes, of each coefficient's offset from it, and of each bias.
GAIN_PRIOR_STD, COEF_PRIOR_STD, BIAS_PRIOR_STD = 20.0, 2.0, 20.0
LOSS_TOLERANCE = 1e-3  # Iteration stops after a step that lowers the negative log posterior by less than this.
MAX_NEWTON_STEPS, MAX_STEP_HALVINGS, MAX_CG_STEPS, CG_TOLERANCE = 60, 30, 60, 0.05
MAX_DIRECT_CLASSES = 6  # Up to this many, the Hessian is formed and solved directly.
MAX_BLOCK_CLASSES = 100  # Up to this many, the preconditioner is block diagonal, and beyond that diagonal.
BLOCKS_PER_ROW = 6  # The mean number of classes to whose preconditioner block a row contributes.


def fit_calibration(scores: FloatArray, codes: IndexArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (k, k) A and (k,) b for which softmax(A @ scores + b) fits `codes`, given (k, n) `scores`.

    The prior shrinks A toward a multiple of the identity.
    """
    k, center = len(scores), scores @ weights / weights.sum()
    regression = _SoftmaxRegression(np.vstack([scores - center[:, None], np.ones(len(codes))]), codes, weights)
    log_class_weights = np.log(np.maximum(np.bincount(codes, weights, k), 1e-300))
    if k > 1 and (matrix := regression.minimize_loss(log_class_weights)).trace() > 0:
        return matrix[:, :k], matrix[:, k] - matrix[:, :k] @ center
    # Leave-one-out biases a row's score away from its class. On noise that yields a negative gain,
    # which does not hold for new rows.
    return np.eye(k) * 1e-3, log_class_weights - 1e-3 * center


class _Iterate(NamedTuple):
    loss: float
    matrix: FloatArray  # (k, k + 1). Its columns sum to zero, since a term common to all classes has no effect.
    proba: FloatArray  # (k, n)


@dataclass(frozen=True, slots=True, eq=False)
class _SoftmaxRegression:
    inputs: FloatArray  # (k + 1, n), with ones in the last row
    codes: IndexArray
    weights: FloatArray

    def minimize_loss(self, log_class_weights: FloatArray) -> FloatArray:
        k = len(log_class_weights)
        start = np.column_stack([np.eye(k) * 2 * np.log(2 * k), log_class_weights.clip(log_class_weights.max() - 10)])
        current = self._evaluate(start - start.mean(axis=0))
        for _ in range(MAX_NEWTON_STEPS):
            errors = current.proba * self.weights
            errors[self.codes, np.arange(len(self.codes))] -= self.weights
            gradient = errors @ self.inputs.T + _multiply_prior_precision(current.matrix)
            solve = self._solve_directly if k <= MAX_DIRECT_CLASSES else self._solve_iteratively
            step = solve(current.proba, gradient)
            if (decrement := np.vdot(step, gradient)) < LOSS_TOLERANCE:
                return np.asarray(current.matrix - step)
            for length in 0.5 ** np.arange(MAX_STEP_HALVINGS):
                trial = self._evaluate(current.matrix - length * step)
                if trial.loss <= current.loss - 0.1 * length * decrement:
                    break
            else:
                break
            current = trial
        return current.matrix

    def _evaluate(self, matrix: FloatArray) -> _Iterate:
        logits = matrix @ self.inputs
        logits -= logits.max(axis=0)
        own_logits, proba = logits[self.codes, np.arange(len(self.codes))], np.exp(logits, out=logits)
        proba /= (totals := proba.sum(axis=0))
        penalty = np.vdot(matrix, _multiply_prior_precision(matrix)) / 2
        return _Iterate(float(penalty + self.weights @ (np.log(totals) - own_logits)), matrix, proba)

    def _solve_directly(self, proba: FloatArray, gradient: FloatArray) -> FloatArray:
        k, inputs = len(proba), self.inputs * np.sqrt(self.weights)
        products, direction = (proba[:, None] * inputs).reshape(gradient.size, -1), _get_gain_direction(k).ravel()
        hessian = np.diag(np.tile(_get_precisions(k), k)) - _get_gain_precision(k) * np.outer(direction, direction)
        hessian -= products @ products.T
        hessian.reshape(k, k + 1, k, k + 1)[range(k), :, range(k)] += (products @ inputs.T).reshape(k, k + 1, k + 1)
        # Penalizes a term common to all classes, which keeps the matrix well conditioned under any weights.
        hessian += np.tile(np.eye(k + 1), (k, k)) * (1 + 1e-6 * hessian.trace())
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(gradient.shape)
        return np.asarray(step - step.mean(axis=0))

    def _solve_iteratively(self, proba: FloatArray, gradient: FloatArray) -> FloatArray:
        weighted_proba = proba * self.weights

        def multiply_hessian(direction: FloatArray) -> FloatArray:
            change = direction @ self.inputs
            change -= np.einsum("kn,kn->n", change, proba)
            change *= weighted_proba
            return np.asarray(change @ self.inputs.T + _multiply_prior_precision(direction))

        def build_operator(multiply: Callable[[FloatArray], FloatArray]) -> LinearOperator:
            def multiply_vector(vector: FloatArray) -> FloatArray:
                product = multiply(vector.reshape(gradient.shape))
                return np.asarray(product - product.mean(axis=0)).ravel()

            return LinearOperator((gradient.size, gradient.size), multiply_vector, dtype=np.float64)

        preconditioner = build_operator(self._build_preconditioner(weighted_proba * (1 - proba)))
        hessian, target = build_operator(multiply_hessian), (gradient - gradient.mean(axis=0)).ravel()
        step = cg(hessian, target, rtol=CG_TOLERANCE, maxiter=MAX_CG_STEPS, M=preconditioner)[0]
        return np.asarray(step.reshape(gradient.shape))

    def _build_preconditioner(self, curvatures: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """Approximate each class's own block of the Hessian from the rows with the highest of (k, n) `curvatures`."""
        k, n = curvatures.shape
        diagonals = curvatures @ np.square(self.inputs.T)
        if k > MAX_BLOCK_CLASSES:
            diagonals += _get_precisions(k)
            return lambda matrix: matrix / diagonals
        first_rank = n - max(n * BLOCKS_PER_ROW // k, 1)
        rows = curvatures.argpartition(first_rank, axis=1)[:, first_rank:]
        factors = np.ascontiguousarray(self.inputs.T)[rows]
        factors *= np.sqrt(np.take_along_axis(curvatures, rows, axis=1))[:, :, None]
        blocks = factors.mT @ factors
        blocks[:, range(k + 1), range(k + 1)] = diagonals * (1 + 1e-9) + _get_precisions(k)
        inverses = np.linalg.inv(blocks)
        return lambda matrix: np.matvec(inverses, matrix)


def _get_precisions(class_count: int) -> FloatArray:
    return np.array([COEF_PRIOR_STD**-2] * class_count + [BIAS_PRIOR_STD**-2])


def _get_gain_precision(class_count: int) -> float:
    """Return the prior precision that the trace of the coefficients loses when the gain is marginalized."""
    return COEF_PRIOR_STD**-4 / ((class_count - 1) * COEF_PRIOR_STD**-2 + GAIN_PRIOR_STD**-2)


def _get_gain_direction(class_count: int) -> FloatArray:
    direction = np.eye(class_count, class_count + 1)
    direction[:, :-1] -= 1 / class_count
    return direction


def _multiply_prior_precision(matrix: FloatArray) -> FloatArray:
    k = len(matrix)
    return np.asarray(matrix * _get_precisions(k) - _get_gain_precision(k) * matrix.trace() * _get_gain_direction(k))
