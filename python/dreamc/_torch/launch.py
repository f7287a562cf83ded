"""Runs an operation on the memory of real tensors, unseen by autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._numbers import is_laid_out
from .._operation import Groups, Operation, Port

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name)
    for name in ("int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64")
}
TENSORS, NUMBERS = (Tensor, torch.nn.Parameter), (float, int, bool)


def launch_as_given(operation: Operation, inputs: list[Any], groups: Groups | None) -> list[Tensor] | None:
    """The usual call: tensors that need no converting, numbers, and no gradient. For any other it gives `None`."""
    try:
        outputs = _launch_in_rust(operation.core, inputs, groups, torch.is_grad_enabled())
    except BaseException:
        # It may have written before it failed.
        written = [it for port, it in zip(operation.inputs, inputs) if port.kind == "written"]
        torch._C._increment_version([it for it in written if isinstance(it, Tensor)])
        raise
    if outputs and operation.writes:
        torch._C._increment_version(outputs)
    return outputs


def launch(operation: Operation, inputs: Sequence[Any], groups: Groups | None, device: torch.device) -> list[Tensor]:
    """Each input is a tensor on `device`, or plain numbers. One that is written must already be as its port needs it."""
    if (found := _launch_in_rust(operation.core, list(inputs), groups, False)) is not None:
        return found
    check_device(operation, inputs, device)
    views, shapes, copies = [], [], []
    for port, value in zip(operation.inputs, inputs):
        if not isinstance(value, Tensor):
            views.append(value)
            shapes.append(port.dimensions)
            continue
        address, strides = value.data_ptr(), None
        if value.dtype is not DTYPES[port.storage] or not value.is_contiguous() or value.is_neg() or not address:
            value = _readable(port, value)
            address, strides = value.data_ptr(), value.stride()
            copies.append(value)
        shape: tuple[int, ...] = value.shape
        views.append((address, shape, strides))
        shapes.append(shape)

    outputs, targets = [], []
    for port, shape in zip(operation.outputs, operation.output_shapes(shapes)):
        if port.kind == "in_place":
            outputs.append(inputs[port.source])
            targets.append(views[port.source])
        else:
            output = torch.empty(shape, dtype=DTYPES[port.storage], device=device)
            outputs.append(output)
            targets.append((output.data_ptr(), shape, None))

    # PyTorch's allocator orders the reuse of memory on a stream, so copies and scratch may go before the work has run.
    if (index := device.index) is None:
        operation.run(views, targets, groups)
    else:
        operation.run(views, targets, groups, index, torch._C._cuda_getCurrentRawStream(index), allocator(index))
    return outputs


def check_device(operation: Operation, inputs: Sequence[Any], device: torch.device) -> None:
    """A kernel would take any address for one of its own device."""
    for port, value in zip(operation.inputs, inputs):
        if isinstance(value, Tensor) and value.device != device:
            raise ValueError(f"`{port.name}` is on {value.device}, but `{operation.name}` runs on {device}")


def launch_on_copies(
    operation: Operation, inputs: Sequence[Any], groups: Groups | None, device: torch.device
) -> list[Tensor]:
    """Changes no input."""
    inputs = [
        value.to(DTYPES[port.storage], memory_format=torch.contiguous_format, copy=True).resolve_neg()
        if port.kind == "written"
        else value
        for port, value in zip(operation.inputs, inputs)
    ]
    return launch(operation, inputs, groups, device)


def output_shapes(operation: Operation, shapes: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    """As the operation's own method, but sizes that are symbols stay symbols."""
    if all(type(size) is int for shape in shapes for size in shape):
        return operation.output_shapes(shapes)
    leading = [tuple(shape[: len(shape) - len(port.dimensions)]) for port, shape in zip(operation.inputs, shapes)]
    fits = all(own + port.dimensions == tuple(shape) for port, own, shape in zip(operation.inputs, leading, shapes))
    try:
        batch = torch.broadcast_shapes((), *(it for p, it in zip(operation.inputs, leading) if p.kind == "mapped"))
    except (RuntimeError, ValueError):
        fits = False
    if not fits:
        return operation.output_shapes([[int(size) for size in shape] for shape in shapes])
    return [
        tuple(shapes[port.source]) if port.kind in ("in_place", "like") else (*batch, *port.dimensions)
        for port in operation.outputs
    ]


@functools.cache
def allocator(index: int) -> Callable[[int], tuple[object, int]]:
    device = torch.device("cuda", index)

    def allocate(size: int) -> tuple[object, int]:
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        return memory, memory.data_ptr()

    return allocate


_launch_in_rust = _core.Tensors(
    getattr(Tensor, "__dlpack_c_exchange_api__", None),
    TENSORS,
    DTYPES,
    getattr(torch._C, "_cuda_getCurrentRawStream", None),
    allocator,
).call


def _readable(port: Port, value: Tensor) -> Tensor:
    """The tensor itself if a kernel can read it as it lies, and otherwise a copy."""
    dtype, shape = DTYPES[port.storage], value.shape
    if not value.data_ptr() and value.numel():
        if not value._is_zerotensor():
            raise ValueError(f"`{port.name}` has no memory")
        return torch.zeros(shape, dtype=dtype, device=value.device)
    leading = max(len(shape) - len(port.dimensions), 0) if port.kind == "mapped" else 0
    strides = value.stride()
    if value.dtype is dtype and not value.is_neg() and is_laid_out(port, shape, strides):
        return value
    # An axis that only repeats, as in the gradient of a sum, is not copied out.
    once = value.detach()[tuple(slice(None if stride else 1) for stride in strides[:leading])]
    copy = once.to(dtype, memory_format=torch.contiguous_format, copy=True).resolve_neg()
    if not dtype.is_floating_point and value.dtype is not dtype:
        check_range(port, once, copy)
    return copy.expand(shape)


def check_range(port: Port, original: Tensor, converted: Tensor) -> None:
    """Integers must not wrap around. On CUDA the device checks that, as it checks PyTorch's own indices."""
    if original.dtype is torch.bool:
        return
    had, has = torch.iinfo(original.dtype), torch.iinfo(converted.dtype)
    if has.min <= had.min and had.max <= has.max:
        return
    wide = original.to(torch.int64)
    fits = converted.to(torch.int64) == wide
    if 0 in (had.min, has.min):
        fits &= wide >= 0
    message = f"`{port.name}` has a number that does not fit in {port.dtype}"
    if original.is_cuda:
        torch._assert_async(fits.all(), message)
    elif not fits.all():
        raise ValueError(message)
