"""The peers in JAX. Each takes a case's inputs and gives the work to time, which returns its outputs."""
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
