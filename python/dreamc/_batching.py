"""The rule for `vmap`, for any framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ._operation import Operation


class Batch:
    """`count` calls, whose `batched` inputs have one more axis in front. The others are shared, and may be plain numbers."""

    def __init__(self, operation: Operation, inputs: Sequence[Any], batched: set[int], count: int) -> None:
        self.ports, self.inputs, self.count = operation.inputs, inputs, count
        # Those of one call.
        self.shapes = [
            tuple(getattr(value, "shape", port.dimensions))[k in batched :]
            for k, (port, value) in enumerate(zip(self.ports, inputs))
        ]
        # Each call has its own gradients, even of what they share, and a gradient has its input's shape.
        self.apart = batched | {port.source for port in operation.outputs if port.kind == "like"}
        self.is_one_call = all(self.ports[k].kind == "mapped" for k in self.apart)

    def spread(self, broadcast_to: Callable[[Any, tuple[int, ...]], Any]) -> list[Any]:
        """The inputs of that one call. Its outputs have the batch in front, and gradients may have more axes of size 1."""
        ranks = {k: len(self.shapes[k]) - len(p.dimensions) for k, p in enumerate(self.ports) if p.kind == "mapped"}
        inputs = list(self.inputs)
        for k in self.apart:
            whole = broadcast_to(inputs[k], (self.count, *self.shapes[k]))
            inputs[k] = whole[(slice(None), *[None] * (max(ranks.values()) - ranks[k]))]
        return inputs
