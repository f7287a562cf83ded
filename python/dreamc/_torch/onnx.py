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
    is_dual = torch.autograd.forward_ad._current_level >= 0
    if is_dual or torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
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


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, model: Model, names: list[str], *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = tuple(_launch(model, dict(zip(names, tensors))))
        ctx.model, ctx.names = model, names
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(output for output in outputs if not output.is_floating_point()))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = [position for position, is_needed in enumerate(ctx.needs_input_grad[2:]) if is_needed]
        # A tape takes one buffer for one value, so a tensor that is given twice must not share its memory.
        tensors = [it.clone() if position in wanted else it for position, it in enumerate(ctx.saved_tensors)]
        wide = {
            k: seed.float() if seed.dtype is torch.float16 else seed for k, seed in enumerate(seeds) if seed is not None
        }
        found = dict(zip(wanted, _launch(ctx.model, dict(zip(ctx.names, tensors)), wanted, wide)))
        return None, None, *(found[k].to(tensor.dtype) if k in found else None for k, tensor in enumerate(tensors))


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
