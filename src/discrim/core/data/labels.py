"""Label encoding: the sorted classes, and an integer code per row."""

from numbers import Real
from typing import Any

import numpy as np

from discrim.core.data.masks import require_unmasked
from discrim.core.runtime.arrays import Array, IndexArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_label, format_labels

MAX_BINCOUNT_RANGE = 2**16  # Integer labels with a smaller range are counted instead of sorted.
LABEL_SAMPLE_SIZE = 2048
MIN_POLARS_QUERY_ROWS = 10_000  # With fewer rows, starting the Polars query engine costs more than it saves.


def encode_labels(y: Any, name: str = "y") -> tuple[Array, IndexArray]:
    """Return the sorted unique labels, and every row's index into them. Errors refer to `y` as `name`."""
    if y is None:
        raise InputError("This model requires y to be passed, but the target y is None.")
    require_unmasked(y, name)
    if not isinstance(y, np.ndarray) and (factorized := _factorize_series(y)) is not None:
        codes, unique_labels = factorized
        _reject_missing_labels(codes < 0, name)
        classes, ranks = encode_labels(np.asarray(unique_labels, dtype=object), name)
        return classes, ranks[codes]
    # Without dtype=object, NumPy would silently convert the list [1, "a"] to strings.
    labels = np.asarray(copy_to_host(y), dtype=object if isinstance(y, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{name} should be a 1d array, but its shape is {labels.shape}.")
    if labels.dtype.kind == "O":
        return _encode_objects(labels, name)
    if labels.dtype.kind in "iub" and len(labels):
        return _encode_integers(labels)
    if labels.dtype.kind == "f":
        _reject_missing_labels(~np.isfinite(labels), name)
    return _encode_by_search(labels)


def encode_labels_on_device(y: Any) -> tuple[Array, Any] | None:
    """Return `encode_labels(y)` with the codes on the device of `y`, or None if `y` needs the host's checks."""
    xp = get_namespace(y)
    if y.ndim != 1 or not y.shape[0] or xp.isdtype(y.dtype, (xp.uint64, "complex floating")):
        return None
    keys = y if xp.isdtype(y.dtype, "signed integer") else xp.astype(y, xp.float64)  # Sortable in every library.
    unique_keys = np.unique(copy_to_host(xp.unique_values(keys)))
    if not np.isfinite(unique_keys).all():
        return None
    return unique_keys.astype(copy_to_host(y[:1]).dtype), xp.searchsorted(copy_to_device(y, unique_keys), keys)


def require_discrete(classes: Array) -> None:
    """Raise `InputError` for complex or non-integer floating-point labels."""
    if classes.dtype.kind == "c" or (classes.dtype.kind == "f" and (classes % 1).any()):
        raise InputError(
            f"Unknown label type: continuous. y has {len(classes):,} distinct values such as "
            f"{format_label(classes[-1])}, but labels must be strings or integers."
        )


def find_class_indices(labels: Any, classes: Array, name: str) -> IndexArray:
    """Return the indices of `labels` in `classes`. An unknown label raises an error that refers to `name`."""
    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    if unknown := [label for label in labels if label not in index_by_label]:
        raise InputError(f"Unknown class {format_labels(unknown)} in {name}. The classes are {format_labels(classes)}.")
    return np.array([index_by_label[label] for label in labels], dtype=np.intp)


def merge_classes(class_lists: list[Array]) -> Array:
    if all(classes is class_lists[0] or classes.tolist() == class_lists[0].tolist() for classes in class_lists):
        return class_lists[0]
    if len({classes.dtype.kind for classes in class_lists}) > 1:
        class_lists = [classes.astype(object) for classes in class_lists]
    return encode_labels(np.concatenate(class_lists))[0]


def _factorize_series(y: Any) -> tuple[Array, Any] | None:
    """Return codes (-1 if missing) and labels from the data frame library, which avoids a Python object per row."""
    if hasattr(y, "factorize") and not isinstance(y.dtype, np.dtype):  # pandas
        return tuple(y.factorize())
    if hasattr(y, "replace_strict") and y.dtype.to_python() is str and not y.has_nulls():  # Polars
        if len(y) < MIN_POLARS_QUERY_ROWS:
            return np.arange(len(y)), y.to_list()
        unique_labels = y.unique()
        return y.replace_strict(unique_labels, np.arange(len(unique_labels))).to_numpy(), unique_labels.to_list()
    if hasattr(y, "dictionary_encode") and str(y.type) in ("string", "large_string"):  # Arrow
        encoded = (y.combine_chunks() if hasattr(y, "chunks") else y).dictionary_encode()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    return None


def _reject_missing_labels(is_missing: Array, name: str) -> None:
    if is_missing.any():
        location = f"row {is_missing.argmax()} (counting from 0)"
        raise InputError(f"{name} contains NaN, infinity or a missing label at {location}. Drop or label that row.")


def _encode_integers(labels: Array) -> tuple[Array, IndexArray]:
    minimum, maximum = int(labels.min()), int(labels.max())
    if maximum - minimum >= MAX_BINCOUNT_RANGE or maximum >= 2**63:
        return _encode_by_search(labels)
    offsets = labels.astype(np.intp, copy=False)
    offsets = offsets - minimum if minimum else offsets
    if maximum - minimum == 1:
        return np.array([minimum, maximum], dtype=labels.dtype), offsets
    is_present = np.bincount(offsets[:LABEL_SAMPLE_SIZE], minlength=maximum - minimum + 1) > 0
    if not is_present.all():
        is_present = np.bincount(offsets) > 0
    class_offsets = is_present.nonzero()[0]
    codes = offsets if len(class_offsets) == len(is_present) else (is_present.cumsum() - 1)[offsets]
    return (class_offsets + minimum).astype(labels.dtype), codes


def _encode_by_search(labels: Array) -> tuple[Array, IndexArray]:
    """Binary-search the unique labels of a subsample, which is far cheaper than sorting all of `labels`."""
    classes = np.unique(labels[:: len(labels) // LABEL_SAMPLE_SIZE + 1])
    codes = np.searchsorted(classes, labels)
    if len(labels) >= LABEL_SAMPLE_SIZE and (is_unmatched := classes.take(codes, mode="clip") != labels).any():
        classes = np.union1d(classes, labels[is_unmatched])
        codes = np.searchsorted(classes, labels)
    return classes, codes


def _encode_objects(labels: Array, name: str) -> tuple[Array, IndexArray]:
    values = labels.tolist()
    try:
        unique_labels = set(values)
    except TypeError as error:
        raise InputError(f"Unknown label type in {name}: {error}.") from error
    if all(isinstance(label, str) for label in unique_labels):
        classes = np.array(sorted(unique_labels), dtype=object)
        index_by_label = {label: index for index, label in enumerate(classes)}
        return classes, np.fromiter(map(index_by_label.__getitem__, values), np.intp, len(values))
    if all(isinstance(label, Real | np.bool_) for label in unique_labels):
        return encode_labels(np.array(values), name)
    _reject_missing_labels(np.array([_is_missing(label) for label in values]), name)
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        type_names = " and ".join(sorted({type(label).__name__ for label in unique_labels}))
        raise InputError(f"Unknown label type: {name} mixes {type_names} labels.") from error


def _is_missing(label: Any) -> bool:
    return label is None or ((label == label) is not True and (label == label) is not np.True_)
