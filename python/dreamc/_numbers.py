"""Which numbers may stand for which, and their conversion on the host."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._frameworks import classify
from ._operation import Port

# For each kind of port, as NumPy has them, the kinds that convert to it. A float never becomes an integer.
_SUITABLE = {"f": "fiub", "i": "iub", "u": "iub", "b": "b"}


def check_conversion(port: Port, kind: str, dtype: str) -> None:
    """Raises unless an array of this kind and type may be passed for `port`."""
    if port.kind == "written":
        if dtype != port.storage:
            raise TypeError(f"`{port.name}` is written, so it must hold {port.storage}, not {dtype}")
    elif kind not in _SUITABLE[port.dtype[0]] and dtype != port.storage:
        raise TypeError(f"`{port.name}` takes {port.dtype}, and cannot be given {dtype}")


def check_range(port: Port, array: Any) -> None:
    """For an array of NumPy's kind, or CuPy's, that is about to be converted."""
    if port.dtype[0] in "iu" and array.size and not np.can_cast(array.dtype, port.dtype):
        limits = np.iinfo(port.dtype)
        if int(array.min()) < limits.min or int(array.max()) > limits.max:
            raise ValueError(f"`{port.name}` has a number outside the range of {port.dtype}")


def is_laid_out(port: Port, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether a kernel can reach an array with these strides, which count numbers."""
    free = len(shape) - len(port.dimensions) if port.kind == "mapped" else 0
    dense = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] > 1 and (not 0 <= strides[axis] < 2**31 if axis < free else strides[axis] != dense):
            return 0 in shape
        dense *= shape[axis]
    return True


def host_array(port: Port, value: Any) -> NDArray[Any]:
    """A number, a list or an array as a contiguous array of `port.storage`."""
    return np.require(as_array(port, value), port.storage, ["C", "A"])


def as_array(port: Port, value: Any) -> NDArray[Any]:
    """`value` as an array that can be converted for `port`."""
    if type(value) is not np.ndarray and hasattr(value, "mask") and isinstance(value, np.ndarray):
        raise TypeError(f"`{port.name}` is a masked array; fill it first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        _refuse_unstacked(port, value)
        raise TypeError(f"`{port.name}` cannot be read as an array: {error}") from None
    # NumPy refuses a tensor that requires a gradient, but drops a tangent silently.
    if array is not value and getattr(sys.modules.get("torch.autograd.forward_ad"), "_current_level", -1) >= 0:
        _refuse_unstacked(port, value)
    if array.dtype == port.storage:
        return array
    if array.dtype.kind == "O":
        if array.size and all(isinstance(number, int) for number in array.flat):
            raise ValueError(f"`{port.name}` has an integer that no array can hold")
        raise TypeError(f"`{port.name}` must be numbers or an array of them, not {type(value).__name__}")
    # An empty list has no type of its own, and the likes of `bfloat16` have no kind.
    kind = "b" if array.size == 0 else array.dtype.kind
    check_conversion(port, "f" if kind == "V" and np.can_cast(array.dtype, "float32") else kind, str(array.dtype))
    check_range(port, array)
    return array


def _refuse_unstacked(port: Port, value: Any) -> None:
    """Raises if it is a list with PyTorch's or JAX's arrays in it, at any depth."""
    rest, seen = [value], set()
    while rest:
        if isinstance(item := rest.pop(), (list, tuple)):
            if id(item) not in seen:
                seen.add(id(item))
                rest += item
        elif item is not value and (stack := {"_torch": "torch.stack", "_jax": "jnp.stack"}.get(classify(item) or "")):
            raise TypeError(f"`{port.name}` is a list that holds arrays; make it one array with `{stack}`") from None
