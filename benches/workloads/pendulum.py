"""A pendulum's final energy, and its gradient, after a number of steps that only the run knows."""
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program, Spirv

from .common import complex_step


def energy(steps: int, p: np.ndarray) -> np.ndarray:
    angle, speed, gravity, damping = np.moveaxis(p, -1, 0)
    for _ in range(steps):
        speed = speed - 0.01 * (gravity * np.sin(angle) + damping * speed * 0.01)
        angle = angle + 0.01 * speed
    return 0.5 * speed * speed + gravity * (1 - np.cos(angle))


def values(steps: int, params: np.ndarray) -> list[np.ndarray]:
    return [np.repeat(energy(steps, params)[:, None], 4, axis=1)]


def gradients(steps: int, params: np.ndarray) -> list[np.ndarray]:
    return [complex_step(functools.partial(energy, steps), params)]


def program(threads: int, steps: int) -> Program:
    starts = np.random.default_rng(1).uniform(0.05, 0.95, (1021 if steps <= 512 else 61, 4))
    params = Input("params", "GpuVec4", starts, threads)
    groups, bound = (threads // 64,), f"MAX_STEPS={steps}"
    # Rounding adds up: the same gradient in NumPy's float32 is off by 0.003 after 8192 steps, and by 0.02 to 0.06
    # after 100,000, depending on its sine.
    tolerance = 1e-4 + 1e-6 * steps
    peers: list[Spirv | Framework] = []
    # Slang builds no pipeline from 1024 steps on, and JAX would store every step.
    if steps <= 512:
        peers += [Spirv("Slang", "pendulum.slang", groups, "gradient", (bound,)), Framework("JAX", "jax", "pendulum")]
    if steps <= 8192:
        peers.append(Spirv("GLSL, checkpoints by hand", "pendulum_checkpointed.comp", groups, defines=(bound, "INNER=16")))
    primal = Case(
        f"pendulum-{steps}",
        "primal",
        (threads,),
        [params, Output("energies", "GpuVec4", threads, 4), steps],
        functools.partial(values, steps, params.exact()),
        tolerance,
        [Spirv("Slang", "pendulum.slang", groups, "primal", ("MAX_STEPS=64",))],
        {"sines": threads * steps},
        [Bar(1.15, "Slang")],
    )
    gradient = Case(
        f"pendulum-{steps}-gradient",
        "gradient",
        (threads,),
        [params, Output("slopes", "GpuVec4", threads, 4), steps],
        functools.partial(gradients, steps, params.exact()),
        tolerance,
        peers,
        {"sines": 2 * threads * steps},
        [Bar(5 if steps <= 8192 else 7, case=primal.name)],
    )
    return Program("pendulum.dream", [primal, gradient])


def programs(small: bool) -> list[Program]:
    # lavapipe ends a shader's loops after 65,535 steps in all.
    if small:
        return [program(1 << 12, 64), program(1 << 10, 512)]
    return [program(1 << 20, 64), program(1 << 20, 512), program(1 << 20, 8192), program(1 << 16, 100000)]
