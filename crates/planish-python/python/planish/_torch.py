"""A PyTorch module as ONNX, by PyTorch's own exporter. PyTorch is imported only when a module is given."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from planish._errors import ModelError, UsageError

WAY_OUT = 'export it yourself with torch.onnx.export(module, example_inputs, "model.onnx"), and load that file'


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def export(module: Any, example_inputs: Any) -> bytes:
    """The contents of an ONNX file, in which every axis that the module does not fix is open."""
    import torch

    is_program = isinstance(module, torch.export.ExportedProgram)
    if example_inputs is None and not is_program:
        raise UsageError("a PyTorch module needs example inputs, as in planish.load(module, (images,))")
    arguments = {} if is_program else call(example_inputs)
    modes = {} if is_program else {part: part.training for part in module.modules()}
    try:
        program = torch.onnx.export(module if is_program else module.eval(), **arguments, dynamo=True, verbose=False)
        exported = program.model_proto
        fix_channels(exported.graph)
        contents: bytes = exported.SerializeToString()
    except ImportError as error:
        raise UsageError(f"PyTorch's exporter lacks a package ({error}); pip install onnx onnxscript") from error
    except Exception as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"PyTorch cannot export the module ({reason}); {WAY_OUT}") from error
    finally:
        for part, is_training in modes.items():
            part.training = is_training
    return contents


def call(example_inputs: Any) -> dict[str, Any]:
    """The exporter's arguments for a call with a tensor, a tuple of arguments, or a dictionary of them by name."""
    import torch
    from torch.utils._pytree import tree_map, tree_map_only

    if isinstance(example_inputs, Mapping):
        inputs: Any = dict(example_inputs)
    else:
        inputs = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    # The exporter takes one tensor that is given twice for one input.
    inputs = tree_map_only(torch.Tensor, torch.clone, tree_map_only(np.ndarray, torch.tensor, inputs))

    def open_axes(value: Any) -> Any:
        return dict.fromkeys(range(value.ndim), torch.export.Dim.AUTO) if isinstance(value, torch.Tensor) else None

    return {"kwargs" if isinstance(inputs, dict) else "args": inputs, "dynamic_shapes": tree_map(open_axes, inputs)}


def fix_channels(graph: Any) -> None:
    """PyTorch leaves open the channels that go into a convolution, though its weights allow only one number."""
    axes = {value.name: value.type.tensor_type.shape.dim for value in [*graph.input, *graph.value_info]}
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    channels = {}
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose") and axes.get(node.input[0]) and node.input[1] in weights:
            filters = weights[node.input[1]]
            groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
            channels[axes[node.input[0]][1].dim_param] = filters[1] * groups if node.op_type == "Conv" else filters[0]
    for axis in (axis for value in graph.input for axis in axes[value.name]):
        if axis.dim_param and axis.dim_param in channels:
            axis.dim_value = channels[axis.dim_param]
