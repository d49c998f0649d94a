"""Validation of epochs, and access to them in blocks of time points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.batched.linear_rules import RowStack
from discrim.core.data.conversion import NUMERIC_KINDS, as_feature_matrix
from discrim.core.data.masks import fill_masked
from discrim.core.runtime import backend
from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.threads import parallel_map, split_slice

HOST_BLOCK_SIZE = 2**18  # In values. A block and its temporaries stay in the cache.
MAX_BLOCK_MULTIPLE = 16
MIN_BLOCK_LENGTH = 4  # In time points. NumPy holds the GIL during a solve whose result is small.


@dataclass(frozen=True, slots=True, eq=False)
class EpochArray:
    values: Any  # (epochs, channels, times), with the library, device and dtype of the input
    times: FloatArray | None
    channel_names: list[str] | None
    rounding_error: float

    @classmethod
    def from_input(cls, X: Any) -> EpochArray:
        """Read an array, or an object with the interface of MNE's `Epochs`."""
        times, names = None, None
        if hasattr(X, "get_data") and hasattr(X, "times"):
            if not hasattr(X, "events") or hasattr(X, "freqs"):
                raise InputError(f"X must be an array or Epochs, got {type(X).__name__}.")
            times, names = np.array(X.times, dtype=np.float64), _select_channels(X)
            X = X.get_data(copy=False) if len(names) == len(X.ch_names) else X.get_data(picks=names)
        values = backend.detach_gradient(X) if backend.is_device_array(X) else _convert_to_array(X)
        if values.ndim != 3 or 0 in values.shape:
            raise InputError(
                f"X must be a non-empty 3D array of (epochs, channels, times), but its shape is {tuple(values.shape)}."
            )
        epochs = cls(values, times, names, float(np.max(as_feature_matrix(values[:1, :, 0]).rounding_error)))
        if epochs.read_rows(slice(0, 1)).dtype != get_namespace(values).float64:
            raise InputError("X belongs to a library in which float64 is disabled. In JAX, set jax_enable_x64.")
        return epochs

    @property
    def shape(self) -> tuple[int, int, int]:
        epoch_count, channel_count, time_count = self.values.shape
        return int(epoch_count), int(channel_count), int(time_count)

    @property
    def is_on_device(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def block_size(self) -> int:
        """The values in one block of work. Several temporaries of this size exist at once."""
        return backend.DEVICE_BLOCK_SIZE if self.is_on_device else HOST_BLOCK_SIZE

    @property
    def max_block_size(self) -> int:
        """The values in a block that is enlarged to spread a fixed cost."""
        return self.block_size * (1 if self.is_on_device else MAX_BLOCK_MULTIPLE)

    def split_times(self, values_per_time: int, generalize: bool = False) -> list[slice]:
        """Return blocks of time points. With `generalize`, every block reads all the test rows, so they are fewer."""
        time_count = self.shape[2]
        min_length = max(MIN_BLOCK_LENGTH, -(-time_count // 8) if generalize else 0)
        length = max(self.block_size // values_per_time, min(min_length, self.max_block_size // values_per_time), 1)
        return split_slice(slice(0, time_count), length)

    def split_test_times(self, values_per_time: int) -> list[slice]:
        return split_slice(slice(0, self.shape[2]), max(1, self.block_size // values_per_time))

    def map_blocks[R](self, function: Callable[[slice], R], blocks: list[slice]) -> list[R]:
        """Map `function` over `blocks`, on threads unless the epochs are on a device."""
        n, p, time_count = self.shape
        return parallel_map(function, blocks, 0 if self.is_on_device else time_count * n * p * min(n, p))

    def read_epochs(self, times: slice, rows: Any) -> Any:
        """Return the float64 (epochs, channels, times) values of the epochs in `rows`."""
        xp, block = get_namespace(self.values), self.values[:, :, times]
        return xp.astype(block[rows] if xp is np else xp.take(block, rows, axis=0), xp.float64, copy=False)

    def read_rows(self, times: slice, rows: Any = None) -> Any:
        """Return the float64 (times, epochs, channels) values of the epochs in `rows`, or of all of them."""
        xp = get_namespace(self.values)
        block = xp.permute_dims(self.values[:, :, times] if rows is None else self.read_epochs(times, rows), (2, 0, 1))
        if xp is np:
            return np.ascontiguousarray(block, dtype=np.float64)
        return xp.reshape(xp.reshape(xp.astype(block, xp.float64), (-1,)), block.shape)  # A contiguous copy.

    def read_stack(self, times: slice) -> RowStack:
        values = self.read_rows(times)
        return RowStack(values - values[:, :1, :], values[:, :1, :], self.rounding_error)

    def project_times(self) -> FloatArray:
        """Return one (epochs, channels) combination of the time points, which is equal for identical epochs."""
        xp, (n, p, time_count) = get_namespace(self.values), self.shape
        weights = copy_to_device(self.values, np.random.default_rng(0).uniform(0.5, 1, time_count) / time_count)
        blocks = split_slice(slice(0, n), max(1, self.block_size // (p * time_count)))
        with np.errstate(invalid="ignore"):
            parts = [xp.astype(self.values[rows, ...], xp.float64, copy=False) @ weights for rows in blocks]
        return np.asarray(copy_to_host(xp.concat(parts)))

    def require_finite(self, projection: FloatArray, accepts_nan: bool) -> None:
        """Raise an error that locates the first rejected value, which is non-finite in `project_times` too."""
        for epoch in np.flatnonzero(~np.isfinite(projection).all(axis=1)).tolist():
            values = copy_to_host(self.values[epoch, ...])
            if len(locations := np.argwhere(np.isinf(values) if accepts_nan else ~np.isfinite(values))):
                channel, time = locations[0].tolist()
                name = channel if self.channel_names is None else repr(self.channel_names[channel])
                raise InputError(
                    f"X is {values[channel, time]} at epoch {epoch}, channel {name}, time index {time} "
                    "(counting from 0). Drop the epoch or interpolate the channel."
                )


def _select_channels(epochs: Any) -> list[str]:
    """Return the names of the good data channels. A stimulus channel holds the labels, so it is never read."""
    types = epochs.get_channel_types()
    try:
        data_types = set(epochs.get_channel_types(only_data_chs=True))
    except ValueError:
        data_types = set()
    data_types = data_types or set(types) - {"stim"}
    pairs = zip(epochs.ch_names, types, strict=True)
    names = [name for name, kind in pairs if kind in data_types and name not in epochs.info["bads"]]
    if not names:
        raise InputError("X has no channel to decode: each is a stimulus channel or is marked as bad.")
    return names


def _convert_to_array(X: Any) -> Array:
    try:
        values = np.asarray(fill_masked(X))
        return values if values.dtype.kind in NUMERIC_KINDS + "cmM" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a numeric array of (epochs, channels, times): {error}") from error
