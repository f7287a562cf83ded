"""Functions that take a device. Expected values are NumPy's in float64, and gradients are differences of those."""

import os
import pathlib
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dreamc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROUTINES = pathlib.Path(__file__).with_name("routines.dream")


@pytest.fixture(scope="module")
def routines(load_on_each_device: Any) -> Any:
    return load_on_each_device(ROUTINES)


@pytest.fixture(scope="module")
def on_cpu() -> dreamc.Module:
    return dreamc.load(ROUTINES)


def floats(*numbers: float) -> Any:
    return np.array(numbers, np.float32)


def wave(*shape: int, phase: float = 0.0) -> Any:
    return (0.6 + 0.4 * np.sin(1.3 * np.arange(np.prod(shape)) + phase)).reshape(shape).astype(np.float32)


def slopes(loss: Callable[[Any], Any], at: Any) -> Any:
    steps = 1e-6 * np.eye(at.size).reshape(at.size, *at.shape)
    return np.reshape([(loss(at + step) - loss(at - step)) / 2e-6 for step in steps], at.shape)


def simulated(u: Any, rate: Any, rounds: int) -> tuple[Any, Any]:
    u = u.astype(np.float64)
    for _ in range(2 * rounds):
        u = u + rate[0] * u * (np.roll(u, -1) - u)
    return u, np.sum(u * u, keepdims=True)


def check_simulation(call: Any, start: Any, rate: Any, rounds: int) -> None:
    (u, energy), backward = call
    seeds = wave(len(u), phase=2), floats(0.25)

    def loss(start: Any, rate: Any) -> Any:
        return sum(np.sum(seed * value) for seed, value in zip(seeds, simulated(start, rate, rounds)))

    found = backward(seeds)
    for got, want in zip((u, energy), simulated(start, rate, rounds)):
        assert_allclose(got, want, rtol=1e-4)
    assert_allclose(found["u"], slopes(lambda it: loss(it, rate), start), rtol=1e-3, atol=1e-4)
    assert_allclose(found["rate"], slopes(lambda it: loss(start, it), rate), rtol=1e-3, atol=1e-4)


def test_it_writes_in_place_and_returns_only_what_it_wrote(routines: dreamc.Module) -> None:
    u, energy = wave(70), floats(0)
    written = routines.simulate(u, [0.2], energy)
    assert len(written) == 2 and written[0] is u and written[1] is energy
    assert_allclose(u, simulated(wave(70), [0.2], 3)[0], rtol=1e-5)
    assert routines.simulate(floats(), [0.2], floats(5))[1] == [5]


def test_every_way_of_writing_is_found(routines: dreamc.Module) -> None:
    given = floats(1, 1), np.ones((1, 2), np.float32), np.ones(1, np.int32), np.ones(1, np.uint32), floats(1), floats(2)
    written = routines.scatter([3], *given)
    assert [array.tolist() for array in written] == [[1, 3], [[0, 0]], [4], [5], [4], [7]]


def test_halves_have_gradients_in_floats(routines: dreamc.Module) -> None:
    squares, backward = routines.square_halves.vjp(np.array([1, 2, 3], np.float16))
    assert squares.tolist() == [1, 4, 9] and backward(1e5)["values"].tolist() == [2e5, 4e5, 6e5]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_is_one_operation_to_pytorch(on_cpu: dreamc.Module, device: str) -> None:
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    start, rate = (torch.tensor(it, device=device, requires_grad=True) for it in (wave(70), floats(0.1)))
    u, energy = start.clone(), torch.zeros(1, device=device)
    for rounds in (2, 8):
        on_cpu.simulate(u, rate, energy.zero_(), rounds, tape_memory=12 * u.nbytes)

    def backward(seeds: Any) -> Any:
        seeds = [torch.tensor(seed, device=device) for seed in seeds]
        found = torch.autograd.grad((u, energy), (start, rate), seeds, retain_graph=True)
        return {"u": found[0].cpu(), "rate": found[1].cpu()}

    for _ in range(2):
        check_simulation(((u.detach().cpu(), energy.detach().cpu()), backward), wave(70), floats(0.1), 10)


def test_calls_wait_together_for_gradients_that_are_taken_twice(routines: dreamc.Module) -> None:
    cases = [(wave(70, phase=rounds), floats(0.1 * rounds), rounds) for rounds in (1, 3)]
    calls = [routines.simulate.vjp(start.copy(), rate, floats(0), rounds) for start, rate, rounds in cases]
    for call, case in 2 * list(zip(calls, cases)):
        check_simulation(call, *case)
    assert calls[0][1](wrt="energy")["energy"] == [1]


def test_the_tape_keeps_to_a_bound(routines: dreamc.Module) -> None:
    start, rate = wave(64), floats(0.05)

    def call(memory: int) -> Any:
        return routines.simulate.vjp(start.copy(), rate, floats(0), 20, tape_memory=memory)

    check_simulation(call(10 * start.nbytes), start, rate, 20)
    with pytest.raises(dreamc.GpuError, match=r"the tape needs \d+ bytes"):
        call(start.nbytes)[1]()
    with pytest.raises(ValueError, match="`tape_memory`"):
        call(-1)


def test_structs_and_padded_vectors(routines: dreamc.Module) -> None:
    at, masses, winds = wave(5, 3), wave(5, 2, phase=1), (wave(5, 3, phase=2), wave(5, 3, phase=3))
    shift = {"turn": [[1, 2], [3, 4]], "by": [[1, 0], [0.5, -1]], "is_on": True}
    bodies = {"at": at.copy(), "id": np.arange(5, dtype=np.int32), "masses": masses.copy()}
    _, backward = routines.blow.vjp(bodies, winds, shift)
    mass, seed = masses[:, 1:], wave(5, 3, phase=4)
    halfway = at * mass + winds[0] ** 2 + [1, 3, 0]
    assert_allclose(bodies["at"], halfway * mass + winds[1] ** 2 + [-1.5, -2.5, 0], rtol=1e-5, atol=1e-6)
    assert bodies["id"].tolist() == [2, 3, 4, 5, 6] and np.array_equal(bodies["masses"], masses)

    found = backward({"at": seed, "id": None, "masses": [7, 0]}, wrt=["bodies", "winds"])
    assert_allclose(found["bodies"]["at"], seed * mass**2, rtol=1e-5)
    along_mass = np.sum(seed * (halfway + at * mass), axis=1)
    assert_allclose(found["bodies"]["masses"], np.stack([np.full(5, 7), along_mass], axis=1), rtol=1e-5)
    assert_allclose(found["winds"], [2 * seed * winds[0] * mass, 2 * seed * winds[1]], rtol=1e-5)


def test_layers_and_the_library(routines: dreamc.Module) -> None:
    given = [wave(3, 2) - 0.6, wave(3, phase=1) - 0.6, wave(7, 2, phase=2), wave(3, 4, phase=3)]
    seed = wave(7, 4, phase=4)

    def network(weight: Any, bias: Any, xs: Any, mix: Any) -> Any:
        return np.tanh(xs.astype(np.float64) @ weight.T + bias) @ mix

    def loss(k: int, moved: Any) -> Any:
        return np.sum(seed * network(*(moved if j == k else it for j, it in enumerate(given))))

    ys, backward = routines.network.vjp(given[:2], *given[2:], np.full((7, 4), np.nan, np.float32))
    assert_allclose(ys, network(*given), atol=1e-5)
    found = backward(seed)
    for k, gradient in enumerate([*found["layer"], found["xs"], found["mix"]]):
        assert_allclose(gradient, slopes(partial(loss, k), given[k]), atol=1e-4)
    assert not found["ys"].any()


def product(routines: dreamc.Module, **options: Any) -> Any:
    x = floats(2, 3)
    return routines.product.vjp(x, x, floats(0, 0), **options)


def test_a_second_run_draws_the_same_numbers_and_prints_nothing(on_cpu: dreamc.Module, capfd: Any) -> None:
    out, backward = product(on_cpu, trick=7)
    assert out[0] > 4 and backward(wrt="a")["a"].tolist() == (out / [2, 3]).tolist()
    found = product(on_cpu, trick=1, gain=np.array([5.0]))[1](wrt=["a", "b"])
    assert found["a"].tolist() == found["b"].tolist() == [10, 15]
    assert capfd.readouterr().out == "multiplying\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trick": 2}, "`product` failed: no such luck"),
        ({"trick": 3}, r"(?s)index 2 is out of range.*\[1.0\]\[a.length\]"),
        ({"trick": 4}, "`product` exited with status 3"),
        ({"trick": 5}, "changed the global `calls`"),
        ({"trick": 6}, "changed the global `dice`"),
        ({"trick": 8}, "`b` was passed only to be read"),
        ({"gain": -1.0}, r"(?s)assertion failed.*gain >= 0.0"),
    ],
)
def test_a_failure_is_an_error_that_leaves_no_trace(routines: dreamc.Module, options: Any, message: str) -> None:
    for _ in range(2):
        with pytest.raises(dreamc.GpuError, match=message):
            product(routines, **options)
    out, backward = product(routines)
    assert out.tolist() == [4, 9] and backward(wrt="b")["b"].tolist() == [2, 3]


def test_a_panic_ends_the_routines_own_tape(on_cpu: dreamc.Module) -> None:
    with pytest.raises(dreamc.GpuError, match="out of range"):
        on_cpu.abandon_a_tape([1, 2])
    assert product(on_cpu)[1](wrt="a")["a"].tolist() == [2, 3]


def test_a_gradient_that_could_be_wrong_is_refused(on_cpu: dreamc.Module) -> None:
    values = floats(1, -2, 3)
    kept, backward = on_cpu.compact.vjp(values, np.zeros(3, np.float32))
    assert sorted(kept) == [0, 1, 3]
    with pytest.raises(TypeError, match="atomics of `keep_positive`"):
        backward()
    with pytest.raises(TypeError, match="reads the clock"):
        on_cpu.timed.vjp(values, values.copy())[1]()
    with pytest.raises(dreamc.GpuError, match="`scramble`.*not differentiable"):
        on_cpu.unmarked.vjp(values)[1]()
    with pytest.raises(TypeError, match="`gain` is a plain argument"):
        product(on_cpu)[1](wrt="gain")


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C is seen only on Unix")
def test_ctrl_c_ends_host_code(routines: dreamc.Module) -> None:
    routines.spin(False)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        routines.spin(True)
    assert routines.spin(False) is None


def test_a_result_must_go_to_a_buffer(on_cpu: dreamc.Module) -> None:
    with pytest.raises(TypeError, match="`total`.*write its results to buffers"):
        on_cpu.total([1.0])


def test_a_tape_records_no_other_threads_work(on_cpu: dreamc.Module) -> None:
    other = dreamc.compile("public fun twice(x: float): float { return 2.0 * x; }")

    def work(k: int) -> None:
        start, rate = wave(20, phase=k), floats(0.1)
        check_simulation(on_cpu.simulate.vjp(start.copy(), rate, floats(0)), start, rate, 3)
        for _ in range(20):
            assert_array_equal(other.twice(start), 2 * start)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_loading_again_mends_a_routine_that_lost_a_global(library: str) -> None:
    source = """
        import system;
        import system.gpu;
        let started = Time.nano_time();
        public fun mark(device: GpuDevice, out: GpuBuffer<int>, spoil: bool): Result<Unit, GpuError> {
            if spoil { started = 1L; }
            return out.write([7]);
        }"""
    arrays = pytest.importorskip(library)

    def mark(module: dreamc.Module, spoil: bool) -> Any:
        return module.mark(arrays.zeros(1, "int32"), spoil).tolist()

    module = dreamc.compile(source)
    assert mark(module, False) == [7]
    for spoil, message in ((True, "changed the global `started`"), (False, "load the module again")):
        with pytest.raises((RuntimeError, ValueError), match=message):
            mark(module, spoil)
    assert mark(dreamc.compile(source), False) == [7]


def test_backward_skips_plain_arguments_unless_asked(on_cpu: dreamc.Module) -> None:
    found = product(on_cpu, gain=5.0)[1]()
    assert {name: it.tolist() for name, it in found.items()} == {"a": [10, 15], "b": [10, 15], "out": [0, 0]}
