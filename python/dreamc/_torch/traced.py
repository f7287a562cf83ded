"""Operations in the graphs of `torch.compile` and `torch.export`. Eager calls never import this."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from .._function import _LARGEST_INT, FUNCTIONS, Function
from .._numbers import host_array
from .._operation import Groups, Operation, lookup
from . import call
from .autograd import Call, has_tangents, wants_gradients
from .launch import DTYPES, check_device, launch_on_copies, output_shapes

_TENSOR, _INTEGER = "t", "i"


def call_in_graph(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo reads this, and the binding of the arguments."""
    key = function._key
    prepare_for_real(key)
    # A size that depends on data can be checked only when it is known.
    for count in tree_leaves([kwargs.get("threads"), kwargs.get("groups")]):
        if type(count) is int:
            torch._check(count <= _LARGEST_INT)
    leaves, groups = function._bind(args, kwargs)
    if not any(isinstance(leaf, Tensor) for leaf in leaves):
        return _call_outside(function, args, kwargs)
    leaves = [torch.as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    return function._entry.rebuild(_call_by_key(key, leaves, groups, _dual_level()))


@torch.compiler.assume_constant_result
def prepare_for_real(key: str) -> None:
    """Dynamo runs this, and does not read it."""
    FUNCTIONS[key]._prepare()


@torch.compiler.assume_constant_result
def _dual_level() -> int:
    return forward_ad._current_level


@torch.compiler.disable
def _call_outside(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


@torch.compiler.allow_in_graph
def _call_by_key(key: str, inputs: list[Any], groups: Groups | None, level: int) -> tuple[Tensor, ...]:
    """Dynamo does not look inside. The next stage runs it on fake tensors, and records what reaches the dispatcher."""
    # A graph turns forward mode on without telling Python, so `level` says how it stood.
    is_untold = level >= 0 and not has_tangents()
    try:
        if is_untold:
            forward_ad._current_level = level
        return tuple(call(lookup(key), list(inputs), groups))
    finally:
        if is_untold:
            forward_ad._current_level = -1


def dispatch(operation: Operation, inputs: Sequence[Any], groups: Groups | None) -> list[Tensor]:
    sources, tensors = [], []
    integers: list[Any] = list(groups or (0, 0, 0))
    for port, value in zip(operation.inputs, inputs):
        if isinstance(value, Tensor):
            sources.append(_TENSOR)
            tensors.append(value)
        elif isinstance(value, torch.SymInt):
            sources.append(_INTEGER)
            integers.append(value)
        else:
            sources.append(
                (value if type(value) is bytes else host_array(port, value).astype(port.dtype).tobytes()).hex()
            )
    return _apply(operation.key_for_graph(), ",".join(sources), tensors, integers)


def _decode(key: str, sources: str, tensors: Sequence[Tensor], integers: Sequence[int]) -> tuple[Call, list[Any]]:
    """`sources` has a word for each input: a letter for the next tensor or integer, or the bytes of its numbers."""
    x, y, z, *others = integers
    rest: dict[str, Any] = {_TENSOR: iter(tensors), _INTEGER: iter(others)}
    inputs = [next(rest[word]) if word in rest else bytes.fromhex(word) for word in sources.split(",")]
    operation = lookup(key)
    return Call(operation, (x, y, z) if operation.workgroup_size else None, tensors[0].device), inputs


@torch.library.custom_op("dreamc::apply", mutates_args=())
def _apply(key: str, sources: str, tensors: Sequence[Tensor], integers: Sequence[int]) -> list[Tensor]:
    site, inputs = _decode(key, sources, tensors, integers)
    return launch_on_copies(site.operation, inputs, site.groups, site.device)


@_apply.register_fake
def _shapes(key: str, sources: str, tensors: Sequence[Tensor], integers: Sequence[int]) -> list[Tensor]:
    site, inputs = _decode(key, sources, tensors, integers)
    operation = site.operation
    check_device(operation, inputs, site.device)
    shapes = [it.shape if isinstance(it, Tensor) else port.dimensions for port, it in zip(operation.inputs, inputs)]
    ports = zip(operation.outputs, output_shapes(operation, shapes))
    return [torch.empty(shape, dtype=DTYPES[port.storage], device=site.device) for port, shape in ports]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    site, values = _decode(*inputs)
    ctx.is_tensor = [isinstance(value, Tensor) for value in values]
    site.save(ctx, values, wants_gradients(values), output)


def _backward(ctx: Any, seeds: Sequence[Tensor | None]) -> tuple[Any, ...]:
    gradients = ctx.call.gradients(ctx, seeds)
    return None, None, [gradient for gradient, is_tensor in zip(gradients, ctx.is_tensor) if is_tensor], None


_apply.register_autograd(_backward, setup_context=_save)
