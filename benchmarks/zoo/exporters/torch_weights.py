"""Random weights under which every branch of a PyTorch network shows in its outputs."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_LAYER_SCALE = re.compile(r"gamma|layer_scale|lambda")
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@torch.no_grad()
def randomize(model: nn.Module) -> None:
    """The usual initial weights are tiny or zero, which would hide a wrong branch."""
    for name, weight in model.named_parameters():
        if _LAYER_SCALE.search(name) and weight.abs().max() < 0.2:
            weight.uniform_(0.2, 0.5)
        elif not weight.any():
            weight.normal_(0, 0.05)
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.normal_(0, 0.8 * layer.in_features**-0.5)
        elif isinstance(layer, nn.Conv1d):
            nn.init.kaiming_normal_(layer.weight)


@torch.no_grad()
def measure_statistics(model: nn.Module, run: Callable[[], object]) -> None:
    """Give each BatchNorm the statistics of its input, in one pass."""

    def visit(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(x.mean(1))
        # A channel that barely varies here would else magnify rounding errors.
        norm.running_var.copy_(x.var(1, correction=0) + 0.1 * x.square().mean())
        if norm.affine:
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.normal_(0.3, 0.1)

    norms = [each for each in model.modules() if isinstance(each, _BATCH_NORMS)]
    handles = [norm.register_forward_pre_hook(visit) for norm in norms]
    if handles:
        run()
    for handle in handles:
        handle.remove()
