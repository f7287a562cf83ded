"""A shader changes its tensors as an operation with a trailing underscore does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._operation import Operation, Port
from .autograd import Call, needed_by_backward, spare_inputs, wants_gradients


def check_written(port: Port, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"`{port.name}` is written, so it must be a tensor, not a {type(value).__name__}")
    if not value.is_contiguous() or value.is_neg():
        raise ValueError(f"`{port.name}` is written, so it must be contiguous")
    if value.requires_grad and torch.is_grad_enabled() and (value if value._base is None else value._base).is_leaf:
        raise ValueError(
            f"`{port.name}` is written in place, but is a leaf that requires a gradient, or a view of one; "
            "pass a clone of it, or call under `torch.no_grad()`"
        )


def write(call: Call, inputs: list[Any], written: Sequence[int], is_direct: bool) -> list[Tensor]:
    """Runs the operation, and gives each written tensor its new history. If `is_direct`, it writes to their own memory."""
    operation, targets = call.operation, {k: inputs[k] for k in written}
    if not is_direct:
        _check_apart(operation, targets)
        _check_batched(operation, inputs, targets)
    wanted = wants_gradients(inputs) if torch.is_grad_enabled() else (False,) * len(inputs)
    if is_direct and any(wanted):
        _check_views(operation, targets)
    needed = needed_by_backward(operation, wanted) if is_direct else (True,) * len(inputs)
    spares = spare_inputs(operation, wanted) if is_direct else ()
    # Views share their base's version, so what is kept of any of them must be a copy. So is what the shader reads of
    # memory that it also writes, since it reads that as it was.
    for k, value in enumerate(inputs):
        is_at_risk = isinstance(value, Tensor) and (needed[k] or k in spares or k not in targets)
        if is_at_risk and any(_share_storage(value, target) for target in targets.values()):
            inputs[k] = value.clone()
    if is_direct:
        call.targets = {k: target.detach() for k, target in targets.items()}

    try:
        outputs = list(call(inputs))
    except BaseException as error:
        # A wrong argument is refused before anything runs.
        if is_direct and any(wanted) and not isinstance(error, (TypeError, ValueError)):
            tracked = [value for value, is_wanted in zip(inputs, wanted) if is_wanted]
            for k, target in targets.items():
                if target.is_floating_point():
                    target.copy_(_HalfWritten.apply(operation, k, target, *tracked))
        raise
    finally:
        if is_direct:
            torch.autograd.graph.increment_version(list(targets.values()))
    for k, port in enumerate(operation.outputs):
        if port.kind == "in_place":
            # Between two names for the same memory this moves nothing, and only tells autograd.
            outputs[k] = targets[port.source].copy_(outputs[k])
    return outputs


class _HalfWritten(torch.autograd.Function):
    """The history of a tensor that a failed call may have written, which its old history no longer explains."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, k: int, target: Tensor, *tracked: Tensor) -> Tensor:
        ctx.message = (
            f"`{operation.name}` failed while it wrote `{operation.inputs[k].name}`, which has no gradient now"
        )
        return target.detach()

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> None:
        raise RuntimeError(ctx.message)


def _share_storage(*pair: Tensor) -> bool:
    internals: Any = torch._C
    return internals._is_alias_of(*map(_unwrapped, pair))


def _unwrapped(tensor: Tensor) -> Tensor:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def _batches(tensor: Tensor) -> set[int]:
    """The levels of the `vmap`s that map over it."""
    functorch, levels = torch._C._functorch, set()
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            levels.add(functorch.maybe_get_level(tensor))
        tensor = functorch.get_unwrapped(tensor)
    return levels


def _check_batched(operation: Operation, inputs: Sequence[Any], targets: dict[int, Tensor]) -> None:
    for k, target in targets.items():
        for port, value in zip(operation.inputs, inputs):
            if isinstance(value, Tensor) and not _batches(value) <= _batches(target):
                raise ValueError(
                    f"`{operation.inputs[k].name}` is written, so `vmap` must map over it as it does over `{port.name}`; "
                    "pass a batch of them, or make it from that argument with `new_zeros`"
                )


def _check_views(operation: Operation, targets: dict[int, Tensor]) -> None:
    """Autograd would refuse these only after they had been written."""
    autograd: Any = torch._C._autograd
    for k, target in targets.items():
        if target._is_view() and autograd._get_creation_meta(target) != autograd.CreationMeta.DEFAULT:
            raise ValueError(
                f"`{operation.inputs[k].name}` is written in place, but is a view whose changes autograd cannot follow, "
                "as are those from `unbind`, `split`, a `for` loop or `torch.no_grad()`; take it by an index"
            )


def _check_apart(operation: Operation, targets: dict[int, Tensor]) -> None:
    """The operation's own check would see only copies. The sizes here may be symbols."""
    for k, one in targets.items():
        for earlier, other in targets.items():
            if earlier < k and _share_storage(one, other):
                starts = [it.storage_offset() * it.element_size() for it in (one, other)]
                ends = [start + it.numel() * it.element_size() for start, it in zip(starts, (one, other))]
                if max(starts) < min(ends):
                    first, second = operation.inputs[earlier].name, operation.inputs[k].name
                    raise ValueError(f"`{first}` and `{second}` share memory, and both are written")
