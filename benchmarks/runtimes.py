"""Each runtime, set up for one thread with its inputs in place, as a call that runs the model once."""

import ctypes
import functools
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Call = Callable[[], object]
Inputs = dict[str, NDArray[Any]]

# These modules report to their makers as they are imported. An entry of `None` makes that import fail, and the runtimes
# work without them.
sys.modules.update(dict.fromkeys(["openvino_telemetry", "MNN.tools"]))  # type: ignore[arg-type]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass
class Runtime:
    call: Call
    # Those of the last call.
    outputs: Callable[[], Iterable[Any]]

    def run(self) -> list[NDArray[Any]]:
        self.call()
        return [np.array(output) for output in self.outputs()]


def random_array(port: dict[str, Any]) -> NDArray[Any]:
    """Values for a port of `planish inspect`. Wide integers are mostly indexes or masks, so they stay 0 or 1."""
    kind = port["type"]
    dtype = np.dtype(bool if kind == "bool" else f"{kind[0]}{int(kind[1:]) // 8}")
    values = np.random.default_rng(0).random(port["shape"])
    return np.array(values * {"i8": 127, "u8": 255}.get(kind, 2), dtype)


def pointers(arrays: Iterable[NDArray[Any]]) -> object:
    addresses = [array.ctypes.data for array in arrays]
    return (ctypes.c_void_p * len(addresses))(*addresses)


class Planish:
    """The compiled library, called through its C interface."""

    def __init__(self, binary: Path, model: Path, flags: list[str], folder: Path) -> None:
        def run(*words: str | Path) -> bytes:
            return subprocess.run([binary, *words, model, *flags], check=True, stdout=subprocess.PIPE).stdout

        self.summary = json.loads(run("inspect", "--json"))
        run("compile", "--name", "timed", "-o", folder / "timed.so")
        self.library = ctypes.CDLL(str(folder / "timed.so"))
        self.memory = np.zeros(self.summary["workspace_bytes"] + 64, np.uint8)
        self.workspace = ctypes.c_void_p((self.memory.ctypes.data + 63) & ~63)
        self.library.timed_init(self.workspace)

    @property
    def is_quantized(self) -> bool:
        has_scale = any(port["scale"] for port in self.summary["inputs"] + self.summary["outputs"])
        return has_scale or any(
            row["op"].endswith("quantize") and row["op"] != "dequantize" for row in self.summary["ops"]
        )


class FixedPlanish(Planish):
    def __init__(self, binary: Path, model: Path, flags: list[str], folder: Path) -> None:
        super().__init__(binary, model, flags, folder)
        self.inputs: Inputs = {port["name"]: random_array(port) for port in self.summary["inputs"]}
        self.outputs = [random_array(port) for port in self.summary["outputs"]]
        tables = pointers(self.inputs.values()), pointers(self.outputs)
        self.call: Call = functools.partial(self.library.timed_run, *tables, self.workspace)


class OpenPlanish(Planish):
    def call_like(self, fixed: FixedPlanish) -> Call:
        """A call on the buffers of a library for one of the sizes. It lasts until the next one is made."""
        sides = list(fixed.inputs.values()), fixed.outputs
        self.shapes = [[np.array(array.shape, np.uintp) for array in side] for side in sides]
        tables = [pointers(arrays) for pair in zip(sides, self.shapes, strict=True) for arrays in pair]
        call = functools.partial(self.library.timed_run_shaped, *tables, self.workspace)
        if status := call():
            raise RuntimeError(f"the open library refuses these sizes with status {status}")
        return call


def litert(model: Path, inputs: Inputs) -> Runtime:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(model), num_threads=1)
    indexes = [detail["index"] for detail in interpreter.get_input_details()]
    for index, array in zip(indexes, inputs.values(), strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indexes, inputs.values(), strict=True):
        interpreter.set_tensor(index, array)
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    return Runtime(interpreter.invoke, lambda: map(interpreter.get_tensor, outputs))


def onnx_runtime(model: Path, inputs: Inputs, keep_open: bool = False) -> Runtime:
    import onnx
    import onnxruntime

    # With the shapes in the file, it can specialise as planish does.
    graph = onnx.load(model)
    for port in graph.graph.input:
        if port.name in inputs and not keep_open:
            element = port.type.tensor_type.elem_type
            port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, element, inputs[port.name].shape))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    bound = session.io_binding()
    for name, array in inputs.items():
        bound.bind_cpu_input(name, array)
    for output in session.get_outputs():
        bound.bind_output(output.name)
    return Runtime(functools.partial(session.run_with_iobinding, bound), bound.copy_outputs_to_cpu)


def openvino(model: Path, inputs: Inputs) -> Runtime:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape(dict(enumerate(list(array.shape) for array in inputs.values())))
    # Left to itself, it would compute in bf16 where the CPU has that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    for tensor, array in zip(request.input_tensors, inputs.values(), strict=True):
        tensor.data[...] = array
    return Runtime(
        functools.partial(request.infer, share_outputs=True), lambda: [y.data for y in request.output_tensors]
    )


def mnn(model: Path, inputs: Inputs) -> Runtime:
    if any(array.dtype.itemsize < 4 for array in inputs.values()):
        raise ValueError("it takes no inputs of narrow integers")
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder) / "model.mnn"
        # It may crash on a model that it cannot take, so another process tries first.
        trial = multiprocessing.get_context("fork").Process(target=try_mnn, args=(model.absolute(), converted, inputs))
        trial.start()
        trial.join()
        if trial.exitcode:
            raise RuntimeError(f"converting and running it ends with status {trial.exitcode}")
        return start_mnn(converted, inputs)


def try_mnn(model: Path, converted: Path, inputs: Inputs) -> None:
    import _tools  # The converter itself, without the wrapper that reports each use.

    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.chdir(converted.parent)  # It leaves a file of its own there.
    _tools.mnnconvert(["", "-f", model.suffix[1:].upper(), "--modelFile", str(model), "--MNNModel", str(converted)])
    start_mnn(converted, inputs).run()


def start_mnn(converted: Path, inputs: Inputs) -> Runtime:
    import MNN

    interpreter = MNN.Interpreter(str(converted))
    session = interpreter.createSession({"numThread": 1, "precision": "high"})
    ports = [interpreter.getSessionInput(session, name) for name in inputs]
    for port, array in zip(ports, inputs.values(), strict=True):
        interpreter.resizeTensor(port, array.shape)
    interpreter.resizeSession(session)

    def on_host(port: Any, array: NDArray[Any]) -> Any:
        dtype, kind = (
            (np.float32, MNN.Halide_Type_Float) if array.dtype.kind == "f" else (np.int32, MNN.Halide_Type_Int)
        )
        return MNN.Tensor(array.shape, kind, array.astype(dtype), port.getDimensionType())

    def read(port: Any) -> NDArray[Any]:
        copy = on_host(
            port, np.zeros(port.getShape(), np.float32 if port.getDataType() == MNN.Halide_Type_Float else int)
        )
        port.copyToHostTensor(copy)
        return np.array(copy.getNumpyData())

    for port, array in zip(ports, inputs.values(), strict=True):
        port.copyFrom(on_host(port, array))
    call = functools.partial(interpreter.runSession, session)
    return Runtime(call, lambda: map(read, interpreter.getSessionOutputAll(session).values()))


@dataclass
class Peer:
    module: str
    suffixes: tuple[str, ...]
    start: Callable[[Path, Inputs], Runtime]


PEERS = {
    "LiteRT": Peer("ai_edge_litert", (".tflite",), litert),
    "ONNX Runtime": Peer("onnxruntime", (".onnx",), onnx_runtime),
    "OpenVINO": Peer("openvino", (".tflite", ".onnx"), openvino),
    "MNN": Peer("MNN", (".tflite", ".onnx"), mnn),
}
# The peer that says what a file of each format should give.
OWN_RUNTIMES = {".tflite": "LiteRT", ".onnx": "ONNX Runtime"}


@functools.cache
def installed_peers() -> dict[str, Peer]:
    missing = [name for name, peer in PEERS.items() if not importlib.util.find_spec(peer.module)]
    if missing:
        print(f"not installed, and so left out: {', '.join(missing)}", file=sys.stderr)
    return {name: peer for name, peer in PEERS.items() if name not in missing}
