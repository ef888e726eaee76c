"""The networks of PP-OCRv6 tiny, for timing: in ONNX Runtime on a CPU, and in fp16 under ``torch.compile`` on a GPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def _pad_input(x: Tensor, attributes: dict[str, Any], value: float = 0.0) -> tuple[Tensor, list[int]]:
    """Return the input and its symmetric padding. These networks use SAME_UPPER only at stride 1."""
    if attributes.get("auto_pad") != b"SAME_UPPER":
        return x, attributes.get("pads", [0, 0])[:2]
    extra_y, extra_x = (size - 1 for size in attributes["kernel_shape"])
    return F.pad(x, (extra_x // 2, extra_x - extra_x // 2, extra_y // 2, extra_y - extra_y // 2), value=value), [0, 0]


def _apply_convolution(attributes: dict[str, Any], x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, padding = _pad_input(x, attributes)
    return F.conv2d(x, weight, bias, attributes["strides"], padding, attributes["dilations"], attributes["group"])


def _apply_max_pool(attributes: dict[str, Any], x: Tensor) -> Tensor:
    x, padding = _pad_input(x, attributes, -torch.inf)
    return F.max_pool2d(x, attributes["kernel_shape"], attributes["strides"], padding)


# Each takes a node's attributes, then its inputs.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda a, x, y: x + y,
    "AveragePool": lambda a, x: F.avg_pool2d(x, a["kernel_shape"], a["strides"]),
    "BatchNormalization": lambda a, x, gain, bias, mean, var: F.batch_norm(x, mean, var, gain, bias, eps=a["epsilon"]),
    "Concat": lambda a, *tensors: torch.cat(tensors, a["axis"]),
    "Conv": _apply_convolution,
    "ConvTranspose": lambda a, x, weight: F.conv_transpose2d(x, weight, stride=a["strides"]),
    "Div": lambda a, x, y: x / y,
    "Erf": lambda a, x: x.erf(),
    "GlobalAveragePool": lambda a, x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda a, x: (a["alpha"] * x + a["beta"]).clamp(0, 1),
    "Identity": lambda a, x: x,
    "MatMul": lambda a, x, y: x @ y,
    "MaxPool": _apply_max_pool,
    "Mul": lambda a, x, y: x * y,
    "ReduceMean": lambda a, x: x.mean(a["axes"], keepdim=True),
    "Relu": lambda a, x: x.relu(),
    "Resize": lambda a, x: F.interpolate(x, scale_factor=a["scales"][2:]),
    "Sigmoid": lambda a, x: x.sigmoid(),
    "Softmax": lambda a, x: x.softmax(a["axis"]),
    "Squeeze": lambda a, x: x.squeeze(a["axes"]),
    "Transpose": lambda a, x: x.permute(a["perm"]),
    "Unsqueeze": lambda a, x: x.unsqueeze(*a["axes"]),
}


def load_torch_network(path: Path, device: str, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Translate the ONNX graph at ``path`` into a torch function of uint8 ``(B,3,H,W)``."""
    import onnx

    graph = onnx.load(path).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {name: torch.tensor(array).to(device, dtype) for name, array in arrays.items()}
    weights |= {name: w.contiguous(memory_format=torch.channels_last) for name, w in weights.items() if w.ndim == 4}
    nodes = []
    for node in graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        inputs = list(node.input)
        if node.op_type == "Resize":
            attributes["scales"] = arrays[inputs[2]].tolist()
            del inputs[1:]
        nodes.append((_OPERATORS[node.op_type], attributes, inputs, node.output[0]))
    input_name, output_name = graph.input[0].name, graph.output[0].name

    def run_network(images: Tensor) -> Tensor:
        values = {**weights, input_name: (images.to(dtype) / 127.5 - 1).contiguous(memory_format=torch.channels_last)}
        for operator, attributes, inputs, output in nodes:
            values[output] = operator(attributes, *(values[name] for name in inputs))
        return values[output_name]

    return run_network


def load_peer(path: Path, device: str) -> Callable[[Tensor], Any]:
    """Return the network at ``path`` in its fastest form for ``device``, as a function of uint8 ``(B,3,H,W)``."""
    if device != "cpu":
        return torch.compile(load_torch_network(path, device, torch.half), dynamic=False)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    return lambda images: session.run(None, {"x": images.numpy() / np.float32(127.5) - 1})[0]
