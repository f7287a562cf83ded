"""A function, a shader or a derivative of one, on a flat list of arrays. Every framework builds on this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _core

Groups = tuple[int, int, int]
Flags = tuple[bool, ...]


class Port(NamedTuple):
    """One array that an operation takes or gives."""

    name: str
    # As NumPy names it.
    dtype: str
    # What the kernel reads and writes, which differs for `bool`.
    storage: str
    # The last axes, which hold one element and are contiguous.
    dimensions: tuple[int, ...]
    # "mapped", "uniform", "whole" or "written", or for an output "in_place" or "like", with `source` as its input.
    kind: str
    source: int
    # What it is to port `of` of the operation that its own was derived from.
    role: str
    of: int
    varies: bool
    # Whether one element may be given as numbers on the host.
    takes_numbers: bool


_BY_KEY: dict[str, Operation] = {}


def lookup(key: str) -> Operation:
    """The operation with this key, whose function must have been called in this process."""
    if (known := _BY_KEY.get(key)) is not None:
        return known
    base, _, step = key.rpartition("/")
    if not base:
        raise LookupError(f"the module of the Dream operation {key} is not loaded")
    mode, *flags = step.split(":")
    varied, *seeded = (tuple(flag == "1" for flag in part) for part in flags)
    return lookup(base).forward(varied) if mode == "forward" else lookup(base).backward(varied, *seeded)


class Operation:
    def __init__(
        self, core: _core.Operation, key: str, base: Operation | None = None, arity: int | None = None
    ) -> None:
        self.core = core
        # The same in every process for the same source, and for no other.
        self.key = key
        # What a backward pass is the reverse of.
        self.base = base
        self.name = core.name
        self.workgroup_size = None if core.workgroup_size is None else tuple(core.workgroup_size)
        self.is_routine = core.is_routine
        self.is_differentiable: bool = base is not None or core.is_differentiable
        self.inputs, self.outputs = (tuple(_port(*fields) for fields in ports) for ports in core.ports())
        # How many of the first inputs are the function's own. Tangents and seeds follow them.
        self.arity: int = len(self.inputs) if arity is None else arity
        self.writes = any(port.kind == "written" for port in self.inputs)
        self.output_shapes = core.output_shapes
        self.run = core.run
        self._derived: dict[tuple[Flags, Flags | None], Operation] = {}
        self._reads: Flags | None = None
        _BY_KEY[key] = self

    def __repr__(self) -> str:
        return f"<Dream operation {self.key}>"

    def reads(self) -> Flags:
        """Whether it reads each input's numbers. One that it does not read needs only the right shape."""
        if self._reads is None:
            self._reads = tuple(self.core.reads())
        return self._reads

    def forward(self, varied: Sequence[bool]) -> Operation:
        """Takes the inputs and then tangents, and gives the outputs and then theirs."""
        key = (tuple(varied), None)
        if key not in self._derived:
            name = f"{self.key}/forward:{_bits(varied)}"
            self._derived[key] = Operation(self.core.forward(key[0]), name, None, self.arity)
        return self._derived[key]

    def backward(self, varied: Sequence[bool], seeded: Sequence[bool]) -> Operation:
        """Takes the inputs as they were and then seeds, and gives gradients."""
        key = (tuple(varied), tuple(seeded))
        if key not in self._derived:
            name = f"{self.key}/backward:{_bits(varied)}:{_bits(seeded)}"
            self._derived[key] = Operation(self.core.backward(*key), name, self, self.arity)
        return self._derived[key]


def _port(name: str, dtype: str, dimensions: list[int], *rest: Any) -> Port:
    return Port(name, dtype, "int32" if dtype == "bool" else dtype, tuple(dimensions), *rest)


def _bits(flags: Sequence[bool]) -> str:
    return "".join("01"[flag] for flag in flags)
