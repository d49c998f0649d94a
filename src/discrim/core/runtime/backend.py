"""Operations on device arrays: those of another array API library, such as PyTorch or CuPy.

Passes over the rows are written once, against the array API standard, and run on the input's device.
Their small results are copied to the host, where the solvers run in NumPy.
A device array may be immutable, as in JAX, so its elements are never assigned to.
"""

import weakref
from typing import Any

import array_api_compat as compat
import numpy as np
from scipy import sparse

from discrim.core.runtime.arrays import Array, IndexArray

DEVICE_BLOCK_SIZE = 2**26  # Device blocks need not fit a cache, and every kernel launch has a fixed cost.

_device_copies: dict[int, dict[tuple[Any, str], Any]] = {}  # By the id of a NumPy array, then by library and device.


def is_device_array(array: Any) -> bool:
    is_host_type = isinstance(array, np.ndarray | np.generic | list | tuple)
    return not is_host_type and compat.is_array_api_obj(array) and not compat.is_dask_array(array)


def get_namespace(array: Any) -> Any:
    """Return the array API namespace of `array`, which is NumPy for a sparse matrix."""
    return np if type(array) is np.ndarray or sparse.issparse(array) else compat.array_namespace(array)


def copy_to_device(reference_array: Any, values: Any) -> Any:
    """Convert NumPy `values` to the library and device of `reference_array`. Other values are returned unchanged."""
    if not isinstance(values, np.ndarray) or (xp := get_namespace(reference_array)) is np:
        return values
    return xp.asarray(np.array(values, order="C"), device=compat.device(reference_array))


def get_device_constant(reference_array: Any, values: Array) -> Any:
    """Return `copy_to_device(reference_array, values)`, uploading once for as long as `values` exists.

    Neither `values` nor the result may be modified. The cache is outside any model, so it is never pickled or saved.
    """
    if (xp := get_namespace(reference_array)) is np:
        return values
    if (copies := _device_copies.get(id(values))) is None:
        copies = _device_copies[id(values)] = {}
        weakref.finalize(values, _device_copies.pop, id(values), None)
    if (key := (xp, str(compat.device(reference_array)))) not in copies:
        copies[key] = copy_to_device(reference_array, values)
    return copies[key]


def supports_float64(array: Any) -> bool:
    """Return whether the device of `array` has float64. JAX without jax_enable_x64 would substitute float32."""
    xp = get_namespace(array)
    if compat.is_jax_array(array):
        return bool(xp.result_type(float) == xp.float64)
    try:
        return bool(xp.empty(0, dtype=xp.float64, device=compat.device(array)).dtype == xp.float64)
    except TypeError, ValueError:
        return False


def is_on_same_device(reference_array: Any, other: Any) -> bool:
    """Return whether `other` has the array type and device of `reference_array`."""
    return type(other) is type(reference_array) and compat.device(other) == compat.device(reference_array)


def create_index_range(reference_array: Any, length: int) -> Any:
    """Return arange(length) on the device of `reference_array`, with no host-to-device copy."""
    return get_namespace(reference_array).arange(length, device=reference_array.device)


def scatter_add_rows(rows: Any, indices: Any, output_count: int) -> Any:
    """Return the sums of `rows` by their `indices`, or None if the library has no scatter-add."""
    sums = get_namespace(rows).zeros((output_count, rows.shape[1]), dtype=rows.dtype, device=compat.device(rows))
    if compat.is_torch_array(rows):
        return sums.index_add_(0, indices, rows)
    if compat.is_jax_array(rows):
        return sums.at[indices].add(rows)
    if compat.is_cupy_array(rows):
        get_namespace(rows).add.at(sums, indices, rows)
        return sums
    return None


def detach_gradient(array: Any) -> Any:
    return array.detach() if compat.is_torch_array(array) else array


def copy_to_host(array: Any) -> Any:
    """Convert a device array to writable NumPy, and bfloat16 to float32. Other values are returned unchanged."""
    if type(array) is np.ndarray or not is_device_array(array):
        return array
    xp = get_namespace(array)
    if any(name in str(array.dtype) for name in ("bfloat16", "float8")):  # NumPy lacks these, and the cast is exact.
        array = xp.astype(array, xp.float32)
    if compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_jax_array(array):  # Unlike DLPack, this also gathers a sharded array.
        return np.array(array)
    return np.require(np.from_dlpack(array, device="cpu"), requirements="W")


def take_rows(array: Any, rows: slice | IndexArray) -> Any:
    """Return ``array[rows]`` on the device of `array`, for a matrix or a vector."""
    if isinstance(array, np.ndarray):
        return array[rows]
    if isinstance(rows, slice):
        return array[slice(*rows.indices(array.shape[0])), ...]
    return get_namespace(array).take(array, copy_to_device(array, rows), axis=0)


def copy_rows_to_host(array: Any, rows: slice | IndexArray) -> Any:
    return copy_to_host(take_rows(array, rows))
