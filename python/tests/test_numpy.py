"""Calls on NumPy's arrays. Expected values are closed forms."""

import dataclasses
import pathlib
from typing import Any

import dreamc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

KERNELS = pathlib.Path(__file__).with_name("core_kernels.dream")


@pytest.fixture(scope="module")
def kernels(load_on_each_device: Any) -> Any:
    return load_on_each_device(KERNELS)


@pytest.fixture(scope="module")
def on_cpu() -> dreamc.Module:
    return dreamc.load(KERNELS)


@dataclasses.dataclass
class Body:
    at: Any
    mass: Any


def floats(*numbers: float) -> Any:
    return np.array(numbers, np.float32)


def test_arguments_broadcast_and_bind_by_name(kernels: dreamc.Module) -> None:
    x, gain = np.arange(6.0).reshape(2, 1, 3), np.array([[1.0], [10.0]])
    assert_array_equal(kernels.square(gain=gain, x=x), gain * x * x)
    assert kernels.square(3) == 18 and isinstance(kernels.square(3), np.float64)
    assert kernels.square(np.empty((0, 2))).shape == (0, 2)


def test_structs_tuples_and_computed_defaults(kernels: dreamc.Module) -> None:
    for body in (Body([[1, 2]], [2, 4]), {"at": [[1, 2]], "mass": [2, 4]}):
        force, moved = kernels.weight(body)
        assert_array_equal(force, [[0, -19], [0, -38]])
        assert_array_equal(moved["at"], [[1, -7.5]] * 2)
        assert_array_equal(moved["mass"], [2, 4])


def test_other_types(kernels: dreamc.Module) -> None:
    assert_array_equal(kernels.turn([[1, 2], [3, 4]], [1, 10]), [21, 43])
    odd = kernels.is_odd([1, 2, 2**32 - 1], [[False], [True]])
    assert odd.dtype == bool and odd.tolist() == [[True, False, True], [False, True, False]]
    assert not kernels.is_odd(3, True)
    assert kernels.is_odd(2, np.array([0, 1, 2, 256], np.int32)).tolist() == [False, True, True, True]
    halves = kernels.halve(np.arange(4, dtype=np.float16)[1:])
    assert halves.dtype == np.float16 and halves.tolist() == [0.5, 1, 1.5]


def misaligned(array: Any) -> Any:
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def test_any_layout_is_read_rightly(kernels: dreamc.Module) -> None:
    base = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    packed = np.zeros(3, [("tag", "u1"), ("at", "f4", 2)])
    packed["at"] = base[:, 1]
    matrix = floats(1, 2, 3, 4).reshape(2, 2)
    layouts = [base[::-1], base[..., ::-1], base[:, ::2], base.transpose(1, 0, 2), np.asfortranarray(base)]
    layouts += [base.astype(">f4"), base.astype(np.int64), misaligned(base), packed["at"]]
    layouts += [np.broadcast_to(base[0, 1], (5, 2)), np.broadcast_to(np.float32(2), (5, 2))]
    for vectors in layouts:
        assert_array_equal(kernels.turn(matrix, vectors), vectors @ matrix.T)
    assert_array_equal(kernels.turn(matrix.T, base), base @ matrix)


def test_a_repeated_call_sees_new_numbers(on_cpu: dreamc.Module) -> None:
    source, target = floats(0, 0, 0), floats(0, 0, 0)
    for step, (gain, count) in enumerate([(1.0, 3), (1.0, 3), (2.0, 3), (2.0, 2), (1.0, 3)]):
        source[:], target[:] = np.arange(3) + step, 0
        on_cpu.shift(source[:count], target[:count], gain, threads=3)
        assert_array_equal(target, [*gain * np.roll(source[:count], 1), 0][:3])


def test_a_shader_writes_in_place_and_returns_what_it_wrote(kernels: dreamc.Module) -> None:
    memory = floats(7, 0, 0, 0, 7)
    target = memory[1:4]
    assert kernels.shift([1, 2, 3], target, np.array([2.0]), threads=3) is target
    assert_array_equal(memory, [7, 6, 2, 4, 7])
    for grid in ({"threads": (5, 2)}, {"groups": [2]}):
        ids, bodies = np.zeros(16, np.int32), Body(np.zeros((16, 2), np.float32), np.ones(16, np.float32))
        written = kernels.number(ids, bodies, **grid)
        assert written[0] is ids and written[1]["mass"] is bodies.mass
        assert ids.tolist() == list(range(16)) and bodies.mass.tolist() == [2] * 16


def test_an_array_that_is_also_written_is_read_as_it_was(kernels: dreamc.Module) -> None:
    values = np.arange(200, dtype=np.float32)
    kernels.shift(values, values, 1, threads=200)
    assert_array_equal(values, np.roll(np.arange(200), 1))
    before = values.copy()
    kernels.shift(values[:-1], values[1:], 1, threads=200)
    assert_array_equal(values[1:], np.roll(before[:-1], 1))


def test_an_empty_buffer_is_never_touched(kernels: dreamc.Module) -> None:
    memory = floats(5, 5)
    assert_array_equal(kernels.lookup(memory[1:1], [0, 1]), [0, 0])


def test_a_false_assertion_raises(kernels: dreamc.Module) -> None:
    x = floats(1, 2, 3)
    assert_array_equal(kernels.positive(x), x)
    x[2] = -1
    with pytest.raises(AssertionError, match=r"element 2 of a call of `positive`(.|\n)*Assert.is_true\(x > 0.0\)"):
        kernels.positive(x)


def test_gradients(kernels: dreamc.Module) -> None:
    x = np.array([1.0, 2.0, 3.0])
    y, backward = kernels.square.vjp(x, 5.0)
    x[:] = 0
    assert_array_equal(y, [5, 20, 45])
    gradients = backward()
    assert gradients["x"].tolist() == [10, 20, 30] and gradients["gain"] == 14
    assert backward([1, 0, 2], wrt="gain") == {"gain": 19}

    gradients = kernels.lookup.vjp([1, 2, 3], [2, 0, 2])[1]()
    assert list(gradients) == ["table"] and gradients["table"].tolist() == [2, 0, 12]

    gradients = kernels.weight.vjp(Body([1, 2], 3.0), [4, 5])[1](([1, 2], {"at": [10, 20], "mass": None}))
    assert gradients["body"]["mass"] == 14 and gradients["body"]["at"].tolist() == [10, 20]
    assert gradients["pull"].tolist() == [13, 26]


def test_gradients_of_a_layer(kernels: dreamc.Module) -> None:
    random = np.random.default_rng(1)
    weight, bias, x = random.normal(size=(3, 2)), random.normal(size=3), random.normal(size=(70, 2))
    y, backward = kernels.network.vjp((weight, bias), x)
    assert_allclose(y, np.tanh(x @ weight.T + bias), atol=1e-4)
    inner, gradients = 1 - np.tanh(x @ weight.T + bias) ** 2, backward()
    for found, wanted in zip((*gradients["layer"], gradients["x"]), (inner.T @ x, inner.sum(0), inner @ weight)):
        assert_allclose(found, wanted, atol=1e-3)
    assert_allclose(kernels.network((weight, None), x), np.tanh(x @ weight.T), atol=1e-4)


def test_gradients_of_a_shader(kernels: dreamc.Module) -> None:
    target = floats(9, 9, 9, 9)
    written, backward = kernels.shift.vjp([1, 2, 3, 4], target, 2.0, threads=4)
    assert written is target and target.tolist() == [8, 2, 4, 6]
    gradients = backward([1, 10, 100, 1000])
    assert gradients["source"].tolist() == [20, 200, 2000, 2]
    assert gradients["gain"] == 3214 and not gradients["target"].any()


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


SHARED = np.zeros(48, np.float32)
HUGE = np.broadcast_to(np.float64(1), (2**16, 1))
MISTAKES: list[tuple[str, tuple[Any, ...], dict[str, Any], type[Exception], str]] = [
    ("square", (), {}, TypeError, "needs the argument `x`"),
    ("square", (1, 2, 3), {}, TypeError, r"takes 2 arguments \(x, gain\)"),
    ("square", (1,), {"x": 1}, TypeError, "`x` twice"),
    ("square", (1,), {"threads": 1}, TypeError, "no parameter `threads`"),
    ("square", (None,), {}, TypeError, "`x`"),
    ("square", ("1.5",), {}, TypeError, "`x`"),
    ("square", (b"12345678",), {}, TypeError, "`x`"),
    ("square", ((8, (4,), None),), {}, TypeError, "`x`"),
    ("square", ([1j],), {}, TypeError, "`x`.*complex"),
    ("square", ([[1], [1, 2]],), {}, TypeError, "`x`"),
    ("square", (np.ma.array([1.0], mask=[True]),), {}, TypeError, "`x` is a masked"),
    ("square", (10**400,), {}, ValueError, "`x`"),
    ("square", ([1, 2], [1, 2, 3]), {}, ValueError, "`gain`"),
    ("square", (HUGE, HUGE.T), {}, ValueError, "2,147,483,647"),
    ("turn", (1.0, [1, 2]), {}, ValueError, "`matrix`"),
    ("turn", (np.eye(2), [1, 2, 3]), {}, ValueError, r"`vector` must have the shape \(..., 2\)"),
    ("lookup", ([1], 0.0), {}, TypeError, "`cell`"),
    ("lookup", ([1], [0.5]), {}, TypeError, "`cell`"),
    ("lookup", ([1], 2**31), {}, ValueError, "`cell`.*range"),
    ("lookup", ([1], [2**31]), {}, ValueError, "`cell`.*range"),
    ("lookup", ([1], [2**70]), {}, ValueError, "`cell`"),
    ("is_odd", ([-1], False), {}, ValueError, "`n`.*range"),
    ("is_odd", (1, 2), {}, TypeError, "`negate`"),
    ("weight", ({"at": [1, 2]},), {}, TypeError, "`body` lacks `mass`"),
    ("weight", ({"at": [1, 2], "mass": 1, "mas": 1},), {}, TypeError, "no field `mas`"),
    ("weight", (Body([1], 1),), {}, ValueError, "`body.at`"),
    ("network", (np.ones((3, 2)), [1, 2]), {}, TypeError, "`layer`"),
    ("network", ((np.ones((2, 3)), None), [1, 2]), {}, ValueError, "`layer.weight`"),
    ("shift", ([1], floats(1), 1), {}, TypeError, "`threads=` or `groups=`"),
    ("shift", ([1], floats(1), 1), {"threads": 1, "groups": 1}, TypeError, "`threads=` or `groups=`"),
    ("shift", ([1], floats(1), 1), {"threads": -1}, ValueError, "`threads`"),
    ("shift", ([1], floats(1), 1), {"threads": 2**40}, ValueError, "`threads`"),
    ("shift", ([1], floats(1), 1), {"threads": 1.5}, TypeError, "`threads`"),
    ("shift", ([1], floats(1), 1), {"groups": (1, 1, 1, 1)}, ValueError, "`groups`"),
    ("shift", ([1], floats(1), 1), {"groups": 2**30}, dreamc.GpuError, "more threads"),
    ("shift", ([1], floats(1), [1, 2]), {"threads": 1}, ValueError, "`gain` must have one element"),
    ("shift", ([1], [1], 1), {"threads": 1}, TypeError, "`target` is written"),
    ("shift", ([1], np.ones(1), 1), {"threads": 1}, TypeError, "`target`.*float32, not float64"),
    ("shift", ([1], np.ones(1, ">f4"), 1), {"threads": 1}, TypeError, "`target`"),
    ("shift", ([1], floats(1, 2)[::-1], 1), {"threads": 1}, ValueError, "`target`.*contiguous"),
    ("shift", ([1], read_only(floats(1)), 1), {"threads": 1}, ValueError, "`target`.*writable"),
    ("shift", ([1], misaligned(floats(1, 2)), 1), {"threads": 1}, ValueError, "`target`.*aligned"),
    (
        "number",
        (SHARED[:16].view("i4"), Body(SHARED[16:].reshape(16, 2), SHARED[:16])),
        {"groups": 1},
        ValueError,
        "share",
    ),
    ("generic", (1,), {}, TypeError, "it is generic"),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "kind", "words"), MISTAKES)
def test_a_mistake_names_its_cause(
    on_cpu: dreamc.Module, name: str, args: Any, kwargs: Any, kind: type[Exception], words: str
) -> None:
    with pytest.raises(kind, match=words):
        getattr(on_cpu, name)(*args, **kwargs)


def test_mistakes_in_asking_for_gradients(on_cpu: dreamc.Module) -> None:
    with pytest.raises(TypeError, match="not `@differentiable`"):
        on_cpu.positive.vjp(1.0)
    _, backward = on_cpu.lookup.vjp([1.0], [0, 0])
    with pytest.raises(ValueError, match="`cell`"):
        backward(wrt="cell")
    with pytest.raises(ValueError, match="`seed`"):
        backward([1, 2, 3])


def test_bfloat16_is_converted(on_cpu: dreamc.Module) -> None:
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert on_cpu.square(np.array([1.5, 3], bfloat16)).tolist() == [4.5, 18]


class Foreign:
    """An array of a library that the package knows only through DLPack."""

    def __init__(self, array: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_on_the_host(on_cpu: dreamc.Module) -> None:
    memory = floats(0, 0, 0)
    assert on_cpu.square(Foreign(np.arange(6.0)[::2])).tolist() == [0, 8, 32]
    target = Foreign(memory)
    assert on_cpu.shift([1, 2, 3], target, 1, threads=3) is target and memory.tolist() == [3, 1, 2]
    assert on_cpu.square.vjp(Foreign(np.arange(3.0)))[1]()["x"].tolist() == [0, 4, 8]
    elsewhere = Foreign(memory)
    elsewhere.__dlpack_device__ = lambda: (10, 0)
    for call in (on_cpu.square, on_cpu.square.vjp, on_cpu.square.vjp(memory)[1]):
        with pytest.raises(ValueError, match="is on neither the host nor a CUDA device"):
            call(elsewhere)


class Unversioned(Foreign):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


class Copied(Foreign):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.__dlpack__ = lambda **options: array.__dlpack__(**options, copy=True)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no versioned capsules")
def test_a_shader_writes_only_where_dlpack_allows(on_cpu: dreamc.Module) -> None:
    fixed, memory = floats(1, 2, 3), floats(0, 0, 0)
    fixed.flags.writeable = False
    for target in (Foreign(fixed), Copied(memory)):
        with pytest.raises(ValueError, match="is written, so it must be writable"):
            on_cpu.shift([4, 5, 6], target, 1, threads=3)
    on_cpu.shift(Foreign(fixed), Unversioned(memory), 1, threads=3)
    assert fixed.tolist() == [1, 2, 3] and memory.tolist() == [3, 1, 2]
    assert on_cpu.square(Copied(fixed[::-1])).tolist() == [18, 8, 2]
    assert on_cpu.square(Foreign(np.ones((0, 2)))).shape == (0, 2) and on_cpu.square(Foreign(np.array(3.0))) == 18
