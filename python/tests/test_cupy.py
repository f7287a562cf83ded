"""Calls on CUDA memory through DLPack, with CuPy's arrays."""

import ctypes
import pathlib
from typing import Any

import dreamc
import numpy as np
import pytest

cupy = pytest.importorskip("cupy")
KERNELS = pathlib.Path(__file__).with_name("core_kernels.dream")


@pytest.fixture(scope="module")
def kernels() -> dreamc.Module:
    if not cupy.cuda.is_available():
        pytest.skip("no CUDA device")
    return dreamc.load(KERNELS)


def test_values_and_gradients(kernels: dreamc.Module) -> None:
    x = np.arange(3000.0)
    for given, wanted in (
        (cupy.asarray(x), x),
        (cupy.asarray(x)[1::3], x[1::3]),
        (cupy.asarray(x, "f4")[::-1], x[::-1]),
    ):
        y, backward = kernels.square.vjp(given, 3.0)
        assert isinstance(y, cupy.ndarray) and np.array_equal(y.get(), 3 * wanted**2)
        gradients = backward()
        assert np.array_equal(gradients["x"].get(), 6 * wanted) and gradients["gain"].get() == (wanted**2).sum()
    assert kernels.square(cupy.empty(0)).shape == (0,)
    assert kernels.is_odd(cupy.arange(3), False).get().tolist() == [False, True, False]


def test_a_layer_takes_scratch_memory(kernels: dreamc.Module) -> None:
    random = np.random.default_rng(1)
    weight, bias, x = random.normal(size=(3, 2)), random.normal(size=3), random.normal(size=(700, 2))
    y, backward = kernels.network.vjp((weight, bias), cupy.asarray(x))
    wanted = np.tanh(x @ weight.T + bias)
    np.testing.assert_allclose(y.get(), wanted, atol=1e-4)
    np.testing.assert_allclose(backward()["layer"][0].get(), (1 - wanted**2).T @ x, atol=1e-2)


def test_slices_at_any_alignment_and_one_array_twice(kernels: dreamc.Module) -> None:
    memory = cupy.arange(300, dtype="f4")
    kernels.shift(memory[1:-2], memory[1:-2], 1.0, threads=300)
    assert memory.get().tolist() == [0, 297, *range(1, 297), 298, 299]


def test_work_goes_on_the_current_stream_and_into_a_graph(kernels: dreamc.Module) -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source, target = cupy.ones(4, "f4"), cupy.zeros(4, "f4")
        stream.begin_capture()
        kernels.shift(source, target, 2.0, threads=4)
        graph = stream.end_capture()
        assert not target.get().any()
        source += 1
        graph.launch(stream)
        assert target.get().tolist() == [4] * 4


def test_a_false_assertion_raises(kernels: dreamc.Module) -> None:
    with pytest.raises(AssertionError, match="element 1"):
        kernels.positive(cupy.asarray([1, -1], "f4"))


def test_host_arrays_may_be_copied_to_cuda(kernels: dreamc.Module) -> None:
    assert dreamc.load(KERNELS, device="cuda").square([1, 2]).tolist() == [2, 8]


class ReadOnly:
    """CuPy's array, with DLPack's flag set."""

    def __init__(self, array: Any) -> None:
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options: Any) -> object:
        capsule = self.array.__dlpack__(**options)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        # The flags follow the version and two pointers.
        ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value = 1
        return capsule


def test_a_read_only_array_is_not_written(kernels: dreamc.Module) -> None:
    source, target = cupy.ones(4, "f4"), cupy.zeros(4, "f4")
    with pytest.raises(ValueError, match="is written, so it must be writable"):
        kernels.shift(source, ReadOnly(target), 2.0, threads=4)
    assert not target.get().any()
