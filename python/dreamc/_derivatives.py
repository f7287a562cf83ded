"""Derivatives of any order, for any framework. `None` stands for zero throughout.

A backward pass B(x, s) has no derivatives of its own. It is linear in its seeds s, and <B(x, s), u> = <s, F(x, u)> for the
forward derivative F, so its derivatives are those of F.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ._operation import Operation, Port

Arrays = Sequence[Any]


class Framework(Protocol):
    def apply(self, operation: Operation, inputs: list[Any]) -> Arrays:
        """The outputs, on the grid of the original call. It changes no input, and is itself differentiable."""

    def zeros(self, port: Port, like: Any) -> Any:
        """Zeros for `port` with the shape of the input `like`, which may be plain numbers."""


def jvp(
    framework: Framework, operation: Operation, inputs: Arrays, tangents: Arrays
) -> tuple[Arrays | None, list[Any]]:
    """The outputs, if they came for free, and the tangent of each."""
    if (base := operation.base) is None:
        found: list[Any] = [None] * len(operation.outputs)
        if not any(varied := _varied(operation.inputs, tangents)):
            return None, found
        forward = operation.forward(varied)
        outputs = framework.apply(forward, _with_tangents(framework, forward, inputs, tangents))
        return outputs[: len(found)], _gather(forward.outputs, outputs, "tangent_of_output", len(found))

    count = len(base.inputs)
    x, wanted = inputs[:count], _flags(operation.outputs, count)
    seeds, moved = (_gather(operation.inputs, it, "seed_of_output", len(base.outputs)) for it in (inputs, tangents))
    terms = zip(vjp(framework, base, x, wanted, moved), _curvature(framework, base, x, tangents[:count], wanted, seeds))
    sums = [b if a is None else a if b is None else a + b for a, b in terms]
    return None, [sums[port.of] for port in operation.outputs]


def vjp(framework: Framework, operation: Operation, inputs: Arrays, wanted: Sequence[bool], seeds: Arrays) -> list[Any]:
    """The gradient of each input that is `wanted`. `inputs` are as they were before the operation."""
    if (base := operation.base) is None:
        varied, seeded = [w and p.varies for w, p in zip(wanted, operation.inputs)], _varied(operation.outputs, seeds)
        if not (any(varied) and any(seeded)):
            return [None] * len(inputs)
        backward = operation.backward(varied, seeded)
        outputs = framework.apply(backward, [*inputs, *(seeds[port.of] for port in backward.inputs[len(inputs) :])])
        found = _gather(backward.outputs, outputs, "gradient_of_input", len(inputs))
        return [gradient if is_varied else None for gradient, is_varied in zip(found, varied)]

    count = len(base.inputs)
    x, direction = inputs[:count], _gather(operation.outputs, seeds, "gradient_of_input", count)
    own_seeds = _gather(operation.inputs, inputs, "seed_of_output", len(base.outputs))
    along_x = _curvature(framework, base, x, direction, wanted[:count], own_seeds)
    slopes = jvp(framework, base, x, direction)[1] if any(wanted[count:]) else []
    return along_x + [slopes[p.of] if w else None for p, w in zip(operation.inputs[count:], wanted[count:])]


def _curvature(
    framework: Framework, base: Operation, x: Arrays, direction: Arrays, wanted: Sequence[bool], seeds: Arrays
) -> list[Any]:
    """The gradient along x of <seeds, F(x, direction)>."""
    if not any(varied := _varied(base.inputs, direction)):
        return [None] * len(x)
    forward = base.forward(varied)
    inputs = _with_tangents(framework, forward, x, direction)
    on_tangents = [seeds[port.of] if port.role == "tangent_of_output" else None for port in forward.outputs]
    return vjp(framework, forward, inputs, [*wanted, *[False] * (len(inputs) - len(x))], on_tangents)[: len(x)]


def _with_tangents(framework: Framework, forward: Operation, inputs: Arrays, tangents: Arrays) -> list[Any]:
    ports = forward.inputs[len(inputs) :]
    return [*inputs, *(framework.zeros(p, inputs[p.of]) if tangents[p.of] is None else tangents[p.of] for p in ports)]


def _varied(ports: Sequence[Port], derivatives: Arrays) -> list[bool]:
    return [port.varies and derivative is not None for port, derivative in zip(ports, derivatives)]


def _flags(ports: Sequence[Port], count: int) -> list[bool]:
    return [any(port.of == k for port in ports) for k in range(count)]


def _gather(ports: Sequence[Port], arrays: Arrays, role: str, count: int) -> list[Any]:
    """The arrays with this role, each at the position of the port that it is the derivative of."""
    found: list[Any] = [None] * count
    for port, array in zip(ports, arrays):
        if port.role == role:
            found[port.of] = array
    return found
