"""ONNX models, called on NumPy's arrays or PyTorch's tensors."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._numbers import host_array
from ._operation import Port


class TensorInfo(NamedTuple):
    """What a model declares of an input or an output. A size that varies is its name, and no shape allows any."""

    dtype: str
    shape: tuple[int | str, ...] | None


class DeviceArray:
    """An array on a model's device. A run takes it with no copy, and `np.asarray` reads it."""

    def __init__(self, value: _core.OnnxValue) -> None:
        self._value, self.dtype, self.shape = value, np.dtype(value.dtype), tuple(value.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("reading an array from a device makes a copy")
        array = np.empty(self.shape, self.dtype)
        self._value.read(array.ctypes.data)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"<DeviceArray of {self.dtype} {self.shape}>"


class Outputs(tuple[Any, ...]):
    """A model's outputs in their order. A name serves as an index too."""

    _names: Sequence[str]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._names:
            raise KeyError(f"there is no output `{key}`, only {', '.join(self._names)}")
        return super().__getitem__(self._names.index(key) if isinstance(key, str) else key)


class _Weights(Mapping[str, NDArray[Any]]):
    def __init__(self, core: _core.OnnxModel) -> None:
        self._core, self._names = core, dict.fromkeys(core.weight_names())

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        shape, data = self._core.weight(name)
        return np.frombuffer(data, self._core.dtype(name)).reshape(shape).copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Model:
    """An ONNX model, from `dreamc.load`. Call it with its inputs, in order or by name."""

    def __init__(self, path: str, device: str | None = None) -> None:
        # For the error that Python gives for a file that cannot be opened.
        with open(path, "rb"):
            self._source = os.path.abspath(path), device
        self._core = _core.OnnxModel(path, device or "cpu")
        for warning in self._core.warnings:
            warnings.warn(warning, stacklevel=3)
        self.inputs, self.outputs = (
            {name: TensorInfo(dtype, None if shape is None else tuple(shape)) for name, dtype, shape in ports}
            for ports in self._core.ports()
        )
        self._output_names = [name for name, *_ in self._core.ports()[1]]
        self.weights: Mapping[str, NDArray[Any]] = _Weights(self._core)
        self._ports: dict[str, Port] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives the only output, or else a tuple of them."""
        inputs = dict(zip(self.inputs, args))
        if len(args) > len(inputs):
            raise TypeError(f"the model takes {len(inputs)} inputs, but was given {len(args)}")
        if twice := inputs.keys() & kwargs.keys():
            raise TypeError(f"`{min(twice)}` is given twice")
        outputs = Outputs(self._run(inputs | kwargs, ()))
        outputs._names = self._output_names
        return outputs[0] if len(outputs) == 1 else outputs

    def run(self, inputs: Mapping[str, Any], *, keep: Collection[str] = ()) -> dict[str, Any]:
        """Gives each output by its name. An input with the name of a weight replaces that for this run.

        With NumPy's arrays, the outputs that `keep` names stay on the device, as `DeviceArray`s.
        """
        if not isinstance(inputs, Mapping):
            raise TypeError("`run` takes a dictionary of inputs; call the model itself to pass them in order")
        keep = {keep} if isinstance(keep, str) else set(keep)
        if unknown := keep - self.outputs.keys():
            raise ValueError(f"there is no output `{min(unknown)}` to keep")
        return dict(zip(self._output_names, self._run(inputs, keep)))

    def upload(self, name: str, array: Any) -> DeviceArray:
        """Copies an array to the device once, for many runs that take it as the input `name`."""
        array = host_array(self._port(name), array)
        return DeviceArray(self._core.upload(name, _given(array)))

    @property
    def compiled_shaders(self) -> int:
        """How many shaders its runs have compiled so far."""
        return self._core.compiled_shaders()

    def _run(self, inputs: Mapping[str, Any], keep: Collection[str]) -> Sequence[Any]:
        torch = sys.modules.get("torch")
        if torch is not None and any(isinstance(value, torch.Tensor) for value in inputs.values()):
            return importlib.import_module(f"{__package__}._torch.onnx").run(self, inputs)
        results = zip(self._output_names, self._run_on_host(inputs))
        return [result if name in keep else np.asarray(result) for name, result in results]

    def _port(self, name: str) -> Port:
        """An input or a weight, as the conversions of arguments know one."""
        if name not in self._ports:
            self._ports[name] = Port.of_array(name, self._core.dtype(name))
        return self._ports[name]

    def _run_on_host(
        self, inputs: Mapping[str, Any], wanted: Sequence[int] = (), seeds: Mapping[int, NDArray[Any]] | None = None
    ) -> list[DeviceArray]:
        """With `seeds` for some outputs, it gives the gradients of the `wanted` inputs."""
        arrays = {
            name: it if isinstance(it, DeviceArray) else host_array(self._port(name), it) for name, it in inputs.items()
        }
        backward = None if seeds is None else (wanted, [(position, _given(seed)) for position, seed in seeds.items()])
        return [DeviceArray(it) for it in self._core.run([(name, _given(it)) for name, it in arrays.items()], backward)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._source

    def __repr__(self) -> str:
        return f"<ONNX model {self._source[0]!r} from {', '.join(self.inputs)} to {', '.join(self.outputs)}>"


def _given(array: DeviceArray | NDArray[Any]) -> _core._Given:
    return array._value if isinstance(array, DeviceArray) else (array.ctypes.data, array.shape)
