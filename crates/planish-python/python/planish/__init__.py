"""A quantizing ahead-of-time compiler for neural networks.

    model = planish.load("model.onnx")
    int8 = planish.quantize(model, calibration_batches)
    print(planish.compare(model, int8, test_batches))
    scores = planish.compile(int8)(image)
    planish.save(int8, "model.tflite")

Keyword arguments are the flags of the `planish` command, with the same values and defaults.
"""

import functools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from planish import _native, _samples, _torch
from planish._errors import Error, ModelError, ModelWarning, SamplesError, UsageError
from planish._native import Compiled
from planish._objects import Accuracy, Comparison, Fidelity, Layer, Model, Port, Statistics
from planish._samples import Samples

if TYPE_CHECKING:
    import torch

__version__ = _native.VERSION
__all__ = [
    "Accuracy",
    "Comparison",
    "Compiled",
    "Error",
    "Fidelity",
    "Layer",
    "Model",
    "ModelError",
    "ModelWarning",
    "Port",
    "Samples",
    "SamplesError",
    "Statistics",
    "UsageError",
    "calibrate",
    "compare",
    "compile",
    "load",
    "quantize",
    "save",
]


def _range(size: int | tuple[int, int]) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


def load(
    model: "_samples.Path | bytes | bytearray | memoryview | torch.nn.Module | torch.export.ExportedProgram",
    example_inputs: Any = None,
    *,
    shape: Mapping[str, Sequence[int | tuple[int, int]]] | None = None,
    size: Mapping[str, int | tuple[int, int]] | None = None,
    data_size: int | None = None,
    constant: Mapping[str, float | Sequence[float]] | None = None,
    state: Mapping[str, str] | None = None,
    cache: str = "same",
    channels_last: Sequence[str] = (),
    signature: str | None = None,
    pad_results: bool = False,
    feed: Sequence[str] = (),
    fetch: Sequence[str] = (),
    list_capacity: int | None = None,
    keep_open: bool = False,
) -> Model:
    """Reads a `.tflite`, `.onnx`, `.pb` or `.pir` file or a SavedModel's folder, or the bytes of a TFLite or ONNX file.

    It also takes a Hugging Face folder that holds an ONNX file, and a PyTorch module with `example_inputs`: a tensor, a
    tuple of arguments or a dictionary of them. The module is exported in evaluation mode, with every axis open that it
    does not fix itself.

    `shape` fixes the open dimensions of inputs, `constant` makes constants of inputs, and `state` maps an input to the
    output that is its next value. A TFLite model has the sizes that it stores, unless `keep_open` is set.

    In `shape`, a pair `(least, most)` is a range of sizes, with both ends included. `size` gives the same by the name of
    an open size, and `data_size` bounds the sizes that depend on data.

    `cache` stores a language model's cache of keys and values, which `state` names, as "f16" or "int8".

    With both `shape` and `keep_open`, `compile` of this model takes other shapes all the same.
    """
    ranges = {name: [_range(axis) for axis in axes] for name, axes in (shape or {}).items()}
    fixed = {name: [least for least, _ in axes] for name, axes in ranges.items() if all(a == b for a, b in axes)}
    options = {
        "shape": list(fixed.items()),
        "shape_ranges": [(name, axes) for name, axes in ranges.items() if name not in fixed],
        "size": [(name, _range(value)) for name, value in (size or {}).items()],
        "data_size": data_size,
        "constant": [(name, np.ravel(numbers).astype(float).tolist()) for name, numbers in (constant or {}).items()],
        "state": list((state or {}).items()),
        "cache": cache,
        "channels_last": channels_last,
        "signature": signature,
        "pad_results": pad_results,
        "feed": feed,
        "fetch": fetch,
        "list_capacity": list_capacity,
        "keep_open": keep_open,
    }
    if _torch.is_module(model):
        model = _torch.export(model, example_inputs)
    elif example_inputs is not None:
        raise UsageError("example inputs are for a PyTorch module; give a file's sizes with shape=")
    source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else os.fspath(model)
    return Model(_native.Model.load(source, options))


def quantize(
    model: Model,
    calibration: Samples | _samples.Source | None = None,
    *,
    recipe: _samples.Path = "default",
    effort: str = "full",
    io: str | Mapping[str, str] = "float",
    stream: bool = False,
    min_sqnr: float | Literal["off"] | None = None,
    min_agreement: float | None = None,
    max_drop: float | None = None,
    stats: Statistics | _samples.Path | Iterable[Statistics | _samples.Path] = (),
    runtime: str = "litert",
    opset: int | None = None,
) -> Model:
    """Returns the quantized model. `calibration` is typical inputs, scaled as in training; see `Samples`.

    `recipe` is `int8`, `int16x8`, `dynamic`, `weight-int8`, `weight-int4`, `float16`, `auto` or a `.toml` file. The
    default is `int8`, with floats for the layers that it would ruin. To miss `min_sqnr`, `min_agreement` or `max_drop`
    is an error, and so is an output under 10 dB unless `min_sqnr` is lower or "off". `stats`, from `calibrate` or its
    files, are merged and give the ranges; `calibration` is then optional. `runtime` and `opset` are as for `save`, and
    decide which types may be used. `runtime="planish"` gives a more accurate model, to be run or compiled by planish and
    saved as `.pir`.

    `io` is "float", "quantized" or "uint8" for all inputs and outputs, or maps their names to those. "*" names the rest.
    """
    parts = [stats] if isinstance(stats, Statistics | str | os.PathLike) else stats
    natives = [part._native if isinstance(part, Statistics) else _native.Statistics.load(part) for part in parts]
    options = {
        "recipe": os.fspath(recipe),
        "effort": effort,
        "io": io if isinstance(io, str) else io.get("*", "float"),
        "port_io": [] if isinstance(io, str) else [(port, kind) for port, kind in io.items() if port != "*"],
        "stream": stream,
        "min_sqnr": -math.inf if min_sqnr == "off" else min_sqnr,
        "min_agreement": min_agreement,
        "max_drop": max_drop,
        "stats": functools.reduce(_native.Statistics.merged, natives) if natives else None,
    }
    samples = None if calibration is None else _samples.bind(calibration, model.inputs)
    return Model(model._native.quantize(samples, runtime, opset, options))


def calibrate(model: Model, calibration: Samples | _samples.Source, *, stream: bool = False) -> Statistics:
    """Runs the float model on samples, which may be a part of more. `quantize` merges such parts, in any order."""
    return Statistics(model._native.calibrator(stream).measure(_samples.bind(calibration, model.inputs)))


def compare(
    source: Model,
    other: Model,
    inputs: Samples | _samples.Source,
    *,
    stream: bool = False,
    rounding: str | None = None,
) -> Comparison:
    """Measures the error of `other` against `source` for each output and layer, and with labels the accuracy of both."""
    code = {"cpu": "native", "rounding": rounding, "threads": 1, "optimize": "speed"}
    return Comparison(*source._native.compare(other._native, _samples.bind(inputs, source.inputs), stream, code))


def save(
    what: Model | Statistics, path: _samples.Path, *, runtime: str | None = None, opset: int | None = None
) -> None:
    """Writes a model as `.tflite`, `.onnx` or `.pir`, by the extension, or statistics for `quantize --stats`.

    A model is read back and run before it replaces a file. `runtime` is `litert` or `micro` for `.tflite`, or
    `tensorrt` for `.onnx` in place of ONNX Runtime. `opset` is that of an `.onnx` file, from 13 to 26. Both default to
    what the model was quantized for.
    """
    if isinstance(what, Statistics):
        what._native.save(path)
    else:
        what._native.save(path, runtime, opset)


def compile(
    model: Model,
    *,
    cpu: str = "native",
    rounding: str | None = None,
    threads: int = 1,
    optimize: str = "speed",
    raw: bool = False,
    stream: bool = False,
) -> Compiled:
    """Returns the model as a function of arrays, which releases the GIL and which threads may call at the same time.

    Dense arrays of the inputs' own types are read in place, and others are converted. Quantized outputs become float32
    unless `raw` is set. State is reset before each call unless `stream` is set. A model with open dimensions is compiled
    at its first call, and again if a size outgrows its room. The function can be pickled, with the state that it has then.
    With `optimize="size"` the compiled weights take at most 1.15 times the memory of the model's.
    """
    code = {"cpu": cpu, "rounding": rounding, "threads": threads, "optimize": optimize}
    return model._native.compile(raw, stream, code)
