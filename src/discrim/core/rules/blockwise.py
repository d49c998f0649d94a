"""Block-by-block evaluation of a function of rows, on threads or on the rows' device."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from discrim.core.data.feature_matrix import DeviceMatrix, FeatureMatrix
from discrim.core.runtime.arrays import Array
from discrim.core.runtime.backend import get_namespace
from discrim.core.runtime.threads import MIN_PARALLEL_WORK, parallel_map, split_range, split_slice

WORK_PER_TASK = 2**28  # Short tasks balance the load across threads and keep Ctrl-C responsive.
MAX_DEVICE_BLOCK_WORK = 2**35  # Bounds the temporaries of a rule with many classes.

type BlockFunction = Callable[[slice, Array | None], Any]


class BlockOperation(Protocol):
    """The block formats that an operation accepts, its block size, and its cost in arithmetic operations."""

    @property
    def supports_sparse(self) -> bool: ...
    @property
    def supports_device(self) -> bool: ...
    @property
    def rows_per_block(self) -> int: ...
    @property
    def work_per_row(self) -> int: ...


class DenseBlockOperation(NamedTuple):
    supports_device: bool
    rows_per_block: int
    work_per_row: int
    supports_sparse: bool = False


def read_block(operation: BlockOperation, rows: FeatureMatrix, span: slice) -> Any:
    """Return the rows in `span`, in their native format if `operation` accepts it and otherwise dense."""
    is_supported = (rows.is_sparse and operation.supports_sparse) or (rows.is_on_device and operation.supports_device)
    return rows.read_native(span) if is_supported else rows.read_dense(span)


def map_row_blocks(operation: BlockOperation, rows: FeatureMatrix, compute_block: BlockFunction) -> Any:
    """Concatenate the (m,) or (n_outputs, m) results of ``compute_block(span, out)`` into (n,) or (n, n_outputs).

    `out` is None or the block's view of the result. Filling and returning it avoids a copy.
    """
    with np.errstate(all="ignore"):  # Overflow and invalid input are detected in the results.
        if isinstance(rows, DeviceMatrix):
            result = _map_device_blocks(operation, rows, compute_block)
        else:
            result = _map_host_blocks(operation, rows, compute_block)
    return result.T if result.ndim == 2 else result


def _map_device_blocks(operation: BlockOperation, rows: DeviceMatrix, compute_block: BlockFunction) -> Any:
    block_size = operation.rows_per_block
    if operation.supports_device:
        max_rows = min(rows.rows_per_block, MAX_DEVICE_BLOCK_WORK // operation.work_per_row)
        block_size = max(block_size, min(max_rows, 512 * block_size))
    parts = [compute_block(span, None) for span in split_slice(slice(0, len(rows)), block_size)]
    return rows.convert_result(parts[0] if len(parts) == 1 else get_namespace(parts[0]).concat(parts, axis=-1))


def _map_host_blocks(operation: BlockOperation, rows: FeatureMatrix, compute_block: BlockFunction) -> Any:
    n, block_size = len(rows), operation.rows_per_block
    work = n * operation.work_per_row
    if rows.is_sparse and operation.supports_sparse:
        block_size = max(block_size, min((n + 1) // 2, 8 * block_size))
    if work >= MIN_PARALLEL_WORK and n > 1024:
        block_size = min(block_size, (n + 1) // 2)
    elif n <= 4 * block_size and work < MIN_PARALLEL_WORK:
        block_size = n
    if n <= block_size:
        return compute_block(slice(0, n), None)
    first_result = compute_block(slice(0, 1), None)
    result = np.empty((*first_result.shape[:-1], n), first_result.dtype)

    def fill_result(task_span: slice) -> None:
        for span in split_slice(task_span, block_size):
            if (values := compute_block(span, out := result[..., span])) is not out:
                result[..., span] = values

    block_count = -(-n // block_size)
    task_count = min(block_count + block_count % 2, max(8, work // WORK_PER_TASK), n)
    parallel_map(fill_result, split_range(n, task_count), work)
    return result
