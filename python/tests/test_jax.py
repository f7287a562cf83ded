"""Calls from JAX. Expected values are those of the same functions in `jax.numpy`."""

import os
import pathlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import dreamc
import numpy as np
import pytest
from numpy.testing import assert_allclose

# PyTorch's tests share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy

SOURCE = """
import system.gpu;

public struct Body(at: GpuVec3, mass: float);

@differentiable
public fun shade(normal: GpuVec3, light: GpuVec3, gloss: float): float {
    return GpuMath.pow(normal.normalize().dot(light), gloss);
}

@differentiable
public fun lookup(table: GpuBuffer<float>, cell: int, x: float): (float, bool) {
    return (table[cell] * table[cell + 1] * x * x, cell > 1);
}

@differentiable
public fun moved(body: Body, @no_diff by: GpuVec3): Body {
    return Body(body.at * body.mass + by, body.mass);
}

@differentiable
public fun layered(@coop_shape(3, 4) layer: GpuMlpWeights<float>, @coop_shape(3) x: GpuCoopVec<float>): GpuCoopVec<float> {
    return layer.apply(x).tanh();
}

@differentiable
public fun halved(x: float16): float16 { return x * x * (float16)0.5; }

@differentiable
public fun precise(x: double): double { return x * x; }

public fun scaled(x: float, by: double, seed: uint): float { return x * (float)by + (float)seed; }

@differentiable
@compute(64)
public fun diffuse(u: GpuBuffer<float>, next: GpuBuffer<float>, rate: float): void {
    let (i, n) = (global_id().x, u.length);
    if i < n {
        next[i] = 0.5 * next[i] + rate * u[i] * u[(i + 1) % n];
    }
}

@compute(64)
public fun weigh(bodies: GpuBuffer<Body>): void { bodies[global_id().x].mass += 1.0; }
"""


@pytest.fixture(scope="module")
def kernels() -> dreamc.Module:
    return dreamc.compile(SOURCE)


@pytest.fixture(scope="module")
def routines() -> dreamc.Module:
    return dreamc.load(pathlib.Path(__file__).with_name("routines.dream"))


@pytest.fixture(autouse=True, params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> Iterator[Any]:
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX has no CUDA device")
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        yield device


def wave(*shape: int, phase: float = 0.0) -> Any:
    return jnp.asarray((0.6 + 0.4 * np.sin(1.3 * np.arange(np.prod(shape)) + phase)).reshape(shape), jnp.float32)


def shade(normal: Any, light: Any, gloss: Any) -> Any:
    return jnp.sum(normal / jnp.linalg.norm(normal, axis=-1, keepdims=True) * light, axis=-1) ** gloss


def lookup(table: Any, cell: Any, x: Any) -> Any:
    values = table[cell] * table[cell + 1] * x * x
    return values, jnp.broadcast_to(cell > 1, values.shape)


def diffuse(u: Any, after: Any, rate: Any, threads: int) -> Any:
    return 0.5 * after + rate * u * jnp.roll(u, -1)


def simulate(u: Any, rate: Any, energy: Any, rounds: int, tape_memory: int = 0) -> Any:
    u = jax.lax.fori_loop(0, 2 * rounds, lambda _, u: u + rate[0] * u * (jnp.roll(u, -1) - u), u)
    return u, energy + jnp.sum(u * u)


def agree(use: Callable[..., Any], ours: Any, theirs: Any, *args: Any, tolerance: float = 2e-4) -> None:
    """`use` takes the function and `args`."""
    found, wanted = (jax.jit(lambda *args, f=f: use(f, *args))(*args) for f in (ours, theirs))
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(wanted)):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_allclose(np.float64(got), np.float64(want), rtol=tolerance, atol=tolerance)


def loss(f: Callable[..., Any]) -> Callable[..., Any]:
    def total(*args: Any) -> Any:
        floats = [it for it in jax.tree.leaves(f(*args)) if it.dtype.kind == "f"]
        return sum(jnp.sum(jnp.sin(it) * wave(*it.shape)) for it in floats)

    return total


def gradients(f: Callable[..., Any], *args: Any) -> Any:
    return f(*args), jax.grad(loss(f), range(len(args)))(*args)


def tangents(f: Callable[..., Any], *args: Any) -> Any:
    return jax.jvp(f, args, jax.tree.map(jnp.cos, args))


def second_order(f: Callable[..., Any], *args: Any) -> Any:
    def backward(*args: Any) -> Any:
        return gradients(f, *args)[1]

    def forward(*args: Any) -> Any:
        return tangents(f, *args)[1]

    return [outer(inner, *args) for outer in (gradients, tangents) for inner in (backward, forward)]


def test_without_jit(kernels: dreamc.Module, device: Any) -> None:
    normals = wave(5, 3)
    got = kernels.shade(normals, [0.5, 0.25, 1], 2)
    assert got.devices() == {device}
    assert_allclose(got, shade(normals, np.array([0.5, 0.25, 1]), 2), rtol=1e-5)
    found, wanted = (jax.grad(lambda x, f=f: f(normals, np.ones(3), x).sum())(2.0) for f in (kernels.shade, shade))
    assert_allclose(found, wanted, rtol=1e-5)
    assert kernels.shade(wave(0, 3), wave(3), 1.0).shape == (0,)


@pytest.mark.parametrize("use", [gradients, tangents, second_order])
def test_a_function_whose_arguments_broadcast(kernels: dreamc.Module, use: Any) -> None:
    agree(use, kernels.shade, shade, wave(2, 5, 3), wave(3, phase=1), wave(2, 1, phase=2))


def test_third_order_and_a_hessian(kernels: dreamc.Module) -> None:
    def use(f: Any, normal: Any) -> Any:
        third = jax.grad(jax.grad(jax.grad(lambda gloss: f(normal, normal, gloss))))(1.5)
        return third, jax.hessian(f)(normal, wave(3, phase=1), 2.0)

    agree(use, kernels.shade, shade, wave(3))


@pytest.mark.parametrize("axes", [(0, None, None), (None, 1, 0)])
def test_vmap_inside_and_outside_of_grad(kernels: dreamc.Module, axes: Any) -> None:
    def use(f: Any, *args: Any) -> Any:
        return gradients(jax.vmap(f, axes), *args), jax.vmap(lambda *args: gradients(f, *args), axes)(*args)

    args = (wave(4, 5, 3), wave(3), wave(5)) if axes[0] == 0 else (wave(2, 5, 3), wave(3, 4), wave(4))
    agree(use, kernels.shade, shade, *args)


def test_a_buffer_has_a_gradient_for_each_member_of_a_batch(kernels: dreamc.Module) -> None:
    def use(f: Any, tables: Any, cells: Any, x: Any) -> Any:
        def one(table: Any, cell: Any) -> Any:
            return gradients(lambda table, x: f(table, cell, x), table, x)

        return jax.vmap(one, (None, 0))(tables[0], cells), jax.vmap(one, (0, None))(tables, cells)

    agree(use, kernels.lookup, lookup, wave(2, 6), jnp.array([0, 4, 2]), wave(3))


def test_structs_layers_and_halves(kernels: dreamc.Module) -> None:
    def moved(body: Any, by: Any) -> Any:
        return {"at": body["at"] * body["mass"][:, None] + jax.lax.stop_gradient(by), "mass": body["mass"]}

    agree(gradients, kernels.moved, moved, {"at": wave(4, 3), "mass": wave(4)}, wave(3))
    layer = wave(4, 3) - 0.6, wave(4)
    agree(gradients, kernels.layered, lambda layer, x: jnp.tanh(x @ layer[0].T + layer[1]), layer, wave(9, 3))
    for use in (gradients, tangents):
        agree(use, kernels.halved, lambda x: x * x / 2, wave(5).astype(jnp.float16), tolerance=2e-3)


@pytest.mark.parametrize("use", [gradients, tangents, second_order])
def test_a_shader(kernels: dreamc.Module, use: Any) -> None:
    args = wave(70), wave(70, phase=1), 0.3
    agree(lambda f, *args: use(lambda *args: f(*args, threads=70), *args), kernels.diffuse, diffuse, *args)


def test_a_shader_changes_no_array(kernels: dreamc.Module) -> None:
    u = wave(70)
    assert_allclose(kernels.diffuse(u, u, 0.3, threads=70), diffuse(u, u, 0.3, 70), rtol=1e-6)
    assert_allclose(u, wave(70), rtol=0)


def test_a_shader_under_scan_checkpoint_and_vmap(kernels: dreamc.Module) -> None:
    def use(f: Any, starts: Any, rates: Any) -> Any:
        step = jax.checkpoint(lambda u, rate: (f(u, u, rate, threads=8), None))
        return gradients(jax.vmap(lambda u, rates: jax.lax.scan(step, u, rates)[0], (0, None)), starts, rates)

    agree(use, kernels.diffuse, diffuse, wave(3, 8), wave(4))


def test_a_routine(routines: dreamc.Module) -> None:
    def use(f: Any, starts: Any, rate: Any) -> Any:
        def twice(u: Any, rate: Any) -> Any:
            u, energy = f(u, rate, jnp.zeros(1), 2)
            return f(u, 0.5 * rate, energy, 10, tape_memory=12 * u.nbytes)

        return gradients(jax.vmap(twice, (0, None)), starts, rate)

    agree(use, routines.simulate, simulate, wave(2, 70), jnp.array([0.1]), tolerance=1e-3)


def test_what_a_routine_cannot_give(routines: dreamc.Module) -> None:
    def energy(u: Any) -> Any:
        return routines.simulate(u, [0.1], jnp.zeros(1))[1][0]

    for derivative in (jax.jacfwd(energy), jax.grad(lambda u: jax.grad(energy)(u)[0])):
        with pytest.raises(TypeError, match="neither forward mode nor second derivatives"):
            derivative(wave(4))
    with pytest.raises(TypeError, match="`gain` is a plain argument"):
        jax.grad(lambda gain: routines.product(wave(2), wave(2), wave(2), gain)[0])(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no such luck"):
        routines.product(wave(2), wave(2), wave(2), trick=2).block_until_ready()


def test_doubles(kernels: dreamc.Module) -> None:
    assert kernels.scaled(jnp.ones(1), 0.5, 2**32 - 1024) == 2.0**32 - 1024
    with pytest.raises(TypeError, match="jax_enable_x64"):
        kernels.precise(jnp.ones(2))
    with jax.enable_x64():
        assert jax.grad(kernels.precise)(1 + 1e-12) == 2 + 2e-12


def test_subnormals_are_kept(kernels: dreamc.Module) -> None:
    tiny = np.array([1e-40], np.float32)
    assert np.asarray(kernels.scaled(jnp.asarray(tiny), 2.0, 0)) == 2 * tiny


def test_mistakes_name_their_parameter_while_tracing(kernels: dreamc.Module) -> None:
    x = wave(4)
    mistakes = {
        "`normal` must have the shape": lambda x: kernels.shade(x, x[:3], 1.0),
        "`gloss`.*do not broadcast": lambda x: kernels.shade(wave(5, 3), x[:3], x),
        "`cell` takes int32": lambda x: kernels.lookup(x, x, x),
        "`seed` takes uint32, which cannot hold every int32": lambda x: kernels.scaled(x, 1.0, x.astype(int)),
        "`x` takes float32, and cannot be given complex64": lambda x: kernels.scaled(1j * x, 1.0, 1),
        "`next` is written": lambda x: kernels.diffuse(x, x.astype(jnp.bfloat16), 0.1, threads=4),
        "`bodies.mass` has the leading axes": lambda x: kernels.weigh({"at": wave(3, 3), "mass": x}, threads=3),
        "`threads` or `groups`.*known while": lambda x: kernels.diffuse(x, x, 0.1, threads=x.argmax()),
        "`scaled` is not `@differentiable`": jax.grad(lambda x: kernels.scaled(x, 1.0, 1).sum()),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            jax.eval_shape(mistake, x)


def test_a_gradient_is_summed_over_devices(device: Any) -> None:
    if device.platform != "cpu":
        pytest.skip("it makes its own devices")
    program = """
import dreamc, jax, jax.numpy as jnp
jax.config.update("jax_num_cpu_devices", 2)
times = dreamc.compile("@differentiable public fun times(x: float, y: float): float { return x * y; }").times
jax.set_mesh(jax.make_mesh((2,), ("i",)))
for f in (times, jax.shard_map(times, in_specs=(jax.P("i"), jax.P()), out_specs=jax.P("i"))):
    print(*jax.jit(jax.grad(lambda x, y: f(x, y).sum(), (0, 1)))(jax.device_put(jnp.arange(4.0), jax.P("i")), 5.0))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "JAX_PLATFORMS": "cpu"})
    assert printed.decode().splitlines() == 2 * ["[5. 5. 5. 5.] 6.0"]


def test_a_traced_python_integer_never_wraps() -> None:
    same = dreamc.compile("""
        public fun unsigned(n: uint): uint { return n; }
        public fun signed(n: int, x: float): float { return (float)n * x; }""")

    def refuses(function: Any, *args: int) -> None:
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="`n` has a number outside the range"):
            jax.jit(function)(*args).block_until_ready()

    assert jax.jit(same.unsigned)(2**31 - 1) == 2**31 - 1
    assert jax.jit(same.signed)(-3, 2) == -6
    refuses(same.unsigned, -1)
    with jax.enable_x64():
        assert jax.jit(same.signed)(-3, 2) == -6 and jax.jit(same.unsigned)(2**32 - 1) == 2**32 - 1
        refuses(same.signed, 2**31, 1)


def test_only_what_is_linear_is_transposed(kernels: dreamc.Module) -> None:
    def transposed(f: Any) -> Any:
        return jax.linear_transpose(f, jnp.ones(3))(jnp.array([1.0, 2, 3]))[0].tolist()

    times = dreamc.compile("@differentiable public fun times(x: float, y: float): float { return x * y; }").times
    assert transposed(lambda x: times(x, jnp.array([4.0, 5, 6]))) == [4, 10, 18]
    assert transposed(jax.vmap(lambda u: jax.jvp(lambda x: times(x, x), (3.0,), (u,))[1])) == [6, 12, 18]
    for f in (
        lambda x: times(x, x),
        lambda x: kernels.diffuse(x, jnp.zeros(3), 0.5, threads=3),
        lambda x: kernels.scaled(x, 1.0, 1),
        lambda x: kernels.moved({"at": jnp.zeros(3), "mass": 1.0}, x)["at"],
        lambda x: jax.jvp(times, (x, x), (x, x))[1],
    ):
        with pytest.raises(TypeError, match="not known to be linear in `(x|u|by)`"):
            transposed(f)


def test_a_list_of_traced_numbers(kernels: dreamc.Module) -> None:
    assert_allclose(jax.grad(lambda x: kernels.shade(jnp.array([3.0, 0, 4]), [x, 0, 0], 1.0))(1.0), 0.6, rtol=1e-5)
    with pytest.raises(TypeError, match="`light` is a list that holds arrays.*`jnp.stack`"):
        jax.grad(lambda x: kernels.shade([3, 0, 4], [x, 0, 0], 1.0))(1.0)
