"""Samples from files, arrays, dictionaries and iterables."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from planish import _native
from planish._errors import SamplesError
from planish._objects import DTYPES, Port

Path = str | os.PathLike[str]
Source = Path | ArrayLike | Mapping[str, ArrayLike] | Iterable[Any]

NATIVE_DTYPES = {np.dtype(name) for name in DTYPES.values()}


class Samples:
    """Samples with options. Wherever a function takes one, it also takes a bare `source`.

    `source` is a path or a pattern as the command takes it; an array, or a dictionary of arrays by input name, whose
    first axis counts samples; or an iterable, such as a generator or a PyTorch data loader. Each of its items is one
    sample or a batch: an array, a dictionary, or a tuple of the inputs in order, which may end in the labels.

    An iterable is read once, into a temporary file that this object keeps for later uses. `limit` takes its first
    samples, so it may be endless. `label_column` is also the key of the labels in a dictionary. The other options are
    the command's flags of the same names.
    """

    def __init__(
        self,
        source: Source,
        *,
        labels: Path | ArrayLike | None = None,
        label_column: str | None = None,
        label_offset: int = 0,
        limit: int | None = None,
        skip_bad_samples: bool = False,
        columns: Sequence[str | int] = (),
        window_step: int | None = None,
        sample_rate: int | None = None,
        tokenizer: Path | None = None,
        preprocess: str | None = None,
        resize: int | str | None = None,
        crop: int | str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool = False,
        layout: str | None = None,
    ) -> None:
        self._source, self._label_column, self._limit = source, label_column, limit
        self._spooled: tuple[_native.Samples, list[NDArray[Any]]] | None = None
        self._options: dict[str, object] = {
            "labels": labels if labels is None or isinstance(labels, str | os.PathLike) else classes(labels),
            "label_column": label_column,
            "label_offset": label_offset,
            "limit": limit,
            "skip_bad_samples": skip_bad_samples,
            "columns": [str(column) for column in (columns.split(",") if isinstance(columns, str) else columns)],
            "window_step": window_step,
            "sample_rate": sample_rate,
            "tokenizer": tokenizer,
            "preprocess": preprocess,
            "resize": None if resize is None else str(resize),
            "crop": None if crop is None else str(crop),
            "mean": None if mean is None else np.ravel(mean).tolist(),
            "std": None if std is None else np.ravel(std).tolist(),
            "bgr": bgr,
            "layout": layout,
        }

    def __getstate__(self) -> dict[str, object]:
        # The temporary file stays here, and the copy reads the source again.
        if self._spooled is not None and isinstance(self._source, Iterator):
            raise TypeError("cannot pickle samples whose iterator has been read; give a list or an array")
        return self.__dict__ | {"_spooled": None}

    def _bind(self, inputs: Sequence[Port]) -> _native.Samples:
        if isinstance(self._source, str | os.PathLike):
            return _native.Samples.file(self._source).with_options(self._options)
        if self._spooled is None:
            self._spooled = self._spool(self._source, inputs)
        native, labels = self._spooled
        options = self._options | {"label_column": None}
        if labels and options["labels"] is None:
            options["labels"] = classes(np.concatenate([np.ravel(label) for label in labels]))
        return native.with_options(options)

    def _spool(self, source: Any, inputs: Sequence[Port]) -> tuple[_native.Samples, list[NDArray[Any]]]:
        is_whole = isinstance(source, Mapping) or hasattr(source, "__array__")
        items = [source] if is_whole else source
        labels = []

        def samples() -> Iterator[Sequence[NDArray[Any]]]:
            every = (sample for item in items for sample in split(item, inputs, self._label_column))
            for arrays, label in itertools.islice(every, None if is_whole else self._limit):
                if label is not None:
                    labels.append(label.copy())
                yield arrays

        return _native.Samples.spool(samples()), labels


def bind(samples: Samples | Source, inputs: Sequence[Port]) -> _native.Samples:
    return (samples if isinstance(samples, Samples) else Samples(samples))._bind(inputs)


def classes(labels: Any) -> list[int]:
    array = np.ravel(labels)
    if array.dtype.kind not in "biuf" or np.any(array != array.astype(np.int64)):
        raise SamplesError(f"labels must be the numbers of classes, but they start with {array[:4].tolist()}")
    return [int(label) for label in array]


def dense(value: Any) -> NDArray[Any]:
    """A row-major and aligned array, of the nearest type that planish has."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise SamplesError(f"expected an array of numbers, but found {type(value).__name__} of {array.dtype}")
    dtype = array.dtype.newbyteorder("=")
    if dtype not in NATIVE_DTYPES:
        dtype = np.dtype(np.float32 if dtype.kind == "f" else np.int64)
    return np.require(array, dtype, ["C", "A", "E"])


def split(
    item: Any, inputs: Sequence[Port], label_column: str | None
) -> Iterator[tuple[Sequence[NDArray[Any]], NDArray[Any] | None]]:
    """Each sample of a batch, or the one sample that `item` is, with its labels if it has any."""
    values, labels = columns(item, [port.name for port in inputs], label_column)
    batches = [rows(np.asarray(value), port) for value, port in zip(values, inputs, strict=True)]
    counts = {port.name: len(batch) for port, batch in zip(inputs, batches, strict=True)}
    if len(set(counts.values())) > 1:
        raise SamplesError(f"the inputs have different numbers of samples: {counts}")
    count = max(counts.values(), default=0)
    if labels is not None and count:
        if np.asarray(labels).size % count:
            raise SamplesError(f"a batch of {count} samples has {np.asarray(labels).size} labels")
        labels = np.asarray(labels).reshape(count, -1)
    for index in range(count):
        yield [batch[index] for batch in batches], None if labels is None else labels[index]


def columns(item: Any, names: list[str], label_column: str | None) -> tuple[Sequence[Any], Any]:
    """The value of each input, and the labels."""
    if isinstance(item, Mapping):
        keys = [key for key in item if key != label_column]
        wanted = keys if len(keys) == len(names) == 1 else names
        for key in [*wanted, label_column]:
            if key is not None and key not in item:
                raise SamplesError(f"there is no array {key!r} among {list(item)}")
        return [item[key] for key in wanted], item.get(label_column)
    values = item if isinstance(item, tuple | list) else [item]
    if len(values) - len(names) not in (0, 1):
        raise SamplesError(
            f"expected an array for each of the inputs {names}, then any labels, but found {len(values)}"
        )
    return values[: len(names)], values[-1] if len(values) > len(names) else None


def rows(array: NDArray[Any], port: Port) -> NDArray[Any]:
    """The array with a first axis that counts samples. The native part judges the rest of the shape."""
    if array.ndim > len(port.shape):
        return array
    if array.ndim == len(port.shape) > 0 and port.shape[0] in (1, None):
        return array[:, np.newaxis]
    batch = port.shape[0] if array.ndim == len(port.shape) > 1 else None
    if batch and len(array) % batch == 0:
        return array.reshape(len(array) // batch, batch, *array.shape[1:])
    return array[np.newaxis]
