"""An operation as PyTorch's autograd and its function transforms see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _batching, _derivatives
from .._operation import Flags, Groups, Operation, Port, memoized
from .launch import DTYPES, NUMBERS, TENSORS, launch, launch_on_copies, output_shapes

_PLAIN_TYPES = frozenset({*TENSORS, *NUMBERS, bytes})
_META = torch.device("meta")
is_transformed = torch._C._are_functorch_transforms_active
_is_jit_tracing = getattr(torch._C, "_is_tracing", lambda: False)
_functorch: Any = torch._C._functorch


def is_traced() -> bool:
    """Whether something wants to see each operation, which only the dispatcher can show it."""
    return bool(torch._C._len_torch_dispatch_stack()) or _is_jit_tracing()


def has_tangents() -> bool:
    """Whether forward mode is on."""
    return forward_ad._current_level >= 0


def wants_gradients(inputs: Sequence[Any]) -> Flags:
    return tuple([isinstance(value, Tensor) and value.requires_grad for value in inputs])


@memoized
def needed_by_backward(operation: Operation, wanted: Flags) -> Flags:
    """For each input: whether the backward pass reads its numbers."""
    if operation.base is not None:
        return (True,) * len(wanted)
    varied = [is_wanted and port.varies for is_wanted, port in zip(wanted, operation.inputs)]
    seeded = [port.varies for port in operation.outputs]
    if not (any(varied) and any(seeded)):
        return (False,) * len(wanted)
    return operation.backward(varied, seeded).reads()


@memoized
def spare_inputs(operation: Operation, wanted: Flags) -> tuple[int, ...]:
    """Those that only a second derivative reads, since it runs the whole function again."""
    if not any(is_wanted and port.varies for is_wanted, port in zip(wanted, operation.inputs)):
        return ()
    flags = zip(needed_by_backward(operation, wanted), operation.core.blind_writes())
    return tuple(k for k, (is_needed, is_blind) in enumerate(flags) if not (is_needed or is_blind))


def _version_of(tensor: Tensor) -> Tensor:
    """A tensor that counts the same changes, but keeps no memory alive."""
    counter = tensor.detach()
    counter.data = tensor.new_empty(0)
    return counter


class Call:
    """An operation with where it runs. It is the framework that `_derivatives` asks for."""

    __slots__ = ("device", "groups", "operation", "targets")

    def __init__(self, operation: Operation, groups: Groups | None, device: torch.device) -> None:
        self.operation, self.groups, self.device = operation, groups, device
        # The memory to write to, by input. Without it, what is written is a copy.
        self.targets: dict[int, Tensor] | None = None

    def is_plain(self, inputs: Sequence[Any]) -> bool:
        """Whether these have memory of their own, which may be used behind the dispatcher's back."""
        return _PLAIN_TYPES.issuperset(map(type, inputs)) and self.device != _META and not is_traced()

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Tensor]:
        """The outputs, by the cheapest way that keeps every derivative."""
        if is_transformed():
            return Transformable.apply(self, *inputs)
        if has_tangents() or (torch.is_grad_enabled() and any(wants_gradients(inputs)) and self.is_plain(inputs)):
            return Dream.apply(self, *inputs)
        return self.run(inputs)

    def run(self, inputs: Sequence[Any]) -> Sequence[Tensor]:
        if (targets := self.targets) is not None:
            self.targets = None
            inputs = [targets.get(k, value) for k, value in enumerate(inputs)]
            return launch(self.operation, inputs, self.groups, self.device)
        if self.is_plain(inputs):
            return launch_on_copies(self.operation, inputs, self.groups, self.device)
        from .traced import dispatch

        return dispatch(self.operation, inputs, self.groups)

    def apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Tensor]:
        # What `torch.func.vjp` saved is still wrapped when it is used.
        inputs = [_functorch.unwrap_if_dead(it) if isinstance(it, Tensor) else it for it in inputs]
        call = Call(operation, self.groups, self.device)
        if any(map(_is_batch_of_seeds, inputs)):
            return call.over_seeds(inputs)
        return call(inputs)

    def zeros(self, port: Port, like: Any) -> Tensor:
        shape = like.shape if isinstance(like, Tensor) else port.dimensions
        return torch.zeros(shape, dtype=DTYPES[port.storage], device=self.device)

    def save(self, ctx: Any, inputs: Sequence[Any], wanted: Flags, outputs: Sequence[Tensor]) -> None:
        operation = self.operation
        needed = needed_by_backward(operation, wanted)
        ctx.call, ctx.wanted = self, wanted
        ctx.rest = [value.shape if isinstance(value, Tensor) else value for value in inputs]
        saved = [it if keep and isinstance(it, Tensor) else None for it, keep in zip(inputs, needed)]
        # A change to a spare input must not stop a first derivative, so it is saved out of sight of autograd's check.
        ctx.spares = {}
        for k in spare_inputs(operation, wanted):
            if not isinstance(value := inputs[k], Tensor):
                continue
            if is_transformed() or not self.is_plain([value]) or value.is_inference():
                saved[k], ctx.spares[k] = value.detach().clone(), (None, 0)
            else:
                saved[k], ctx.spares[k] = value.data, (_version_of(value), value._version)
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        # The floats that come of a function with no derivative stay in the graph, so that to ask for one is an error.
        ports = zip(operation.outputs, outputs)
        is_constant = [
            it for p, it in ports if not (p.varies if operation.is_differentiable else it.is_floating_point())
        ]
        if is_constant:
            ctx.mark_non_differentiable(*is_constant)

    def restore(self, ctx: Any) -> list[Any]:
        """The inputs. Those that nothing will read have only their shapes."""
        ports, saved = self.operation.inputs, list(ctx.saved_tensors)
        for k, (counter, version) in ctx.spares.items():
            if not (torch.is_grad_enabled() or has_tangents()):
                saved[k] = None
            elif counter is not None:
                if counter._version != version:
                    raise RuntimeError(
                        f"`{ports[k].name}` has been modified by an inplace operation since `{self.operation.name}` "
                        "read it, but a second derivative needs it; pass a clone of it"
                    )
                saved[k] = saved[k].clone()
        inputs = []
        for port, value, rest in zip(ports, saved, ctx.rest):
            if value is None and type(rest) is torch.Size:
                value = torch.empty(rest, dtype=DTYPES[port.storage], device=self.device)
            inputs.append(rest if value is None else value)
        return inputs

    def gradients(self, ctx: Any, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
        if any(seed is not None for seed in seeds):
            self.require_derivative(ctx.wanted)
        return _derivatives.vjp(self, self.operation, self.restore(ctx), ctx.wanted, seeds)

    def tangents(self, ctx: Any, tangents: Sequence[Tensor | None]) -> list[Tensor | None]:
        if any(port.dtype.startswith("float") for port in self.operation.outputs):
            self.require_derivative([tangent is not None for tangent in tangents])
        # PyTorch turns forward mode off here, which would lose the tangents of an outer `torch.func.jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = zip(ctx.saved_tensors, ctx.rest)
            inputs = [rest if it is None else forward_ad.unpack_dual(it, level=0).primal for it, rest in saved]
            found = _derivatives.jvp(self, self.operation, inputs, tangents)[1]
            for k, (port, shape) in enumerate(zip(self.operation.outputs, ctx.output_shapes)):
                dtype = DTYPES[port.storage]
                if found[k] is not None:
                    found[k] = found[k].to(dtype)
                elif port.varies:
                    found[k] = torch.zeros(shape, dtype=dtype, device=self.device)
        return found

    def require_derivative(self, wanted: Sequence[bool]) -> None:
        if not self.operation.is_differentiable:
            names = " and ".join(
                f"`{port.name}`" for port, is_wanted in zip(self.operation.inputs, wanted) if is_wanted
            )
            raise TypeError(
                f"`{self.operation.name}` is not `@differentiable`, so it has no derivative along {names}; "
                "mark it, or detach the argument or the result"
            )

    def over_axis(self, inputs: Sequence[Any], axes: Sequence[int | None], count: int) -> Sequence[Tensor]:
        """Runs for each index along one axis of some inputs. That is the first axis of each output."""
        operation = self.operation
        inputs = [value if axis is None else value.movedim(axis, 0) for value, axis in zip(inputs, axes)]
        batch = _batching.Batch(operation, inputs, {k for k, axis in enumerate(axes) if axis is not None}, count)
        results = [(count, *shape) for shape in output_shapes(operation, batch.shapes)]
        if batch.is_one_call:
            return [it.reshape(shape) for it, shape in zip(self(batch.spread(torch.broadcast_to)), results)]
        if count == 0:
            ports = zip(operation.outputs, results)
            return [torch.empty(shape, dtype=DTYPES[port.storage], device=self.device) for port, shape in ports]
        columns = [[value] * count if axis is None else value.unbind() for value, axis in zip(inputs, axes)]
        return [torch.stack(outputs) for outputs in zip(*map(self, zip(*columns)))]

    def over_seeds(self, inputs: Sequence[Any]) -> Sequence[Tensor]:
        """`is_grads_batched` and `vectorize` have a `vmap` of their own, which has no hook."""
        axes = [0 if _is_batch_of_seeds(value) else None for value in inputs]
        inputs = [it if axis is None else torch._remove_batch_dim(it, 1, 1, 0) for it, axis in zip(inputs, axes)]
        if any(map(_is_batch_of_seeds, inputs)):
            raise TypeError(f"`{self.operation.name}` takes one batch of seeds at most; use `torch.func.vmap` for more")
        count = len(inputs[axes.index(0)])
        return [torch._add_batch_dim(output, 0, 1) for output in self.over_axis(inputs, axes, count)]


def _is_batch_of_seeds(value: Any) -> bool:
    return isinstance(value, Tensor) and _functorch.is_legacy_batchedtensor(value)


def _remember(ctx: Any, call: Call, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    call.save(ctx, inputs, tuple(ctx.needs_input_grad[1:]), outputs)
    if has_tangents() or is_transformed():
        ctx.save_for_forward(*[value if isinstance(value, Tensor) else None for value in inputs])
        ctx.output_shapes = [output.shape for output in outputs]


class Dream(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> tuple[Tensor, ...]:
        outputs = tuple(call.run(inputs))
        _remember(ctx, call, inputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.call.gradients(ctx, seeds)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(ctx.call.tangents(ctx, tangents[1:]))


class Transformable(Dream):
    """The form that `torch.func` needs, which costs more for each call."""

    @staticmethod
    def forward(call: Call, *inputs: Any) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(call.run(inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], call: Call, *inputs: Any) -> tuple[Sequence[Tensor], int]:
        return tuple(call.over_axis(inputs, in_dims[1:], info.batch_size)), 0
