"""Calls on the arrays of any other library that has DLPack, such as CuPy."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import _core, _numpy
from ._numbers import check_conversion, check_range, host_array, is_laid_out
from ._operation import Groups, Operation, Port

# DLPack's numbers for kinds of device and of number, and for CUDA's default stream.
_HOST, _CUDA = (1, 3), (2, 13)
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_DEFAULT_STREAM = 1
# The latest DLPack that this reads.
_VERSION = (1, 3)


def is_foreign(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def is_on_cuda(value: Any) -> bool:
    return is_foreign(value) and value.__dlpack_device__()[0] in _CUDA


def on_host(port: Port, value: Any) -> Any:
    """NumPy's view of another library's array on the host. Anything else stays as it is."""
    if not is_foreign(value) or is_on_cuda(value):
        return value
    if value.__dlpack_device__()[0] not in _HOST:
        raise _out_of_reach(port)
    with _reading(port):
        return np.asarray(_OnHost(value))


def _out_of_reach(port: Port) -> ValueError:
    return ValueError(f"`{port.name}` is on neither the host nor a CUDA device")


@contextlib.contextmanager
def _reading(port: Port) -> Iterator[None]:
    try:
        yield
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"`{port.name}` cannot be read through DLPack: {error}") from None


class _Exported:
    """An array as DLPack describes it. Its memory lasts as long as this does."""

    def __init__(self, array: Any, stream: int | None) -> None:
        try:
            self.capsule = array.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:
            # DLPack has a consumer ask again like this, for a library that is older than versions.
            self.capsule = array.__dlpack__(stream=stream)
        address, shape, strides, (code, bits, lanes), self.is_writable = _core.describe(self.capsule)
        self.dtype = f"{_KINDS.get(code, 'opaque')}{'' if code == 6 else bits}{'' if lanes == 1 else f'x{lanes}'}"
        steps = strides and tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides))
        self.view: _numpy.View = address, tuple(shape), steps if steps and 0 not in shape else None


class _OnHost(_Exported):
    """NumPy's own import of DLPack would make some writable arrays read-only, and a copy writable."""

    def __init__(self, array: Any) -> None:
        super().__init__(array, None)
        (address, shape, strides), dtype = self.view, np.dtype(self.dtype)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not self.is_writable) if 0 not in shape else bytearray(),
            "typestr": dtype.str,
            "shape": shape,
            "strides": strides and tuple(stride * dtype.itemsize for stride in strides),
        }


def namespace(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules.get(type(array).__module__.partition(".")[0])


def call(operation: Operation, inputs: list[Any], groups: Groups | None) -> Sequence[Any]:
    foreign = [(port, value) for port, value in zip(operation.inputs, inputs) if is_foreign(value)]
    port, first = foreign[0]
    kind, ordinal = device = tuple(first.__dlpack_device__())
    for other, value in foreign:
        if tuple(value.__dlpack_device__()) != device:
            raise ValueError(f"`{other.name}` is on another device than `{port.name}`")
    if kind in _HOST:
        return _through_numpy(operation, inputs, groups, namespace(first))
    if kind not in _CUDA:
        raise _out_of_reach(port)
    if not hasattr(namespace(first), "empty"):
        raise TypeError(f"`{port.name}` is of a library that has no `empty` to make arrays with")
    # CuPy allocates on the current device, which its devices set.
    scope = getattr(first, "device", None)
    with scope if isinstance(scope, contextlib.AbstractContextManager) else contextlib.nullcontext():
        return _OnCuda(first, ordinal).call(operation, inputs, groups)


def _through_numpy(operation: Operation, inputs: list[Any], groups: Groups | None, library: Any) -> list[Any]:
    outputs = _numpy.call(operation, [on_host(*pair) for pair in zip(operation.inputs, inputs)], groups)
    own = getattr(library, "from_dlpack", np.asarray)
    return [
        inputs[port.source] if port.kind == "in_place" else own(np.asarray(output))
        for port, output in zip(operation.outputs, outputs)
    ]


class _OnCuda:
    def __init__(self, first: Any, ordinal: int) -> None:
        self.library, self.ordinal = namespace(first), ordinal
        # DLPack tells nobody which stream a library works on, so unless this does, the call must wait.
        self.known_stream = getattr(first, "__cuda_array_interface__", {}).get("stream")
        self.stream = self.known_stream or _DEFAULT_STREAM
        self.exported: list[_Exported] = []

    def call(self, operation: Operation, inputs: list[Any], groups: Groups | None) -> list[Any]:
        views = [
            it if _numpy.is_number(port, it) else self.usable(port, it) for port, it in zip(operation.inputs, inputs)
        ]
        shapes = operation.output_shapes([view[1] if isinstance(view, tuple) else () for view in views])
        outputs = [
            inputs[port.source] if port.kind == "in_place" else self.empty(shape, port.storage)
            for port, shape in zip(operation.outputs, shapes)
        ]
        allocate = self.allocate if self.known_stream else None
        operation.run(views, [self.export(it).view for it in outputs], groups, self.ordinal, self.stream, allocate)
        if not self.known_stream:
            _core.wait(self.ordinal, self.stream)
        return [
            output != 0 if port.dtype == "bool" and port.kind != "in_place" else output
            for port, output in zip(operation.outputs, outputs)
        ]

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.library.empty(shape, dtype=getattr(self.library, dtype))

    def allocate(self, size: int) -> tuple[object, int]:
        memory = self.empty((size,), "uint8")
        return memory, _Exported(memory, self.stream).view[0]

    def export(self, array: Any) -> _Exported:
        if array.__dlpack_device__()[1] != self.ordinal:
            raise ValueError(f"the arguments are on GPU {self.ordinal}, which must be their library's current one")
        self.exported.append(_Exported(array, self.stream))
        return self.exported[-1]

    def usable(self, port: Port, value: Any) -> _numpy.View:
        if not is_foreign(value):
            if port.kind == "written":
                raise TypeError(f"`{port.name}` is written, so it must be an array on the GPU")
            value = self.library.asarray(host_array(port, value))
        with _reading(port):
            exported = self.export(value)
        view, dtype = exported.view, exported.dtype
        if port.kind == "written" and not exported.is_writable:
            raise ValueError(f"`{port.name}` is written, so it must be writable")
        check_conversion(port, "f" if dtype.startswith("bfloat") else dtype[0], dtype)
        if dtype == port.storage and (view[2] is None or is_laid_out(port, view[1], view[2])):
            return view
        if port.kind == "written":
            raise ValueError(f"`{port.name}` is written, so it must be contiguous")
        check_range(port, value)
        copy = self.empty(view[1], port.storage)
        copy[...] = value
        return self.export(copy).view
