"""Layers as PyTorch exports them: their values, and the gradients of their inputs and weights, against float64."""

import pathlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pytest
import torch
from onnx_support import DEVICES, assert_close, assert_like_twin, load
from torch import Tensor, nn
from torch.nn import functional


class Of(nn.Module):
    """A function of an input and some modules."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parts)


def residual(x: Tensor, first: nn.Module, norm: nn.Module, second: nn.Module, skip: nn.Module) -> Tensor:
    return functional.max_pool2d(torch.relu(second(torch.relu(norm(first(x)))) + skip(x)), 3, 2, 1)


def attend(x: Tensor, norm: nn.Module, project: nn.Module) -> Tensor:
    queries, keys, values = (it.unflatten(2, (2, 6)).transpose(1, 2) for it in project(norm(x)).split(12, 2))
    return functional.gelu(functional.scaled_dot_product_attention(queries, keys, values, is_causal=True))


def scatter(x: Tensor) -> Tensor:
    places = (torch.arange(x.shape[1]) % 3).reshape(1, -1, 1).expand_as(x)
    return (x[:, :3] * 0).scatter_add(1, places, x).topk(2, 2).values + x[:, :3, :2].cumsum(1)


def warp(x: Tensor, field: nn.Module) -> Tensor:
    return functional.grid_sample(x, field(x).permute(0, 2, 3, 1), align_corners=False)


PICTURES, SEQUENCES = [(2, 4, 9, 11), (1, 4, 20, 6)], [(2, 5, 12), (1, 19, 12)]
LAYERS: dict[str, tuple[Callable[[], nn.Module], Sequence[tuple[int, ...]]]] = {
    "residual": (
        lambda: Of(
            residual, nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Conv2d(8, 6, 3, 1, 2, 2, 2), nn.Conv2d(4, 6, 1, 2)
        ),
        PICTURES,
    ),
    "depthwise": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 4, 3, groups=4, padding=1, padding_mode="reflect"), nn.AvgPool2d(2, ceil_mode=True)
        ),
        PICTURES,
    ),
    "transposed": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(4, 6, (4, 3), (2, 3), 1, (1, 2), 2, False, (1, 2)), nn.InstanceNorm2d(6)
        ),
        PICTURES,
    ),
    "resize": (
        lambda: nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample((7, 5), mode="bicubic")),
        PICTURES,
    ),
    "warp": (lambda: Of(warp, nn.Conv2d(4, 2, 1)), PICTURES),
    "attention": (lambda: Of(attend, nn.LayerNorm(12), nn.Linear(12, 36)), SEQUENCES),
    "lstm": (lambda: Of(lambda x, layer: layer(x)[0], nn.LSTM(12, 5, batch_first=True, bidirectional=True)), SEQUENCES),
    "gru": (lambda: Of(lambda x, layer: layer(x)[0], nn.GRU(12, 7, batch_first=True)), SEQUENCES),
    "scatter": (lambda: Of(scatter), SEQUENCES),
}
# On a software driver, products take long to compile, and these have all the kinds.
ON_A_SOFTWARE_DRIVER = ("residual", "attention")


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (it, name)
        for it in DEVICES
        for name in LAYERS
        if DEVICES != ["cpu", "vulkan"] or it == "cpu" or name in ON_A_SOFTWARE_DRIVER
    ],
)
def test_a_layer_agrees_with_pytorch(device: str, name: str, tmp_path: pathlib.Path) -> None:
    torch.manual_seed(0)
    make, shapes = LAYERS[name]
    layer, inputs = make().eval(), [torch.randn(shape) for shape in shapes]
    # The exporter keeps only one of several weights that are equal.
    for weight in layer.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    varying = {axis: f"size{axis}" for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options: dict[str, Any] = {"dynamic_axes": {"x": varying}, "do_constant_folding": False, "opset_version": 20}
        torch.onnx.export(layer, (inputs[0],), tmp_path / "model.onnx", input_names=["x"], dynamo=False, **options)
    model, counts = load(tmp_path / "model.onnx", device), []
    weights = {name: it.detach().clone() for name, it in layer.named_parameters()}
    layer.double()
    for x in inputs:
        assert_close(model(x.cuda() if device == "torch" else x), layer(x.double()))
        counts.append(model.compiled_shaders)
    assert counts[0] == counts[1], "a new size compiled more"
    assert_like_twin(
        model, device, {"x": inputs[0], **weights}, lambda x, **given: [torch.func.functional_call(layer, given, x)]
    )
