"""Operations on PyTorch's tensors.

A call that needs no derivative goes straight to `launch`, and one that does goes through an `autograd.Function`. Only under
a tracer does it meet the dispatcher, as the custom operator in `traced`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._function import Function
from .._numbers import check_conversion, host_array
from .._operation import Groups, Operation, Port
from .autograd import Call, has_tangents, is_traced, is_transformed
from .in_place import check_written, write
from .launch import DTYPES, NUMBERS, launch_as_given


def call(operation: Operation, inputs: list[Any], groups: Groups | None) -> Sequence[Tensor]:
    is_direct = not (is_transformed() or is_traced() or has_tangents())
    if is_direct and (results := launch_as_given(operation, inputs, groups)) is not None:
        return results

    written = [k for k, port in enumerate(operation.inputs) if port.kind == "written"]
    for port, value in zip(operation.inputs, inputs):
        if isinstance(value, Tensor):
            _check_type(port, value)
        if port.kind == "written":
            check_written(port, value)
    device = _choose_device(operation, inputs)
    inputs = [_settle(port, value, device) for port, value in zip(operation.inputs, inputs)]
    site = Call(operation, groups, device)
    outputs = write(site, inputs, written, is_direct and site.is_plain(inputs)) if written else site(inputs)
    return [it != 0 if p.dtype == "bool" and p.kind != "in_place" else it for p, it in zip(operation.outputs, outputs)]


def trace(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call as Dynamo reads it."""
    from .traced import call_in_graph

    return call_in_graph(function, args, kwargs)


def prepare(key: str) -> None:
    """Has Dynamo make all that it goes on to read of a function."""
    from .traced import prepare_for_real

    prepare_for_real(key)


def _check_type(port: Port, value: Tensor) -> None:
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"`{port.name}` must be a dense tensor, not a sparse or a nested one")
    if value.dtype is DTYPES[port.storage]:
        return
    name = str(value.dtype).removeprefix("torch.")
    # The first letter is NumPy's kind for `bool`, `int8`, `uint8` and the like.
    kind = "f" if value.dtype.is_floating_point else name[0] if name.startswith(("bool", "int", "uint")) else "V"
    check_conversion(port, kind, name)


def _choose_device(operation: Operation, inputs: Sequence[Any]) -> torch.device:
    """As in PyTorch, a tensor with no axes may come from the CPU."""
    tensors = [(port, value) for port, value in zip(operation.inputs, inputs) if isinstance(value, Tensor)]
    bound = [(port, it) for port, it in tensors if it.dim() or not it.is_cpu or port.kind == "written"] or tensors
    first, value = bound[0]
    device = value.device
    if not (value.is_cuda or value.is_cpu or value.is_meta):
        raise ValueError(f"`{first.name}` is on {device}, but a tensor must be on the CPU or on CUDA")
    for port, value in bound:
        if value.device != device:
            raise ValueError(f"`{port.name}` is on {value.device}, but `{first.name}` is on {device}")
    return device


def _settle(port: Port, value: Any, device: torch.device) -> Any:
    """A tensor on the device, or numbers that go among the kernel's plain arguments."""
    if isinstance(value, Tensor):
        return value if value.device == device else value.to(device)
    is_scalar = port.takes_numbers and not port.dimensions
    if is_scalar and (type(value) in NUMBERS or isinstance(value, torch.SymInt)):
        return value
    if isinstance(value, torch.SymFloat):
        check_conversion(port, "f", "float64")
        # `torch.compile` keeps a float general only in arithmetic with a tensor.
        return torch.ones((), dtype=torch.float64, device=device) * value
    if is_traced():
        value = tree_map_only((torch.SymInt, torch.SymFloat, torch.SymBool), _pinned, value)
    numbers = host_array(port, value)
    if port.takes_numbers and numbers.shape == port.dimensions:
        return numbers.astype(port.dtype).tobytes()
    if not numbers.reshape(-1).view("uint8").any():
        # Such as a missing bias. This needs no copy from the host, which would wait.
        return torch.zeros(numbers.shape, dtype=DTYPES[port.storage], device=device)
    return torch.tensor(numbers, device=device)


def _pinned(symbol: Any) -> Any:
    return symbol.node.pytype(symbol)
