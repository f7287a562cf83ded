"""An ONNX model as one operation of PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._numbers import check_conversion, host_array
from .launch import allocator, check_range

if TYPE_CHECKING:
    from .._onnx import Model

# A GPU holds these as `int32`.
_WIDENED = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16)


@torch.compiler.disable
def run(model: Model, inputs: Mapping[str, Any]) -> Sequence[Tensor]:
    devices = {value.device for value in inputs.values() if isinstance(value, Tensor) and (value.ndim or value.is_cuda)}
    if len(devices) > 1:
        raise ValueError(f"the inputs are on several devices: {', '.join(sorted(map(str, devices)))}")
    device = devices.pop() if devices else torch.device("cpu")
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"a model takes tensors on the CPU or on CUDA, not on {device}")
    tensors = [_converted(model, name, value, device) for name, value in inputs.items()]
    is_transformed = torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    if is_transformed or torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Run.apply(model, list(inputs), *tensors)
    return _launch(model, dict(zip(inputs, tensors)))


def _converted(model: Model, name: str, value: Any, device: torch.device) -> Tensor:
    port = model._port(name)
    if not isinstance(value, Tensor):
        return torch.tensor(host_array(port, value), device=device)
    dtype = getattr(torch, port.dtype)
    if value.dtype is dtype:
        return value.to(device)
    kind = (
        "c" if value.is_complex() else "f" if value.is_floating_point() else "b" if value.dtype is torch.bool else "i"
    )
    check_conversion(port, kind, str(value.dtype).removeprefix("torch."))
    converted = value.to(device, dtype)
    if not dtype.is_floating_point:
        check_range(port, value.to(device), converted)
    return converted


class _Operation(torch.autograd.Function):
    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        raise NotImplementedError("an ONNX model has no second derivative")

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        raise NotImplementedError("an ONNX model has no derivative in forward mode")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        raise NotImplementedError("an ONNX model cannot be mapped by `vmap`; give it a larger batch")


class _Run(_Operation):
    @staticmethod
    def forward(model: Model, names: list[str], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(_launch(model, dict(zip(names, tensors))))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.model, ctx.names, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(it for it in output if not it.is_floating_point()))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = [position for position, is_needed in enumerate(ctx.needs_input_grad[2:]) if is_needed]
        found = dict(zip(wanted, _Reverse.apply(ctx.model, ctx.names, wanted, *ctx.saved_tensors, *seeds)))
        return None, None, *map(found.get, range(len(ctx.names)))


class _Reverse(_Operation):
    """An operation of its own, so that a second derivative is an error and not zero. It takes the inputs, then seeds."""

    @staticmethod
    def forward(model: Model, names: list[str], wanted: list[int], *tensors: Tensor) -> tuple[Tensor, ...]:
        # A tape takes one buffer for one value, so a tensor that is given twice must not share its memory.
        inputs = {name: it.clone() if k in wanted else it for k, (name, it) in enumerate(zip(names, tensors))}
        given = {k: seed for k, seed in enumerate(tensors[len(names) :]) if seed is not None}
        seeds = {k: seed.float() if seed.dtype is torch.float16 else seed for k, seed in given.items()}
        return tuple(it.to(tensors[k].dtype) for k, it in zip(wanted, _launch(model, inputs, wanted, seeds)))


def _launch(
    model: Model, inputs: Mapping[str, Tensor], wanted: Sequence[int] = (), seeds: Mapping[int, Tensor] | None = None
) -> list[Tensor]:
    """Gives the outputs. With `seeds` for some of those, it gives the gradients of the `wanted` inputs."""
    device = next(iter(inputs.values())).device
    if device.type == "cpu":
        on_host = None if seeds is None else {k: seed.contiguous().numpy(force=True) for k, seed in seeds.items()}
        results = model._run_on_host({name: it.numpy(force=True) for name, it in inputs.items()}, wanted, on_host)
        return [torch.from_numpy(np.asarray(result)) for result in results]

    held: list[Tensor] = []
    made: list[tuple[Tensor, torch.dtype]] = []

    def given(tensor: Tensor) -> tuple[int, Sequence[int]]:
        held.append((tensor.int() if tensor.dtype in _WIDENED else tensor).resolve_neg().contiguous())
        return held[-1].data_ptr(), tensor.shape

    def make(name: str, shape: Sequence[int]) -> int:
        dtype = getattr(torch, name)
        made.append((torch.empty(shape, dtype=torch.int32 if dtype in _WIDENED else dtype, device=device), dtype))
        return made[-1][0].data_ptr()

    backward = None if seeds is None else (wanted, [(position, given(seed)) for position, seed in seeds.items()])
    place = device.index, torch._C._cuda_getCurrentRawStream(device.index), allocator(device.index)
    model._core.run_on_cuda([(name, given(tensor)) for name, tensor in inputs.items()], backward, place, make)
    return [tensor.to(dtype) for tensor, dtype in made]
