"""The peers in JAX. Each takes a case's inputs and gives the work to time, which returns its outputs."""
import math
import os
import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

# Or JAX takes most of the device's memory at its first use.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

NAME = "JAX"
Work = Callable[[], Sequence[jax.Array]]
State = tuple[jax.Array, jax.Array]


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"


def about() -> str:
    return f"JAX {jax.__version__}: {jax.devices()[0].device_kind}"


def upload(period: np.ndarray, _element: str, rows: int) -> jax.Array:
    return jax.device_put(np.resize(period, (rows, period.shape[1])))


def download(values: jax.Array) -> np.ndarray:
    return np.asarray(values, np.float32)


def times(work: Work) -> list[float]:
    """By the wall clock, since JAX has no events."""
    began = time.perf_counter()
    jax.block_until_ready(work())
    return [1e3 * (time.perf_counter() - began)]


def pendulum(_compiled: bool, params: jax.Array, steps: int) -> Work:
    def energy(rows: jax.Array) -> jax.Array:
        p = rows.T

        def advance(state: State, _: None) -> tuple[State, None]:
            speed = state[1] - 0.01 * (p[2] * jnp.sin(state[0]) + p[3] * state[1] * 0.01)
            return (state[0] + 0.01 * speed, speed), None

        (angle, speed), _ = jax.lax.scan(advance, (p[0], p[1]), length=steps, unroll=8)
        return (0.5 * speed * speed + p[2] * (1 - jnp.cos(angle))).sum()

    gradient = jax.jit(jax.grad(energy))
    return lambda: [gradient(params)]


def smoke(
    _compiled: bool, gust: jax.Array, puffs: jax.Array, target: jax.Array, directions: jax.Array, steps: int, _states: int, unrolled: str
) -> Work:
    side = math.isqrt(len(gust))
    rows, columns = np.indices((side, side), np.int32)

    def advect(fields: Sequence[jax.Array], u: jax.Array, v: jax.Array) -> list[jax.Array]:
        x, y = jnp.floor(-u / steps), jnp.floor(-v / steps)
        s, t = -u / steps - x, -v / steps - y

        def at(field: jax.Array, right: int, down: int) -> jax.Array:
            cells = (rows + y.astype(int) + down) % side * side + (columns + x.astype(int) + right) % side
            return field.ravel().at[cells].get(mode="promise_in_bounds")

        return [(1 - t) * ((1 - s) * at(f, 0, 0) + s * at(f, 1, 0)) + t * ((1 - s) * at(f, 0, 1) + s * at(f, 1, 1)) for f in fields]

    def slope(field: jax.Array, axis: int) -> jax.Array:
        return 0.5 * (jnp.roll(field, -1, axis) - jnp.roll(field, 1, axis))

    def advance(state: list[jax.Array], _: None) -> tuple[list[jax.Array], None]:
        u, v, density, pressure = state
        u, v = advect([u, v], u, v)
        outflow = slope(u, 1) + slope(v, 0)

        def sweep(p: jax.Array, _: None) -> tuple[jax.Array, None]:
            return 0.25 * (jnp.roll(p, 1, 0) + jnp.roll(p, -1, 0) + jnp.roll(p, 1, 1) + jnp.roll(p, -1, 1) - outflow), None

        pressure, _ = jax.lax.scan(sweep, pressure, length=50, unroll=int(unrolled))
        u, v = u - slope(pressure, 1), v - slope(pressure, 0)
        return [u, v, *advect([density], u, v), pressure], None

    def loss(wind: jax.Array, density: jax.Array, wanted: jax.Array) -> jax.Array:
        first = [*wind.T.reshape(2, side, side), density.reshape(side, side), jnp.zeros((side, side))]
        last, _ = jax.lax.scan(advance, first, length=steps)
        return jnp.mean((last[2] - wanted.reshape(side, side)) ** 2)

    @jax.jit
    def run(wind: jax.Array, density: jax.Array, wanted: jax.Array, along: jax.Array) -> list[jax.Array]:
        value, gradient = jax.value_and_grad(loss)(wind, density, wanted)
        return [value, (along.reshape(-1, *wind.shape) * gradient).sum((1, 2))]

    return lambda: run(gust, puffs, target, directions)
