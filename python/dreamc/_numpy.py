"""Calls on NumPy's arrays, and on plain numbers and lists."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._numbers import as_array, is_laid_out
from ._operation import Groups, Operation, Port

View = tuple[int, tuple[int, ...], tuple[int, ...] | None]


def call(operation: Operation, inputs: list[Any], groups: Groups | None) -> list[Any]:
    arrays = [it if is_number(port, it) else _usable(port, it) for port, it in zip(operation.inputs, inputs)]
    shapes = operation.output_shapes([getattr(array, "shape", ()) for array in arrays])
    outputs = [
        arrays[port.source] if port.kind == "in_place" else np.empty(shape, port.storage)
        for port, shape in zip(operation.outputs, shapes)
    ]
    views = [_view(array) if isinstance(array, np.ndarray) else array for array in arrays]
    operation.run(views, [_view(output) for output in outputs], groups)
    return [
        inputs[port.source] if port.kind == "in_place" else _result(port, output)
        for port, output in zip(operation.outputs, outputs)
    ]


def _result(port: Port, output: NDArray[Any]) -> Any:
    output = output.astype(port.dtype, copy=False)
    return output if output.ndim else output[()]


def is_number(port: Port, value: Any) -> bool:
    """Whether it goes among a kernel's plain arguments."""
    return type(value) in (float, int, bool) and port.takes_numbers


def _strides(array: NDArray[Any]) -> tuple[int, ...]:
    return tuple(stride // array.itemsize if size > 1 else 0 for size, stride in zip(array.shape, array.strides))


def _view(array: NDArray[Any]) -> View:
    return array.ctypes.data, array.shape, None if array.flags.c_contiguous else _strides(array)


def _usable(port: Port, value: Any) -> NDArray[Any]:
    if port.kind == "written":
        return _writable(port, value)
    array = as_array(port, value)
    flags = array.flags
    if array.dtype == port.storage and flags.aligned:
        is_whole = all(stride % array.itemsize == 0 for stride in array.strides)
        if flags.c_contiguous or is_whole and is_laid_out(port, array.shape, _strides(array)):
            return array
    return np.array(array, port.storage, order="C")


def _writable(port: Port, value: Any) -> NDArray[Any]:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"`{port.name}` is written, so it must be an array, not {type(value).__name__}")
    array = as_array(port, value)
    flags = array.flags
    for holds, what in ((flags.writeable, "writable"), (flags.c_contiguous, "contiguous"), (flags.aligned, "aligned")):
        if not holds:
            raise ValueError(f"`{port.name}` is written, so it must be {what}")
    return array
