"""A PyTorch network through either of its exporters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.zoo.exporters import torch_weights
from benchmarks.zoo.exporters.inputs import Inputs, make_feed, to_profile
from benchmarks.zoo.usage import BOUNDS, Usage, locate_feed, locate_reference, save_arrays

# From this opset, onnxruntime rejects some exports that the framework runs.
_NEEDS_REFERENCE = 23


@dataclass
class Network:
    model: nn.Module
    inputs: Inputs
    outputs: Sequence[str] = ("output",)
    call: Callable[..., Any] = lambda model, *tensors: model(*tensors)


class Flattened(nn.Module):
    """Takes and gives plain tensors, whatever the model does."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model, self.call = network.model, network.call

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        outputs = self.call(self.model, *tensors)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


@torch.no_grad()
def export_network(path: Path, network: Network, dynamo: bool, opset: int | None = None) -> Usage:
    model, inputs = Flattened(network).eval(), network.inputs
    torch_weights.randomize(model)
    torch_weights.measure_statistics(model, lambda: model(_vary_gain(_make_tensors(inputs, "max"))))
    axes = {name: each.name_axes() for name, each in inputs.items()}
    if dynamo:
        options = {"dynamic_shapes": (list(axes.values()),), "external_data": False}
    else:
        options = {"dynamic_axes": axes | _name_output_axes(model, network)}
    torch.onnx.export(
        model,
        (_make_tensors(inputs, "opt"),),
        path,
        dynamo=dynamo,
        opset_version=opset or (18 if dynamo else 17),
        input_names=list(inputs),
        output_names=list(network.outputs),
        **options,
    )
    save_arrays(locate_feed(path), make_feed(inputs))
    references = list(BOUNDS) if opset and opset >= _NEEDS_REFERENCE else []
    for bound in references:
        outputs = zip(network.outputs, model(_make_tensors(inputs, bound)), strict=True)
        save_arrays(locate_feed(path, bound), make_feed(inputs, bound))
        save_arrays(locate_reference(path, bound), dict(outputs))
    return Usage(to_profile(inputs), references=references)


def _make_tensors(inputs: Inputs, bound: str) -> list[Tensor]:
    return [torch.from_numpy(array) for array in make_feed(inputs, bound).values()]


def _vary_gain(tensors: list[Tensor]) -> list[Tensor]:
    """Generated feeds are of several amplitudes, and the statistics should cover them."""
    for tensor in filter(torch.is_floating_point, tensors):
        for row, gain in zip(tensor, (1, 0.3, 2.3), strict=False):
            row *= gain
    return tensors


def _name_output_axes(model: Flattened, network: Network) -> dict[str, dict[int, str]]:
    """TorchScript's exporter declares an output's traced size unless it is told otherwise."""
    results = (model(_make_tensors(network.inputs, bound)) for bound in ("min", "opt"))
    return {
        name: {
            axis: f"{name}_{axis}" if axis else "batch"
            for axis in range(low.ndim)
            if low.shape[axis] != best.shape[axis]
        }
        for name, low, best in zip(network.outputs, *results, strict=True)
    }
