"""Random weights with which a PyTorch detector detects about as much as a trained one.

Every function here runs on a batch of two: uniform noise in [0, 1], and normal noise, whose
features are several times as large. Both have to give a realistic number of candidates.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Run = Callable[[], object]
_TOP_LOGIT = 5.0


def make_images(size: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    uniform = torch.randint(256, (3, size, size), generator=generator) / 255
    return torch.stack([uniform, torch.randn(3, size, size, generator=generator)])


def initialize(model: nn.Module, run: Run) -> None:
    """Layer by layer in one pass: weights that keep the variance, and BatchNorm's statistics."""
    seen: set[nn.Module] = set()

    def visit(module: Any, inputs: tuple[Tensor, ...]) -> None:
        if module in seen:
            return
        seen.add(module)
        x = inputs[0]
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.copy_(x.mean((0, 2, 3)))
            module.running_var.copy_(x.var((0, 2, 3)) + 0.05 * x.var())
            module.weight.uniform_(0.4, 0.8)
            module.bias.normal_(0.3, 0.1)
        elif module.weight.requires_grad:
            nn.init.kaiming_normal_(module.weight)
            if getattr(module, "groups", 1) == 1 and x[0].numel() > x.shape[1]:
                _ignore_brightness(module, x)

    kinds = (nn.Conv2d, nn.BatchNorm2d)
    layers = [each for each in model.modules() if isinstance(each, kinds)]
    _run_with_hooks(run, layers, visit)


def _ignore_brightness(conv: Any, x: Tensor) -> None:
    """Else the two kinds of noise drift apart, and what varies within an image is lost."""
    first, second = x.chunk(2)
    direction = nn.functional.normalize(second.mean((0, 2, 3)) - first.mean((0, 2, 3)), dim=0)
    along = torch.einsum("oihw,i->o", conv.weight, direction) / conv.weight[0, 0].numel()
    conv.weight -= (along[:, None] * direction)[..., None, None]


def collect_inputs(run: Run, layers: Sequence[nn.Module]) -> dict[Any, list[Tensor]]:
    """A head that the pyramid levels share has an input for each."""
    found: dict[Any, list[Tensor]] = {layer: [] for layer in layers}
    _run_with_hooks(run, layers, lambda layer, inputs: found[layer].append(inputs[0].clone()))
    return found


def _run_with_hooks(run: Run, layers: Sequence[nn.Module], hook: Callable[..., None]) -> None:
    handles = [layer.register_forward_pre_hook(hook) for layer in layers]
    run()
    for handle in handles:
        handle.remove()


def _apply(layer: Any, inputs: list[Tensor]) -> Tensor:
    """As [image, place, channel]."""
    outputs = [
        layer(x) if isinstance(layer, nn.Linear) else layer(x).movedim(1, -1) for x in inputs
    ]
    return torch.cat([y.reshape(2, -1, y.shape[-1]) for y in outputs], 1)


def standardize(layer: Any, inputs: list[Tensor], std: float, mean: float = 0) -> None:
    y = _apply(layer, inputs)
    centre = y.mean((0, 1))
    scale = std / (y - centre).std()
    layer.weight *= scale
    layer.bias.copy_((layer.bias - centre) * scale + mean)


def set_scores(
    heads: dict[Any, list[Tensor]],
    classes: int,
    threshold: float,
    candidates: int,
    background: bool = False,
) -> None:
    """So that about `candidates` scores of each image pass the threshold, and the best is near 1.

    With `background`, the scores are a softmax whose first class is the background.
    """
    for layer, inputs in heads.items():
        # The anchors of one cell mostly agree on the class, so NMS has overlaps to suppress.
        weights = layer.weight.normal_().view(-1, classes, *layer.weight.shape[1:])
        weights.mul_(0.4).add_(torch.randn_like(weights[0]))
        standardize(layer, inputs, 1)
    count = candidates // len(heads)
    floor = math.log(threshold / (1 - threshold))
    for layer, inputs in heads.items():
        logits = _level_images(layer, inputs, count)
        best = logits.topk(min(count, logits.shape[1] // 4)).values
        last = best[:, -1].mean()
        scale = (_TOP_LOGIT - floor) / (best.max() - last)
        layer.weight *= scale
        layer.bias.copy_((layer.bias - last) * scale + floor)
        if background:
            layer.weight[::classes] = 0
            layer.bias[::classes] = 0


def _level_images(layer: Any, inputs: list[Tensor], count: int) -> Tensor:
    """Lower the scores of the image with larger features, until as many pass in both."""
    features = [x if isinstance(layer, nn.Linear) else x.movedim(1, -1) for x in inputs]
    means = torch.cat([x.reshape(2, -1, x.shape[-1]) for x in features], 1).mean(1)
    direction = (means[1] - means[0]).view(1, -1, *[1] * (layer.weight.ndim - 2))
    before = _apply(layer, inputs)
    layer.weight += direction
    step = (_apply(layer, inputs) - before)[..., :1]
    layer.weight -= direction
    rank = min(count, before[0].numel() // 4)
    # Only the best of a place can decide the rank, which spares sorting millions.
    top = before.topk(min(8, before.shape[-1])).values if before[0].numel() > 1e5 else before
    unit = 1 / (step[1].mean() - step[0].mean())

    def measure_gap(amount: float) -> float:
        last = (top + amount * unit * step).flatten(1).topk(rank).values[:, -1]
        return float((last[1] - last[0]).abs())

    amount = min(torch.linspace(-8, 2, 101).tolist(), key=measure_gap)
    layer.weight += amount * unit * direction
    return (before + amount * unit * step).flatten(1)
