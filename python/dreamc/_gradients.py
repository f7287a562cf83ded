"""Gradients by an explicit call, for libraries that take none themselves."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from . import _derivatives, _dlpack, _frameworks
from ._numbers import as_array
from ._operation import Groups, Operation, Port


class Pullback:
    """Makes one call, and keeps copies of its arguments for the backward pass."""

    def __init__(self, operation: Operation, leaves: list[Any], groups: Groups | None) -> None:
        if not operation.is_differentiable:
            raise TypeError(f"`{operation.name}` is not `@differentiable`")
        if _frameworks.owner(operation, leaves) in ("_torch", "_jax"):
            raise TypeError("PyTorch and JAX take gradients themselves; call the function as it is")
        self.operation, self.groups = operation, groups
        self.library = next((_dlpack.namespace(leaf) for leaf in leaves if _dlpack.is_on_cuda(leaf)), np)
        self.inputs = [self.copy(port, leaf) for port, leaf in zip(operation.inputs, leaves)]
        self.outputs = _frameworks.call(operation, leaves, groups)

    def copy(self, port: Port, leaf: Any) -> Any:
        if not _dlpack.is_on_cuda(leaf):
            return np.array(as_array(port, _dlpack.on_host(port, leaf)))
        copy = self.library.empty(leaf.shape, dtype=leaf.dtype)
        copy[...] = leaf
        return copy

    def apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
        return _frameworks.call(operation, inputs, self.groups)

    def zeros(self, port: Port, like: Any) -> Any:
        return self.library.zeros(np.shape(like), dtype=getattr(self.library, port.storage))

    def gradients(self, wanted: Collection[int], seeds: list[Any] | None) -> list[Any]:
        spread = []
        for k, (port, output) in enumerate(zip(self.operation.outputs, self.outputs)):
            seed = 1.0 if seeds is None else seeds[k]
            spread.append(
                self.spread(port, seed, _dlpack.on_host(port, output).shape)
                if port.varies and seed is not None
                else None
            )
        flags = [k in wanted and port.varies for k, port in enumerate(self.operation.inputs)]
        found = _derivatives.vjp(self, self.operation, self.inputs, flags, spread)
        return [
            self.zeros(port, value) if flag and gradient is None else gradient
            for port, value, flag, gradient in zip(self.operation.inputs, self.inputs, flags, found)
        ]

    def spread(self, port: Port, seed: Any, shape: tuple[int, ...]) -> Any:
        if not _dlpack.is_on_cuda(seed):
            named = port._replace(name="seed", kind="mapped")
            seed = self.library.asarray(as_array(named, _dlpack.on_host(named, seed)))
        try:
            return self.library.broadcast_to(seed, shape)
        except ValueError:
            raise ValueError(f"`seed` has the shape {seed.shape}, but {port.name} has {shape}") from None
