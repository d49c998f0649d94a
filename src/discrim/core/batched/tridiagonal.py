"""Shifted linear systems for a stack of symmetric matrices, from one tridiagonal reduction of each, in NumPy."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

from discrim.core.runtime.arrays import FloatArray

PANEL_WIDTH = 8  # Columns that `dsytrd` reduces at once. Narrow panels are fastest at a few hundred columns.


@cache
def _load_routine(name: str) -> Callable[..., None]:
    """Return a LAPACK routine that releases the GIL, which the wrappers in `scipy.linalg.lapack` hold."""
    routine = LowLevelCallable.from_cython(cython_lapack, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(get_address(routine.function, routine.signature.encode()))


def _call_lapack(name: str, *arguments: bytes | int | FloatArray) -> None:
    """Call a routine on writable C-contiguous float64 arrays, which it reads as their transposes.

    A little-endian 64-bit integer is also a valid 32-bit one, so either width of LAPACK's integers works.
    """
    error_code, pointers = ctypes.c_int64(), list[object]()
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            pointers.append(ctypes.byref(ctypes.c_double.from_buffer(argument)))
        else:
            pointers.append(argument if isinstance(argument, bytes) else ctypes.byref(ctypes.c_int64(argument)))
    _load_routine(name)(*pointers, ctypes.byref(error_code))
    if error_code.value:
        raise np.linalg.LinAlgError(f"{name} failed with info={error_code.value}.")


@dataclass(frozen=True, slots=True, eq=False)
class TridiagonalStack:
    """b symmetric matrices as Q T Q'. That and the eigenvalues take under half the time of the eigenvectors."""

    diagonals: FloatArray  # (b, r) of T
    subdiagonals: FloatArray  # (b, r), of which the last is 0
    reflectors: FloatArray  # (b, r, r) Householder vectors of Q
    reflector_scales: FloatArray  # (b, r)

    @classmethod
    def from_matrices(cls, matrices: FloatArray) -> TridiagonalStack:
        """`matrices` is (b, r, r) and finite."""
        reflectors, (b, r, _) = np.array(matrices, dtype=np.float64, order="C"), matrices.shape
        (diagonals, subdiagonals, scales), workspace = np.zeros((3, b, r)), np.empty(r * PANEL_WIDTH)
        for matrix, *outputs in zip(reflectors, diagonals, subdiagonals, scales, strict=True):
            _call_lapack("dsytrd", b"L", r, matrix, r, *outputs, workspace, len(workspace))
        return cls(diagonals, subdiagonals, reflectors, scales)

    def compute_eigenvalues(self) -> FloatArray:
        eigenvalues = self.diagonals.copy()
        for diagonal, subdiagonal in zip(eigenvalues, self.subdiagonals.copy(), strict=True):
            _call_lapack("dsterf", len(diagonal), diagonal, subdiagonal)
        return eigenvalues

    def rotate(self, vectors: FloatArray, inverse: bool = False) -> FloatArray:
        """Return (b, m, r) `vectors` times Q, which is the basis of T, or times Q' if `inverse`."""
        results, (_, m, r) = np.array(vectors, dtype=np.float64, order="C"), vectors.shape
        operation, workspace = b"N" if inverse else b"T", np.empty(m)
        for reflectors, scales, result in zip(self.reflectors, self.reflector_scales, results, strict=True):
            _call_lapack("dormtr", b"L", b"L", operation, r, m, reflectors, r, scales, result, r, workspace, m)
        return results

    def solve_shifted(self, vectors: FloatArray, scales: FloatArray, shifts: FloatArray) -> FloatArray:
        """Return the (b, m, g, r) products of (b, m, r) `vectors` and the inverses of `scales` T + `shifts` I.

        `scales` and `shifts` broadcast to (b, g, 1). All the systems are solved as one that is block diagonal, so each
        must be positive definite, and each solution finite.
        """
        diagonal = self.diagonals[:, None] * scales + shifts
        subdiagonal = np.multiply(self.subdiagonals[:, None], scales, out=np.empty(diagonal.shape))
        solutions = np.empty((vectors.shape[1], *diagonal.shape))
        solutions[:] = vectors.swapaxes(0, 1)[:, :, None]
        _call_lapack("dptsv", diagonal.size, len(solutions), diagonal, subdiagonal, solutions, diagonal.size)
        return solutions.swapaxes(0, 1)

    def compute_quadratic_forms(self, vectors: FloatArray) -> FloatArray:
        """Return the (b, m, g) values of x'Tx, for (b, m, g, r) `vectors` x."""
        squares = np.square(vectors) @ self.diagonals[:, None, :, None]
        products = (vectors[..., 1:] * vectors[..., :-1]) @ self.subdiagonals[:, None, :-1, None]
        return np.asarray(squares + 2 * products)[..., 0]
