"""Finds the framework that a call's arrays belong to, and imports none that the program has not."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ._operation import Groups, Operation

Call = Callable[[Operation, list[Any], Groups | None], Sequence[Any]]

# For each type of leaf, the module that runs calls on it. `None` is for what goes with any.
_OWNERS: dict[type, str | None] = {float: None, int: None, bool: None, list: None, tuple: None}
_CALLS: dict[str, Call] = {}


def owner(operation: Operation, leaves: Sequence[Any]) -> str:
    found, first = "_numpy", None
    for leaf in leaves:
        try:
            own = _OWNERS[type(leaf)]
        except KeyError:
            own = _OWNERS[type(leaf)] = classify(leaf)
        if own is not None and own is not found:
            if first is not None:
                one, other = (next(p.name for p, it in zip(operation.inputs, leaves) if it is x) for x in (first, leaf))
                kinds = " and ".join(type(x).__module__.partition(".")[0] for x in (first, leaf))
                raise TypeError(f"`{one}` and `{other}` belong to different libraries, {kinds}")
            found, first = own, leaf
    return found


def call(operation: Operation, leaves: list[Any], groups: Groups | None) -> Sequence[Any]:
    name = owner(operation, leaves)
    if name not in _CALLS:
        _CALLS[name] = importlib.import_module(f"{__package__}.{name}").call
    return _CALLS[name](operation, leaves, groups)


def classify(leaf: Any) -> str | None:
    torch, jax, numpy = (sys.modules.get(name) for name in ("torch", "jax", "numpy"))
    if torch is not None and isinstance(leaf, (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)):
        return "_torch"
    if jax is not None and isinstance(leaf, (jax.Array, jax.core.Tracer)):
        return "_jax"
    if numpy is not None and isinstance(leaf, (numpy.ndarray, numpy.generic)):
        return None
    return "_dlpack" if hasattr(leaf, "__dlpack__") else None
