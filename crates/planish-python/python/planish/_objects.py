"""What the functions of the package return."""

import dataclasses
import json
from typing import Any, TypeVar

import numpy as np

from planish import _native

T = TypeVar("T")

DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or output. If it is quantized, `real = scale * (stored - zero_point)`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    """`None` where the model leaves a size open."""
    scale: float | None
    zero_point: int | None


class Model:
    """A neural network, from `load` or `quantize`. It never changes, and can be pickled."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self.inputs, self.outputs = (
            tuple(
                Port(p["name"], np.dtype(DTYPES[p["type"]]), tuple(p["shape"]), p["scale"], p["zero_point"])
                for p in side
            )
            for side in json.loads(native.ports())
        )

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<planish.Model ({inputs}) -> ({outputs})>"


class Statistics:
    """What a model's values were on some samples, from `calibrate`. It can be pickled."""

    def __init__(self, native: _native.Statistics) -> None:
        self._native = native

    @property
    def samples(self) -> int:
        """How many samples they were measured on."""
        return self._native.samples()

    def __getstate__(self) -> bytes:
        return self._native.encode()

    def __setstate__(self, state: bytes) -> None:
        self._native = _native.Statistics.decode(state)

    def __repr__(self) -> str:
        return f"<planish.Statistics of {self.samples} samples>"


@dataclasses.dataclass(frozen=True)
class Fidelity:
    """How much of one output survives."""

    output: str
    sqnr_db: float
    """Signal to error, where the signal is what varies between samples. 6 dB is one bit."""
    top1_agreement: float | None
    """The share of rows whose largest element stays in its place."""
    divergence: float | None = None
    """Of a language model's scores for the next token: the mean Kullback-Leibler divergence, in nats."""


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """The share of labels at which the first output is largest."""

    before: float
    after: float


@dataclasses.dataclass(frozen=True)
class Layer:
    """One layer, held against the same layer of the source."""

    name: str
    op: str
    sqnr_db: float
    """With the error of all layers before it."""
    own_sqnr_db: float
    """With only the error that this layer adds."""
    effect_sqnr_db: float
    """The worst output, if this layer's own error were the only one."""
    clipped: float
    """The share of the source's values that lie outside the layer's range."""
    activation: str | None = None
    """The op of the activation that the layer includes, unless that is only a clamp."""
    share: float = 0.0
    """Its part of all layers' noise at the outputs."""
    cause: str = "inside"
    """Where most of its own error comes from: `clipping` or `rounding` of its result, or `inside`."""


def record(kind: type[T], fields: dict[str, Any]) -> T:
    return kind(**{name: fields[name] for name in kind.__annotations__})


class Comparison:
    """What a model has lost against its source. It prints as `planish compare` does, and shows in a notebook."""

    def __init__(self, data: str, text: str, html: str) -> None:
        fields = json.loads(data)
        self.outputs = [record(Fidelity, output) for output in fields["outputs"]]
        self.samples: int = fields["samples"]
        self.accuracy = record(Accuracy, fields["accuracy"]) if fields["accuracy"] else None
        self.layers = [record(Layer, layer) for layer in fields["layers"]]
        self.advice: list[str] = fields["advice"]
        self.mending_recipe: str | None = fields["mending_recipe"]
        self._text, self._html = text, html

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        return self._html
