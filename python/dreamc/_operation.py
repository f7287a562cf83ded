"""A function, a shader or a derivative of one, on a flat list of arrays. Every framework builds on this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from . import _core

Groups = tuple[int, int, int]
Flags = tuple[bool, ...]
# Compiles an entry again, from its source.
Recipe = Callable[[], _core.Operation]
_T = TypeVar("_T")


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

    @staticmethod
    def of_array(name: str, dtype: str) -> Port:
        """One that is only read, whole and as it is."""
        return Port(name, dtype, dtype, (), "whole", 0, "same", 0, varies=False, takes_numbers=False)


# A graph of PyTorch's or JAX's names an operation by its key, and does not say when it has finished with it. So only the
# source is kept for a graph. If one does run after its operation was freed, that is compiled again, and then stays.
_BY_KEY: WeakValueDictionary[str, Operation] = WeakValueDictionary()
_RECIPES: dict[str, Recipe] = {}
_REVIVED: dict[str, Operation] = {}


def lookup(key: str) -> Operation:
    """The operation with this key, which must be alive or have been named in a graph by this process."""
    if (known := _BY_KEY.get(key)) is not None:
        return known
    base, _, step = key.rpartition("/")
    if not base:
        if key not in _RECIPES:
            raise LookupError(f"the module of the Dream operation {key} is not loaded")
        return _REVIVED.setdefault(key, Operation(_RECIPES[key](), key, _RECIPES[key]))
    mode, *flags = step.split(":")
    varied, *seeded = (tuple(flag == "1" for flag in part) for part in flags)
    return lookup(base).forward(varied) if mode == "forward" else lookup(base).backward(varied, *seeded)


class Operation:
    def __init__(
        self, core: _core.Operation, key: str, recipe: Recipe, base: Operation | None = None, arity: int | None = None
    ) -> None:
        self.core, self.recipe = core, recipe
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
        self.memo: dict[tuple[Any, Flags], Any] = {}
        _BY_KEY[key] = self

    def __repr__(self) -> str:
        return f"<Dream operation {self.key}>"

    def key_for_graph(self) -> str:
        """Its key, which `lookup` knows from now on."""
        _RECIPES[self.key.partition("/")[0]] = self.recipe
        return self.key

    def release(self) -> None:
        """Lets go of its derivatives. A backward pass holds its base, and that cycle would wait for the garbage collector."""
        derived, self._derived = self._derived, {}
        for operation in derived.values():
            operation.release()

    def reads(self) -> Flags:
        """Whether it reads each input's numbers. One that it does not read needs only the right shape."""
        if self._reads is None:
            self._reads = tuple(self.core.reads())
        return self._reads

    def forward(self, varied: Sequence[bool]) -> Operation:
        """Takes the inputs and then tangents, and gives the outputs and then theirs."""
        key = (tuple(varied), None)
        if (found := self._derived.get(key)) is None:
            name = f"{self.key}/forward:{_bits(varied)}"
            found = self._derived[key] = Operation(self.core.forward(key[0]), name, self.recipe, None, self.arity)
        return found

    def backward(self, varied: Sequence[bool], seeded: Sequence[bool]) -> Operation:
        """Takes the inputs as they were and then seeds, and gives gradients."""
        key = (tuple(varied), tuple(seeded))
        if (found := self._derived.get(key)) is None:
            name = f"{self.key}/backward:{_bits(varied)}:{_bits(seeded)}"
            found = self._derived[key] = Operation(self.core.backward(*key), name, self.recipe, self, self.arity)
        return found


def memoized(function: Callable[[Operation, Flags], _T]) -> Callable[[Operation, Flags], _T]:
    """As `functools.cache`, but the answers go when the operation does."""

    @functools.wraps(function)
    def remembered(operation: Operation, flags: Flags) -> Any:
        if (found := operation.memo.get((function, flags))) is None:
            found = operation.memo[function, flags] = function(operation, flags)
        return found

    return remembered


def _port(name: str, dtype: str, dimensions: list[int], *rest: Any) -> Port:
    return Port(name, dtype, "int32" if dtype == "bool" else dtype, tuple(dimensions), *rest)


def _bits(flags: Sequence[bool]) -> str:
    return "".join("01"[flag] for flag in flags)
