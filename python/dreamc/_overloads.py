"""Public functions that share a name, and the choice among them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from ._function import Function
from ._operation import Port
from ._trees import ports_of

# How far an argument is from its parameter's type. Less is nearer.
Distance = tuple[int, int]
_SAME = (0, 0)
# The start of a type's name, and its family.
_FAMILIES = {"bool": "bool", "int": "int", "uint": "int", "float": "float", "bfloat": "float"}
# Each family converts to those after it.
_ORDER = ["bool", "int", "float"]


class Overloads:
    """Several public functions of one name. A call goes to the one that suits its arguments best."""

    def __init__(self, key: str, functions: Sequence[Function]) -> None:
        self.overloads, self._key, self._program = tuple(functions), key, functions[0]._program
        self.__name__ = self.__qualname__ = functions[0].__name__
        self.__doc__ = "\n\n".join(function.__doc__ or "" for function in functions)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from . import _torch

            _torch.prepare(self._key)
        return self._choose(args, kwargs)(*args, **kwargs)

    def vjp(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., dict[str, Any]]]:
        """As `Function.vjp`."""
        return self._choose(args, kwargs).vjp(*args, **kwargs)

    @cached_property
    def _refusals(self) -> list[str | None]:
        """For each, why it cannot be called at all."""
        found: list[str | None] = []
        for function in self.overloads:
            try:
                _ = function._entry
                found.append(None)
            except TypeError as error:
                found.append(str(error))
        return found

    def _prepare(self) -> None:
        _ = self._refusals
        for function in self.overloads:
            with contextlib.suppress(TypeError):
                function._prepare()

    def _choose(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Function:
        reasons, left = list(self._refusals), list(range(len(self.overloads)))
        # Python's numbers have no width of their own, so theirs only settles a tie.
        for numbers_count in (False, True):
            suited = {}
            for k in left:
                if reasons[k] is None:
                    try:
                        suited[k] = _distances(self.overloads[k], args, kwargs, numbers_count)
                    except (TypeError, ValueError) as error:
                        reasons[k] = error.args[0]
            left = [k for k, own in suited.items() if not any(_is_nearer(other, own) for other in suited.values())]
            if len(left) == 1:
                return self.overloads[left[0]]
        # As in Dream, a form goes before those that only add parameters with defaults to it.
        for k in left:
            types = _types(self.overloads[k])
            longer = [_types(self.overloads[other]) for other in left if other != k]
            if all(len(own) > len(types) and own[: len(types)] == types for own in longer):
                return self.overloads[k]
        name = self.__name__
        headings = [f"\n  overloads[{k}], {_heading(function)}" for k, function in enumerate(self.overloads)]
        if left:
            raise TypeError(
                f"these arguments suit several forms of `{name}`; call one:" + "".join(headings[k] for k in left)
            )
        raise TypeError(
            f"no form of `{name}` takes these arguments:" + "".join(map("{}: {}".format, headings, reasons))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._program.function, (self.__name__,)

    def __repr__(self) -> str:
        return f"<Dream function {self.__name__}, in {len(self.overloads)} forms>"


def _heading(function: Function) -> str:
    """On one line, and without what comes before its name."""
    return " ".join(function._heading.partition("fun ")[2].split())


def _types(function: Function) -> list[str]:
    return [ty for _, ty, _ in function._parameters]


def _is_nearer(one: list[Distance], other: list[Distance]) -> bool:
    return one != other and all(a <= b for a, b in zip(one, other))


def _distances(function: Function, args: Sequence[Any], kwargs: dict[str, Any], numbers_count: bool) -> list[Distance]:
    """One for each argument that is given. It raises if they do not suit the function."""
    entry, (leaves, _) = function._entry, function._bind(args, kwargs)
    ports, trees = entry.operation.inputs, dict(zip(function._names, entry.parameters))
    found = []
    for name in [*function._names[: len(args)], *kwargs]:
        own = ports_of(trees[name]) if name in trees else []
        found.append(max([_SAME] + [_distance(ports[k], leaves[k], numbers_count) for k in own]))
    return found


def _distance(port: Port, value: Any, numbers_count: bool) -> Distance:
    dtype, shape, is_array = _described(value)
    leading = max(len(shape) - len(port.dimensions), 0)
    if shape[leading:] != port.dimensions or (port.kind == "uniform" and any(size != 1 for size in shape[:leading])):
        raise ValueError(f"`{port.name}` cannot have the shape {shape}")
    if dtype == port.dtype or (port.kind == "written" and dtype == port.storage):
        return _SAME
    (had, bits), (wanted, room) = _family(dtype), _family(port.dtype)
    if port.kind == "written" or had is None or wanted not in _ORDER[_ORDER.index(had) :]:
        raise TypeError(f"`{port.name}` takes {port.dtype}, and cannot be given {dtype}")
    if not (is_array or numbers_count):
        return _SAME if had == wanted else (3, 0)
    if had != wanted:
        return 3, -room
    # The least widening, or else the least narrowing.
    return (1, room) if room > bits else (2, -room)


def _described(value: Any) -> tuple[str, tuple[int, ...], bool]:
    """The name of its numbers' type, its shape, and whether that type is an array's."""
    if isinstance(value, (list, tuple)):
        parts = [_described(part) for part in value] or [("bool", (), False)]
        widest = max([(_rank(dtype), dtype) for dtype, _, _ in parts])[1]
        return widest, (len(value), *parts[0][1]), any(is_array for _, _, is_array in parts)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return str(value.dtype).rpartition(".")[2], tuple(value.shape), not getattr(value, "weak_type", False)
    if isinstance(value, bool):
        return "bool", (), False
    if isinstance(value, int):
        return "int32" if -(2**31) <= value < 2**31 else "int64", (), False
    return "float64" if isinstance(value, float) else type(value).__name__, (), False


def _family(dtype: str) -> tuple[str | None, int]:
    """With its bits."""
    word = dtype.partition("_")[0]
    start = word.rstrip("0123456789")
    return _FAMILIES.get(start), int(word[len(start) :] or 0)


def _rank(dtype: str) -> tuple[int, int]:
    family, bits = _family(dtype)
    return len(_ORDER) if family is None else _ORDER.index(family), bits
