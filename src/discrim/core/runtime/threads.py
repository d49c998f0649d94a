"""Run work on a thread pool, with BLAS limited to one thread for the duration.

The worker count is the BLAS thread count, so ``OMP_NUM_THREADS``, ``threadpoolctl`` and joblib's limits all apply.
"""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that ThreadpoolController detects it.
from threadpoolctl import ThreadpoolController

from discrim.core.runtime.arrays import FloatArray

# Operation counts below which threads cost more than they save.
MIN_PARALLEL_WORK, MIN_THREADED_BLAS_WORK = 2e7, 1e9
MIN_SCRATCH_SIZE, MAX_SCRATCH_SIZE = 2**12, 2**18  # In float64 values.
AVX512_ARCHITECTURES = {"SkylakeX", "Cooperlake", "SapphireRapids"}
THREAD_COUNT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")

_worker_state, _scratch_buffers = threading.local(), threading.local()
_limit_lock = threading.Lock()  # Makes reading and setting a process-wide thread count atomic.


@cache
def _find_controllers(user_api: str) -> list[Any]:
    """Return one `ThreadpoolController` for each loaded library that implements `user_api`."""
    controller = ThreadpoolController().select(user_api=user_api)
    return [controller.select(filepath=library.filepath) for library in controller.lib_controllers]


def _get_thread_count(controller: Any) -> int:
    return controller.lib_controllers[0].num_threads or 1


@cache
def has_small_matrix_kernels() -> bool:
    """Return whether BLAS multiplies thin matrices without packing them, as OpenBLAS does on AVX-512."""
    architectures = {controller.info()[0].get("architecture") for controller in _find_controllers("blas")}
    return bool(architectures) and architectures <= AVX512_ARCHITECTURES


@cache
def get_product_block_size() -> int:
    """Return the values per block: small-matrix kernels need it in cache, and packing kernels favor fewer calls."""
    return 2**16 if has_small_matrix_kernels() else 2**18


def dot(left: Any, right: Any) -> Any:
    """Return ``left @ right``, releasing the GIL, which NumPy's ``@`` holds if the result is small."""
    return np.dot(left, right) if type(left) is type(right) is np.ndarray else left @ right


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    """Return the shared pool. Starting threads per call would dominate the time of short computations."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="discrim")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)
    os.register_at_fork(
        before=_limit_lock.acquire, after_in_parent=_limit_lock.release, after_in_child=_limit_lock.release
    )


def _count_workers() -> int:
    """Return the BLAS thread count. If threadpoolctl cannot see BLAS, as with Accelerate, use the other limits."""
    if controllers := _find_controllers("blas"):
        return min(map(_get_thread_count, controllers))
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in THREAD_COUNT_VARIABLES)
    limits = [int(setting) for setting in settings if setting.isdecimal() and int(setting)]
    return min([os.process_cpu_count() or 1, *limits, *map(_get_thread_count, _find_controllers("openmp"))])


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit this thread's BLAS calls to one thread, and yield the worker count that applied before.

    The limit is per thread with MKL and OpenMP builds. With other OpenBLAS builds it is process-wide, and threadpoolctl
    ignores every thread but the one that set it. So each thread restores exactly the limits that it changed itself.
    """
    if (worker_count := getattr(_worker_state, "worker_count", None)) is not None:
        yield worker_count
        return
    limits = ExitStack()
    try:
        with _limit_lock:
            _worker_state.worker_count = worker_count = _count_workers()
            for controller in _find_controllers("blas"):
                if _get_thread_count(controller) > 1:
                    with ExitStack() as limit:
                        limit.enter_context(controller.limit(limits=1))
                        if _get_thread_count(controller) == 1:
                            limits.push(limit.pop_all())
        yield worker_count
    finally:
        _worker_state.worker_count = None
        with _limit_lock:
            limits.close()


def limit_blas_threads_for_shape(shape: tuple[int, int]) -> AbstractContextManager[Any]:
    """Limit BLAS to one thread during a computation whose matrix products are small.

    BLAS threads gain little there, and their busy-waiting afterwards competes with the thread pool for cores.
    """
    n, p = shape
    work = n * p * min(n, p)
    needs_threaded_blas = work > MIN_THREADED_BLAS_WORK and (n < 16 * p or p > 1000)  # Too few row ranges for the pool.
    return nullcontext() if work < 1e5 or needs_threaded_blas else limit_blas_threads()


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T], work: float) -> list[R]:
    """Map `function` over `items` in order, on threads if the operation count `work` reaches `MIN_PARALLEL_WORK`."""
    if work < MIN_PARALLEL_WORK or len(items) < 2 or getattr(_worker_state, "is_active", False):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    queue, error_state = deque(enumerate(items)), np.geterr()

    def process_queue() -> None:
        _worker_state.is_active = True
        try:
            # popleft raises IndexError on an empty queue.
            with limit_blas_threads(), np.errstate(**error_state), suppress(IndexError):
                while not errors:
                    index, item = queue.popleft()
                    try:
                        results[index] = function(item)
                    except Exception as error:
                        errors[index] = error
        finally:
            queue.clear()  # No item starts after an error or a KeyboardInterrupt.
            _worker_state.is_active = False

    with limit_blas_threads() as worker_count:
        futures = [_get_thread_pool().submit(process_queue) for _ in range(min(worker_count, len(items)) - 1)]
        try:
            process_queue()
        finally:
            wait([future for future in futures if not future.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


def get_scratch_buffer(key: str, shape: tuple[int, ...]) -> FloatArray:
    """Return a thread-local array, valid until this thread's next call with the same `key`.

    Dask workers return freed memory to the OS immediately, so a new array would be memory-mapped on every call.
    """
    size = math.prod(shape)
    if not MIN_SCRATCH_SIZE < size <= MAX_SCRATCH_SIZE:
        return np.empty(shape)
    buffers: dict[str, FloatArray] = vars(_scratch_buffers)
    if key not in buffers:
        buffers[key] = np.empty(MAX_SCRATCH_SIZE)
    return buffers[key][:size].reshape(shape)


def split_range(length: int, slice_count: int, start: int = 0) -> list[slice]:
    """Split ``range(start, start + length)`` into `slice_count` slices of nearly equal length."""
    boundaries = [start + length * index // slice_count for index in range(slice_count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(boundaries)))


def split_slice(span: slice, max_length: int) -> list[slice]:
    """Split `span` into slices of nearly equal length, at most `max_length`."""
    length = span.stop - span.start
    return [span] if length <= max_length else split_range(length, -(-length // max_length), span.start)
